# Static, stripped, reproducible binaries: make -f cross.mk [armv6 armv7 arm64 amd64]
# Their .deb, .ipk and .tar.gz files:     make -f cross.mk packages [ARCHES=arm64]
# The small build, for the main job only: make -f cross.mk armv7 TAGS=core
# The same source, Go version, VERSION and COMMIT give the same bytes in any folder.

GO      ?= go
DIST    ?= dist
BIN     ?= bin
TOOLS   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice/bin
VERSION ?= $(shell git describe --tags --dirty 2>/dev/null || echo 0.0.0-dev)
COMMIT  ?= $(shell git rev-parse --short=12 HEAD 2>/dev/null || echo unknown)

ARCHES := armv6 armv7 arm64 amd64
TAGS   :=

NFPM_VERSION := v2.48.0

# Each names its instruction set, so that the builder's environment cannot raise it.
target_armv6 := GOARCH=arm GOARM=6
target_armv7 := GOARCH=arm GOARM=7
target_arm64 := GOARCH=arm64 GOARM64=v8.0
target_amd64 := GOARCH=amd64 GOAMD64=v1

# Sluice speaks only HTTP/1, and the small build saves 0.5 MiB without Go's HTTP/2.
tags = $(TAGS)$(if $(findstring core,$(TAGS)),$(comma)nethttpomithttp2)
comma := ,

stamp := github.com/sluice-mq/sluice/daemon
build  = CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -tags '$(tags)' \
	-ldflags '-s -w -buildid= -X $(stamp).version=$(VERSION) -X $(stamp).commit=$(COMMIT)'

# Go knows what is out of date, so every target always runs.
.PHONY: all $(ARCHES) test-armv7 host packages $(ARCHES:%=package-%)

all: $(ARCHES)

$(ARCHES):
	GOOS=linux $(target_$@) $(build) -o $(DIST)/linux-$@/sluice ./cmd/sluice

# Runs the tests that ARGS names under QEMU, compiled as the release is.
test-armv7:
	$(target_armv7) CGO_ENABLED=0 $(GO) test -trimpath -vet=off -exec qemu-arm-static $(ARGS)

# The same build, for this machine.
host:
	$(build) -o $(BIN)/sluice ./cmd/sluice

# nfpm's names. Both 32-bit builds come out as armhf, so the files go by ours.
nfpm_armv6 := arm6
nfpm_armv7 := arm7
nfpm_arm64 := arm64
nfpm_amd64 := amd64

# Package managers must sort v1.2.3-rc1 < v1.2.3 < v1.2.3-4-gc0ffee: 1.2.3~rc1, 1.2.3, 1.2.3+4.gc0ffee.
package_version = $(shell echo '$(VERSION)' | sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-dirty$$/+dirty/; y/-/~/')
# The date of the files inside.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 1)

nfpm  = $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
built = $(DIST)/linux-$*
stem  = sluice_$(subst ~,-,$(package_version))
name  = $(stem)_$*

# The sums cover this run's files, whatever else is in the folder.
packages: $(ARCHES:%=package-%)
	cd $(DIST) && sha256sum $(foreach arch,$(ARCHES),$(addprefix $(stem)_$(arch),.deb .ipk .tar.gz)) >SHA256SUMS

$(ARCHES:%=package-%): package-%: % $(nfpm)
	GO=$(GO) CGO_ENABLED=0 GOOS=linux $(target_$*) packaging/notices.sh >$(built)/THIRD-PARTY-NOTICES
	for format in deb ipk; do \
		BUILT=$(built) PACKAGE_ARCH=$(nfpm_$*) PACKAGE_VERSION=$(package_version) SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) \
			$(nfpm) package --config packaging/nfpm.yaml --packager $$format --target $(DIST)/$(name).$$format || exit; \
	done
	tar --create --gzip --file $(DIST)/$(name).tar.gz --transform 's,^,$(name)/,' --sort=name \
		--mtime=@$(SOURCE_DATE_EPOCH) --owner=0 --group=0 --numeric-owner --mode=u+w,go=rX \
		LICENSE NOTICE docs systemd/sluice.service systemd/sluice.sysusers systemd/60-sluice.rules \
		-C $(CURDIR)/packaging sluice.toml sluice.init -C $(abspath $(built)) sluice THIRD-PARTY-NOTICES

# A tool, not a dependency: it stays out of go.mod.
$(nfpm):
	GOBIN=$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

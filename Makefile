# Everyday tasks; docs/testing.md describes them. Release builds are in cross.mk.

GO    ?= go
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice/bin

GOLANGCI_LINT_VERSION := 2.12.2

# The race detector needs cgo, and so a C compiler.
RACE ?= $(shell [ "$$($(GO) env CGO_ENABLED)" = 1 ] && command -v "$$($(GO) env CC)" >/dev/null && echo -race)

# Other flags would mean another compilation of every package. So all but the race tests use those of cross.mk.
AS_RELEASED := CGO_ENABLED=0 GOFLAGS='$(shell $(GO) env GOFLAGS) -trimpath'

# These save CPU time in compiling and in unit tests. System tests weigh the daemon, so they keep its own GOGC.
LESS_GC  := GOGC=400
NO_DWARF := -gcflags=all=-dwarf=false

# A rig that has no tests need not build for 32 bits.
tested_packages = $(shell $(GO) list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)

# `make lint` runs vet. System tests often wait, so more of them run at once than there are cores.
SYSTEM_TEST := $(AS_RELEASED) $(GO) test -tags system -vet=off -count=1 -parallel 6 -v

# The system tests in these files need nothing that the core build leaves out.
MAIN_JOB := outage link upstream uplink uplink_diagnose missing security powercut mqtt_powercut mqtt_clients \
	baddisk damage lost_segment quota dest routes
main_job_tests = $(shell sed -n 's/^func \(Test[[:alnum:]]*\)[^[:alnum:]_].*/\1/p' $(MAIN_JOB:%=test/system/%_test.go) | paste -sd '|')

.PHONY: build test test-386 test-system test-release test-long test-core precompile soak bench demo lint clean
.NOTPARALLEL:

build:
	$(MAKE) --no-print-directory -f cross.mk host

# By default the race detector sleeps for a second at the end of each package.
test:
	GORACE="atexit_sleep_ms=0 $$GORACE" $(LESS_GC) $(GO) test -trimpath -vet=off $(NO_DWARF) $(RACE) $(ARGS) ./...

test-386:
	GOARCH=386 $(AS_RELEASED) $(LESS_GC) $(GO) test -vet=off $(NO_DWARF) $(ARGS) $(tested_packages)

# These need root, and install the peers that they lack.
test-system:
	$(SYSTEM_TEST) -timeout 40m -skip '^TestRelease_' $(ARGS) ./test/system/

test-release: test-core test-long

# Two at once, since a guest needs a core to itself.
test-long:
	$(SYSTEM_TEST) -timeout 80m -parallel 2 -run '^TestRelease_' $(ARGS) ./test/system/

test-core:
	$(MAKE) --no-print-directory -f cross.mk host TAGS=core BIN=bin/core
	SLUICE_BINARY=$(CURDIR)/bin/core/sluice $(SYSTEM_TEST) -timeout 40m -skip '^TestRelease_' -run '^($(main_job_tests))$$' $(ARGS) ./test/system/

# Fills the build cache for test-386 and test-system, and links nothing.
precompile:
	GOARCH=386 $(AS_RELEASED) $(LESS_GC) $(GO) list $(NO_DWARF) -export -deps -test $(tested_packages) >/dev/null
	$(AS_RELEASED) $(LESS_GC) $(GO) list -export -deps ./cmd/sluice >/dev/null
	$(AS_RELEASED) $(LESS_GC) $(GO) list -export -deps -test -tags system ./test/system >/dev/null
	GOARCH=arm GOARM=7 $(AS_RELEASED) $(LESS_GC) $(GO) list -export -deps ./cmd/sluice >/dev/null

soak:
	SLUICE_SOAK=1 $(GO) test -count=1 -timeout 2h $(ARGS) ./wal/...
	SLUICE_SOAK=1 $(SYSTEM_TEST) -timeout 3h -parallel 2 $(ARGS) ./test/system/

bench:
	$(AS_RELEASED) $(GO) run ./test/bench $(ARGS)

# `make demo ARGS=-keep` leaves it running.
demo:
	@$(AS_RELEASED) $(GO) run ./test/demo $(ARGS)

linter_home  := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)
linter       := $(linter_home)/bin/golangci-lint
# Its cache has the paths of the checkout that filled it, and gives false findings in any other.
linter_cache := $(linter_home)/cache$(CURDIR)
run_linter   := $(AS_RELEASED) GOLANGCI_LINT_CACHE='$(linter_cache)' GOGC=400 GOMEMLIMIT=3GiB $(linter) run --allow-serial-runners

# The second run is for the files that only the core build has. What it leaves unused, the full build uses.
lint: $(linter)
	$(run_linter)
	$(run_linter) --build-tags core --tests=false --disable unused ./daemon/...
	$(AS_RELEASED) $(GO) vet -tags system ./...

# Compiling it takes minutes, so conda-forge's build comes first.
$(linter):
	micromamba create --quiet --yes --prefix $(linter_home) --channel conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION) || \
		GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)

clean:
	rm -rf bin dist

################################################################################
#
# sluice
#
################################################################################

# Built from the clone that this tree is in.
SLUICE_SITE = $(BR2_EXTERNAL_SLUICE_PATH)/..
SLUICE_SITE_METHOD = local
SLUICE_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = --exclude /bin --exclude /dist
SLUICE_LICENSE = Apache-2.0
SLUICE_LICENSE_FILES = LICENSE NOTICE

SLUICE_GOMOD = github.com/sluice-mq/sluice
SLUICE_BUILD_TARGETS = cmd/sluice
SLUICE_GO_ENV = CGO_ENABLED=0
SLUICE_LDFLAGS = -s -w \
	-X $(SLUICE_GOMOD)/daemon.version=$(shell git -C $(SLUICE_SITE) describe --tags --dirty 2>/dev/null || echo 0.0.0-dev) \
	-X $(SLUICE_GOMOD)/daemon.commit=$(shell git -C $(SLUICE_SITE) rev-parse --short=12 HEAD 2>/dev/null)

# Buildroot vendors only what it downloads. go.sum vouches for what this fetches.
define SLUICE_VENDOR
	cd $(@D) && $(HOST_GO_COMMON_ENV) GOFLAGS=-modcacherw GOPROXY=$(or $(GOPROXY),direct) $(GO_BIN) mod vendor
endef
SLUICE_PRE_BUILD_HOOKS += SLUICE_VENDOR

define SLUICE_WRITE_NOTICES
	cd $(@D) && $(HOST_GO_TARGET_ENV) $(SLUICE_GO_ENV) GO=$(GO_BIN) packaging/notices.sh >THIRD-PARTY-NOTICES
endef
SLUICE_POST_BUILD_HOOKS += SLUICE_WRITE_NOTICES

# Buildroot empties /usr/share/doc, so the notices go elsewhere.
define SLUICE_INSTALL_TARGET_CMDS
	$(INSTALL) -D -m 0755 $(@D)/bin/sluice $(TARGET_DIR)/usr/bin/sluice
	$(INSTALL) -D -m 0644 $(@D)/packaging/sluice.toml $(TARGET_DIR)/etc/sluice/sluice.toml
	$(INSTALL) -D -m 0644 -t $(TARGET_DIR)/usr/share/licenses/sluice $(@D)/LICENSE $(@D)/NOTICE $(@D)/THIRD-PARTY-NOTICES
endef

define SLUICE_INSTALL_INIT_SYSTEMD
	$(INSTALL) -D -m 0644 $(@D)/systemd/sluice.service $(TARGET_DIR)/usr/lib/systemd/system/sluice.service
	$(INSTALL) -D -m 0644 $(@D)/systemd/60-sluice.rules $(TARGET_DIR)/usr/lib/udev/rules.d/60-sluice.rules
endef

define SLUICE_INSTALL_INIT_SYSV
	$(INSTALL) -D -m 0755 $(@D)/packaging/sluice.init $(TARGET_DIR)/etc/init.d/S70sluice
endef

define SLUICE_USERS
	sluice -1 sluice -1 * - - gpio,dialout Sluice gateway
endef

# `sluice passwd` gives a new file its folder's group, and the daemon must be able to read it.
define SLUICE_PERMISSIONS
	/etc/sluice d 750 root sluice - - - - -
endef

$(eval $(golang-package))

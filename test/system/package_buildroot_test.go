//go:build system

package system

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
)

// buildrootStandIn gives sluice.mk the variables that Buildroot would, and runs its steps in
// Buildroot's order. The compiler's part is played by a released binary.
const buildrootStandIn = `
INSTALL = install
GO_BIN = go
HOST_GO_COMMON_ENV = GOFLAGS=-mod=vendor GOPROXY=off
HOST_GO_TARGET_ENV = $(HOST_GO_COMMON_ENV) GOOS=linux GOARCH=arm64
define newline


endef
include $(BR2_EXTERNAL_SLUICE_PATH)/external.mk

build/installed:
	mkdir build
	rsync -a $(SLUICE_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS) --exclude .git $(SLUICE_SITE)/ build
	$(foreach hook,$(SLUICE_PRE_BUILD_HOOKS),$($(hook))$(newline))
	install -D $(BINARY) build/bin/sluice
	$(foreach hook,$(SLUICE_POST_BUILD_HOOKS),$($(hook))$(newline))
	$(SLUICE_INSTALL_TARGET_CMDS)
	$(SLUICE_INSTALL_INIT_$(INIT))
`

// installBuildrootPackage fills a root as the Buildroot package does, for the init SYSTEMD or SYSV.
func installBuildrootPackage(t *testing.T, root, init string) {
	t.Helper()
	must(t, install.Debian("rsync"))
	dir, binary := t.TempDir(), released(t, "linux-arm64/sluice")
	must(t, os.WriteFile(filepath.Join(dir, "Makefile"), []byte(buildrootStandIn), 0o644))
	shell(t, dir, `make BR2_EXTERNAL_SLUICE_PATH="$1" TARGET_DIR="$2" BINARY="$3" INIT="$4" GOPROXY="$(go env GOPROXY)"`,
		inSource(t, "buildroot"), root, binary, init)
	wantNoticesOf(t, binary, filepath.Join(root, "usr/share/licenses/sluice/THIRD-PARTY-NOTICES"))
}

// postImage runs the tree's script on a folder of images, and returns the path of the card's.
func postImage(t *testing.T, images, board string) string {
	t.Helper()
	for _, pkg := range []string{"genimage", "dosfstools", "mtools", "fdisk"} {
		must(t, install.Debian(pkg))
	}
	shell(t, t.TempDir(), `"$1" "$2" "$3"`, inSource(t, "buildroot/board/post-image.sh"), images, board)
	return filepath.Join(images, "sdcard.img")
}

func TestRelease_BuildrootPackageServesBusyBoxInit(t *testing.T) {
	root := t.TempDir()
	installBuildrootPackage(t, root, "SYSV")
	// The script itself runs in TestRelease_PackagesKeepConfigAndBacklog.
	shell(t, root, `test -x etc/init.d/S70sluice; cmp etc/init.d/S70sluice "$1"; test ! -e usr/lib/systemd`, inSource(t, "packaging/sluice.init"))
}

func TestRelease_BoardImagesHoldTheirBootFilesAndEndBeforeTheData(t *testing.T) {
	for board, files := range map[string]struct{ built, onFAT string }{
		"cm4": {
			"Image bcm2711-rpi-cm4.dtb rpi-firmware/start4.elf rpi-firmware/overlays/dwc2.dtbo",
			"Image bcm2711-rpi-cm4.dtb start4.elf overlays/dwc2.dtbo sluice.toml",
		},
		"beaglebone": {
			"MLO u-boot.img zImage am335x-boneblack.dtb",
			"MLO u-boot.img zImage am335x-boneblack.dtb extlinux/extlinux.conf sluice.toml",
		},
	} {
		t.Run(board, func(t *testing.T) {
			images := t.TempDir()
			shell(t, images, `for file in rootfs.squashfs $1; do echo "$file" | install -D /dev/stdin "$file"; done`, files.built)
			image := postImage(t, images, board)
			shell(t, images, `for file in $1; do mtype -i sdcard.img@@4M "::$file"; done`, files.onFAT)
			table := strings.Join(strings.Fields(shell(t, images, "sfdisk --quiet --list --output Boot,Start,Sectors,Id sdcard.img")), " ")
			if want := "Boot Start Sectors Id * 8192 131072 c 139264 524288 83"; table != want {
				t.Errorf("the partitions are %q, want %q", table, want)
			}
			file, err := os.Stat(image)
			must(t, err)
			if file.Size() > dataStartMiB<<20 {
				t.Errorf("an image of %d bytes would overwrite the data", file.Size())
			}
		})
	}
}

// Buildroot drops a setting that it does not know without a word, and no test can ask it. So the
// boards at least say the same, and name only files that are there.
func TestDefconfigsAgreeAndNameFilesThatExist(t *testing.T) {
	t.Parallel()
	defconfigs, err := filepath.Glob(inSource(t, "buildroot/configs/*_defconfig"))
	if err != nil || len(defconfigs) < 3 {
		t.Fatalf("found %v, %v", defconfigs, err)
	}
	ownFile := regexp.MustCompile(`\$\(BR2_EXTERNAL_SLUICE_PATH\)([^" ]+)`)
	archive := regexp.MustCompile(`CUSTOM_VERSION_VALUE="(.+)"|/linux-(\w+)\.tar`)
	sums := shell(t, inSource(t, "buildroot/board/patches"), "cat */*.hash")
	var first string
	for _, defconfig := range defconfigs {
		text := shell(t, "/", `cat "$1"`, defconfig)
		_, shared, _ := strings.Cut(text, "# The rest is the same for every board.")
		if first == "" {
			first = shared
		} else if shared != first {
			t.Errorf("%s differs from %s in what the boards share", defconfig, defconfigs[0])
		}
		for _, match := range ownFile.FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(inSource(t, "buildroot"+match[1]))
			must(t, err)
		}
		for _, match := range archive.FindAllStringSubmatch(text, -1) {
			wantText(t, sums, "-"+match[1]+match[2]+".tar")
		}
	}
	wantText(t, first, "\n# BR2_TARGET_ENABLE_ROOT_LOGIN is not set\n", "\n# BR2_TARGET_GENERIC_REMOUNT_ROOTFS_RW is not set\n")
}

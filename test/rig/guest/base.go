package guest

import (
	_ "embed"
	"fmt"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
)

//go:embed base.sh
var baseScript string

// base returns the cached folder that holds kernel, initramfs and root, made once for each base.sh.
var base = sync.OnceValues(func() (string, error) {
	if err := install.Debian(
		"busybox", "debian-archive-keyring", "device-tree-compiler", "dosfstools", "e2fsprogs", "fdisk", "kmod",
		"mmdebstrap", "mtools", "qemu-system-arm", "qemu-user-static", "squashfs-tools", "systemd",
	); err != nil {
		return "", err
	}
	return install.Cached("guest", baseScript, func(dir string) error {
		if err := process.Run("sh", "-c", baseScript, "base.sh", dir); err != nil {
			return fmt.Errorf("making the guest's system: %w", err)
		}
		return nil
	})
})

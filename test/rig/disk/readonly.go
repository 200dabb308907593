package disk

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// MountReadOnly fails while a file is open for writing. MountWritable undoes it.
func (d *Disk) MountReadOnly() error { return d.mountAgain(unix.MS_RDONLY, "") }

// MountWritable works under a running daemon.
func (d *Disk) MountWritable() error { return d.mountAgain(0, "") }

// TurnReadOnly has ext4 meet a fault, after which it refuses every write until Remount.
func (d *Disk) TurnReadOnly() error {
	if err := d.mountAgain(0, "errors=remount-ro"); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(d.device.Name()), "trigger_fs_error"), []byte("a test"), 0)
}

func (d *Disk) mountAgain(flags uintptr, options string) error {
	root, err := d.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	return os.NewSyscallError("mount", unix.Mount("", d.Dir, "", unix.MS_REMOUNT|unix.MS_NOATIME|flags, options))
}

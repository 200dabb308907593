package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const immutableFlag = 0x10 // FS_IMMUTABLE_FL

// Protect makes every file and folder immutable. That fails each write, also to a file that is open,
// and unlike a read-only mount it can begin and end under a running daemon.
func (d *Disk) Protect() error {
	return d.setFlags(func(flags uint32) uint32 { return flags | immutableFlag })
}

// Unprotect undoes Protect.
func (d *Disk) Unprotect() error {
	return d.setFlags(func(flags uint32) uint32 { return flags &^ immutableFlag })
}

func (d *Disk) setFlags(change func(uint32) uint32) error {
	root, err := d.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	return filepath.WalkDir(d.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			err = setFlags(path, change)
		}
		if errors.Is(err, fs.ErrNotExist) { // its user has just removed it
			return nil
		}
		return err
	})
}

func setFlags(path string, change func(uint32) uint32) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil {
		return err
	}
	return unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(change(flags)))
}

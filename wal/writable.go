package wal

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// probeWritable returns an error if the file system is read-only. It writes nothing, so an idle gateway can ask.
func (v *Volume) probeWritable() error {
	// After a fault, ext4 may refuse writes and still call itself writable. Only opening a file shows that.
	fd, err := unix.Open(filepath.Join(v.dir, reserveName), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	} else if !errors.Is(err, unix.EROFS) {
		err = unix.Access(v.dir, unix.W_OK)
	}
	v.refusesWrites.Store(errors.Is(err, unix.EROFS))
	return v.Unwritable()
}

// Unwritable is an [ErrFailed] if the file system was read-only at the last look, which is about a second old.
func (v *Volume) Unwritable() error {
	if !v.refusesWrites.Load() {
		return nil
	}
	return fmt.Errorf("%w: %s is on a %w; check the disk, as the kernel makes one read-only after a fault, and mount it writable", ErrFailed, v.dir, unix.EROFS)
}

// Package disk makes ext4 volumes on loop devices, and cuts their power, fills them or breaks them.
// It needs root, and touches only devices that it made.
package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const (
	ext4Shutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH: write neither data nor the journal
	sectorBytes    = 512
)

// Disk is a journalled ext4 volume.
type Disk struct {
	Dir string // where it is mounted

	device *os.File // held open, because the loop device frees itself on its last close
}

// New makes a volume of size bytes from a sparse image in dir, and mounts it under dir.
func New(dir string, size int64) (*Disk, error) {
	image, err := format(dir, size)
	if err != nil {
		return nil, err
	}
	return attach(dir, image)
}

func format(dir string, size int64) (image string, err error) {
	if os.Geteuid() != 0 {
		return "", errors.New("loop devices need root")
	}
	image = filepath.Join(dir, "disk.img")
	if err := errors.Join(install.Programs("losetup", "mkfs.ext4"), os.WriteFile(image, nil, 0o600), os.Truncate(image, size)); err != nil {
		return "", err
	}
	// No blocks kept for root, so that full means full; no lazy set-up, whose writes would be counted.
	return image, process.Run("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0", image)
}

func attach(dir, image string) (*Disk, error) {
	d := &Disk{Dir: filepath.Join(dir, "mnt")}
	if err := os.Mkdir(d.Dir, 0o755); err != nil {
		return nil, err
	}
	name, err := process.Output(process.Command("losetup", "--find", "--show", image))
	if err != nil {
		return nil, err
	}
	if d.device, err = os.OpenFile(strings.TrimSpace(string(name)), os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if err := errors.Join(d.configure(func(loop *unix.LoopInfo64) { loop.Flags |= unix.LO_FLAGS_AUTOCLEAR }), d.mount()); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// CutPower discards all that has not reached the device, and fails every later operation until
// Remount. A sync that races the cut may claim success falsely, so each user of the volume gets
// SIGKILL an instant before it, and never acts on the answer.
func (d *Disk) CutPower(users ...*process.Process) error {
	root, err := d.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	for _, user := range users {
		if err := user.Signal(unix.SIGKILL); err != nil {
			return errors.Join(err, user.Alive())
		}
		defer user.Kill()
	}
	return unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, ext4NoLogFlush)
}

// openRoot opens the mount point only if it really is our device. After a failed mount it is a
// folder of the machine's own disk, which must never be shut down or filled.
func (d *Disk) openRoot() (*os.File, error) {
	root, err := os.Open(d.Dir)
	if err != nil {
		return nil, err
	}
	var mounted, device unix.Stat_t
	err = errors.Join(unix.Fstat(int(root.Fd()), &mounted), unix.Fstat(int(d.device.Fd()), &device))
	if err == nil && mounted.Dev != device.Rdev {
		err = fmt.Errorf("%s is not on %s", d.Dir, d.device.Name())
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	return root, nil
}

// Remount brings the volume back as a reboot would. Whatever used it must have ended.
func (d *Disk) Remount() error {
	if err := d.unmount(); err != nil {
		return err
	}
	// A mount namespace that another test made meanwhile has a copy of the mount. Until that
	// goes, mounting would bring back the file system as it was when its power was cut.
	// To remove the mount point detaches the copies, which could otherwise last for minutes.
	if err := errors.Join(os.Remove(d.Dir), os.Mkdir(d.Dir, 0o755)); err != nil {
		return err
	}
	if err := wait.Until("every mount of "+d.device.Name()+" to go", func() error {
		// A child that started meanwhile would keep the device claimed for a moment, and fail the mount.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		device, err := os.OpenFile(d.device.Name(), os.O_RDONLY|os.O_EXCL, 0)
		if err != nil {
			return err
		}
		return device.Close()
	}); err != nil {
		return err
	}
	return d.mount()
}

// Break makes every read and write of the device fail with EIO, and keeps its contents.
func (d *Disk) Break() error {
	return d.configure(func(loop *unix.LoopInfo64) { loop.Sizelimit = sectorBytes })
}

// Mend undoes Break. By then ext4 has given up its journal, and needs a Remount.
func (d *Disk) Mend() error {
	return d.configure(func(loop *unix.LoopInfo64) { loop.Sizelimit = 0 })
}

// Fill takes all the free space but for about spare bytes, as another program's files might.
func (d *Disk) Fill(spare int64) error {
	root, err := d.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	filler, err := os.OpenFile(d.filler(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer filler.Close()
	block := make([]byte, 4096)
	for err == nil {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) {
		return err
	}
	info, err := filler.Stat()
	if err != nil {
		return err
	}
	return errors.Join(filler.Truncate(max(0, info.Size()-spare)), filler.Sync())
}

// Free gives back what Fill took.
func (d *Disk) Free() error { return os.Remove(d.filler()) }

func (d *Disk) filler() string { return filepath.Join(d.Dir, "filler") }

// Written flushes the volume and returns all the bytes written to the device, journal included.
func (d *Disk) Written() (int64, error) {
	root, err := d.openRoot()
	if err != nil {
		return 0, err
	}
	defer root.Close()
	if err := unix.Syncfs(int(root.Fd())); err != nil {
		return 0, err
	}
	stat, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(d.device.Name()), "stat"))
	if err != nil {
		return 0, err
	}
	const sectorsWritten = 6
	sectors, err := strconv.ParseInt(strings.Fields(string(stat))[sectorsWritten], 10, 64)
	return sectors * sectorBytes, err
}

// Close unmounts the volume and frees the device.
func (d *Disk) Close() error { return errors.Join(d.Mend(), d.unmount(), d.device.Close()) }

func (d *Disk) configure(change func(*unix.LoopInfo64)) error {
	loop, err := unix.IoctlLoopGetStatus64(int(d.device.Fd()))
	if err != nil {
		return err
	}
	change(loop)
	return unix.IoctlLoopSetStatus64(int(d.device.Fd()), loop)
}

func (d *Disk) mount() error {
	if err := unix.Mount(d.device.Name(), d.Dir, "ext4", unix.MS_NOATIME, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", d.device.Name(), err)
	}
	return nil
}

// unmount retries while busy: the kernel may still be closing a killed process's files.
func (d *Disk) unmount() error {
	return wait.Until(d.Dir+" to unmount", func() error {
		err := unix.Unmount(d.Dir, 0)
		if err != nil && !errors.Is(err, unix.EBUSY) {
			return wait.GiveUp(err)
		}
		return err
	})
}

package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/wal/block"
)

const (
	dirMode  = 0o750
	fileMode = 0o640
	// defaultEngine has a folder in every data folder that has been used.
	defaultEngine = "wal"
)

// ErrLocked says that another process is using the data folder.
var ErrLocked = errors.New("another sluice is using it")

// A Disk is the calls on which durability rests. Tests replace it to cut the power.
type Disk interface {
	// Sync makes a file's data durable.
	Sync(f *os.File) error
	// SyncDir makes a folder's entries durable.
	SyncDir(path string) error
	// Evict drops a file's clean pages from memory, so that reads go to the flash.
	Evict(f *os.File) error
	// Free is the space left, in bytes.
	Free(path string) (int64, error)
}

// VolumeOptions configure a Volume. The zero value is a writable one with no budget.
type VolumeOptions struct {
	// ReadOnly changes nothing on disk; recovery then happens in memory only.
	ReadOnly bool
	// BudgetPerDay is the bytes that may be written to flash in a day.
	BudgetPerDay int64
	// BudgetGivesWay is as in [Volume.BudgetGivesWay].
	BudgetGivesWay bool
	Disk           Disk
}

// A Volume is a data folder: its lock, its free space and the wear on its flash.
type Volume struct {
	dir      string
	readOnly bool
	disk     Disk
	wear     wear
	space    space
	packer   block.Packer
	blocks   blockCache
	// onPageRepair is that of the Store's Options.
	onPageRepair func(PageRepair)
	// refusesWrites says that the file system was read-only at the last look.
	refusesWrites atomic.Bool

	lockMu sync.Mutex // a leaf
	lock   *os.File   // nil while a full disk has no room for the folder

	faultsMu sync.Mutex
	faults   map[string]error // the background work that is failing, and has no caller to tell
}

// OpenVolume creates the data folder if need be, and locks it. On a disk that
// is too full for the folder it succeeds, and the folder is made once there is room.
func OpenVolume(dir string, o VolumeOptions) (*Volume, error) {
	v := &Volume{dir: filepath.Clean(dir), readOnly: o.ReadOnly, disk: cmp.Or[Disk](o.Disk, osDisk{})}
	v.faults = map[string]error{}
	v.wear = wear{perDay: o.BudgetPerDay, givesWay: o.BudgetGivesWay, started: time.Now()}
	if err := v.open(); err != nil && !errors.Is(err, unix.ENOSPC) {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	return v, nil
}

func (v *Volume) open() error {
	how := unix.LOCK_SH
	if !v.readOnly {
		how = unix.LOCK_EX
		if err := v.create(v.dir); err != nil {
			return err
		}
	}
	// The folder itself is locked, which needs no space and leaves nothing stale.
	lock, err := os.Open(v.dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(lock.Fd()), how|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return ErrLocked
		}
		return err
	}
	v.lock = lock
	return nil
}

// locked returns the open folder. If there was no room for it before, it makes it now.
func (v *Volume) locked() (*os.File, error) {
	v.lockMu.Lock()
	defer v.lockMu.Unlock()
	if v.lock != nil {
		return v.lock, nil
	}
	// Records that have appeared since the start have not been recovered, and must not be written over.
	if _, err := os.Stat(filepath.Join(v.dir, defaultEngine)); err == nil {
		return nil, fmt.Errorf("the data folder %s has appeared since the start; restart", v.dir)
	}
	err := v.open()
	return v.lock, err
}

// create makes the data folder, durably.
func (v *Volume) create(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := v.create(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return v.SyncDir(filepath.Dir(dir))
}

// mkdir makes a folder within the Volume. It syncs even parents that exist,
// since a killed process may have made them and not synced.
func (v *Volume) mkdir(dir string) error {
	if err := v.present(); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	for ; dir != v.dir; dir = filepath.Dir(dir) {
		if err := v.SyncDir(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// present checks that the path still leads to the locked folder. What an
// unmounted card leaves in its place would be hidden when the card is back.
func (v *Volume) present() error {
	lock, err := v.locked()
	if err != nil {
		return err
	}
	locked, err := lock.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Stat(v.dir); err != nil || !os.SameFile(locked, now) {
		return fmt.Errorf("the data folder %s was removed or replaced; put it back, or restart", v.dir)
	}
	return nil
}

// Dir is the data folder's path.
func (v *Volume) Dir() string { return v.dir }

// ReadOnly reports whether the Volume must not be written.
func (v *Volume) ReadOnly() bool { return v.readOnly }

// SyncDir makes the entries of a folder durable.
func (v *Volume) SyncDir(path string) error {
	v.Charge(JournalBytes)
	return v.disk.SyncDir(path)
}

// Create makes or empties a file beside the Shards, such as an index, and its folder if need be.
func (v *Volume) Create(path string) (*os.File, error) {
	if err := v.present(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, fileMode)
}

// SyncFile makes the data of a file that has grown durable.
func (v *Volume) SyncFile(f *os.File) error {
	v.Charge(JournalBytes)
	return v.disk.Sync(f)
}

// WriteFile makes or replaces a small file within the Volume, in one durable step.
func (v *Volume) WriteFile(path string, data []byte) error {
	if _, err := os.Stat(path); err != nil {
		if err := v.mkdir(filepath.Dir(path)); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path+scrapSuffix, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, fileMode)
	if err != nil {
		return err
	}
	v.Charge(roundUp(int64(len(data)), BlockBytes) + JournalBytes)
	if _, err = f.Write(data); err == nil {
		err = v.disk.Sync(f)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // the first error is the one to act on
		return err
	}
	return v.SyncDir(filepath.Dir(path))
}

// works reports whether the device takes a write, which tells a bad block from
// a device that has gone away and may come back.
func (v *Volume) works() bool {
	if v.present() != nil {
		return false
	}
	f, err := os.CreateTemp(v.dir, "probe")
	if err != nil {
		return errors.Is(err, unix.ENOSPC)
	}
	if _, err = f.Write([]byte{Format}); err == nil {
		err = v.disk.Sync(f)
	}
	_ = f.Close()
	_ = os.Remove(f.Name())
	return err == nil || errors.Is(err, unix.ENOSPC)
}

// unlessGone runs a look-up and returns its error, unless the file is absent, or
// broken for good on a device that works otherwise.
func (v *Volume) unlessGone(lookUp func() error) error {
	err := lookUp()
	if isBroken(err) && (v.readOnly || v.works()) {
		if err = lookUp(); isBroken(err) {
			return nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// isBroken knows what file systems say of a bad inode, or of one that fsck gave another type.
func isBroken(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EIO, unix.EUCLEAN, unix.EBADMSG, unix.ESTALE, unix.ENOTDIR, unix.ELOOP}, errno)
}

// Close unlocks the folder.
func (v *Volume) Close() error {
	v.lockMu.Lock()
	defer v.lockMu.Unlock()
	if v.lock == nil {
		return nil
	}
	// Closing alone would leave the lock to a child process that is between its fork and its exec.
	_ = unix.Flock(int(v.lock.Fd()), unix.LOCK_UN)
	return v.lock.Close()
}

type osDisk struct{}

func (osDisk) Sync(f *os.File) error {
	if err := retry(func() error { return unix.Fdatasync(int(f.Fd())) }); err != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

func (osDisk) SyncDir(path string) error {
	d, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func (osDisk) Evict(f *os.File) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func (osDisk) Free(path string) (int64, error) {
	var st unix.Statfs_t
	err := retry(func() error { return unix.Statfs(path, &st) })
	return int64(st.Bavail * uint64(st.Bsize)), err
}

func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

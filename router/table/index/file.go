package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
)

const (
	// The file has the first name only while it is whole and synced.
	sealedSuffix = ".db"
	openSuffix   = ".open"

	// markKey holds the format, the count of the other keys, and the user's mark.
	markKey = "\x00"

	// floorShare is how much a rebuild may take of the free space that Messages must leave.
	floorShare = 1 << 20

	// nodesPerCommit bounds the heap that one transaction takes.
	nodesPerCommit = 48
	// One touch of the mapping can make 64 KiB resident, so it is emptied this often.
	touchesPerRelease = 8
	keysPerTouch      = 32
)

var bucket = []byte("index")

// A file is the bbolt file. bbolt checks few of its pages, so values carry checksums.
type file struct {
	volume *wal.Volume
	path   string
	db     *bbolt.DB // nil while there is no file
	sealed bool
	count  int64

	touches int
	// written and charged are the bytes of pages since the last seal.
	written, charged int64
}

func (f *file) open() (err error) {
	f.db, err = bbolt.Open(f.path+openSuffix, 0o640, &bbolt.Options{NoSync: true, NoGrowSync: true})
	return err
}

func (f *file) load() (mark []byte, err error) {
	// A loop in damaged pages can kill the process. Under the other name, it does so only once.
	if os.Rename(f.path+sealedSuffix, f.path+openSuffix) != nil {
		f.remove()
		return nil, nil
	}
	err = bolt.Guard(ErrDamaged, f.open)
	if err == nil {
		err = f.view(func(b *bbolt.Bucket) error {
			mark, err = f.verify(b)
			return err
		})
	}
	if err != nil {
		f.remove()
		return nil, err
	}
	f.sealed = os.Rename(f.path+openSuffix, f.path+sealedSuffix) == nil
	return mark, nil
}

// markLayout starts the stored mark. It is the same in storage formats 1 and 2.
const markLayout = 1

// verify checks that every key that was sealed is there, intact, and can be found.
func (f *file) verify(b *bbolt.Bucket) ([]byte, error) {
	stored, err := unwrap([]byte(markKey), b.Get([]byte(markKey)))
	if err != nil || len(stored) < 9 || stored[0] != markLayout {
		return nil, fmt.Errorf("%w: its mark is unreadable", ErrDamaged)
	}
	want := int64(binary.LittleEndian.Uint64(stored[1:]))
	f.count = -1
	var last []byte
	c := b.Cursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if _, err := unwrap(key, value); err != nil {
			return nil, err
		}
		if bytes.Compare(key, last) <= 0 || b.Get(key) == nil {
			return nil, fmt.Errorf("%w: its keys are out of order", ErrDamaged)
		}
		last, f.count = key, f.count+1
		if f.count%keysPerTouch == 0 {
			f.touch(b.Tx())
		}
	}
	if f.count != want {
		return nil, fmt.Errorf("%w: it has %d keys of %d", ErrDamaged, f.count, want)
	}
	return bytes.Clone(stored[9:]), nil
}

func unwrap(key, stored []byte) ([]byte, error) {
	if value, ok := bolt.Unwrap(key, stored); ok {
		return value, nil
	}
	return nil, fmt.Errorf("%w: a value fails its checksum", ErrDamaged)
}

func (f *file) touch(tx *bbolt.Tx) {
	if f.touches++; f.touches%touchesPerRelease == 0 {
		// The pages stay in the page cache, but no longer count as the process's.
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, f.db.Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
	}
}

func (f *file) view(read func(*bbolt.Bucket) error) error {
	if f.db == nil {
		return nil
	}
	return bolt.Guard(ErrDamaged, func() error {
		return f.db.View(func(tx *bbolt.Tx) error {
			defer f.touch(tx)
			b := tx.Bucket(bucket)
			if b == nil {
				return fmt.Errorf("%w: its bucket is missing", ErrDamaged)
			}
			return read(b)
		})
	})
}

func (f *file) get(key string) (value string, err error) {
	err = f.view(func(b *bbolt.Bucket) error {
		k := []byte(key)
		stored := b.Get(k)
		if stored == nil {
			return nil
		}
		v, err := unwrap(k, stored)
		value = string(v)
		return err
	})
	return value, err
}

func (f *file) scan(from, prefix string, visit func(key, value string) bool) error {
	return f.view(func(b *bbolt.Bucket) error {
		c, n, start := b.Cursor(), 0, []byte(prefix)
		for key, stored := c.Seek([]byte(from)); key != nil && bytes.HasPrefix(key, start); key, stored = c.Next() {
			value, err := unwrap(key, stored)
			if err != nil || !visit(string(key), string(value)) {
				return err
			}
			if n++; n%keysPerTouch == 0 {
				f.touch(b.Tx())
			}
		}
		return nil
	})
}

// unseal makes sure that no file has the sealed name, even after a power cut.
func (f *file) unseal() error {
	dir := filepath.Dir(f.path)
	switch {
	case f.sealed:
		if err := os.Rename(f.path+sealedSuffix, f.path+openSuffix); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		f.sealed = false
		if err := f.volume.SyncDir(dir); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	case f.db == nil:
		f.remove()
		err := os.MkdirAll(dir, 0o750)
		if err == nil {
			err = f.open()
		}
		if err == nil {
			f.volume.Charge(4*wal.BlockBytes + wal.JournalBytes)
			err = f.update(func(*bbolt.Bucket) error { return nil })
		}
		if err != nil {
			f.remove()
		}
		return err
	}
	return nil
}

func (f *file) update(change func(*bbolt.Bucket) error) error {
	return bolt.Guard(ErrDamaged, func() error {
		before := f.db.Stats()
		var size int64
		err := f.db.Update(func(tx *bbolt.Tx) error {
			size = tx.Size()
			b, err := tx.CreateBucketIfNotExists(bucket)
			if err != nil {
				return err
			}
			return change(b)
		})
		after := f.db.Stats()
		// A page that is written again before the seal reaches the flash only once.
		f.written += after.TxStats.GetPageAlloc() - before.TxStats.GetPageAlloc() + wal.BlockBytes
		if due := min(f.written, size); due > f.charged {
			f.volume.Charge(due - f.charged)
			f.charged = due
		}
		return err
	})
}

// write applies the changes to the given keys, which are sorted.
func (f *file) write(keys []string, changes map[string]string) error {
	if len(keys) == 0 {
		return nil
	}
	err := f.unseal()
	for len(keys) > 0 && err == nil {
		var added int64
		err = f.update(func(b *bbolt.Bucket) (err error) {
			b.FillPercent = 0.7
			for nodes := int64(0); len(keys) > 0 && nodes < nodesPerCommit && err == nil; keys = keys[1:] {
				key, value := []byte(keys[0]), changes[keys[0]]
				switch exists := b.Get(key) != nil; {
				case value != "":
					err = b.Put(key, bolt.Wrap(key, value))
					if !exists {
						added++
					}
				case exists:
					err = b.Delete(key)
					added--
				}
				if stats := b.Tx().Stats(); stats.GetNodeCount() > nodes || len(keys)%keysPerTouch == 0 {
					nodes = stats.GetNodeCount()
					f.touch(b.Tx())
				}
			}
			return err
		})
		if err == nil {
			f.count += added
		}
	}
	return err
}

func (f *file) seal(mark []byte) error {
	if err := f.unseal(); err != nil {
		return err
	}
	value := append(binary.LittleEndian.AppendUint64([]byte{markLayout}, uint64(f.count)), mark...)
	err := f.update(func(b *bbolt.Bucket) error { return b.Put([]byte(markKey), bolt.Wrap([]byte(markKey), value)) })
	if err != nil {
		return err
	}
	if err := f.sync(); err != nil {
		return err
	}
	err = os.Rename(f.path+openSuffix, f.path+sealedSuffix)
	f.sealed = err == nil
	return err
}

func (f *file) sync() error {
	f.volume.Charge(wal.JournalBytes)
	f.written, f.charged = 0, 0
	if err := f.db.Sync(); err != nil {
		// The kernel may have dropped the pages that it could not write.
		return errors.Join(ErrDamaged, err)
	}
	return nil
}

// roomFor keeps a rebuild from taking the last of the disk, which saves progress.
func (f *file) roomFor(bytes int64) error {
	if !f.volume.Fits(bytes - floorShare) {
		return errors.New("the disk has no room to rebuild it")
	}
	return nil
}

// temporary makes a file beside the index that is gone once it is closed.
func (f *file) temporary() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o750); err != nil {
		return nil, err
	}
	created, err := os.OpenFile(f.path+sortSuffix, os.O_CREATE|os.O_TRUNC|os.O_RDWR, 0o640)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(created.Name()); err != nil {
		return nil, errors.Join(err, created.Close())
	}
	return created, nil
}

func (f *file) close() {
	if f.db != nil {
		_ = bolt.Guard(ErrDamaged, f.db.Close) // what matters was synced by seal
	}
	*f = file{volume: f.volume, path: f.path}
}

func (f *file) remove() {
	f.close()
	// A file that cannot be removed is refused by the next open, or checked by the next load.
	_ = os.Remove(f.path + sealedSuffix)
	_ = os.Remove(f.path + openSuffix)
	_ = os.Remove(f.path + sortSuffix)
}

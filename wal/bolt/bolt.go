// Package bolt is the engine that keeps records under their offsets in bbolt.
//
// Each segment is a small bbolt file of its own, which fences the library in:
//
//   - It maps its whole file, which would count as resident and outgrow 32 bits.
//   - Its file never shrinks and its deletes need free space, so whole files are deleted instead.
//   - It checks no page but its first two, so values are checked frames, and a file
//     that was found on disk or has failed a write is never written again.
//   - It panics or loops on a damaged page, so reads walk the pages themselves, and lose that page's records alone.
package bolt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/sluice-mq/sluice/wal"
)

const (
	// emptyBytes is what bbolt's own pages take.
	emptyBytes = 7 * wal.BlockBytes
	// growBytes is taken ahead of need, as each growth costs a sync.
	growBytes = 4 * wal.BlockBytes
)

var (
	bucket     = []byte("frames")
	errDamaged = errors.New("its pages are damaged")
)

// New returns the engine.
func New(v *wal.Volume) wal.Engine { return wal.NewSegmentEngine(v, &medium{volume: v}) }

type medium struct {
	volume *wal.Volume
	// writers holds an *appender by inode, as files are renamed while open. A
	// writer's lock shuts out a second opening, so readers borrow its handle.
	writers sync.Map
}

func (*medium) Name() string            { return "bolt" }
func (*medium) SegmentBytes() int64     { return 1 << 20 }
func (*medium) File(path string) string { return filepath.Join(path, "frames.db") }

func (m *medium) Create(path string) (wal.Appender, error) {
	if err := os.Mkdir(path, 0o750); err != nil {
		return nil, err
	}
	a := &appender{medium: m}
	var err error
	a.db, err = bbolt.Open(m.File(path), 0o640, &bbolt.Options{
		PageSize:       wal.BlockBytes,
		NoFreelistSync: true, // only a later writer would read it
		OpenFile:       openInto(&a.file),
	})
	if err != nil {
		return nil, err
	}
	a.db.AllocSize = 0 // an empty segment is as small as can be
	st, err := a.file.Stat()
	if err != nil {
		return nil, errors.Join(err, a.db.Close())
	}
	a.inode = inode(st)
	m.writers.Store(a.inode, a)
	return a, nil
}

// openInto lets the caller share the library's file.
func openInto(file **os.File) func(string, int, os.FileMode) (*os.File, error) {
	return func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		*file, err = os.OpenFile(name, flag, mode)
		return *file, err
	}
}

func inode(st os.FileInfo) uint64 { return st.Sys().(*syscall.Stat_t).Ino }

type appender struct {
	medium *medium
	db     *bbolt.DB
	file   *os.File // the library's
	inode  uint64
	size   int64
}

// Position counts the space that records have taken, which decides when a segment is full.
func (a *appender) Position(int) int64 { return max(0, a.size-emptyBytes) }

func (a *appender) Append(header []byte, _ int64) (int64, error) {
	defer func() { a.db.AllocSize = growBytes }()
	return a.Put(func(yield func(uint64, []byte) bool) { yield(0, header) })
}

func (a *appender) Put(values iter.Seq2[uint64, []byte]) (int64, error) {
	before := a.db.Stats().TxStats
	err := Guard(errDamaged, func() error {
		return a.db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists(bucket)
			if err != nil {
				return err
			}
			b.FillPercent = 1 // keys only rise
			for key, value := range values {
				if err := b.Put(binary.BigEndian.AppendUint64(nil, key), value); err != nil {
					return err
				}
			}
			return nil
		})
	})
	after := a.db.Stats().TxStats
	cost := after.GetPageAlloc() - before.GetPageAlloc() + wal.BlockBytes
	if st, err := a.file.Stat(); err == nil && st.Size() != a.size {
		a.size, cost = st.Size(), cost+2*wal.JournalBytes
	}
	a.medium.volume.Charge(cost)
	return a.size, err
}

func (a *appender) Close() error {
	a.medium.writers.CompareAndDelete(a.inode, a)
	return Guard(errDamaged, a.db.Close)
}

func (m *medium) Scan(file string, from uint64, visit func([]byte) bool) error {
	st, err := os.Stat(file)
	if err != nil {
		return err
	}
	if a, ok := m.writers.Load(inode(st)); ok {
		// Only a handle that was closed meanwhile gives no transaction.
		if tx, err := a.(*appender).db.Begin(false); err == nil {
			return scan(a.(*appender).file, tx, from, visit)
		}
	}
	var db *bbolt.DB
	var opened *os.File
	err = Guard(errDamaged, func() (err error) {
		db, err = bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, PageSize: wal.BlockBytes, OpenFile: openInto(&opened)})
		return err
	})
	if _, refused := errors.AsType[syscall.Errno](err); refused && st.Size() > 0 {
		return err
	} else if err != nil {
		return readable(file)
	}
	defer db.Close()
	tx, err := db.Begin(false)
	if err != nil {
		return err
	}
	return scan(opened, tx, from, visit)
}

// scan ends the transaction, which meanwhile keeps the file open and its pages from reuse.
func scan(file *os.File, tx *bbolt.Tx, from uint64, visit func([]byte) bool) error {
	defer func() { _ = tx.Rollback() }() // it wrote nothing
	st, err := file.Stat()
	if err != nil {
		return err
	}
	w := walk{file: file, size: st.Size(), seen: map[uint64]bool{}}
	return w.frames(uint64(tx.Cursor().Bucket().Root()), from, visit)
}

// readable tells a file that is damaged from a device that is failing.
func readable(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(io.Discard, f)
	return err
}

// Guard turns bbolt's panics and faults on a damaged file into errors that wrap damaged.
func Guard(damaged error, call func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", damaged, r)
		}
	}()
	return call()
}

package bolt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/sluice-mq/sluice/wal"
)

// bbolt's pages, in the machine's byte order. A key is at pos from its element, and a value follows its key.
//
//	page      | id 8 | kind 2 | count 2 | overflow 4 | element | element | …
//	branch    | pos 4 | key size 4 | child's id 8 |
//	leaf      | flags 4 | pos 4 | key size 4 | value size 4 |
//	bucket    | root's id 8 | sequence 8 | its only page, if that id is 0 |
const (
	branchPage, leafPage           = 1, 2
	headBytes, elementBytes        = 16, 16
	bucketHeadBytes, frameKeyBytes = 16, 8
	// maxDepth is far above that of any sound tree.
	maxDepth = 16
)

var order = binary.NativeEndian

// A walk reads a tree of pages, and passes over those that are damaged. bbolt's own
// cursor would follow a loop until the process died, which nothing can recover from.
type walk struct {
	file  *os.File
	size  int64
	seen  map[uint64]bool
	depth int
	spill []byte
	// err is the device's.
	err error
}

// A visitor is given a value and its place in the file, and returns false to end the walk.
type visitor func(key, value []byte, at int64) bool

// frames visits the bucket's values from a key on.
func (w *walk) frames(root, from uint64, visit func([]byte) bool) error {
	w.tree(root, bucket, func(key, value []byte, at int64) bool {
		if !bytes.Equal(key, bucket) || len(value) < bucketHeadBytes {
			return true
		}
		first := binary.BigEndian.AppendUint64(nil, from)
		each := func(_, value []byte, _ int64) bool { return visit(value) }
		if id := order.Uint64(value); id != 0 {
			w.tree(id, first, each)
		} else {
			w.page(at+bucketHeadBytes, 0, first, each)
		}
		return false
	})
	return w.err
}

// tree and page report whether to go on.
func (w *walk) tree(id uint64, from []byte, visit visitor) bool {
	if id >= uint64(w.size/wal.BlockBytes) || w.seen[id] || w.depth >= maxDepth {
		return true
	}
	w.seen[id] = true
	w.depth++
	defer func() { w.depth-- }()
	return w.page(int64(id)*wal.BlockBytes, id, from, visit)
}

func (w *walk) page(at int64, id uint64, from []byte, visit visitor) bool {
	page := w.read(make([]byte, min(wal.BlockBytes, w.size-at)), at)
	if len(page) < headBytes || order.Uint64(page) != id {
		return w.err == nil
	}
	kind, count := order.Uint16(page[8:]), min(int(order.Uint16(page[10:])), (len(page)-headBytes)/elementBytes)
	// pointee gives what an element points to, and where in the file that is.
	pointee := func(i int, pos uint32, size int64) ([]byte, int64) {
		switch start := int64(headBytes+i*elementBytes) + int64(pos); {
		case start+size <= int64(len(page)):
			return page[start : start+size], at + start
		case at+start+size > w.size:
			return nil, 0
		default:
			if int64(cap(w.spill)) < size {
				w.spill = make([]byte, size)
			}
			return w.read(w.spill[:size], at+start), at + start
		}
	}
	for i := 0; i < count && w.err == nil; i++ {
		e := page[headBytes+i*elementBytes:]
		switch kind {
		case branchPage:
			if i+1 < count {
				if next, _ := pointee(i+1, order.Uint32(e[elementBytes:]), frameKeyBytes); next != nil && bytes.Compare(next, from) <= 0 {
					continue
				}
			}
			if !w.tree(order.Uint64(e[8:]), from, visit) {
				return false
			}
		case leafPage:
			pos, n := order.Uint32(e[4:]), int64(len(from)) // a tree's keys are all as long
			if key, _ := pointee(i, pos, n); bytes.Compare(key, from) < 0 {
				continue
			}
			if both, where := pointee(i, pos, n+int64(order.Uint32(e[12:]))); both != nil && !visit(both[:n], both[n:], where+n) {
				return false
			}
		}
	}
	return w.err == nil
}

// read returns nil unless it fills the buffer.
func (w *walk) read(into []byte, at int64) []byte {
	_, err := w.file.ReadAt(into, at)
	if err == nil {
		return into
	}
	if !errors.Is(err, io.EOF) {
		w.err = err
	}
	return nil
}

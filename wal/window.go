package wal

import (
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/wal/parity"
)

// windowBytes is how much of a segment is mapped at a time. Mapped pages count
// as resident, so a window is small and lasts for one read.
const windowBytes = 256 << 10

var errFault = errors.New("fault in a mapped segment")

// An access is a way to get at a segment's bytes.
type access int

const (
	mapped access = iota
	// copied uses pread, which names the error behind a fault.
	copied
	// salvaged is as copied, but blocks that cannot be read are zeros, and so damage.
	salvaged
)

// A window shows a moving part of a segment. After an error it shows nothing.
type window struct {
	file *os.File
	how  access
	end  int64
	seed uint32
	// patch, if set, takes the place of a page. It needs an access that copies.
	patch *parity.Result

	start int64
	data  []byte
	err   error
}

// view calls read with a window on the segment. If the disk fails under it,
// read is called again, and must start afresh.
func (s *segmentShard) view(g segment, read func(w *window)) error {
	s.mappings <- struct{}{}
	defer func() { <-s.mappings }()
	f, err := s.open(g)
	if err != nil {
		return err
	} else if f == nil {
		read(&window{})
		return nil
	}
	defer f.Close()

	try := func(how access) error {
		return (&window{file: f, how: how, end: g.end, seed: g.seed(), patch: g.patch}).run(read)
	}
	if g.patch == nil && try(mapped) == nil {
		return nil
	}
	// Giving up on blocks loses records, so it takes a device that works otherwise.
	if err = try(copied); err != nil && (s.volume.readOnly || s.volume.works()) {
		err = try(salvaged)
	}
	return err
}

func (w *window) run(read func(w *window)) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		w.release()
		if r := recover(); r != nil {
			// On ARM a fault may come with no address, and look like any other. A
			// true bug panics again when the read is repeated without the mapping.
			if _, fault := r.(runtime.Error); !fault || w.how != mapped {
				panic(r)
			}
			err = errFault
		}
	}()
	read(w)
	return w.err
}

// from returns at least n bytes from pos, or nil if the segment ends first.
// They are valid until the next call.
func (w *window) from(pos, n int64) []byte {
	if pos+n > w.end || w.err != nil {
		return nil
	}
	if pos < w.start || pos+n > w.start+int64(len(w.data)) {
		w.release()
		w.start = pos &^ int64(os.Getpagesize()-1)
		size := int(min(max(pos+n, w.start+windowBytes), w.end) - w.start)
		if w.how == mapped {
			w.data, w.err = unix.Mmap(int(w.file.Fd()), w.start, size, unix.PROT_READ, unix.MAP_SHARED)
		} else {
			w.data, w.err = w.copy(size)
		}
		if w.err != nil {
			return nil
		}
	}
	return w.data[pos-w.start:]
}

func (w *window) copy(size int) ([]byte, error) {
	data := make([]byte, size)
	for at := 0; at < size; at += BlockBytes {
		if w.patch != nil && w.patch.Position == w.start+int64(at) {
			copy(data[at:], w.patch.Page)
			continue
		}
		_, err := w.file.ReadAt(data[at:min(at+BlockBytes, size)], w.start+int64(at))
		if err != nil && !errors.Is(err, io.EOF) && w.how != salvaged {
			return nil, err
		}
	}
	return data, nil
}

func (w *window) release() {
	if w.how == mapped && w.data != nil {
		_ = unix.Munmap(w.data) // fails only for a bad address
	}
	w.data = nil
}

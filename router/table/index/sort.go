package index

import (
	"bufio"
	"cmp"
	"container/heap"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
)

const (
	// runBytes caps the entries that a Sorter holds in memory.
	runBytes = 2 * recentBytes
	// mergeBytes is shared by the buffers of all runs, each of which gets minBufferBytes at least.
	mergeBytes, minBufferBytes = 512 << 10, 256
	// maxEntryBytes is more than any key and value take.
	maxEntryBytes = 16 * NameBytes

	sortSuffix = ".sort"
)

var errRun = errors.New("a sort's temporary file is damaged")

// A Sorter puts entries in the order of their keys, so that an Index can be filled from
// start to end. What does not fit in memory goes, as sorted runs, to a file that has no name.
type Sorter struct {
	index *Index
	merge func(older, newer string) string

	entries map[string]string
	bytes   int
	file    *os.File
	runs    []runExtent
	size    int64
}

// A runExtent is a run's place in the file. Each of its entries is three uvarints (the
// bytes shared with the previous key, the rest of the key, the value) and then the latter two.
type runExtent struct {
	start, size int64
	checksum    uint32
}

// NewSorter returns a Sorter that joins the values of one key with merge, which must be associative.
func (x *Index) NewSorter(merge func(older, newer string) string) *Sorter {
	return &Sorter{index: x, merge: merge, entries: map[string]string{}}
}

// Add takes one more entry.
func (s *Sorter) Add(key, value string) error {
	if older, ok := s.entries[key]; ok {
		s.entries[key] = s.merge(older, value)
		return nil
	}
	s.entries[key] = value
	s.bytes += len(key) + len(value) + recentOverhead
	if s.bytes < runBytes {
		return nil
	}
	return s.writeRun()
}

func (s *Sorter) writeRun() (err error) {
	var run []byte
	previous := ""
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		shared, value := 0, s.entries[key]
		for shared < min(len(key), len(previous)) && key[shared] == previous[shared] {
			shared++
		}
		for _, n := range [...]int{shared, len(key) - shared, len(value)} {
			run = binary.AppendUvarint(run, uint64(n))
		}
		run, previous = append(append(run, key[shared:]...), value...), key
	}
	f, size := &s.index.file, int64(len(run))
	if err := f.roomFor(size); err != nil {
		return err
	}
	if s.file == nil {
		if s.file, err = f.temporary(); err != nil {
			return err
		}
	}
	f.volume.Charge(size)
	if _, err := s.file.Write(run); err != nil {
		return err
	}
	s.runs = append(s.runs, runExtent{s.size, size, crc32.ChecksumIEEE(run)})
	s.size, s.bytes = s.size+size, 0
	clear(s.entries)
	return nil
}

// Each visits every key once, in order. It is called once, after the last Add.
func (s *Sorter) Each(ctx context.Context, visit func(key, value string) error) error {
	if len(s.runs) == 0 {
		for _, key := range slices.Sorted(maps.Keys(s.entries)) {
			if err := visit(key, s.entries[key]); err != nil {
				return err
			}
		}
		return nil
	}
	readers, err := s.openRuns()
	for len(readers) > 0 && err == nil {
		key, value := readers[0].key, readers[0].value
		for err = readers.advance(); err == nil && len(readers) > 0 && readers[0].key == key; err = readers.advance() {
			value = s.merge(value, readers[0].value)
		}
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = visit(key, value)
		}
	}
	return err
}

func (s *Sorter) openRuns() (readers runHeap, err error) {
	if len(s.entries) > 0 {
		if err := s.writeRun(); err != nil {
			return nil, err
		}
	}
	s.entries = nil
	for _, run := range s.runs {
		r := &runReader{run: run, sum: crc32.NewIEEE()}
		r.in = bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(s.file, run.start, run.size), r.sum), max(minBufferBytes, mergeBytes/len(s.runs)))
		if _, err := r.next(); err != nil {
			return nil, err
		}
		readers = append(readers, r)
	}
	heap.Init(&readers)
	return readers, nil
}

// Close gives back the file's space.
func (s *Sorter) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted
	}
	*s = Sorter{}
}

// A runReader is at one entry of a run.
type runReader struct {
	run        runExtent
	in         *bufio.Reader
	sum        hash.Hash32
	key, value string
	entry      []byte
}

// next reports false at the end of the run.
func (r *runReader) next() (bool, error) {
	if _, err := r.in.Peek(1); errors.Is(err, io.EOF) && r.sum.Sum32() == r.run.checksum {
		return false, nil
	}
	var sizes [3]int
	for i := range sizes {
		n, err := binary.ReadUvarint(r.in)
		if err != nil {
			return false, fmt.Errorf("%w: %w", errRun, err)
		}
		sizes[i] = int(min(n, maxEntryBytes))
	}
	shared, keyBytes, size := sizes[0], sizes[0]+sizes[1], sizes[0]+sizes[1]+sizes[2]
	if shared > len(r.key) || size >= maxEntryBytes {
		return false, errRun
	}
	r.entry = slices.Grow(r.entry[:shared], size-shared)[:size]
	if _, err := io.ReadFull(r.in, r.entry[shared:]); err != nil {
		return false, fmt.Errorf("%w: %w", errRun, err)
	}
	entry := string(r.entry)
	r.key, r.value = entry[:keyBytes], entry[keyBytes:]
	return true, nil
}

// A runHeap has the lowest key first, and of equal ones the oldest.
type runHeap []*runReader

func (h *runHeap) Len() int      { return len(*h) }
func (h *runHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *runHeap) Push(r any)    { *h = append(*h, r.(*runReader)) }

func (h *runHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.run.start, b.run.start)) < 0
}

func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// advance moves past the first entry.
func (h *runHeap) advance() error {
	more, err := (*h)[0].next()
	if more {
		heap.Fix(h, 0)
	} else {
		heap.Pop(h)
	}
	return err
}

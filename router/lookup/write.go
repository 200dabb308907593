package lookup

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

const (
	writeBlocks = 8
	// syncBlocks keeps a long merge from piling up pages that a commit's sync would queue behind.
	syncBlocks = 256
)

var errNoRoom = errors.New("the disk is full")

// A writer makes a run from entries that come in order.
type writer struct {
	run
	ctx    context.Context
	volume *wal.Volume
	file   *os.File
	buf    []byte
}

// write makes the run of a Span, of no more than most entries. It takes its name
// only once it is whole and synced. The folder is not synced, as a run that a
// power cut takes away is only a hole.
func (s *shard) write(ctx context.Context, span wal.Span, most int64, fill func(*writer) error) (*run, error) {
	v := s.index.options.Volume
	if !v.Fits((&run{count: most}).bytes()) {
		return nil, errNoRoom
	}
	w := &writer{run: run{Span: span}, ctx: ctx, volume: v, buf: make([]byte, 0, writeBlocks*wal.BlockBytes)}
	partial := filepath.Join(s.dir, w.name(s.index.options.Fields)+"~")
	var err error
	if w.file, err = v.Create(partial); err != nil {
		return nil, err
	}
	if err = fill(w); err == nil {
		err = w.endBlock(true)
	}
	w.path = filepath.Join(s.dir, w.name(s.index.options.Fields))
	if err = errors.Join(err, w.file.Close()); err == nil {
		err = os.Rename(partial, w.path)
	}
	if err != nil {
		_ = os.Remove(partial) // or else at the next start
		return nil, err
	}
	return new(w.run), nil
}

func (w *writer) add(e entry) error {
	w.buf = appendNumber(appendNumber(w.buf, e.hash), e.offset-w.First)
	if w.count++; w.count%blockEntries != 0 {
		return nil
	}
	return w.endBlock(false)
}

func (w *writer) endBlock(last bool) error {
	if begun := len(w.buf) % wal.BlockBytes; begun > 0 {
		w.buf = binary.LittleEndian.AppendUint32(w.buf, w.checksum(w.blocks()-1, w.buf[len(w.buf)-begun:]))
	}
	if !last && len(w.buf) < cap(w.buf) {
		return nil
	}
	w.volume.Charge(int64(len(w.buf)))
	_, err := w.file.Write(w.buf)
	w.buf = w.buf[:0]
	if err == nil && (last || w.blocks()%syncBlocks == 0) {
		err = w.volume.SyncFile(w.file)
	}
	return errors.Join(err, w.ctx.Err())
}

// save makes the run of a batch, whose entries it sorts.
func (s *shard) save(ctx context.Context, b batch) (*run, error) {
	slices.SortFunc(b.entries, compare)
	return s.write(ctx, b.Span, int64(len(b.entries)), func(w *writer) error {
		for _, e := range b.entries {
			if err := w.add(e); err != nil {
				return err
			}
		}
		return nil
	})
}

// merge makes one run of neighbours, without the entries before an offset.
func (s *shard) merge(ctx context.Context, runs []*run, first uint64) (*run, error) {
	type input struct {
		reader
		next int64
		head entry
	}
	var inputs []*input
	var most int64
	for _, r := range runs {
		most += r.count
		if r.count == 0 {
			continue
		}
		in := &input{next: 1}
		err := in.open(r)
		if err != nil {
			return nil, err
		}
		defer in.close()
		if in.head, err = in.entry(0); err != nil {
			return nil, err
		}
		inputs = append(inputs, in)
	}
	span := runs[len(runs)-1].Span
	span.First = max(runs[0].First, first)
	return s.write(ctx, span, most, func(w *writer) (err error) {
		for len(inputs) > 0 && err == nil {
			// Of equals it gives the first, and the older run has the lower offsets.
			in := slices.MinFunc(inputs, func(a, b *input) int { return cmp.Compare(a.head.hash, b.head.hash) })
			if in.head.offset >= span.First {
				err = w.add(in.head)
			}
			if in.next == in.count {
				inputs = slices.DeleteFunc(inputs, func(other *input) bool { return other == in })
			} else if err == nil {
				in.head, err = in.entry(in.next)
				in.next++
			}
		}
		return err
	})
}

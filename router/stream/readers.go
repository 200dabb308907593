package stream

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
)

// A Reader names a Cursor. A new one starts at the oldest record.
type Reader struct {
	Name string
	// RenamedFrom is an earlier name, whose progress and Gaps are adopted.
	RenamedFrom string
	// Local says that the reader takes no copy off the gateway.
	Local bool
	// Filters, if there are any, match the only Topics that it takes.
	Filters []string
}

// Links lists the Readers that are not Local.
func (o Options) Links() []Reader {
	return slices.DeleteFunc(slices.Clone(o.Readers), func(r Reader) bool { return r.Local })
}

// A storedReader is what the control Shard keeps of each reader that a Stream has had.
// The state has its Position, but may be lost, and that must not end its hold.
type storedReader struct {
	Link    bool     `json:"link,omitempty"`
	Filters []string `json:"filters,omitempty"`
	// Left has each Shard's end at the time when the reader was taken away.
	Left     []uint64 `json:"left,omitempty"`
	Released bool     `json:"released,omitempty"`
}

func isLink(c *Cursor) bool { return c.terms.Link }

// forwardsAll reports whether each record that the Cursor passes has a copy elsewhere.
func forwardsAll(c *Cursor) bool { return c.terms.Link && len(c.terms.Filters) == 0 }

func (s *Stream) storeReader(name string, r storedReader) control.Change {
	value, _ := json.Marshal(r) // plain fields
	return control.Change{Key: s.key("reader", name), Value: value}
}

func (s *Stream) storedReaders() (map[string]storedReader, error) {
	facts, err := s.storage.Control.Scan(s.key("reader", ""))
	if err != nil {
		return nil, err
	}
	readers := map[string]storedReader{}
	for name, value := range facts {
		var r storedReader
		if err := json.Unmarshal(value, &r); err != nil {
			return nil, fmt.Errorf("reader %s: %w", name, err)
		}
		readers[name] = r
	}
	return readers, nil
}

// commit does not wait for the write budget, since publishers may be held back.
func (s *Stream) commit(ctx context.Context, changes ...control.Change) error {
	if len(changes) == 0 {
		return nil
	}
	ticket, err := s.storage.Control.Apply(ctx, changes...)
	if err != nil {
		return err
	}
	_ = s.storage.Store.Flush() // the Ticket has the outcome
	return ticket.Wait()
}

// findCursors works out the Cursors of the Readers, and of those that have left. It stores nothing.
func (s *Stream) findCursors(stored map[string]storedReader) {
	gone := maps.Clone(stored)
	for rest := range s.storage.State.Scan(s.key("cursor", "")) {
		name, _, _ := strings.Cut(rest, "/")
		if _, known := gone[name]; !known {
			gone[name] = s.readerFromState(name)
		}
	}
	holds := func(name string) bool { r, known := gone[name]; return known && !r.Released }
	for _, r := range s.options.Readers {
		c := s.newCursor(r.Name, r.RenamedFrom, storedReader{Link: !r.Local, Filters: r.Filters})
		s.cursors = append(s.cursors, c)
		switch held, heldUnderOldName := holds(r.Name), holds(r.RenamedFrom); {
		case !held && !heldUnderOldName && s.setAside(r.Name).Len() == 0:
			s.newcomers = append(s.newcomers, c)
		case heldUnderOldName && len(gone[r.Name].Filters) > 0:
			// With filters, it may have passed over what the old name had yet to send.
			for shard := range c.positions {
				if old := s.resume(r.RenamedFrom, "", shard); old.Offset < c.positions[shard].Offset {
					c.positions[shard] = old
				}
			}
		}
		delete(gone, r.Name)
		delete(gone, r.RenamedFrom)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		terms := gone[name]
		if terms.Left == nil {
			terms.Left = s.ends()
		}
		s.retired = append(s.retired, s.newCursor(name, "", terms))
	}
}

// readerFromState describes a reader of which only the state knows. If that notes where it left, it
// was taken away when that ended a hold, and so counts as released unless its backlog is still there.
func (s *Stream) readerFromState(name string) (r storedReader) {
	noted, backlog := false, false
	left := make([]uint64, len(s.logs))
	for shard, l := range s.logs {
		if value := s.storage.State.Get(s.cursorKey(name, shard)); len(value) >= 24 {
			p, _ := decodePosition(value)
			noted, left[shard] = true, binary.LittleEndian.Uint64(value[16:])
			backlog = backlog || max(l.Resolve(p), l.Bounds().First) < left[shard]
		}
	}
	if noted {
		r.Left, r.Released = left, !backlog && s.setAside(name).Len() == 0
	}
	return r
}

func (s *Stream) ends() (ends []uint64) {
	for _, l := range s.logs {
		ends = append(ends, l.Bounds().Next)
	}
	return ends
}

func (s *Stream) newCursor(name, renamedFrom string, terms storedReader) *Cursor {
	c := &Cursor{stream: s, name: name, terms: terms}
	c.released.Store(terms.Released)
	for shard := range s.logs {
		c.keys = append(c.keys, s.cursorKey(name, shard))
		c.positions = append(c.positions, s.resume(name, renamedFrom, shard))
	}
	return c
}

func (s *Stream) resume(name, renamedFrom string, shard int) wal.Position {
	db, l := s.storage.State, s.logs[shard]
	p, known := decodePosition(db.Get(s.cursorKey(name, shard)))
	if !known && renamedFrom != "" {
		p, known = decodePosition(db.Get(s.cursorKey(renamedFrom, shard)))
	}
	if !known {
		return l.Position(l.Bounds().First)
	} else if offset := l.Resolve(p); offset != p.Offset {
		return l.Position(offset)
	}
	return p
}

func (s *Stream) openCursors() error {
	stored, err := s.storedReaders()
	if err != nil {
		return err
	}
	s.findCursors(stored)
	var changes []control.Change
	for _, c := range slices.Concat(s.cursors, s.retired) {
		if was, known := stored[c.name]; !known || !reflect.DeepEqual(was, c.terms) {
			changes = append(changes, s.storeReader(c.name, c.terms))
		}
		for shard, key := range c.keys {
			s.storage.State.Put(key, encodePosition(c.positions[shard]))
		}
	}
	for i, r := range s.options.Readers {
		if err := s.cursors[i].loadGaps(r.RenamedFrom); err != nil {
			return err
		}
		if r.RenamedFrom == "" {
			continue
		}
		prefix := s.key("cursor", r.RenamedFrom+"/")
		for shard := range s.storage.State.Scan(prefix) {
			s.storage.State.Put(prefix+shard, nil)
		}
		if _, known := stored[r.RenamedFrom]; known {
			changes = append(changes, control.Change{Key: s.key("reader", r.RenamedFrom)})
			// After a power cut, a Position left under the old name would hold the Stream again.
			_ = s.storage.State.Save()
		}
	}
	for _, c := range s.held() {
		if err := c.loadGaps(""); err != nil {
			return err
		}
	}
	_ = s.commit(context.Background(), changes...) // on a failing disk, the next Open comes to the same
	return nil
}

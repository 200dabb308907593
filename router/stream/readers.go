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
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A Reader names a Cursor. A new one starts at the oldest record. Its JSON is stored, and is in the API.
type Reader struct {
	Name string `json:"name"`
	// RenamedFrom is an earlier name, whose progress and Gaps are adopted.
	RenamedFrom string `json:"renamed_from,omitempty"`
	// Local says that the reader takes no copy off the gateway.
	Local bool `json:"local,omitempty"`
	// Filters, if there are any, match the only Topics that it takes.
	Filters []string `json:"filters,omitempty"`
}

// Takes reports whether a Reader with these Filters takes a Topic.
func Takes(filters []string, name string) bool {
	return len(filters) == 0 || slices.ContainsFunc(filters, func(filter string) bool { return topic.Match(filter, name) })
}

// Filters are those of the Cursor's Reader.
func (c *Cursor) Filters() []string { return c.record.Load().Filters }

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

func isLink(c *Cursor) bool { return c.record.Load().Link }

// forwardsAll reports whether each record that the Cursor passes has a copy elsewhere.
func forwardsAll(c *Cursor) bool { return isLink(c) && len(c.record.Load().Filters) == 0 }

func (s *Stream) storeReader(name string, r storedReader) control.Change {
	return control.SetJSON(s.key("reader", name), r)
}

// A history is what the control Shard has of a Stream's readers, by name.
type history struct {
	readers map[string]storedReader
	gaps    map[string][]Gap
}

func (s *Stream) readHistory() (h history, err error) {
	facts, err := s.storage.Control.Scan(s.key("reader", ""))
	if err != nil {
		return h, err
	}
	h.readers = map[string]storedReader{}
	for name, value := range facts {
		var r storedReader
		if err := json.Unmarshal(value, &r); err != nil {
			return h, fmt.Errorf("reader %s: %w", name, err)
		}
		h.readers[name] = r
	}
	h.gaps, err = s.readGaps()
	return h, err
}

// historyOf takes it from memory, and so cannot fail.
func historyOf(cursors map[string]*Cursor) history {
	h := history{map[string]storedReader{}, map[string][]Gap{}}
	for name, c := range cursors {
		h.readers[name], h.gaps[name] = *c.record.Load(), c.Gaps()
	}
	return h
}

// all gives the Cursors of the readers past and present, by name.
func (s *settings) all() map[string]*Cursor {
	all := map[string]*Cursor{}
	for _, c := range slices.Concat(s.cursors, s.retired) {
		all[c.name] = c
	}
	return all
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

// resumeCursors gives a Cursor to each reader that the history or the state knows.
func (s *Stream) resumeCursors(h history) map[string]*Cursor {
	cursors := map[string]*Cursor{}
	for name, r := range h.readers {
		cursors[name] = s.newCursor(name, r, h.gaps[name])
	}
	for rest := range s.storage.State.Scan(s.key("cursor", "")) {
		if name, _, _ := strings.Cut(rest, "/"); cursors[name] == nil {
			cursors[name] = s.newCursor(name, s.readerFromState(name), h.gaps[name])
		}
	}
	return cursors
}

// arrange gives each of the Readers its Cursor from among the known, or a new one, and retires
// the rest. It uses up the map. It also returns the Cursors that were left under earlier names.
func (s *Stream) arrange(o Options, known map[string]*Cursor, h history) (next *settings, renamed map[*Cursor]*Cursor) {
	next, renamed = &settings{Options: o}, map[*Cursor]*Cursor{}
	for _, r := range o.Readers {
		c, old := known[r.Name], known[r.RenamedFrom]
		isNew := c == nil
		if isNew {
			c = s.newCursor(r.Name, storedReader{}, h.gaps[r.Name])
		}
		if old != nil {
			// With filters, it may have passed over what the old name had yet to send.
			if isNew || !old.record.Load().Released && len(c.record.Load().Filters) > 0 {
				c.takeOver(old, isNew)
			}
			renamed[old] = c
		}
		c.record.Store(&storedReader{Link: !r.Local, Filters: r.Filters})
		next.cursors = append(next.cursors, c)
		delete(known, r.Name)
		delete(known, r.RenamedFrom)
	}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		c := known[name]
		if r := *c.record.Load(); r.Left == nil {
			r.Left = s.ends()
			c.record.Store(&r)
		}
		next.retired = append(next.retired, c)
	}
	return next, renamed
}

// setReaders puts Options in force, and stores what has changed since the history.
func (s *Stream) setReaders(o Options, known map[string]*Cursor, h history) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	next, renamed := s.arrange(o, known, h)
	var changes []control.Change
	for name, c := range next.all() {
		if was, stored := h.readers[name]; !stored || !reflect.DeepEqual(was, *c.record.Load()) {
			changes = append(changes, s.storeReader(name, *c.record.Load()))
		}
		c.save()
	}
	for old, c := range renamed {
		changes = append(append(changes, c.adoptGaps(old)...), control.Change{Key: s.key("reader", old.name)})
		prefix := s.key("cursor", old.name+"/")
		for shard := range s.storage.State.Scan(prefix) {
			s.storage.State.Put(prefix+shard, nil)
		}
		old.closeAside()
	}
	if len(renamed) > 0 {
		_ = s.storage.State.Save() // or after a power cut, a Position left under the old name would hold the Stream again
	}
	for _, c := range next.retired {
		c.closeAside()
	}
	s.settings.Store(next)
	_ = s.commit(context.Background(), changes...) // on a failing disk, the next start comes to the same
}

// readerFromState describes a reader of which only the state knows. If that notes where it left, it
// was taken away when that ended a hold, and so counts as released unless its backlog is still there.
func (s *Stream) readerFromState(name string) (r storedReader) {
	noted, backlog := false, false
	left := make([]uint64, len(s.logs))
	for shard, l := range s.logs {
		if value := s.storage.State.Get(s.cursorKey(name, shard)); len(value) >= wal.PositionBytes+8 {
			p, _ := wal.ParsePosition(value)
			noted, left[shard] = true, binary.LittleEndian.Uint64(value[wal.PositionBytes:])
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

// newCursor starts where the state has the reader, or else at the oldest records.
func (s *Stream) newCursor(name string, r storedReader, gaps []Gap) *Cursor {
	c := &Cursor{stream: s, name: name}
	c.record.Store(&r)
	c.gaps.Store(&gaps)
	for shard, l := range s.logs {
		key := s.cursorKey(name, shard)
		p, known := wal.ParsePosition(s.storage.State.Get(key))
		if !known {
			p = l.Position(l.Bounds().First)
		} else if offset := l.Resolve(p); offset != p.Offset {
			p = l.Position(offset)
		}
		c.keys, c.positions, c.read = append(c.keys, key), append(c.positions, p), append(c.read, 0)
	}
	return c
}

// takeOver moves to another Cursor's Positions: all of them, or only those that are behind its own.
func (c *Cursor) takeOver(old *Cursor, all bool) {
	for shard := range c.keys {
		p := old.Position(shard)
		c.mu.Lock()
		if all || p.Offset < c.positions[shard].Offset {
			c.positions[shard] = p
		}
		c.mu.Unlock()
	}
}

// save hands every Position to the state.
func (c *Cursor) save() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for shard, key := range c.keys {
		c.stream.storage.State.Put(key, c.positions[shard].Append(nil))
	}
}

package stream

import (
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// indexBytes is about what a record's key and one tag take in the index.
const indexBytes = 24

// inspect gives the Stream as Open would find it, with the Shards that exist, and its
// readers as they are stored. It changes nothing, and the Stream may be open meanwhile.
func inspect(st *storage.Storage, o Options) (*Stream, map[string]storedReader, error) {
	s := &Stream{options: o, storage: st}
	logs := map[int]*wal.Log{}
	for _, l := range st.Store.Logs() {
		namespace, name, shard, ok := ParseLogName(l.Name())
		// An earlier engine may have left an empty one.
		if b := l.Bounds(); ok && namespace == o.Namespace && name == o.Name && (logs[shard] == nil || b.First < b.Next) {
			logs[shard] = l
		}
	}
	for shard := 0; logs[shard] != nil; shard++ {
		s.logs = append(s.logs, logs[shard])
	}
	stored, err := s.storedReaders()
	if err == nil {
		s.findCursors(stored)
	}
	return s, stored, err
}

// A Change is new Options for a Stream, which need not be open.
type Change struct {
	From, To Options
	// Inbox says that the records are of no use once they are read, so they are no only copy.
	Inbox bool
	// Acked gives the offset up to which every group has acked a Shard.
	Acked func(l *wal.Log, shard int) (uint64, error)
}

// Removals counts the records that the Change would delete, or take from a reader, while they are
// needed: a reader or a group has yet to get them, or no link has taken a copy. It changes nothing.
func (c Change) Removals(st *storage.Storage) ([]storage.Removal, error) {
	s, stored, err := inspect(st, c.To)
	if err != nil || len(s.logs) == 0 {
		return nil, err
	}
	needed := make([]uint64, len(s.logs)) // the first such offset of each Shard
	for shard, l := range s.logs {
		acked, err := c.Acked(l, shard)
		if err != nil {
			return nil, err
		}
		needed[shard] = l.Bounds().First
		if c.Inbox || slices.ContainsFunc(s.holders(), forwardsAll) {
			needed[shard] = max(needed[shard], min(acked, s.sent(shard)))
		}
	}
	removals := []storage.Removal{s.removedBySize(c.From, needed), s.removedByAge(c.From, needed)}
	for i, r := range c.To.Readers {
		was, known := stored[r.Name]
		if !known {
			was, known = stored[r.RenamedFrom]
		}
		if known && len(r.Filters) > 0 && !slices.Equal(r.Filters, was.Filters) {
			removals = append(removals, s.cursors[i].filteredOut(was.Filters))
		}
	}
	return slices.DeleteFunc(removals, func(r storage.Removal) bool { return r.Messages == 0 }), nil
}

// removedBySize does on paper what reclaim would.
func (s *Stream) removedBySize(was Options, needed []uint64) storage.Removal {
	o, removal := s.options, storage.Removal{Setting: "max_size"}
	pieces, bytes := make([][]wal.Piece, len(s.logs)), make([]int64, len(s.logs))
	var total int64
	for shard, l := range s.logs {
		pieces[shard] = l.Pieces()
		first := l.Bounds().First
		for i := range pieces[shard] {
			p := &pieces[shard][i]
			if o.Index != (lookup.Fields{}) && p.Next > first {
				p.Bytes, first = p.Bytes+int64(p.Next-first)*indexBytes, p.Next
			}
			bytes[shard] += p.Bytes
		}
		total += bytes[shard]
	}
	if o.MaxBytes >= was.MaxBytes {
		// An earlier config may have left the Stream too large, which did no harm while it refused.
		if !o.DropOldest || was.DropOldest || total <= o.MaxBytes {
			return removal
		}
		removal.Setting = "when_full"
	}
	limits := []func(int) uint64{s.sent, s.unprotected}
	if o.DropOldest {
		limits = append(limits, everything)
	}
	cuts, usable := slices.Clone(needed), wal.Usable(o.MaxBytes, max(o.Shards, len(s.logs)))
	for _, before := range limits {
		for total > usable {
			// Shards fill evenly over time, so the largest stands in for the one with the oldest piece.
			shard := -1
			for i := range pieces {
				if len(pieces[i]) > 0 && pieces[i][0].Next <= before(i) && (shard < 0 || bytes[i] > bytes[shard]) {
					shard = i
				}
			}
			if shard < 0 {
				break
			}
			p := pieces[shard][0]
			pieces[shard], bytes[shard], total = pieces[shard][1:], bytes[shard]-p.Bytes, total-p.Bytes
			cuts[shard] = max(cuts[shard], p.Next)
		}
	}
	for shard, cut := range cuts {
		removal.Messages += cut - needed[shard]
	}
	return removal
}

func (s *Stream) removedByAge(was Options, needed []uint64) storage.Removal {
	removal := storage.Removal{Setting: "max_age"}
	if !storage.Shortened(s.options.MaxAge, was.MaxAge) {
		return removal
	}
	for shard, l := range s.logs {
		if needed[shard] >= min(s.sent(shard), l.Bounds().Next) {
			continue
		}
		aged, exact := s.storage.Aged(l, s.options.MaxAge, was.MaxAge)
		if first, next := max(aged.First, needed[shard]), min(aged.Next, s.sent(shard)); first < next {
			removal.Messages += next - first
			removal.AtMost = removal.AtMost || !exact
		}
	}
	return removal
}

// filteredOut counts the records of the Cursor's backlog that its earlier filters took, and its new ones pass over.
func (c *Cursor) filteredOut(earlier []string) storage.Removal {
	removal := storage.Removal{Setting: "filters", Reader: c.name}
	takes := func(filters []string, name string) bool {
		return len(filters) == 0 || slices.ContainsFunc(filters, func(f string) bool { return topic.Match(f, name) })
	}
	var page wal.Page
	for shard, l := range c.stream.logs {
		end := l.Bounds().Next
		for from := c.Position(shard).Offset; from < end; from = page.Next {
			if l.Read(from, &page) != nil {
				removal.Messages, removal.AtMost = removal.Messages+end-from, true
				break
			}
			for _, r := range page.Records {
				var m router.Message
				if m.Decode(r.Data) == nil && takes(earlier, m.Topic) && !takes(c.terms.Filters, m.Topic) {
					removal.Messages++
				}
			}
		}
	}
	return removal
}

package stream

import (
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// indexBytes is what a key or a tag counts against MaxBytes. A record is taken to have one of each.
const indexBytes = 15

// indexBytesEach is about what one record adds to the index.
func (o Options) indexBytesEach() (bytes int64) {
	for _, on := range []bool{o.Index.Keys, o.Index.Tags} {
		if on {
			bytes += indexBytes
		}
	}
	return bytes
}

// inspect gives the Stream as Start would have it, with the Shards that exist.
// It changes nothing, and the Stream may be open meanwhile.
func inspect(st *storage.Storage, o Options) (*Stream, error) {
	byShard := map[int]*wal.Log{}
	for _, l := range st.LogsOf(o.Owner()) {
		_, _, shard, ok := ParseLogName(l.Name())
		// An earlier engine may have left an empty one.
		if b := l.Bounds(); ok && (byShard[shard] == nil || b.First < b.Next) {
			byShard[shard] = l
		}
	}
	var logs []*wal.Log
	for shard := 0; byShard[shard] != nil; shard++ {
		logs = append(logs, byShard[shard])
	}
	s, err := newStream(st, o, logs)
	if err != nil {
		return nil, err
	}
	arranged, _ := s.arrange(o, s.resumeCursors(s.history), s.history)
	s.settings.Store(arranged)
	return s, nil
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
	s, err := inspect(st, c.To)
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
			needed[shard] = max(needed[shard], min(acked, s.sent(shard), s.KeptFrom(shard)))
		}
	}
	removals := []storage.Removal{s.removedBySize(c.From, needed), s.removedByAge(c.From, needed)}
	for i, r := range c.To.Readers {
		if earlier, known := c.earlierFilters(s.history.readers, r); known && len(r.Filters) > 0 && !slices.Equal(r.Filters, earlier) {
			removals = append(removals, s.current().cursors[i].filteredOut(earlier))
		}
	}
	return slices.DeleteFunc(removals, func(r storage.Removal) bool { return r.Messages == 0 }), nil
}

// earlierFilters gives what a Reader took under either of its names. None stands for all.
func (c Change) earlierFilters(stored map[string]storedReader, r Reader) (filters []string, known bool) {
	for _, name := range []string{r.Name, r.RenamedFrom} {
		was, found := stored[name]
		if i := slices.IndexFunc(c.From.Readers, func(old Reader) bool { return old.Name == name }); !found && i >= 0 {
			was.Filters, found = c.From.Readers[i].Filters, true
		}
		if found && len(was.Filters) == 0 {
			return nil, true
		}
		filters, known = append(filters, was.Filters...), known || found
	}
	return filters, known
}

// A simulatedLog is a Log whose trimming is only worked out.
type simulatedLog struct {
	pieces []wal.Piece
	bytes  int64
	// needed is the first offset that is needed, and removed counts the records from there that are gone.
	needed, removed uint64
}

// newSimulatedLog adds so many bytes for each record's entries in an index.
func newSimulatedLog(l *wal.Log, needed uint64, indexed int64) *simulatedLog {
	p := &simulatedLog{pieces: l.Pieces(), needed: needed}
	first := l.Bounds().First
	for i := range p.pieces {
		if piece := &p.pieces[i]; piece.Next > first {
			piece.Bytes, first = piece.Bytes+int64(piece.Next-first)*indexed, piece.Next
		}
		p.bytes += p.pieces[i].Bytes
	}
	return p
}

// simulateTrim frees pieces that end at or before each Log's limit, and returns the bytes that are still to be freed.
func simulateTrim(logs []*simulatedLog, before func(int) uint64, excess int64) int64 {
	for excess > 0 {
		// Shards fill evenly over time, so the largest stands in for the one with the oldest piece.
		var largest *simulatedLog
		for i, l := range logs {
			if len(l.pieces) > 0 && l.pieces[0].Next <= before(i) && (largest == nil || l.bytes > largest.bytes) {
				largest = l
			}
		}
		if largest == nil {
			break
		}
		piece := largest.pieces[0]
		largest.pieces, largest.bytes, excess = largest.pieces[1:], largest.bytes-piece.Bytes, excess-piece.Bytes
		largest.removed = piece.Next - min(piece.Next, largest.needed)
	}
	return excess
}

// removedBySize works out what reclaim would do.
func (s *Stream) removedBySize(was Options, needed []uint64) storage.Removal {
	o := s.Options()
	var total int64
	var records uint64
	var shards, asides []*simulatedLog
	for shard, l := range s.logs {
		shards = append(shards, newSimulatedLog(l, needed[shard], o.indexBytesEach()))
		records += l.Bounds().Len()
	}
	for _, r := range o.Readers {
		for _, name := range []string{r.Name, r.RenamedFrom} {
			if l := s.asideLog(name); l != nil {
				asides = append(asides, newSimulatedLog(l, asideSpan(s.storage, l).First, 0))
			}
		}
	}
	for _, l := range slices.Concat(shards, asides) {
		total += l.bytes
	}

	var removal storage.Removal
	switch {
	case o.MaxBytes < was.MaxBytes, was.SharesDisk && !o.SharesDisk && total > o.MaxBytes:
		removal.Setting = "max_size"
	case o.Index.Keys && !was.Index.Keys:
		removal.Setting = "index_keys"
	case o.Index.Tags && !was.Index.Tags:
		removal.Setting = "index_tags"
	case o.DropOldest && !was.DropOldest && total > o.MaxBytes:
		// An earlier config left the Stream too large, which did no harm while it refused.
		removal.Setting = "when_full"
	default:
		return removal
	}
	excess := total - wal.Usable(o.MaxBytes, max(o.Shards, len(s.logs)))
	if excess > 0 && o.indexBytesEach() > 0 { // records go in place of the entries that outlive theirs
		excess, removal.AtMost = excess+lookup.Lingering(int64(records)*o.indexBytesEach()), true
	}
	excess = simulateTrim(shards, s.sent, excess)
	if o.SharesDisk {
		excess = 0 // it keeps all the unsent records that it has
	}
	excess = simulateTrim(shards, s.unprotected, excess)
	if o.DropOldest {
		simulateTrim(shards, everything, simulateTrim(asides, everything, excess))
	}
	for _, l := range slices.Concat(shards, asides) {
		removal.Messages += l.removed
	}
	return removal
}

func (s *Stream) removedByAge(was Options, needed []uint64) storage.Removal {
	removal := storage.Removal{Setting: "max_age"}
	if !storage.Shortened(s.current().MaxAge, was.MaxAge) {
		return removal
	}
	for shard, l := range s.logs {
		expirable := min(s.sent(shard), s.KeptFrom(shard), l.Bounds().Next)
		if needed[shard] >= expirable {
			continue
		}
		aged, exact := s.storage.Aged(l, s.current().MaxAge, was.MaxAge)
		if first, next := max(aged.First, needed[shard]), min(aged.Next, expirable); first < next {
			removal.Messages += next - first
			removal.AtMost = removal.AtMost || !exact
		}
	}
	return removal
}

// filteredOut counts the records of the Cursor's backlog that its earlier filters took, and its new ones pass over.
func (c *Cursor) filteredOut(earlier []string) storage.Removal {
	removal := storage.Removal{Setting: "filters", Reader: c.name}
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
				if m.Decode(r.Data) == nil && Takes(earlier, m.Topic) && !Takes(c.Filters(), m.Topic) {
					removal.Messages++
				}
			}
		}
	}
	return removal
}

package replay

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// NoteRemoved is told of records that have left a Shard, and counts those that some group had yet to ack.
func (g *Groups) NoteRemoved(streamName string, l *wal.Log, shard int, removed wal.Span) (unacked uint64) {
	prefix := g.key(streamName, "")
	all, _ := g.storage.Control.Scan(prefix) // on a disk that cannot be read, it has the groups that were known
	var missed []wal.Span
	for name, began := range all {
		if at := l.Resolve(g.position(prefix+name, began, shard)); at < removed.Next {
			missed = append(missed, wal.Span{First: at, Next: min(removed.Next, g.lapEnd(prefix+name, l, shard, at))})
		}
	}
	sorted.InPlace(missed, func(a, b wal.Span) int { return cmp.Compare(a.First, b.First) })
	// Records that expired can be back after a restart, and must not count twice. The key is that of a group with no name.
	key := shardKey(prefix, shard)
	counted, _ := binary.Uvarint(g.storage.State.Get(key))
	if counted > l.Bounds().Next { // it was an earlier Shard's
		counted = 0
	}
	for _, span := range missed {
		if first := max(span.First, removed.First, counted); first < span.Next {
			unacked, counted = unacked+span.Next-first, span.Next
		}
	}
	if unacked > 0 {
		g.storage.State.Put(key, binary.AppendUvarint(nil, counted))
	}
	return unacked
}

// lapEnd is the offset up to which records count as lost to a group that is at an offset. For one that
// stays away, it is where the Shard ended when it first overtook the group, or that would be a problem for ever.
func (g *Groups) lapEnd(group string, l *wal.Log, shard int, at uint64) uint64 {
	key := shardKey(group, shard) + "/lap"
	if g.inUse(group) {
		g.storage.State.Put(key, nil)
		return math.MaxUint64
	}
	noted := uvarint.Reader{Rest: g.storage.State.Get(key)}
	if was, end := noted.Next(), noted.Next(); !noted.Bad && was == at {
		return end
	}
	end := l.Bounds().Next
	g.storage.State.Put(key, uvarint.Append(nil, at, end))
	return end
}

// Overtaken names, in order, the groups whose next record has left one of a Stream's Shards.
func (g *Groups) Overtaken(streamName string, logs []*wal.Log) (names []string) {
	prefix := g.key(streamName, "")
	all, _ := g.storage.Control.Scan(prefix) // as in NoteRemoved
	for name, began := range all {
		for shard, l := range logs {
			if l.Resolve(g.position(prefix+name, began, shard)) < l.Bounds().First {
				names = append(names, name)
				break
			}
		}
	}
	slices.Sort(names)
	return names
}

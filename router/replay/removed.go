package replay

import (
	"encoding/binary"

	"github.com/sluice-mq/sluice/wal"
)

// NoteRemoved is told of records that have left a Shard, and counts those that some group had yet to ack.
func (g *Groups) NoteRemoved(streamName string, l *wal.Log, shard int, removed wal.Span) uint64 {
	prefix := g.key(streamName, "")
	all, _ := g.storage.Control.Scan(prefix) // on a disk that cannot be read, it has the groups that were known
	acked := removed.Next
	for name, began := range all {
		acked = min(acked, l.Resolve(g.position(prefix+name, began, shard)))
	}
	// Records that expired can be back after a restart, and must not count twice. The key is that of a group with no name.
	key := shardKey(prefix, shard)
	counted, _ := binary.Uvarint(g.storage.State.Get(key))
	if counted > l.Bounds().Next { // it was an earlier Shard's
		counted = 0
	}
	first := max(acked, removed.First, counted)
	if first >= removed.Next {
		return 0
	}
	g.storage.State.Put(key, binary.AppendUvarint(nil, removed.Next))
	return removed.Next - first
}

package stream

import (
	"context"
	"encoding/binary"
	"strconv"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
)

// firstKind keys each Shard's first offset in the state. With its end, that tells how many records have vanished.
const firstKind = "first"

func (s *Stream) noteFirst(shard int) {
	var value []byte
	if first := s.logs[shard].Bounds().First; first > 0 {
		value = binary.AppendUvarint(nil, first)
	}
	s.storage.State.Put(s.key(firstKind, strconv.Itoa(shard)), value)
}

// countVanished counts what was in the Shards that are gone, with their folder or with the memory.
func (s *Stream) countVanished() {
	for shard, l := range s.logs {
		first, _ := binary.Uvarint(s.storage.State.Get(s.key(firstKind, strconv.Itoa(shard))))
		s.noteFirst(shard)
		gone, ok := s.storage.TakeVanished(l)
		if !ok {
			continue
		}
		held := wal.Span{First: min(first, gone.End), Next: gone.End}
		if len(s.holders()) == 0 && !gone.InMemory {
			s.storage.Losses.Counter(s.place, loss.Lost, loss.Missing).Add(held.Len())
			continue
		}
		s.countForGroups(shard, held, loss.Missing)
		// After a crash, a reader may yet learn from its far end that it had got further.
		if gone.CleanStop {
			_ = s.skip(context.Background(), shard, gone.End) // failing that, the reader declares the Gap
		}
	}
}

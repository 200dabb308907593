package stream

import (
	"encoding/binary"
	"math"
	"strconv"
)

func (s *Stream) keepKey(reader string, shard int) string {
	return s.key("keep", reader+"/"+strconv.Itoa(shard))
}

// KeepFrom exempts a Shard's records from MaxAge, from an offset on, as the reader may
// have to send them again. They still roll when room is needed. math.MaxUint64 ends it.
func (c *Cursor) KeepFrom(shard int, offset uint64) {
	var value []byte
	if offset != math.MaxUint64 {
		value = binary.AppendUvarint(nil, offset)
	}
	c.stream.storage.State.Put(c.stream.keepKey(c.name, shard), value)
}

// KeptFrom is the lowest offset of a Shard that a reader has exempted from MaxAge, or math.MaxUint64.
func (s *Stream) KeptFrom(shard int) uint64 {
	kept := uint64(math.MaxUint64)
	for _, c := range s.holders() {
		if offset, size := binary.Uvarint(s.storage.State.Get(s.keepKey(c.name, shard))); size > 0 {
			kept = min(kept, offset)
		}
	}
	return kept
}

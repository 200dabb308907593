package wal

import (
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/wal/block"
)

// cachedBlocks serves that many readers who each take a block in several small reads.
const cachedBlocks = 4

// A blockCache unpacks blocks, and keeps the last few. It serves a whole Volume, so that memory does not grow with readers.
type blockCache struct {
	mu       sync.Mutex // a leaf
	unpacker block.Unpacker
	blocks   [cachedBlocks]cachedBlock // the last used comes first
}

type cachedBlock struct {
	id      blockID
	records block.Records
}

// A blockID is a segment's seed, a position in it, and the checksum of the block there.
type blockID struct {
	seed, crc uint32
	pos       int64
}

// read calls use with a block's records, unless it is malformed.
func (c *blockCache) read(id blockID, body []byte, use func(block.Records)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.blocks[:], func(b cachedBlock) bool { return b.id == id })
	if i < 0 {
		i = cachedBlocks - 1
		buf := c.blocks[i].records
		c.blocks[i] = cachedBlock{}
		if cap(buf) > 2*defaultBlockBytes {
			buf = nil // one large record must not keep that memory for ever
		}
		records, err := c.unpacker.Unpack(buf, body)
		if err != nil {
			return
		}
		c.blocks[i] = cachedBlock{id, records}
	}
	found := c.blocks[i]
	copy(c.blocks[1:], c.blocks[:i])
	c.blocks[0] = found
	use(found.records)
}

package mqtt

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// maxPositionBytes caps a position, which is stored with its session.
	maxPositionBytes = 8 << 10
	// anyEpoch is that of an offset which came without one, and is taken at its word.
	anyEpoch wal.Epoch = math.MaxUint64
)

// A position is a place in a Shard, written EPOCH/OFFSET. The epoch shows whether the
// offset has since been given to another record, as after a wiped disk.
type position wal.Position

func (m position) String() string { return fmt.Sprintf("%s/%d", m.Epoch, m.Offset) }

func (m position) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

func (m *position) UnmarshalText(text []byte) (err error) {
	epoch, offset, found := strings.Cut(strings.TrimSpace(string(text)), "/")
	if !found {
		epoch, offset = anyEpoch.String(), epoch
	}
	var bad error
	m.Epoch, bad = parseEpoch(epoch)
	m.Offset, err = strconv.ParseUint(offset, 10, 63)
	return cmp.Or(bad, err)
}

func parseEpoch(text string) (wal.Epoch, error) {
	n, err := strconv.ParseUint(text, 16, 64)
	return wal.Epoch(n), err
}

// locate gives the position from which a reader misses nothing that a Shard has now. With no
// position to go by, that is where the Start says. It also gives the offset to open a Feed at,
// which is lower if records have been removed, so that the Feed reports them.
func locate(s *stream.Stream, shard int, start feed.Start, positions map[int]position) (position, uint64, error) {
	l := s.Shards()[shard]
	switch m, known := positions[shard]; {
	case known && m.Epoch == anyEpoch:
		start = feed.Start{Origin: feed.AtOffset, Offset: m.Offset}
	case known:
		start = feed.Start{Origin: feed.AtOffset, Offset: l.Resolve(wal.Position(m))}
	case len(positions) > 0: // the Shard was added since
		start = feed.Start{Origin: feed.Earliest}
	}
	offset, err := replay.StartOf(s, shard, start)
	if start.Origin != feed.AtOffset {
		start.Offset = offset
	}
	return position(l.Position(offset)), min(start.Offset, offset), err
}

// parsePosition reads a position for each Shard, with commas between. It gives nil for anything else.
func parsePosition(text string) map[int]position {
	if text == "" || len(text) > maxPositionBytes {
		return nil
	}
	positions := map[int]position{}
	for field := range strings.SplitSeq(text, ",") {
		var m position
		if m.UnmarshalText([]byte(field)) != nil {
			return nil
		}
		positions[len(positions)] = m
	}
	return positions
}

// positionOf says where a subscription to a Stream stands, so that a client with
// neither group nor session can resume it. It is empty for any other subscription.
func (c *conn) positionOf(filter string) string {
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	t := c.feedSubs[filter]
	if t == nil {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	fields := make([]string, len(t.Positions))
	for shard := range fields {
		fields[shard] = t.Positions[shard].String()
	}
	return strings.Join(fields, ",")
}

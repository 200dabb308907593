package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/wal"
)

// maxGaps is the count beyond which a Cursor widens a Gap instead of adding one.
const maxGaps = 1024

// A Cause is why records did not reach a reader.
type Cause string

// The Causes.
const (
	// Dropped records made room for newer ones.
	Dropped Cause = "dropped"
	// Damaged records could not be read back from flash.
	Damaged Cause = "damaged"
	// Missing records were gone when the reader came to them: their files were
	// removed, or they were in memory at a restart. Their epoch is unknown, so the
	// Gap has that of the record before, and covers those offsets in any epoch.
	Missing Cause = "missing"
	// SetAside records were refused for good by the reader's far end.
	SetAside Cause = "set_aside"
	// Downlinked records came from the reader's far end, so they are no loss to it.
	Downlinked Cause = "downlinked"
)

// A Gap declares that records of a Shard may never reach a reader. Some may have
// reached it all the same, having been on their way.
type Gap struct {
	Shard int
	wal.Span
	Cause  Cause
	Detail string
	// Widened says that the Gap stands for several, and the records between them.
	Widened bool
	// Declared is the wall time, in Unix microseconds.
	Declared int64
	// LeftOut counts those of its records that the reader's filters would have left out.
	LeftOut uint64
}

// storedGap keeps the stored form apart from the names in the code.
type storedGap struct {
	Shard    int    `json:"shard"`
	Epoch    uint64 `json:"epoch"`
	First    uint64 `json:"first"`
	Next     uint64 `json:"next"`
	Cause    Cause  `json:"cause"`
	Detail   string `json:"detail,omitempty"`
	Widened  bool   `json:"widened,omitempty"`
	Declared int64  `json:"declared"`
	LeftOut  uint64 `json:"left_out,omitempty"`
}

func (c *Cursor) gapKey(g Gap) string {
	return c.stream.key("gap", fmt.Sprintf("%s/%d/%s/%d", c.name, g.Shard, g.Epoch, g.First))
}

func (c *Cursor) storeGap(g Gap) control.Change {
	return control.SetJSON(c.gapKey(g), storedGap{g.Shard, uint64(g.Epoch), g.First, g.Next, g.Cause, g.Detail, g.Widened, g.Declared, g.LeftOut})
}

// readGaps gives them by reader.
func (s *Stream) readGaps() (map[string][]Gap, error) {
	stored, err := s.storage.Control.Scan(s.key("gap", ""))
	gaps := map[string][]Gap{}
	for rest, value := range stored {
		var g storedGap
		if err := json.Unmarshal(value, &g); err != nil {
			return nil, fmt.Errorf("gap %s: %w", rest, err)
		}
		reader, _, _ := strings.Cut(rest, "/")
		span := wal.Span{Epoch: wal.Epoch(g.Epoch), First: g.First, Next: g.Next}
		gaps[reader] = append(gaps[reader], Gap{g.Shard, span, g.Cause, g.Detail, g.Widened, g.Declared, g.LeftOut})
	}
	for _, list := range gaps {
		sorted.InPlace(list, oldestFirst)
	}
	return gaps, err
}

func oldestFirst(a, b Gap) int {
	return cmp.Or(cmp.Compare(a.Declared, b.Declared), cmp.Compare(a.First, b.First))
}

// adoptGaps takes on those of the reader's earlier name, and returns what stores that.
func (c *Cursor) adoptGaps(old *Cursor) (moves []control.Change) {
	c.declaring.Lock()
	defer c.declaring.Unlock()
	for _, g := range old.Gaps() {
		moves = append(moves, control.Change{Key: old.gapKey(g)}, c.storeGap(g))
	}
	c.gaps.Store(new(sorted.Collect(slices.Values(slices.Concat(c.Gaps(), old.Gaps())), oldestFirst)))
	return moves
}

// Gaps lists the Gaps that are declared and not forgotten, oldest first. A Gap
// may later grow at its end. The list must not be changed.
func (c *Cursor) Gaps() []Gap { return *c.gaps.Load() }

// Declare puts a Gap on flash and reports it, leaving out what is declared
// already. It does not move the Cursor.
func (c *Cursor) Declare(ctx context.Context, g Gap) error {
	c.declaring.Lock()
	defer c.declaring.Unlock()
	st := c.stream.storage
	_, g.Declared = st.Clock.Stamp()
	for _, span := range undeclared(c.Gaps(), g) {
		g.Span = span
		g.LeftOut = c.leftOut(g)
		gaps, i := withGap(c.Gaps(), g)
		if err := st.Control.Commit(ctx, c.storeGap(gaps[i])); err != nil {
			return fmt.Errorf("declaring a gap: %w", err)
		}
		c.gaps.Store(&gaps)
		if g.Cause == Downlinked {
			continue
		}
		c.countGap(g)
		st.Logger.Warn("declared a gap", "event", "gap", "stream", c.stream.name, "reader", c.name, "shard", g.Shard,
			"epoch", g.Epoch.String(), "first", g.First, "next", g.Next, "cause", string(g.Cause), "detail", g.Detail)
	}
	return nil
}

// Forget removes a Gap that the reader has put on record elsewhere, unless it has grown since.
func (c *Cursor) Forget(ctx context.Context, g Gap) error {
	c.declaring.Lock()
	defer c.declaring.Unlock()
	i := slices.Index(c.Gaps(), g)
	if i < 0 {
		return nil
	}
	if err := c.stream.storage.Control.Commit(ctx, control.Change{Key: c.gapKey(g)}); err != nil {
		return err
	}
	c.gaps.Store(new(slices.Delete(slices.Clone(c.Gaps()), i, i+1)))
	return nil
}

// undeclared returns the parts of g that no Gap covers.
func undeclared(gaps []Gap, g Gap) []wal.Span {
	parts := []wal.Span{g.Span}
	for _, old := range gaps {
		if old.Shard != g.Shard || old.Epoch != g.Epoch && g.Cause != Missing || old.Next <= g.First || old.First >= g.Next {
			continue
		}
		var rest []wal.Span
		for _, p := range parts {
			if p.First < old.First {
				rest = append(rest, wal.Span{Epoch: p.Epoch, First: p.First, Next: min(p.Next, old.First)})
			}
			if p.Next > old.Next {
				rest = append(rest, wal.Span{Epoch: p.Epoch, First: max(p.First, old.Next), Next: p.Next})
			}
		}
		parts = rest
	}
	return parts
}

// withGap returns a new list that covers g, and the index of the Gap that does.
func withGap(gaps []Gap, g Gap) ([]Gap, int) {
	gaps = slices.Clone(gaps)
	for i, old := range slices.Backward(gaps) {
		if old.Shard != g.Shard || old.Epoch != g.Epoch || old.Cause != g.Cause || old.Next > g.First {
			continue
		}
		if adjoins := old.Next == g.First && old.Detail == g.Detail; adjoins || len(gaps) >= maxGaps {
			gaps[i].Next, gaps[i].Widened = g.Next, old.Widened || !adjoins
			gaps[i].LeftOut += g.LeftOut
			return gaps, i
		}
	}
	return append(gaps, g), len(gaps)
}

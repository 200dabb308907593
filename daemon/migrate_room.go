package daemon

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

// migrationSpareBytes is the disk that must be left once a Shard is there twice.
const migrationSpareBytes = 8 << 20

// checkRoomToCopy refuses a copy for which the disk has no room, or after which records would have to be given up.
func (d *Daemon) checkRoomToCopy(ctx context.Context, o namespace.Description, engine string) error {
	to := d.storage.Store.Traits(engine)
	var growth, largest int64
	var grows bool
	for _, l := range o.Logs {
		if l.Engine() == engine {
			continue
		}
		bytes, err := l.BytesOn(ctx, to)
		if err != nil {
			return err
		}
		now := l.Bounds().Bytes
		growth, largest, grows = growth+max(bytes-now, 0), max(largest, now), grows || l.GrowsOn(to)
	}
	held, usable := o.Logs[0].Cap()
	rollsAt := o.MaxBytes
	if s, ok := o.Destination.(*stream.Stream); ok && to.OnDisk() {
		rollsAt = s.Sizes(func(other *stream.Stream) int64 { return other.Usage().Unsent }).RollsAt
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	const uncompressed = "the %s engine does not compress, so the records would take about %s, and "
	switch free, needed := d.storage.Store.Volume().Free(), growth+largest+migrationSpareBytes; {
	case grows && held+growth > usable:
		return fmt.Errorf(uncompressed+"a max_size of %s holds %s; raise that first", engine, size(held+growth), size(o.MaxBytes), size(usable))
	case grows && held+growth > rollsAt:
		return fmt.Errorf(uncompressed+"the disk can give them %s; make room on it first", engine, size(held+growth), size(rollsAt))
	case to.OnDisk() && largest > 0 && needed > free:
		return fmt.Errorf("the copy needs %s and the disk has %s free; make room, or lower max_size first", size(needed), size(free))
	}
	return nil
}

package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

// ReleasePath is the API's route that ends a [stream.Hold].
const ReleasePath = "/api/v1/streams/release"

// finishWithin is how long a reader that leaves the config may go on. It outlasts the
// 4 s for which an uplink may fill a batch or keep a transaction open.
const finishWithin = 5 * time.Second

// finish waits for readers that leave the config to catch up. Publishers go on meanwhile.
func finish(leaving []*stream.Cursor) {
	ctx, cancel := context.WithTimeout(context.Background(), finishWithin)
	defer cancel()
	var finishing sync.WaitGroup
	for _, cursor := range leaving {
		finishing.Go(func() { cursor.Finish(ctx) })
	}
	finishing.Wait()
}

// A Release names a Stream, and a reader that has left the config.
type Release struct {
	operate.Target
	// Reader is an uplink's name, "bridge:NAME" or "route:NAME".
	Reader string `json:"reader"`
}

func (s *Status) addHoldProblem(o stream.Options, h stream.Hold) {
	kind, reader := linkOfReader(h.Reader)
	name, held, remedy := namespace.Qualified(o.Namespace, o.Name), "new records", "put it back, set renamed_from if it was renamed"
	if kind == "route" {
		remedy = "put it back"
	}
	if h.Records > 0 {
		held = humanize.Comma(int64(h.Records)) + " " + english.PluralWord(int(h.Records), "record", "")
	}
	s.addProblem("%s %s was removed from the Stream %s, which keeps %s for it; %s, or give that up with: sluice streams release %s --reader %s%s",
		kind, reader, name, held, remedy, name, h.Reader, configFlag(s.Config.File))
}

func (d *Daemon) release(ctx context.Context, in Release) (*operate.Count, error) {
	d.reloader.mu.Lock() // a reload may close the Stream
	defer d.reloader.mu.Unlock()
	for _, s := range d.streams() {
		o, holds := s.Options(), s.Holds()
		i := slices.IndexFunc(holds, func(h stream.Hold) bool { return h.Reader == in.Reader })
		if i < 0 || o.Name != in.Name || in.Namespace != "" && o.Namespace != in.Namespace {
			continue
		}
		if err := s.Release(ctx, in.Reader); err != nil {
			return nil, err
		}
		d.log.Warn("an operator released a Stream from a reader that has left the config",
			"event", "operator", "namespace", o.Namespace, "stream", o.Name, "reader", in.Reader, "records", holds[i].Records)
		return &operate.Count{Messages: holds[i].Records}, nil
	}
	return nil, fmt.Errorf("%w: no Stream %q is held for %q", feed.ErrNotFound, in.Name, in.Reader)
}

package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/stream"
)

// ReleasePath is the API's route that ends a [stream.Hold].
const ReleasePath = "/api/v1/streams/release"

// finishWithin is how long a reader that leaves the config may go on. It outlasts the
// 4 s for which an uplink may fill a batch or keep a transaction open.
const finishWithin = 5 * time.Second

// A Release names a Stream, and a reader that has left the config.
type Release struct {
	operate.Target
	// Reader is an uplink's name, "bridge:NAME" or "route:NAME".
	Reader string `json:"reader"`
}

// finishLeaving lets the readers that are not among the wanted Streams' catch up. Publishers go on meanwhile.
func (d *Daemon) finishLeaving(wanted []stream.Options) {
	down := d.downReaders()
	// Routes go first, since a link may send what they make.
	for _, local := range []bool{true, false} {
		ctx, cancel := context.WithTimeout(context.Background(), finishWithin)
		var finishing sync.WaitGroup
		for _, s := range d.streams() {
			for _, r := range s.Options().Readers {
				if r.Local == local && !slices.Contains(down, r.Name) && !stillReads(wanted, s.Options(), r.Name) {
					finishing.Go(func() { s.Cursor(r.Name).Finish(ctx) })
				}
			}
		}
		finishing.Wait()
		cancel()
	}
}

func stillReads(wanted []stream.Options, open stream.Options, reader string) bool {
	return slices.ContainsFunc(wanted, func(o stream.Options) bool {
		return o.Owner() == open.Owner() && slices.ContainsFunc(o.Readers, func(r stream.Reader) bool { return r.Name == reader || r.RenamedFrom == reader })
	})
}

// downReaders names the links for which it is no use waiting.
func (d *Daemon) downReaders() (names []string) {
	for l := range each[*links](d) {
		for _, e := range l.snapshot() {
			for _, f := range e.forwards {
				if len(linksDown(reportOf(e.link))) > 0 {
					names = append(names, f.reader.Name)
				}
			}
		}
	}
	return names
}

func (s *StreamStatus) addHolds(open *stream.Stream) {
	for _, h := range open.Holds() {
		if s.Held == nil {
			s.Held, s.Abandoned = map[string]uint64{}, map[string]uint64{}
		}
		s.Held[h.Reader] = h.Records
		if h.Backlog > 0 {
			s.Abandoned[h.Reader] = h.Backlog
		}
	}
}

func (s *StreamStatus) holdProblem(reader string) string {
	who, remedy := "uplink "+reader, "put it back, set renamed_from if it was renamed"
	if name, ok := strings.CutPrefix(reader, "bridge:"); ok {
		who = "bridge " + name
	} else if name, ok := strings.CutPrefix(reader, route.Reader("")); ok {
		who, remedy = "route "+name, "put it back"
	}
	name, held := qualified(s.Namespace, s.Name), "new records"
	if n := int(s.Held[reader]); n > 0 {
		held = humanize.Comma(int64(n)) + " " + english.PluralWord(n, "record", "")
	}
	return fmt.Sprintf("%s was removed from the Stream %s, which keeps %s for it; %s, or give that up with: sluice streams release %s --reader %s",
		who, name, held, remedy, name, reader)
}

func (d *Daemon) serveHolds() error {
	admin.Handle(d.api, "POST "+ReleasePath, d.release)
	return nil
}

func (d *Daemon) release(ctx context.Context, in Release) (*operate.Count, error) {
	d.reloader.mu.Lock() // a reload may close the Stream
	defer d.reloader.mu.Unlock()
	for _, s := range d.streams() {
		o := s.Options()
		if o.Name != in.Name || in.Namespace != "" && o.Namespace != in.Namespace {
			continue
		}
		for _, h := range s.Holds() {
			if h.Reader != in.Reader {
				continue
			}
			if err := s.Release(ctx, h.Reader); err != nil {
				return nil, err
			}
			d.log.Warn("an operator released a Stream from a reader that has left the config",
				"event", "operator", "namespace", o.Namespace, "stream", o.Name, "reader", h.Reader, "records", h.Records)
			return &operate.Count{Messages: h.Records}, nil
		}
	}
	return nil, fmt.Errorf("%w: no Stream %q is held for %q", feed.ErrNotFound, in.Name, in.Reader)
}

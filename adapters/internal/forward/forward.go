// Package forward owns the way from a Stream's Cursor to a remote, whatever its protocol:
// reading Shards, tracking what is in flight, pausing, and setting records aside.
//
// Its rule is that a Cursor moves only over records that the remote has confirmed, that
// are not for it, or that are in a declared Gap, with none missing between.
//
// A link's own goroutine drives it. That picks a [Sender] with [Next], reads a page, and
// pushes or skips each record. As answers come it confirms the oldest and commits, or rewinds.
package forward

import (
	"fmt"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/stream"
)

// Options say which link forwards a Stream.
type Options struct {
	Link    *link.Link
	Gateway string
	// Reader names the link's Cursor, and Where is the link's place in the Losses.
	Reader, Where string
	Losses        *loss.Totals
	// A higher Priority goes first.
	Priority int
	// LogEachCause logs each new reason for a pause, and not only the first.
	LogEachCause bool
}

// A Forward is one Stream as one link sends it. Its exported fields are safe for concurrent use.
type Forward struct {
	Namespace, Name string
	Priority        int
	Cursor          *stream.Cursor
	Aside           *stream.Aside
	Sent            atomic.Uint64
	SetAside        *loss.Counter

	options Options
	paused  link.Fault
	pauses  []*Pause
}

// Open returns a link's Forward of a Stream, whose new records then wake the link.
func Open(s *stream.Stream, o Options) (*Forward, error) {
	so, cursor := s.Options(), s.Cursor(o.Reader)
	if cursor == nil {
		return nil, fmt.Errorf("the Stream %s was opened without a cursor for it; reload the config", so.Name)
	}
	for _, log := range s.Shards() {
		o.Link.OnClose(log.Watch(o.Link.Wake))
	}
	return &Forward{
		Namespace: so.Namespace, Name: so.Name, Priority: o.Priority, Cursor: cursor, Aside: s.OpenAside(o.Reader), options: o,
		SetAside: o.Losses.Counter(o.Where, loss.SetAside),
		paused: link.Fault{
			LogCause: func(cause string) {
				o.Link.Log.Warn("a forward is paused, and keeps its backlog", "event", "forward", "stream", so.Name, "cause", cause)
			},
			LogEnd:    func() { o.Link.Log.Info("a forward has resumed", "event", "forward", "stream", so.Name) },
			EachCause: o.LogEachCause,
		},
	}, nil
}

func (f *Forward) base() *Forward { return f }

// Find picks, of a link's Forwards, the one of the named Stream.
func Find[F interface{ base() *Forward }](all []F, where, stream string) (found F, err error) {
	for _, f := range all {
		if f.base().Name == stream {
			return f, nil
		}
	}
	return found, fmt.Errorf("%s does not forward a Stream called %q", where, stream)
}

// DiscardAside deletes the records that were set aside, and counts them. Their Gaps stay declared.
func (f *Forward) DiscardAside() uint64 {
	discarded := f.Aside.Discard()
	if discarded > 0 {
		f.options.Link.Log.Warn("discarded what was set aside", "event", "discard", "stream", f.Name, "records", discarded)
	}
	return discarded
}

// Paused says why nothing is being sent, or is empty. Any goroutine may ask.
func (f *Forward) Paused() string { return f.paused.Cause() }

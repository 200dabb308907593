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
	Losses        *loss.Account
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
	progress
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
		SetAside: o.Losses.Counter(o.Where, loss.SetAside, loss.Rejected),
		paused: link.Fault{
			LogCause: func(cause string) {
				o.Link.Log.Warn("a forward is paused, and keeps its backlog", "event", "forward", "stream", so.Name, "cause", cause)
			},
			LogEnd:    func() { o.Link.Log.Info("a forward has resumed", "event", "forward", "stream", so.Name) },
			EachCause: o.LogEachCause,
		},
	}, nil
}

// Paused says why nothing is being sent, or is empty. Any goroutine may ask.
func (f *Forward) Paused() string { return f.paused.Cause() }

func (f *Forward) base() *Forward { return f }

// A Set holds a link's Forwards, each within the link's own type. The link embeds it.
type Set[F interface {
	base() *Forward
	Paused() string
}] struct {
	// Where names the link, as in "bridge hall".
	Where    string
	Forwards []F
}

// Find picks the Forward of the named Stream.
func (s *Set[F]) Find(name string) (found F, err error) {
	for _, f := range s.Forwards {
		if f.base().Name == name {
			return f, nil
		}
	}
	return found, fmt.Errorf("%s does not forward a Stream called %q", s.Where, name)
}

// Asides lists the oldest records of a Stream that are set aside, and counts them all.
func (s *Set[F]) Asides(name string) (list []stream.AsideRecord, total uint64, err error) {
	f, err := s.Find(name)
	if err != nil {
		return nil, 0, err
	}
	return f.base().Aside.List()
}

// DiscardAsides deletes a Stream's records that were set aside, and counts them. Their Gaps stay declared.
func (s *Set[F]) DiscardAsides(name string) (uint64, error) {
	found, err := s.Find(name)
	if err != nil {
		return 0, err
	}
	f := found.base()
	discarded := f.Aside.Discard()
	if discarded > 0 {
		f.options.Losses.Counter(f.options.Where, loss.Lost, loss.Discarded).Add(discarded)
		f.options.Link.Log.Warn("discarded what was set aside", "event", "discard", "stream", f.Name, "records", discarded)
	}
	return discarded, nil
}

// A Replayed counts the outcome of sending records again.
type Replayed struct {
	Sent uint64 `json:"sent"`
	// Refused ones were refused by the remote, and Unreadable ones damaged or removed meanwhile.
	Refused    uint64 `json:"refused"`
	Unreadable uint64 `json:"unreadable"`
	// Downlinked ones came from Kafka, and are never sent to it.
	Downlinked uint64 `json:"downlinked"`
	// LeftOut ones do not match the forward's filters.
	LeftOut uint64 `json:"left_out"`
}

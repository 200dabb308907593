package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A Replayed counts the outcome of sending records again.
type Replayed = forward.Replayed

// A replay is the source of a sender that sends records again at an operator's
// wish, through the same producer and under the same cap as all else.
type replay struct {
	forward.Source
	ctx context.Context
	// shard is whose records they are, or nil for those that were set aside.
	shard *shard
	// missing says that the topic has not had them, so what is not sent is accounted for as at a first sending.
	missing bool
	// only, if set, lists in order the ranges that it is for.
	only []offsetRange
	// first is where it began, and changes the history's count then.
	first   uint64
	changes int
	outcome Replayed
	// rejected ends the records that are counted in the outcome as not sent.
	rejected uint64
	// err is why it was cut short.
	err   error
	ended chan struct{}
}

// Read declares no Gaps, as the Cursor has passed these records.
func (r *replay) Read(_ context.Context, reader *wal.Reader, from uint64, p *wal.Page) error {
	if r.only != nil {
		return r.readWanted(reader, from, p)
	}
	return reader.Read(r.Log(), from, p)
}

func (r *replay) Advance(p wal.Position, sent uint64) {
	r.outcome.Sent += sent
	if r.shard == nil {
		r.Source.Advance(p, sent)
	}
}

func (r *replay) reject(ctx context.Context, stored wal.Record, cause stream.Cause, detail string) (err error) {
	if cause != stream.SetAside || stored.Offset < r.rejected {
		return nil
	}
	if r.shard == nil {
		err = r.Keep(ctx, stored, detail)
	} else if r.missing {
		err = r.shard.reject(ctx, stored, cause, detail)
	}
	if err == nil {
		r.outcome.Refused++
		r.rejected = stored.Offset + 1
	}
	return err
}

func (r *replay) skipDownlinked(ctx context.Context, span wal.Span) error {
	if r.missing {
		if err := r.shard.skipDownlinked(ctx, span); err != nil {
			return err
		}
	}
	if span.Next > r.rejected {
		r.outcome.Downlinked += span.Next - max(span.First, r.rejected)
		r.rejected = span.Next
	}
	return nil
}

// A Selection is records of a Stream. Each bound that is set narrows it.
type Selection struct {
	Stream string `json:"stream"`
	Shard  *int   `json:"shard"`
	// From and To are the first offset and the last.
	From uint64  `json:"from"`
	To   *uint64 `json:"to"`
	// Since and Until are times of arrival. Until is left out.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Missing chooses, in place of all these, what the present topic may lack.
	Missing bool `json:"missing,omitempty"`
}

// A Resent is the outcome for one Shard.
type Resent struct {
	Shard int `json:"shard"`
	// Kept and Unsent bound what could be sent again, and First and Next what was chosen of it.
	Kept   uint64 `json:"kept"`
	Unsent uint64 `json:"unsent"`
	First  uint64 `json:"first"`
	Next   uint64 `json:"next"`
	Replayed
}

// Resend sends records again, marked as such, and waits until they are in Kafka.
// It leaves out those that the gateway no longer has or has yet to send.
// Missing ones that it no longer has stay missing until they are dismissed.
func (u *Uplink) Resend(ctx context.Context, s Selection) (all []Resent, err error) {
	f, err := u.Find(s.Stream)
	if err != nil {
		return nil, err
	}
	var parts []Selection // each is of one Shard
	switch {
	case s.Missing:
		ranges, _ := f.missingRanges()
		for _, r := range ranges {
			parts = append(parts, Selection{Shard: &r.Shard, From: r.First, To: new(r.Next - 1), Missing: true})
		}
	case s.Shard == nil:
		for number := range f.shards {
			s.Shard = &number
			parts = append(parts, s)
		}
	case *s.Shard < 0 || *s.Shard >= len(f.shards):
		return nil, fmt.Errorf("stream %s has no Shard %d; its last is %d", s.Stream, *s.Shard, len(f.shards)-1)
	default:
		parts = []Selection{s}
	}
	for _, part := range parts {
		r, err := u.resend(ctx, f.shards[*part.Shard], part)
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

func (u *Uplink) resend(ctx context.Context, s *shard, want Selection) (Resent, error) {
	f := s.forward
	r, err := s.choose(want)
	if err != nil || r.First == r.Next {
		return r, err
	}
	u.link.Log.Info("sending records again", "event", "resend", "stream", f.Name, "shard", r.Shard, "first", r.First, "next", r.Next)
	again := &replay{Source: s.Shard, ctx: ctx, shard: s, missing: want.Missing, first: r.First}
	_, _, again.changes = f.history.missing()
	r.Replayed, err = u.replay(again, f, wal.Span{First: r.First, Next: r.Next})
	return r, err
}

func (s *shard) choose(want Selection) (Resent, error) {
	cursor := s.forward.Cursor
	r := Resent{Shard: s.Number, Kept: s.Log().Bounds().First, Unsent: cursor.Position(s.Number).Offset}
	r.First, r.Next = max(want.From, r.Kept), r.Unsent
	if want.To != nil && *want.To < r.Next {
		r.Next = *want.To + 1
	}
	if !want.Since.IsZero() {
		at, err := cursor.Stream().OffsetAt(s.Number, want.Since.UnixMicro())
		r.First = max(r.First, at)
		if err != nil {
			return r, err
		}
	}
	if !want.Until.IsZero() {
		at, err := cursor.Stream().OffsetAt(s.Number, want.Until.UnixMicro())
		r.Next = min(r.Next, at)
		if err != nil {
			return r, err
		}
	}
	r.Next = max(r.First, r.Next)
	return r, nil
}

// RetryAsides sends a Stream's records that were set aside, marked as resent.
// Those that Kafka still refuses stay.
func (u *Uplink) RetryAsides(ctx context.Context, stream string) (Replayed, error) {
	f, err := u.Find(stream)
	if err != nil {
		return Replayed{}, err
	}
	span := f.Aside.Span()
	if span.Len() == 0 {
		return Replayed{}, nil
	}
	u.link.Log.Info("trying what was set aside again", "event", "resend", "stream", f.Name, "records", span.Len())
	return u.replay(&replay{Source: f.AsideSource(), ctx: ctx}, f, span)
}

// DiscardAsides is the Set's, but is refused during a replay, and wakes a forward that waits for the room.
func (u *Uplink) DiscardAsides(stream string) (uint64, error) {
	f, err := u.Find(stream)
	if err != nil {
		return 0, err
	}
	if !f.replaying.CompareAndSwap(false, true) {
		return 0, f.busy()
	}
	defer f.replaying.Store(false)
	discarded, err := u.Set.DiscardAsides(stream)
	if discarded > 0 {
		f.freed.Store(true)
		u.link.Wake()
	}
	return discarded, err
}

func (f *forwarder) busy() error {
	return fmt.Errorf("records of Stream %s are being sent again already; wait for that to end", f.Name)
}

func (u *Uplink) replay(r *replay, f *forwarder, span wal.Span) (Replayed, error) {
	if err := u.heldError(f); err != nil {
		return Replayed{}, err
	}
	if cause := u.link.Fault.Cause(); cause != "" {
		return Replayed{}, fmt.Errorf("uplink %s is down: %s", u.options.Name, cause)
	}
	if !f.replaying.CompareAndSwap(false, true) {
		return Replayed{}, f.busy()
	}
	r.ended = make(chan struct{})
	l := newSender(f, r)
	l.replay, l.Limit, l.resendStamp = r, span.Next, strconv.FormatInt(u.kafkaTime().UnixMicro(), 10)
	l.Seek(wal.Position{Offset: span.First})
	u.replays <- l
	u.link.Wake()
	select {
	case <-r.ended:
		if r.err == nil {
			wanted := r.count(span)
			r.outcome.Unreadable = wanted - min(r.outcome.Sent+r.outcome.Refused+r.outcome.Downlinked+r.outcome.LeftOut, wanted)
		}
		return r.outcome, r.err
	case <-r.ctx.Done():
		u.link.Wake()
		return Replayed{}, r.ctx.Err()
	case <-u.link.Stopping().Done():
		return Replayed{}, errors.New("the uplink was stopped before all were sent; try again")
	}
}

// updateReplays gives senders to new replays, and ends those that are done or unwanted.
func (u *Uplink) updateReplays() {
	for _, f := range u.Forwards {
		if f.freed.Swap(false) && f.noRoom {
			f.pause.CutShort()
		}
	}
	for range len(u.replays) {
		l := <-u.replays
		// The operator may just have changed a topic's limit, or the account's rights.
		for _, t := range u.topics {
			t.expire()
		}
		l.Pause.CutShort()
		// Having had no turn, it goes first. The forward may be waiting for the room that it frees.
		u.senders = append(u.senders, l)
	}
	u.senders = slices.DeleteFunc(u.senders, func(l *sender) bool {
		r, f := l.replay, l.forward
		if r == nil {
			return false
		}
		r.err = cmp.Or(r.err, r.ctx.Err())
		if r.err == nil && f.pause.Active() && f.pause.Waiting() {
			r.err = fmt.Errorf("the forward is paused: %s", f.Paused())
		}
		if r.err == nil && l.NextOffset() < l.Limit {
			r.err = u.heldError(f)
		}
		if r.err != nil {
			l.Limit = l.NextOffset()
		}
		if l.Done().Offset < l.Limit {
			return false
		}
		// Records that Kafka refused are still missing, unless they were set aside.
		if r.shard != nil && (r.missing || r.outcome.Refused == 0) {
			r.err = cmp.Or(r.err, r.noteFound(f.history, l.Done().Offset))
		}
		r.outcome.LeftOut = l.doneLeftOut.total
		l.Rewind() // which ends a read that is under way
		f.replaying.Store(false)
		close(r.ended)
		return true
	})
}

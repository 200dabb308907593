package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/record"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A Replayed counts the outcome of sending records again.
type Replayed struct {
	Sent uint64 `json:"sent"`
	// Refused ones were refused by Kafka, and Unreadable ones damaged or removed meanwhile.
	Refused    uint64 `json:"refused"`
	Unreadable uint64 `json:"unreadable"`
	// Downlinked ones came from Kafka, and are never sent to it.
	Downlinked uint64 `json:"downlinked"`
}

// A replay is the source of a lane that sends records again at an operator's
// wish, through the same producer and under the same cap as all else.
type replay struct {
	ctx  context.Context
	lane *lane
	// shard is whose records they are, or nil for those that were set aside.
	shard *shard
	// missing says that the topic has not had them, so what is not sent is accounted for as at a first sending.
	missing bool
	// first is where it began, and changes the history's count then.
	first   uint64
	changes int
	stamp   string
	outcome Replayed
	// rejected ends the records that are counted in the outcome as not sent.
	rejected uint64
	// err is why it was cut short.
	err   error
	ended chan struct{}
}

func (r *replay) mark() string {
	if r == nil {
		return ""
	}
	return r.stamp
}

func (r *replay) read(_ context.Context, from uint64, p *wal.Page) error {
	return r.lane.log.Read(from, p)
}

func (r *replay) open(stored wal.Record) (record.ID, []byte) {
	if r.shard != nil {
		return r.shard.open(stored)
	}
	head, data := stream.SplitAside(stored.Data)
	id, _ := record.ParseID(head.ID)
	return id, data
}

func (r *replay) advance(p wal.Position, sent uint64) {
	if r.outcome.Sent += sent; r.shard == nil {
		r.lane.forward.aside.RemoveBefore(p.Offset)
	}
}

func (r *replay) reject(ctx context.Context, stored wal.Record, cause stream.Cause, detail string) error {
	if cause != stream.SetAside || stored.Offset < r.rejected {
		return nil
	}
	if id, data := r.open(stored); r.shard == nil {
		if err := r.lane.forward.aside.AddAgain(ctx, id.String(), detail, data); err != nil {
			return err
		}
	} else if r.missing {
		if err := r.shard.reject(ctx, stored, cause, detail); err != nil {
			return err
		}
	}
	r.outcome.Refused++
	r.rejected = stored.Offset + 1
	return nil
}

func (r *replay) withhold(ctx context.Context, span wal.Span) error {
	if r.missing {
		if err := r.shard.withhold(ctx, span); err != nil {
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
func (u *Uplink) Resend(ctx context.Context, s Selection) (all []Resent, err error) {
	f, err := u.forward(s.Stream)
	if err != nil {
		return nil, err
	}
	if s.Missing {
		return u.resendMissing(ctx, f)
	}
	shards := f.shards
	if s.Shard != nil {
		if *s.Shard < 0 || *s.Shard >= len(shards) {
			return nil, fmt.Errorf("stream %s has no Shard %d; its last is %d", s.Stream, *s.Shard, len(shards)-1)
		}
		shards = shards[*s.Shard:][:1]
	}
	for _, shard := range shards {
		r, err := u.resend(ctx, shard, s)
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
	u.log.Info("sending records again", "event", "resend", "stream", f.name, "shard", r.Shard, "first", r.First, "next", r.Next)
	again := &replay{ctx: ctx, shard: s, missing: want.Missing, first: r.First}
	_, _, again.changes = f.history.missing()
	r.Replayed, err = u.replay(again, f, s.lane.log, wal.Span{First: r.First, Next: r.Next})
	return r, err
}

func (s *shard) choose(want Selection) (Resent, error) {
	cursor := s.forward.cursor
	r := Resent{Shard: s.number, Kept: s.lane.log.Bounds().First, Unsent: cursor.Position(s.number).Offset}
	r.First, r.Next = max(want.From, r.Kept), r.Unsent
	if want.To != nil && *want.To < r.Next {
		r.Next = *want.To + 1
	}
	if !want.Since.IsZero() {
		at, err := cursor.Stream().OffsetAt(s.number, want.Since.UnixMicro())
		if r.First = max(r.First, at); err != nil {
			return r, err
		}
	}
	if !want.Until.IsZero() {
		at, err := cursor.Stream().OffsetAt(s.number, want.Until.UnixMicro())
		if r.Next = min(r.Next, at); err != nil {
			return r, err
		}
	}
	r.Next = max(r.First, r.Next)
	return r, nil
}

func (f *forward) busy() error {
	return fmt.Errorf("records of Stream %s are being sent again already; wait for that to end", f.name)
}

func (u *Uplink) replay(r *replay, f *forward, log *wal.Log, span wal.Span) (Replayed, error) {
	if cause := u.whyDown(); cause != "" {
		return Replayed{}, fmt.Errorf("uplink %s is down: %s", u.options.Name, cause)
	}
	if !f.replaying.CompareAndSwap(false, true) {
		return Replayed{}, f.busy()
	}
	r.ended, r.stamp = make(chan struct{}), strconv.FormatInt(u.clock.now().UnixMicro(), 10)
	r.lane = &lane{forward: f, source: r, replay: r, log: log, limit: span.Next}
	r.lane.jump(wal.Position{Offset: span.First})
	u.mu.Lock()
	u.replays = append(u.replays, r.lane)
	u.mu.Unlock()
	u.nudge()
	select {
	case <-r.ended:
		if r.err == nil {
			r.outcome.Unreadable = span.Len() - min(r.outcome.Sent+r.outcome.Refused+r.outcome.Downlinked, span.Len())
		}
		return r.outcome, r.err
	case <-r.ctx.Done():
		u.nudge()
		return Replayed{}, r.ctx.Err()
	case <-u.stopping.Done():
		return Replayed{}, errors.New("the uplink was stopped before all were sent; try again")
	}
}

// tendReplays gives lanes to new replays, and ends those that are done or unwanted.
func (u *Uplink) tendReplays() {
	u.mu.Lock()
	fresh := u.replays
	u.replays = nil
	u.mu.Unlock()
	for _, f := range u.forwards {
		if f.freed.Swap(false) && f.noRoom {
			f.due = time.Time{}
		}
	}
	for _, l := range fresh {
		// The operator may just have changed a topic's limit, or the account's rights.
		for _, t := range u.topics {
			t.expire()
		}
		l.forward.due = time.Time{}
		l.turn = 0 // it goes first, as the forward may be waiting for the room that it frees
		u.lanes = append(u.lanes, l)
	}
	u.lanes = slices.DeleteFunc(u.lanes, func(l *lane) bool {
		r, f := l.replay, l.forward
		if r == nil {
			return false
		}
		r.err = cmp.Or(r.err, r.ctx.Err())
		if r.err == nil && f.paused != "" && time.Now().Before(f.due) {
			r.err = fmt.Errorf("the forward is paused: %s", f.paused)
		}
		if r.err != nil {
			l.limit = l.next
		}
		if l.done.Offset < l.limit {
			return false
		}
		// Records that Kafka refused are still missing, unless they were set aside.
		if r.shard != nil && (r.missing || r.outcome.Refused == 0) {
			r.err = cmp.Or(r.err, f.history.found(r.ctx, r.changes, offsetRange{r.shard.number, r.first, l.done.Offset}))
		}
		f.replaying.Store(false)
		close(r.ended)
		return true
	})
}

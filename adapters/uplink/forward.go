package uplink

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/record"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A forward is a running Forward.
type forward struct {
	namespace, name string
	priority        int
	// yields says that another forward has a higher priority.
	yields bool
	// share is how much of the Stream one transaction may hold.
	share     int64
	template  record.Template
	cursor    *stream.Cursor
	shards    []*shard
	aside     *stream.Aside
	history   *history
	sent      atomic.Uint64
	replaying atomic.Bool
	// freed says that an operator has just made room to set records aside.
	freed atomic.Bool
	// sampled is the last look at a backlog in a database, and sampling says that one is under way.
	sampled  atomic.Pointer[[2]int64]
	sampling atomic.Bool

	// paused is written under Uplink.mu. While it is set, one record is tried at each due time.
	paused  string
	probing bool
	due     time.Time
	backoff *backoff.ExponentialBackOff
	// noRoom says that it is paused for lack of room to set a record aside.
	noRoom bool
	// unchecked says that the forward's topic has yet to be looked up or created.
	unchecked bool
	// sentAtVerify is what sent was when its target was last looked up.
	sentAtVerify uint64
	// invalid counts the records in a row that Kafka called invalid.
	invalid int
}

func (u *Uplink) addForward(o Forward) error {
	so := o.Stream.Options()
	f := &forward{
		namespace: so.Namespace, name: so.Name, priority: o.Priority, share: so.MaxBytes / 4,
		template: record.NewTemplate(o.Topic, u.options.Gateway, so.Namespace, so.Name),
		cursor:   o.Stream.Cursor(u.options.Name), backoff: u.newBackoff(maxRefusalPause),
	}
	if f.cursor == nil {
		return fmt.Errorf("it is not a reader of Stream %s", so.Name)
	}
	f.yields = slices.ContainsFunc(u.options.Forwards, func(other Forward) bool { return other.Priority > o.Priority })
	f.unchecked = f.template.Fixed()
	f.aside = o.Stream.OpenAside(u.options.Name)
	for number, log := range o.Stream.Shards() {
		s := &shard{forward: f, number: number, id: f.id(u.options.Gateway, number)}
		s.lane = &lane{forward: f, source: s, log: log, limit: math.MaxUint64, books: &s.books}
		s.lane.jump(f.cursor.Position(number))
		s.books.open(u, s)
		f.shards, u.lanes = append(f.shards, s), append(u.lanes, s.lane)
	}
	u.forwards = append(u.forwards, f)
	var err error
	f.history, err = u.openHistory(f)
	return err
}

func (f *forward) id(gateway string, shard int) record.ID {
	return record.ID{Gateway: gateway, Namespace: f.namespace, Stream: f.name, Shard: shard}
}

// pause stops the forward for a while, and at least for the given time.
func (u *Uplink) pause(f *forward, cause string, atLeast time.Duration) {
	f.probing = false
	f.due = time.Now().Add(max(f.backoff.NextBackOff(), u.scaled(atLeast)))
	u.setPaused(f, cause)
}

func (u *Uplink) resume(f *forward) {
	if f.paused != "" {
		f.probing, f.noRoom = false, false
		f.backoff.Reset()
		u.setPaused(f, "")
	}
}

// A shard is the source that follows a Cursor through one Shard.
type shard struct {
	forward *forward
	number  int
	id      record.ID
	lane    *lane
	books   books
}

func (s *shard) read(ctx context.Context, from uint64, p *wal.Page) error {
	return s.forward.cursor.Read(ctx, s.number, from, p)
}

func (s *shard) open(r wal.Record) (record.ID, []byte) {
	id := s.id
	id.Epoch, id.Offset = r.Epoch, r.Offset
	return id, r.Data
}

func (s *shard) advance(p wal.Position, sent uint64) {
	s.forward.sent.Add(sent)
	s.forward.cursor.Advance(s.number, p)
}

func (s *shard) reject(ctx context.Context, r wal.Record, cause stream.Cause, detail string) error {
	if cause == stream.SetAside {
		id, data := s.open(r)
		if err := s.forward.aside.Add(ctx, id.String(), detail, data); err != nil {
			return err
		}
	}
	span := wal.Span{Epoch: r.Epoch, First: r.Offset, Next: r.Offset + 1}
	return s.forward.cursor.Declare(ctx, stream.Gap{Shard: s.number, Span: span, Cause: cause, Detail: detail})
}

func (s *shard) withhold(ctx context.Context, span wal.Span) error {
	return s.forward.cursor.Declare(ctx, stream.Gap{Shard: s.number, Span: span, Cause: stream.Downlinked})
}

// position is how far the Shard is done with. In a transaction, it is how far that will be.
func (s *shard) position() wal.Position {
	p := s.lane.confirmed
	if s.books.template.ExactlyOnce && s.lane.tail != nil {
		p = s.lane.tail.end
	}
	if dropped := s.forward.cursor.Position(s.number); dropped.Offset > p.Offset {
		return dropped
	}
	return p
}

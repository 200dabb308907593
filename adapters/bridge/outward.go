package bridge

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// heavyBytes is the payload from which a Message may outlast a ping on a slow link.
const heavyBytes = 16 << 10

// Why a record is not for the remote.
var (
	errFiltered = errors.New("filtered")
	errExpired  = errors.New("expired")
	errLooped   = errors.New("looped")
)

type forward struct {
	Forward
	name                            string
	cursor                          *stream.Cursor
	lanes                           []*lane
	sent, setAside, expired, looped atomic.Uint64

	aside *stream.Aside
	// retryEnd ends the offsets of the Aside that an operator wants offered again.
	retryEnd, resent, refusedAgain atomic.Uint64
}

// A lane sends one Shard in order. It keeps no Message: what must go again is read again.
type lane struct {
	*forward
	shard int
	log   *wal.Log
	// retries marks the lane that sends from the Aside. It has no log until then.
	retries bool

	// next is the offset to send next, and hint speeds its read.
	next   uint64
	hint   uint32
	errand wal.Errand
	// counted ends the offsets whose passing over has been counted.
	counted uint64
	// flights are in the order of their offsets.
	flights []*flight
	// window starts at one and grows with each ack, so that a remote that is
	// refusing Messages has few to take out of turn.
	window int

	pauses   *backoff.ExponentialBackOff
	resumeAt time.Time
	paused   string

	trial *trial
	// taken is the last record that the remote accepted.
	taken   uint64
	takenAt time.Time
}

// A flight is a record that was sent.
type flight struct {
	lane   *lane
	offset uint64
	epoch  wal.Epoch
	topic  string
	answer *packets.Puback
	// witness says that it was sent out of turn, for a trial.
	witness bool
}

func (b *Bridge) addForward(o Forward) error {
	f := &forward{Forward: o, name: o.Stream.Options().Name, cursor: o.Stream.Cursor(Reader(b.options.Name))}
	if f.cursor == nil {
		return fmt.Errorf("stream %s was opened without a cursor for it", f.name)
	}
	for shard, log := range o.Stream.Shards() {
		f.lanes = append(f.lanes, &lane{forward: f, shard: shard, log: log, pauses: b.newBackoff()})
	}
	f.aside = o.Stream.OpenAside(Reader(b.options.Name))
	f.lanes = append(f.lanes, &lane{forward: f, retries: true, pauses: b.newBackoff()})
	b.forwards, b.lanes = append(b.forwards, f), append(b.lanes, f.lanes...)
	return nil
}

// position is how far the lane is done.
func (l *lane) position() uint64 {
	if l.retries {
		return l.aside.Span().First
	}
	return l.cursor.Position(l.shard).Offset
}

func (l *lane) end() uint64 {
	if l.retries {
		return l.retryEnd.Load()
	}
	return l.log.Bounds().Next
}

// rewind goes back to the Cursor. Answers to what is in flight no longer count.
func (l *lane) rewind() {
	l.next, l.flights, l.window = l.position(), nil, 1
	if l.trial != nil {
		l.trial.vouched = false
	}
}

// advance moves the Cursor up to the first record that awaits its answer.
func (l *lane) advance() {
	done := l.next
	if len(l.flights) > 0 {
		done = l.flights[0].offset
	}
	switch {
	case done <= l.position():
	case l.retries:
		l.aside.RemoveBefore(done)
	default:
		l.cursor.Advance(l.shard, l.log.Position(done))
	}
}

// room is how many more Messages may be in flight.
func (s *session) room() int {
	limit := s.options.MaxInFlight
	if theirs := s.offer.ReceiveMaximum; theirs != nil {
		limit = min(limit, max(int(*theirs), 1))
	}
	if s.solo != nil {
		return 0
	}
	return limit - len(s.flights)
}

// send gives each lane a turn, of at most one page.
func (s *session) send() {
	now := time.Now()
	for range s.lanes {
		l := s.lanes[s.turn]
		l.next = max(l.next, l.position()) // the Stream may have dropped records
		if l.trial != nil && len(l.flights) == 0 && l.next > l.trial.offset {
			l.trial = nil
		}
		ready := !now.Before(l.resumeAt) && len(l.flights) < l.window && l.next < l.end() && !l.errand.Out()
		if s.room() <= 0 || ready && l.trial != nil && len(s.flights) > 0 {
			return // the lane keeps its turn
		}
		s.turn = (s.turn + 1) % len(s.lanes)
		if !ready {
			continue
		}
		if err := s.serve(l); err != nil {
			s.pause(l, err.Error())
		}
		l.advance()
		s.nudge()
	}
}

func (s *session) serve(l *lane) error {
	if lacks(s.offer.MaximumQOS) {
		return errors.New("the remote takes only QoS 0, so it cannot acknowledge anything; raise its maximum QoS")
	}
	s.page.MaxRecords, s.page.Hint = min(s.room(), l.window-len(l.flights)), l.hint
	if l.trial != nil {
		if s.sendWitness(l) {
			return nil
		}
		s.page.MaxRecords = 1
	}
	ctx, from := s.conn.Context(), l.next
	read := func(p *wal.Page) error { return l.cursor.Read(ctx, l.shard, from, p) }
	if l.retries {
		l.log, read = l.aside.Log(), func(p *wal.Page) error { return l.readAside(from, p) }
	}
	if ready, err := l.errand.Read(l.log, from, &s.page, read, s.nudge); err != nil {
		return fmt.Errorf("cannot read the Stream: %w", err)
	} else if !ready {
		return nil
	}
	l.hint = s.page.Hint
	for _, r := range s.page.Records {
		l.next = r.Offset
		p, err := s.prepare(l, r)
		if err != nil {
			if err := s.pass(l, r, p.Topic, err); err != nil {
				return err
			}
			continue
		}
		f := s.launch(l, r, p)
		l.flights = append(l.flights, f)
		if l.trial != nil {
			s.solo = f
		}
	}
	l.next = s.page.Next
	if len(l.flights) == 0 {
		s.resume(l)
	}
	return nil
}

// prepare makes a record's PUBLISH. With an error it still gives what it can of the Topic.
func (s *session) prepare(l *lane, r wal.Record) (*packets.Publish, error) {
	var m router.Message
	if err := m.Decode(r.Data); err != nil {
		return &packets.Publish{}, err
	}
	p := &packets.Publish{Topic: l.Remap.apply(m.Topic), QoS: 1, Payload: m.Payload}
	via, now := trailOf(m.Headers), s.storage.Clock.Now()
	switch {
	case len(l.Filters) > 0 && !slices.ContainsFunc(l.Filters, func(filter string) bool { return topic.Match(filter, m.Topic) }):
		return p, errFiltered
	case via.has(s.peer):
		return p, errLooped
	case m.Expired(now):
		return p, errExpired
	}
	if err := (topic.Limits{MaxLength: maxStringBytes}).Check(p.Topic); err != nil {
		return p, err
	}
	// A record that is tried again may be older than the value that the remote retains.
	p.Retain = m.Retain && l.Retain && !l.retries && !lacks(s.offer.RetainAvailable)
	p.Properties = propertiesOf(&m, via.crossing(s.mark, s.peer), now)
	if !s.peerIsSluice {
		escape(p)
	}
	size := s.conn.Size(p)
	if theirs := s.offer.MaximumPacketSize; theirs != nil && uint32(size) > *theirs {
		return p, fmt.Errorf("the packet has %d bytes, and the remote takes %d", size, *theirs)
	}
	if size > s.options.MaxPacketBytes {
		return p, fmt.Errorf("the packet has %d bytes, and max_packet_size is %d", size, s.options.MaxPacketBytes)
	}
	return p, nil
}

// pass accounts for a record that is not sent, once however often it is read.
func (s *session) pass(l *lane, r wal.Record, topic string, why error) error {
	switch {
	case r.Offset < l.counted || errors.Is(why, errFiltered):
	case errors.Is(why, errLooped):
		l.looped.Add(1)
	case errors.Is(why, errExpired):
		l.expired.Add(1)
	default:
		if err := s.setAside(&flight{lane: l, offset: r.Offset, epoch: r.Epoch, topic: topic}, why.Error(), true); err != nil {
			return err
		}
	}
	l.counted = max(l.counted, r.Offset+1)
	return nil
}

func (s *session) launch(l *lane, r wal.Record, p *packets.Publish) *flight {
	f := &flight{lane: l, offset: r.Offset, epoch: r.Epoch, topic: excerpt(p.Topic)}
	p.PacketID = s.nextID()
	s.flights[p.PacketID] = f
	s.heavy = s.heavy || len(p.Payload) >= heavyBytes
	if s.options.V311 && slices.ContainsFunc(s.sources, func(src *source) bool { return !src.shared && src.matches(p.Topic) }) {
		s.echoes.expect(p)
	}
	s.conn.Write(p)
	return f
}

func (s *session) acked(p *packets.Puback) {
	f := s.flights[p.PacketID]
	if f == nil {
		return
	}
	delete(s.flights, p.PacketID)
	f.answer = p
	if f.witness {
		s.heardWitness(f, p.ReasonCode < failure)
	}
	l := f.lane
	for len(l.flights) > 0 && l.flights[0].answer != nil {
		first := l.flights[0]
		if code := first.answer.ReasonCode; code >= failure {
			s.refused(first, code, "the remote refused it: "+wire.Reason(code, first.answer.Properties))
			continue
		}
		s.taken(first)
		l.sent.Add(1)
		if l.retries {
			l.resent.Add(1)
		}
		s.finish(l)
	}
	if s.solo == f {
		s.solo = nil
	}
}

func (s *session) taken(f *flight) {
	s.delivered, f.lane.taken, f.lane.takenAt = true, f.offset, time.Now()
}

// finish is done with a lane's first flight.
func (s *session) finish(l *lane) {
	l.flights, l.trial, l.window = l.flights[1:], nil, min(l.window+1, s.options.MaxInFlight)
	s.resume(l)
}

// settle moves the Cursors over what has been answered.
func (s *session) settle() {
	for _, l := range s.lanes {
		l.advance()
	}
}

package bridge

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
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

// A forwarder is a running Forward.
type forwarder struct {
	*forward.Forward
	options Forward
	expired *loss.Counter
	looped  atomic.Uint64
	// retryEnd ends the offsets of the Aside that an operator wants offered again.
	retryEnd, resent, refusedAgain atomic.Uint64
}

// A lane sends one Shard, or the records that were set aside.
type lane struct {
	forward.Sender[*flight]
	forward *forwarder
	// shard is nil for the lane that sends from the Aside.
	shard *forward.Shard
	// counted ends the offsets whose passing over has been counted.
	counted uint64
	// window starts at one and grows with each ack, so that a remote that is
	// refusing Messages has few to take out of turn.
	window int

	trial *trial
	// taken is the last record that the remote accepted.
	taken   uint64
	takenAt time.Time
}

// A flight is a record that was sent.
type flight struct {
	forward.Slot[*flight]
	lane  *lane
	epoch wal.Epoch
	topic string
	// answer has no Type until it comes.
	answer wire.Answer
	// witness says that it was sent out of turn, for a trial.
	witness bool
}

func (b *Bridge) addForward(o Forward) error {
	shared, err := forward.Open(o.Stream, forward.Options{
		Link: b.link, Gateway: b.options.Gateway, Reader: Reader(b.options.Name), Where: b.where(), Losses: &b.storage.Losses,
	})
	if err != nil {
		return err
	}
	f := &forwarder{Forward: shared, options: o, expired: b.storage.Losses.Counter(b.where(), loss.Expired)}
	for _, shard := range f.Shards() {
		b.lanes = append(b.lanes, &lane{Sender: forward.NewSender[*flight](shard, f.NewPause(maxDelay)), forward: f, shard: shard})
	}
	retries := &lane{Sender: forward.NewSender[*flight](f.AsideSource(), f.NewPause(maxDelay)), forward: f}
	b.forwards, b.lanes = append(b.forwards, f), append(b.lanes, retries)
	return nil
}

func (l *lane) retries() bool { return l.shard == nil }

// rewind goes back to the first record that is not confirmed. Answers to what is in flight then do not count.
func (l *lane) rewind() {
	l.Commit()
	l.Rewind()
	l.window = 1
	if l.trial != nil {
		l.trial.vouched = false
	}
}

func (s *session) rewind() {
	for _, l := range s.lanes {
		l.rewind()
	}
}

// room is how many more Messages may be in flight.
func (s *session) room() int {
	limit := s.options.MaxInFlight
	if theirs := s.offer.ReceiveMaximum; theirs > 0 {
		limit = min(limit, int(theirs))
	}
	if s.solo != nil {
		return 0
	}
	return limit - len(s.flights)
}

// send gives each lane that has work a turn, of at most one page.
func (s *session) send() {
	s.open = s.open[:0]
	for _, l := range s.lanes {
		if l.retries() {
			l.Limit = l.forward.retryEnd.Load()
		}
		l.Skip(l.Source.Position(), 0) // the Stream may have dropped records, or an operator discarded them
		if l.trial != nil && l.Len() == 0 && l.NextOffset() > l.trial.offset {
			l.trial = nil
		}
		if l.Len() < l.window {
			s.open = append(s.open, l)
		}
	}
	for l := forward.Next(s.open); l != nil; l = forward.Next(s.open) {
		if s.room() <= 0 || l.trial != nil && len(s.flights) > 0 {
			return // the lane keeps its turn
		}
		l.TakeTurn()
		if err := s.serve(l); err != nil && !errors.Is(err, wal.ErrNotYet) {
			l.Pause.Begin(err.Error(), 0)
		}
		l.Commit()
		s.open = slices.DeleteFunc(s.open, func(other *lane) bool { return other == l })
		s.link.Wake()
	}
}

func (s *session) serve(l *lane) error {
	if s.offer.MaximumQos == 0 {
		return errors.New("the remote takes only QoS 0, so it cannot acknowledge anything; raise its maximum QoS")
	}
	s.page.MaxRecords = min(s.room(), l.window-l.Len())
	if l.trial != nil {
		if s.sendWitness(l) {
			return nil
		}
		s.page.MaxRecords = 1
	}
	if err := l.Read(s.conn.Context(), &s.page); err != nil {
		return fmt.Errorf("cannot read the Stream: %w", err)
	}
	for _, r := range s.page.Records {
		p, err := s.prepare(l, r)
		if err != nil {
			if err := s.pass(l, r, p.TopicName, err); err != nil {
				return err
			}
			continue
		}
		f := s.launch(l, r, p)
		l.Push(f)
		if l.trial != nil {
			s.solo = f
		}
	}
	if l.NextOffset() < s.page.Next {
		l.Skip(l.Source.Log().Position(s.page.Next), 0)
	}
	if l.Len() == 0 {
		l.Pause.End()
	}
	return nil
}

// prepare makes a record's PUBLISH. With an error it still gives what it can of the Topic.
func (s *session) prepare(l *lane, r wal.Record) (*packets.Packet, error) {
	var m router.Message
	_, stored := l.Source.Open(r)
	if err := m.Decode(stored); err != nil {
		return &packets.Packet{}, err
	}
	o := &l.forward.options
	p := &packets.Packet{TopicName: o.Remap.apply(m.Topic), Payload: m.Payload}
	via, now := trailOf(m.Headers), s.storage.Clock.Now()
	switch {
	case !o.passes(m.Topic):
		return p, errFiltered
	case via.has(s.peer):
		return p, errLooped
	case m.Expired(now):
		return p, errExpired
	}
	if err := (topic.Limits{MaxLength: maxStringBytes}).Check(p.TopicName); err != nil {
		return p, err
	}
	// A record that is tried again may be older than the value that the remote retains.
	p.FixedHeader = packets.FixedHeader{Qos: 1, Retain: m.Retain && o.Retain && !l.retries() && s.offer.RetainAvailable != 0}
	p.Properties = propertiesOf(&m, via.crossing(s.mark, s.peer), now)
	if !s.peerIsSluice {
		escape(p)
	}
	size := s.conn.Size(p)
	if theirs := s.offer.MaximumPacketSize; theirs > 0 && uint32(size) > theirs {
		return p, fmt.Errorf("the packet has %d bytes, and the remote takes %d", size, theirs)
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
		l.forward.looped.Add(1)
	case errors.Is(why, errExpired):
		l.forward.expired.Add(1)
	default:
		if err := s.setAside(l, r, topic, why.Error(), true); err != nil {
			return err
		}
	}
	l.counted = max(l.counted, r.Offset+1)
	l.Skip(forward.After(r), 0)
	return nil
}

func (s *session) launch(l *lane, r wal.Record, p *packets.Packet) *flight {
	f := &flight{Slot: forward.SlotOf[*flight](r), lane: l, epoch: r.Epoch, topic: excerpt(p.TopicName)}
	p.PacketID = s.nextID()
	s.flights[p.PacketID] = f
	s.heavy = s.heavy || len(p.Payload) >= heavyBytes
	if s.options.V311 && slices.ContainsFunc(s.sources, func(src *source) bool { return !src.shared && src.matches(p.TopicName) }) {
		s.echoes.expect(p)
	}
	s.conn.Write(packets.Publish, p)
	return f
}

func (s *session) acked(a wire.Answer) {
	f := s.flights[a.ID]
	if f == nil {
		return
	}
	delete(s.flights, a.ID)
	f.answer = a
	if f.witness {
		s.heardWitness(f, a.Code < failure)
	}
	l := f.lane
	for first := l.Oldest(); first != nil && first.answer.Type != 0; first = l.Oldest() {
		if first.answer.Code >= failure {
			s.refused(first, first.answer.Code, "the remote refused it: "+first.answer.Reason)
			continue
		}
		s.taken(first)
		if l.retries() {
			l.forward.Sent.Add(1)
			l.forward.resent.Add(1)
		}
		s.finish(l, true)
	}
	if s.solo == f {
		s.solo = nil
	}
}

func (s *session) taken(f *flight) {
	s.delivered, f.lane.taken, f.lane.takenAt = true, f.Offset, time.Now()
}

// finish is done with a lane's oldest record, which was sent or else set aside.
func (s *session) finish(l *lane, sent bool) {
	l.Confirm(sent)
	l.trial, l.window = nil, min(l.window+1, s.options.MaxInFlight)
	l.Pause.End()
}

// settle moves the Cursors over what has been answered.
func (s *session) settle() {
	for _, l := range s.lanes {
		l.Commit()
	}
}

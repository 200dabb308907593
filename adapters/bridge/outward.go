package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"math"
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

// largeBytes is the payload from which a Message may outlast a ping on a slow link.
const largeBytes = 16 << 10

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

// A sender sends one Shard, or the records that were set aside.
type sender struct {
	forward.Sender[*pending]
	forward *forwarder
	// shard is nil for the sender that sends from the Aside.
	shard *forward.Shard
	// counted ends the offsets whose passing over has been counted.
	counted uint64
	// window starts at one and grows with each ack, so that a remote that is
	// refusing Messages has few to take out of turn.
	window int

	isolation *isolation
	// taken is the last record that the remote accepted.
	taken   uint64
	takenAt time.Time
}

// A pending is a record that was sent or, with no sender, a notice or a retained Message that was sent again.
type pending struct {
	forward.Slot[*pending]
	sender *sender
	epoch  wal.Epoch
	topic  string
	// answer has no Type until it comes.
	answer wire.Answer
	// probe says that it was sent out of turn, for an isolation.
	probe bool
	// mayEcho says that the remote would send it back, unless it knows a bridge.
	mayEcho bool
}

func (b *Bridge) addForward(o Forward) error {
	shared, err := forward.Open(o.Stream, forward.Options{
		Link: b.link, Gateway: b.options.Gateway, Reader: Reader(b.options.Name), Where: b.Where, Losses: &b.storage.Losses,
	})
	if err != nil {
		return err
	}
	f := &forwarder{Forward: shared, options: o, expired: b.storage.Losses.Counter(b.Where, loss.Lost, loss.Expired)}
	for _, shard := range f.Shards() {
		b.senders = append(b.senders, &sender{Sender: forward.NewSender[*pending](shard, f.NewPause(maxDelay)), forward: f, shard: shard})
	}
	retries := &sender{Sender: forward.NewSender[*pending](f.AsideSource(), f.NewPause(maxDelay)), forward: f}
	b.Forwards, b.senders = append(b.Forwards, f), append(b.senders, retries)
	return nil
}

func (l *sender) retries() bool { return l.shard == nil }

// rewind goes back to the first record that is not confirmed. Answers to what is in flight then do not count.
func (l *sender) rewind() {
	l.Commit()
	l.Rewind()
	l.window = 1
	if l.isolation != nil {
		l.isolation.probeTaken = false
	}
}

func (s *session) rewind() {
	for _, l := range s.senders {
		l.rewind()
	}
}

// room is how many more Messages may be in flight.
func (s *session) room() int {
	if s.alone != nil {
		return 0
	}
	theirs := cmp.Or(int(s.offer.ReceiveMaximum), math.MaxInt)
	return min(s.options.MaxInFlight, theirs) - len(s.inFlight)
}

// send gives each sender that has work a turn, of at most one page.
func (s *session) send() {
	s.open = s.open[:0]
	for _, l := range s.senders {
		if l.retries() {
			l.Limit = l.forward.retryEnd.Load()
		}
		dropped := !l.retries() && l.Source.Position().Offset > l.NextOffset()
		l.Skip(l.Source.Position(), 0) // the Stream may have dropped records, or an operator discarded them
		if dropped && s.republish.digest == "" {
			s.beginRepublishing()
		}
		if l.isolation != nil && l.Len() == 0 && l.NextOffset() > l.isolation.offset {
			l.isolation = nil
		}
		if l.Len() < l.window {
			s.open = append(s.open, l)
		}
	}
	for l := forward.Next(s.open); l != nil; l = forward.Next(s.open) {
		if s.room() <= 0 || l.isolation != nil && len(s.inFlight) > 0 {
			return // the sender keeps its turn
		}
		l.TakeTurn()
		if err := s.serve(l); err != nil && !errors.Is(err, wal.ErrNotYet) {
			l.Pause.Begin(err.Error(), 0)
		}
		l.Commit()
		s.open = slices.DeleteFunc(s.open, func(other *sender) bool { return other == l })
		s.link.Wake()
	}
}

func (s *session) serve(l *sender) error {
	if s.offer.MaximumQos == 0 {
		return errors.New("the remote takes only QoS 0, so it cannot acknowledge anything; raise its maximum QoS")
	}
	s.page.MaxRecords = min(s.room(), l.window-l.Len())
	if l.isolation != nil {
		s.page.MaxRecords = 1
		if l.isolation.probeNext {
			s.sendProbe(l)
			return nil
		}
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
		f := s.publish(l, r, p)
		l.Push(f)
		if l.isolation != nil {
			s.alone = f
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
func (s *session) prepare(l *sender, r wal.Record) (*packets.Packet, error) {
	var m router.Message
	_, stored := l.Source.Open(r)
	if err := m.Decode(stored); err != nil {
		return &packets.Packet{}, err
	}
	// A record that is tried again may be older than the value that the remote retains.
	m.Retain = m.Retain && !l.retries()
	return s.packetOf(&l.forward.options, &m)
}

// packetOf is for a Message that is about to be sent, unless there is an error.
func (s *session) packetOf(o *Forward, m *router.Message) (*packets.Packet, error) {
	p := &packets.Packet{TopicName: remap(o.Rules, o.Remap, m.Topic), Payload: m.Payload}
	via, now := trailOf(m.Headers), s.storage.Clock.Now()
	switch {
	case !o.passes(m.Topic), s.isNotice(m):
		return p, errFiltered
	case via.has(s.peer):
		return p, errLooped
	case m.Expired(now):
		return p, errExpired
	}
	if !s.peerIsSluice { // other brokers may hang up on some characters
		p.TopicName = topic.EscapeTopic(p.TopicName)
	}
	if err := (topic.Limits{MaxLength: maxStringBytes}).Check(p.TopicName); err != nil {
		return p, err
	}
	p.FixedHeader = packets.FixedHeader{Qos: 1, Retain: m.Retain && o.Retain && s.offer.RetainAvailable != 0}
	p.Properties = propertiesOf(m, via.crossing(s.mark, s.peer), now, s.peerIsSluice)
	size := s.conn.Size(p)
	if theirs := s.offer.MaximumPacketSize; theirs > 0 && uint32(size) > theirs {
		return p, fmt.Errorf("the packet has %d bytes, and the remote takes %d", size, theirs)
	}
	if size > s.options.MaxPacketBytes {
		return p, fmt.Errorf("the packet has %d bytes, and max_packet_size is %d", size, s.options.MaxPacketBytes)
	}
	if p.FixedHeader.Retain && s.subscribesTo(p.TopicName) > 0 {
		s.mirror.noteSent(m)
	}
	return p, nil
}

// pass accounts for a record that is not sent, once however often it is read.
func (s *session) pass(l *sender, r wal.Record, topic string, why error) error {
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

func (s *session) publish(l *sender, r wal.Record, p *packets.Packet) *pending {
	f := &pending{Slot: forward.SlotOf[*pending](r), sender: l, epoch: r.Epoch, topic: excerpt(p.TopicName)}
	s.write(f, p)
	return f
}

func (s *session) write(f *pending, p *packets.Packet) {
	p.PacketID = s.nextID()
	s.inFlight[p.PacketID] = f
	s.sentLarge = s.sentLarge || len(p.Payload) >= largeBytes
	f.mayEcho = s.expectEcho(p)
	s.conn.Write(packets.Publish, p)
}

func (s *session) acked(a wire.Answer) {
	f := s.inFlight[a.ID]
	if f == nil {
		return
	}
	delete(s.inFlight, a.ID)
	f.answer = a
	if f.mayEcho {
		s.beginEchoTest()
	}
	if f.sender == nil {
		s.republish.acked(f)
		return
	}
	if f.probe {
		s.probeAnswered(f, a.Code < failure)
	}
	l := f.sender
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
	if s.alone == f {
		s.alone = nil
	}
}

func (s *session) taken(f *pending) {
	s.delivered, f.sender.taken, f.sender.takenAt = true, f.Offset, time.Now()
}

// finish is done with a sender's oldest record, which was sent or else set aside.
func (s *session) finish(l *sender, sent bool) {
	l.Confirm(sent)
	l.isolation, l.window = nil, min(l.window+1, s.options.MaxInFlight)
	l.Pause.End()
}

// commit moves the Cursors over what has been answered.
func (s *session) commit() {
	for _, l := range s.senders {
		l.Commit()
	}
}

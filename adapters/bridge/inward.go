package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/adapters/internal/resend"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// receiveMaximum caps the Messages that wait for their sync. They share it, and
// take no memory here meanwhile.
const receiveMaximum = 256

// errUnusable marks a Message that no later try could store.
var errUnusable = errors.New("it cannot be taken")

// A pendingAck is an ack that is due once its Ticket has succeeded.
type pendingAck struct {
	// kind is the type of the packet.
	kind    byte
	id      uint16
	code    byte
	ticket  wal.Ticket
	sources []*source
	// checksum and served are what its resend would need. served is nil if that is to go to everyone.
	checksum uint32
	served   *router.Served
}

// receive reads until the connection ends. It never waits for room for long,
// because the acks that would free that room come the same way.
func (s *session) receive() {
	defer close(s.answers)
	defer close(s.pendingAcks)
	for p := s.conn.Read(); p != nil; p = s.conn.Read() {
		switch p.FixedHeader.Type {
		case packets.Publish:
			s.take(p)
			continue
		case packets.Pubrel:
			s.noteArrival()
			s.acksDue.Add(1)
			s.pendingAcks <- pendingAck{kind: packets.Pubcomp, id: p.PacketID}
			continue
		case packets.Suback:
			s.mirror.noteSuback()
		case packets.Pingresp:
			s.deleteVanished()
		}
		s.answers <- p.Answer()
	}
}

func (s *session) take(d *wire.Packet) {
	if d.FixedHeader.Qos > 0 {
		// Counted first, so that the connection is not closed between the check and the ack.
		s.acksDue.Add(1)
		s.noteArrival()
		if s.leaving.Load() {
			if d.FixedHeader.Retain {
				s.leftRetained.Store(true)
			}
			s.ackDone() // the remote sends it again on the next connection
			return
		}
	}
	r := pendingAck{kind: packets.Puback, id: d.PacketID}
	if d.FixedHeader.Qos == 2 {
		r.kind = packets.Pubrec
	}
	err := s.store(d, &r)
	switch {
	case err == nil:
	case d.FixedHeader.Qos == 0, errors.Is(err, errUnusable):
		r.code, r.sources = packets.ErrImplementationSpecificError.Code, nil
		s.noteRefusal(d.TopicName, err)
	default:
		s.expectResend(&r)
		s.cannotStore(d.TopicName, err)
		s.ackDone()
		return
	}
	if d.FixedHeader.Qos > 0 {
		if len(s.pendingAcks) >= receiveMaximum-2 { // with this one, and the one that is being waited for
			s.storage.Store.Hurry(s.lastTicket, s.incoming.Sender, pace.FullWindow)
		}
		s.pendingAcks <- r
	} else {
		r.count()
	}
}

// store publishes a PUBLISH for each of its Sources, all together or not at all.
func (s *session) store(d *wire.Packet, r *pendingAck) (err error) {
	if d.Unusable != nil {
		return fmt.Errorf("%w: %w", errUnusable, d.Unusable)
	}
	sources := s.dispatch(d.TopicName, d.Properties.SubscriptionIdentifier)
	if len(sources) == 0 {
		return fmt.Errorf("%w: it matches no subscription, by identifier or by Topic", errUnusable)
	}
	m := messageOf(&d.Packet, s.storage.Clock.Now())
	via := trailOf(m.Headers)
	m.Headers, m.Sender = via.crossing(s.mark, s.peer).in(m.Headers), Reader(s.options.Name)
	echo := s.isEcho(&d.Packet)

	p := &s.incoming
	defer func() { p.Messages = nil }()
	s.conn.Busy.Store(true)
	defer s.conn.Busy.Store(false)
	var sifted []string
	for _, src := range sources {
		local := m
		local.Topic = src.localTopic(d.TopicName)
		if slices.ContainsFunc(p.Messages, func(other *router.Message) bool { return other.Topic == local.Topic }) {
			r.sources = append(r.sources, src)
			continue
		}
		own := via.has(s.mark)
		if src.ordinary && !echo {
			if slices.Contains(sifted, local.Topic) || !s.sift(d, &local, own) {
				sifted = append(sifted, local.Topic)
				continue
			}
		}
		looped := echo || own
		if src.shared {
			// No other consumer gets it, so work that this gateway handed in is taken once.
			looped = own && !via.justSent(s.mark, s.peer)
		}
		if looped {
			src.looped.Add(1)
			continue
		}
		// The remote gets an ack all the same, so this is a loss, where the Router would count a refusal.
		if err := cmp.Or(s.options.Handle.Namespace().Limits().Check(local.Topic), s.options.Handle.MayWrite(local.Topic)); err != nil {
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
		r.sources, p.Messages = append(r.sources, src), append(p.Messages, &local)
	}
	if len(p.Messages) == 0 {
		return nil
	}
	p.After, p.Sequence, p.Resend, p.AllOrNothing = wal.Ticket{}, nil, nil, false
	if d.FixedHeader.Qos == 0 {
		r.ticket, err = s.options.Handle.Publish(s.conn.Context(), p)
		return err
	}
	return s.publishForAck(d, p, r)
}

// publishForAck publishes what the remote will send again unless it is acknowledged.
func (s *session) publishForAck(d *wire.Packet, p *router.Publish, r *pendingAck) (err error) {
	p.After, p.Sequence = s.lastTicket, &s.sequence
	// A remote Queue, Stream or group gives it again as a new delivery, which cannot be told for a resend.
	p.AllOrNothing = slices.ContainsFunc(r.sources, func(src *source) bool { return strings.HasPrefix(src.Filter, "$") })
	r.checksum = resend.Checksum(d.Payload) ^ resend.Checksum([]byte(d.TopicName))
	if d.FixedHeader.Dup {
		earlier, _ := s.resends.Take(resend.Client{}, resend.Key{ID: r.id, Checksum: r.checksum})
		p.Resend = earlier.Served
	}
	r.ticket, err = s.options.Handle.Publish(s.conn.Context(), p)
	r.served = cmp.Or(p.TakeServed(), p.Resend)
	if r.ticket != (wal.Ticket{}) {
		s.lastTicket = r.ticket
		if !p.AllOrNothing {
			r.served = cmp.Or(r.served, &router.Served{Arrived: p.Messages[0].Arrived})
			r.served.Accepted = true
		}
	}
	return err
}

func (s *session) expectResend(r *pendingAck) {
	if r.served != nil {
		s.resends.Expect(resend.Client{}, resend.Key{ID: r.id, Checksum: r.checksum}, resend.Expected{Served: r.served})
	}
}

// acknowledge sends the acks in order, leaving out those of the Messages that were not stored.
func (s *session) acknowledge() {
	for r := range s.pendingAcks {
		if !r.ticket.Resolved() {
			s.conn.Flush()
		}
		if err := r.ticket.Wait(); err != nil {
			s.expectResend(&r)
			s.cannotStore("", err)
		} else {
			arrivals := s.quiet.arrivals.Load()
			s.conn.Write(r.kind, &packets.Packet{PacketID: r.id, ReasonCode: r.code})
			s.pingIfWanted(arrivals)
			r.count()
			if len(r.sources) > 0 && !s.unstored.Load() && !s.stored.Swap(true) {
				s.inwardFault.Set("")
			}
		}
		if len(s.pendingAcks) == 0 {
			s.conn.Flush()
		}
		s.ackDone()
	}
}

func (r *pendingAck) count() {
	for _, src := range r.sources {
		src.received.Add(1)
	}
}

func (s *session) ackDone() {
	if s.acksDue.Add(-1) == 0 && (s.leaving.Load() || s.quiet.wanted.Load()) {
		s.link.Wake()
	}
}

func (s *session) cannotStore(topic string, err error) {
	if s.options.SessionExpiry == 0 {
		s.noteRefusal(topic, err) // with no session, the remote will not send it again
	}
	if !s.unstored.Swap(true) && s.conn.Context().Err() == nil {
		s.inwardFault.Set(err.Error())
		s.link.Wake()
	}
}

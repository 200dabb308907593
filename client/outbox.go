package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/eclipse/paho.golang/packets"
)

const (
	// maxQueuedBytes caps the publishes that a link holds. Each counts as at least minCostBytes.
	maxQueuedBytes = 8 << 20
	minCostBytes   = 4 << 10
	flushBytes     = 32 << 10
)

// A Pending is a message on its way.
type Pending struct {
	packet *packets.Publish

	link     *link
	cost     int64
	response <-chan packets.ControlPacket
	// sendAlone is set if it was in flight when the gateway hung up over a packet.
	// Sending it again by itself shows whether it was that packet.
	sendAlone bool
	// The writer sets written and then reads canceled, and a caller does the reverse,
	// so one that is canceled and not written never leaves.
	written, canceled atomic.Bool

	done chan struct{}
	ack  *packets.Puback
	err  error
}

// failure says of an error whether the message can have left.
func (p *Pending) failure(err error) error {
	if p.written.Load() {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNotSent, err)
}

// start queues a publish, and waits only for room. After an error, p is not in use.
func (l *link) start(ctx context.Context, p *Pending) error {
	size, limit := int64(wireSize(p.packet)), int64(l.maxPacket.Load())
	if size > limit {
		return invalid(fmt.Sprintf("the message takes %d bytes, and the gateway's max_packet_size is %d", size, limit))
	}
	p.link, p.done, p.cost = l, make(chan struct{}), min(max(size, minCostBytes), maxQueuedBytes)
	if err := l.queueSpace.Acquire(ctx, p.cost); err != nil {
		return p.failure(l.explain(err))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closedErr != nil {
		l.queueSpace.Release(p.cost)
		return p.failure(l.closedErr)
	}
	l.queue <- p
	return nil
}

// call publishes at QoS 1 and waits. If ctx ends first, the publish is not sent from then on.
func (l *link) call(ctx context.Context, pb *packets.Publish) (*packets.Puback, error) {
	p := &Pending{packet: pb}
	if err := l.start(ctx, p); err != nil {
		return nil, err
	}
	select {
	case <-p.done:
		return p.ack, p.err
	case <-ctx.Done():
		p.canceled.Store(true)
		return nil, p.failure(l.explain(ctx.Err()))
	}
}

func (l *link) finish(p *Pending, err error) {
	p.packet, p.response, p.err = nil, nil, err
	close(p.done)
	l.queueSpace.Release(p.cost)
}

// serve sends on a connection until that ends, and returns why it did.
func (l *link) serve(c *conn) error {
	stop := context.AfterFunc(l.ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = c.socket.SetDeadline(l.deadline)
	})
	defer stop()
	w := &writer{link: l, conn: c, slots: make(chan struct{}, c.window), inFlight: make(chan *Pending, c.window)}
	collected := make(chan []*Pending)
	go func() { collected <- w.collect() }()
	w.write()
	close(w.inFlight)
	if l.ctx.Err() != nil {
		_, _ = new(packets.Disconnect).WriteTo(c.socket) // the gateway hangs up, once it has read all that was written
	}
	why := <-c.ended
	_, gotDisconnect := errors.AsType[*refusalError](why)
	rejectedPacket := gotDisconnect && errors.Is(why, ErrInvalid)
	var resend []*Pending
	for _, p := range <-collected {
		if rejectedPacket && p.sendAlone { // or it could end every connection
			l.finish(p, why)
		} else {
			p.sendAlone = p.sendAlone || rejectedPacket
			resend = append(resend, p)
		}
	}
	l.resend = append(resend, l.resend...)
	return why
}

// A writer sends through paho's session and not its Publish, which either waits for the PUBACK
// or loses it. That keeps the order, and lets publishes share a write.
type writer struct {
	link   *link
	conn   *conn
	buffer bytes.Buffer
	// A slot is taken before paho's own quota, so that nothing waits with the buffer unsent.
	slots    chan struct{}
	inFlight chan *Pending
}

func (w *writer) write() {
	defer w.flush()
	for p := w.next(); p != nil; p = w.next() {
		if !w.put(p) {
			w.link.resend = append([]*Pending{p}, w.link.resend...)
			return
		}
		if p.sendAlone {
			w.flush()
			select {
			case <-p.done:
			case <-w.conn.ctx.Done():
			}
		}
	}
}

// next returns nil once the connection has ended.
func (w *writer) next() (p *Pending) {
	l := w.link
	if w.buffer.Len() >= flushBytes || len(l.resend)+len(l.queue) == 0 {
		w.flush()
	}
	if w.conn.ctx.Err() != nil {
		return nil
	}
	if len(l.resend) > 0 {
		p, l.resend[0], l.resend = l.resend[0], nil, l.resend[1:]
		return p
	}
	select {
	case p = <-l.queue:
	case <-w.conn.ctx.Done():
	}
	return p
}

// put reports false if the connection ended first.
func (w *writer) put(p *Pending) bool {
	pb := p.packet
	if pb.QoS == 0 {
		_, err := pb.WriteTo(&w.buffer)
		w.link.finish(p, err)
		return true
	}
	if len(w.slots) == cap(w.slots) {
		w.flush()
	}
	select {
	case w.slots <- struct{}{}:
	case <-w.conn.ctx.Done():
		return false
	}
	p.written.Store(true)
	if p.canceled.Load() {
		<-w.slots
		w.link.finish(p, context.Canceled)
		return true
	}
	var err error
	if p.response, err = w.conn.session.AddToSession(w.conn.ctx, pb); err != nil {
		return false
	}
	_, _ = pb.WriteTo(&w.buffer) // the session has just encoded it
	w.inFlight <- p
	return true
}

// flush leaves it to the reader to notice a broken connection, and the DISCONNECT before that.
func (w *writer) flush() {
	w.conn.socket.Lock()
	defer w.conn.socket.Unlock()
	_, _ = w.buffer.WriteTo(w.conn.socket)
	w.buffer.Reset()
	if w.buffer.Cap() > 4*flushBytes {
		w.buffer = bytes.Buffer{}
	}
}

// collect finishes publishes as their PUBACKs come, and returns those that got none.
func (w *writer) collect() (lost []*Pending) {
	for p := range w.inFlight {
		p.ack, _ = (<-p.response).Content.(*packets.Puback)
		switch ack := p.ack; {
		case ack == nil:
			lost = append(lost, p)
		case ack.ReasonCode >= codeFailed:
			reason := fmt.Sprintf("sending to %.200q: %v", p.packet.Topic, refusal(ack.ReasonCode, ack.Properties))
			w.link.finish(p, &refusalError{ack.ReasonCode, reason})
		default:
			w.link.finish(p, nil)
		}
		<-w.slots
	}
	return lost
}

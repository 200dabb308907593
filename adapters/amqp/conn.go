package amqp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// closeTimeout is how long a connection that is ending has to write, and then to be answered.
const closeTimeout = time.Second

type conn struct {
	server *Server
	socket *listen.Conn
	link   net.Conn // the socket, or TLS over it
	ctx    context.Context
	end    context.CancelCauseFunc
	// stalled says that it was ended for the sake of the memory that it held.
	stalled atomic.Bool

	// Set by the handshake.
	id, user      string
	handle        *access.Handle
	queues        *queue.User
	vhost         *vhost
	frameBytes    int
	maxChannel    uint16
	hearsOfCancel bool
	// failedLogin says more than the client is told.
	failedLogin error

	// The reader's own.
	frames   frameReader
	channels map[uint16]*channel
	method   method // being handled
	// due is when the handshake, or the large content that is arriving, must be complete.
	due time.Time
	// last is the Ticket of the last publish that stored anything.
	last wal.Ticket
	// smallBytes and large count the content that is arriving.
	smallBytes, large int
	publish           router.Publish
	message           router.Message

	// wake is for the writer, and room for a reader that waits for it.
	wake, room worker.Signal

	mu        sync.Mutex
	heartbeat time.Duration // only the reader changes it
	out       []byte
	charged   int64 // the part of out that counts in the Server's leaving
	crowded   bool  // makeRoom has refused
	confirms  []confirm
	consumers []*consumer // those that get deliveries
	feeds     int
	finished  bool
}

func (s *Server) newConn(socket *listen.Conn) listen.Handler {
	c := &conn{
		server: s, socket: socket, frameBytes: maxFrameBytes, channels: map[uint16]*channel{},
		wake: worker.NewSignal(), room: worker.NewSignal(),
	}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	c.due, c.frames.in, c.publish.Messages = c.socket.Since.Add(s.options.ConnectTimeout), bufio.NewReader(c), []*router.Message{&c.message}
	return c
}

// End implements [listen.Handler].
func (c *conn) End(cause error) {
	if errors.Is(cause, listen.ErrStalled) {
		c.stalled.Store(true)
	}
	c.end(explain(cause))
}

// Serve implements [listen.Handler].
func (c *conn) Serve() error {
	defer c.end(nil)
	_ = c.socket.SetDeadline(c.due)
	interrupted := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
		close(interrupted)
	})
	link, who, err := c.socket.Secure()
	if err != nil {
		c.end(err)
		cause := whyNotOpened(context.Cause(c.ctx))
		if !errors.Is(err, io.EOF) && c.server.Context().Err() == nil {
			c.socket.CountRefusal()
			c.socket.Complain("refused an AMQP connection", cause)
		}
		return cause
	}
	c.link = link
	var writer sync.WaitGroup
	writer.Go(c.writeLoop)
	if err = c.handshake(who); err == nil {
		err = c.readLoop()
	}
	c.end(err)
	<-interrupted
	c.finish(context.Cause(c.ctx))
	writer.Wait()
	c.socket.Linger()
	// Closing with input unread would reset the connection, which may lose the last frames sent.
	if half, ok := link.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout))
		_, _ = io.Copy(io.Discard, c.socket.Conn)
	}
	return context.Cause(c.ctx)
}

// finish gives back what the client had, and then tells it why it is going.
func (c *conn) finish(cause error) {
	c.awaitSync()
	if c.stalled.Load() && c.large > 0 {
		c.vhost.noMemory.Add(uint64(c.large))
	}
	for _, ch := range c.channels {
		ch.release()
	}
	if c.vhost != nil && c.server.Context().Err() == nil {
		c.afterDelete(c.queues.Close())
	}
	// A health check closes with no byte.
	mute := c.socket.Counts.BytesReceived.Load() == 0 && (errors.Is(cause, errGone) || listen.HungUp(cause))
	stopping := c.server.Context().Err() != nil
	refused := c.vhost == nil && !mute && !stopping
	reason := cmp.Or(c.failedLogin, cause)
	if refused {
		c.socket.CountRefusal()
		reason = whyNotOpened(reason)
	}
	c.socket.Leave(reason)
	why, told := errors.AsType[*replyError](cause)
	if told && !stopping || refused {
		c.socket.Complain("closed an AMQP connection", reason)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if told {
		c.put(0, why.closing(connectionClose, c.method))
	} else if errors.Is(cause, errClosedByClient) {
		c.put(0, begin(connectionClose.ok()))
	}
	c.finished = true
	c.wake.Send()
}

// whyNotOpened says what to change for a connection that ended during its handshake.
func whyNotOpened(cause error) error {
	switch {
	case errors.Is(cause, listen.ErrSlowHandshake), errors.Is(cause, errSlow):
		return fmt.Errorf("%w, or raise amqp.connect_timeout", cause)
	case errors.Is(cause, errGone), listen.HungUp(cause):
		return errors.New("the client hung up before its login was complete; check that it speaks AMQP 0-9-1, and logs in with PLAIN, AMQPLAIN or a certificate")
	}
	return cause
}

// afterDelete follows the deletion of Queues or bindings, and reports what failed unasked.
func (c *conn) afterDelete(err error) {
	if err = errors.Join(err, c.vhost.removeUnused(c)); err != nil {
		c.server.Complain("cannot delete a temporary Queue or exchange", "cause", err)
	}
}

var (
	errSilent = errors.New("it missed two heartbeats")
	errSlow   = errors.New("it took too long over its login, or over a large message; check its network")
	errGone   = errors.New("it went without closing the connection")
)

// Read is the frameReader's source. The client's silence is timed only while it is waited for.
func (c *conn) Read(p []byte) (int, error) {
	deadline, late := c.due, errSlow
	if silence := time.Now().Add(2*c.heartbeat + closeTimeout); c.heartbeat > 0 && (deadline.IsZero() || silence.Before(deadline)) {
		deadline, late = silence, errSilent
	}
	_ = c.socket.SetReadDeadline(deadline)
	if err := c.ctx.Err(); err != nil { // looked at second, since the deadline may have undone its own
		return 0, err
	}
	n, err := c.readLink(p)
	c.socket.Counts.BytesReceived.Add(uint64(n))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = late
	case errors.Is(err, io.EOF):
		err = errGone
	}
	return n, err
}

func (c *conn) readLink(p []byte) (int, error) {
	if c.large > 0 {
		return c.socket.ReadHolding(c.server.arriving, c.link, p)
	}
	return c.link.Read(p)
}

func (c *conn) readLoop() error {
	for c.ctx.Err() == nil {
		c.method = 0
		f, err := c.frames.next(c.frameBytes)
		if err != nil {
			return err
		}
		c.socket.Counts.PacketsReceived.Add(1)
		if err = c.onFrame(f); err == nil {
			continue
		}
		ch, why := c.channels[f.channel], explain(err)
		if c.method == basicPublish && errors.Is(err, why) { // and so it was made here, not by the router
			c.vhost.invalid.Add(1)
		}
		if ch == nil || why.fatal || c.ctx.Err() != nil {
			return err
		}
		ch.fail(why)
	}
	return c.ctx.Err()
}

func (c *conn) onFrame(f frame) error {
	ch, d := c.channels[f.channel], &decoder{rest: f.payload}
	switch f.kind {
	case frameHeartbeat:
		return nil
	case frameMethod:
		c.method = method(d.long())
	case frameHeader, frameBody:
		c.method = basicPublish
	default:
		return fatal(codeFrame, "there is no frame of type %d", f.kind)
	}
	// A client that does not read is still heard when it acks or publishes, lest each wait for the other.
	if m := c.method; m != basicPublish && m != basicAck && m != basicNack && m != basicReject {
		if err := c.awaitRoom(); err != nil {
			return err
		}
	}
	switch {
	case d.bad:
		return d.err()
	case f.channel == 0 && c.method == connectionClose:
		for _, ch := range c.channels {
			if err := ch.stored(); err != nil {
				return err
			}
		}
		return errClosedByClient
	case f.channel == 0 || c.method>>16 == classConnection:
		return fatal(codeCommand, "this frame does not belong on channel %d of an open connection", f.channel)
	case c.method == channelOpen:
		return c.openChannel(f.channel)
	case ch != nil:
		return ch.onFrame(f, d)
	case c.method == channelClose.ok(): // both ends closed it at once
		return nil
	}
	return fatal(codeChannel, "channel %d is not open", f.channel)
}

func (c *conn) now() int64 { return c.handle.Namespace().Storage().Clock.Now() }

package mqtt

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

// Protocol levels, as CONNECT gives them.
const (
	v31  = 3
	v311 = 4
	v5   = 5
)

var protocolNames = map[byte]string{v31: "MQTT 3.1", v311: "MQTT 3.1.1", v5: "MQTT 5"}

const (
	// takeoverGrace lets a connection that is being replaced read what its client
	// sent before it dialled again, which may end in a DISCONNECT.
	takeoverGrace = 25 * time.Millisecond
	// lingerTime is how long an ending connection tries to send its last packets.
	lingerTime = time.Second
	// takeoverWillDelay is how long a connection that has replaced another has to take up the session.
	takeoverWillDelay = 10 * time.Second
)

// A conn is one client's connection.
type conn struct {
	server *Server
	socket *listen.Conn
	link   link
	// plain is nil unless the link is the socket itself.
	plain syscall.RawConn
	// ctx ends with the connection, and its cause is why.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	detached chan struct{}

	// rules are those of its listener, from the handshake on.
	rules atomic.Pointer[Rules]

	// Set by CONNECT, before anything is sent.
	negotiated
	id, account string
	// givenID is the client id in CONNECT, and origin that of a web page.
	givenID, origin string
	handle          *access.Handle
	tenant          *tenant
	session         *session.Session

	// The reader's.
	in        input
	inAliases map[uint16]string
	will      *will
	// bridge says that the client is another broker's.
	bridge bool
	// lastTicket is that of an MQTT 3 client's last publish. It learns of a failure
	// only by the lack of an ack, so nothing that it sent after one may be stored.
	lastTicket wal.Ticket
	withheld   withholding
	// transactions is nil until the client has to do with one.
	transactions *transaction.Transactor
	// acked says that the window has opened since the writer was last told.
	acked bool

	mu sync.Mutex
	// changed is signalled when replies have left, or the writer has stopped.
	changed sync.Cond
	output
	outbound
	sources
}

// negotiated is what CONNECT settled.
type negotiated struct {
	version byte
	// silence is how long the client may send nothing, or 0 for ever.
	silence time.Duration
	expiry  time.Duration
	// window, maxPacket and maxAlias bound what is sent to the client.
	window, maxPacket, maxAlias int
	// noReasons says that the client wants no reasons with its acks.
	noReasons bool
	// verbatim says that the client is a Sluice bridge or the SDK, which take any text that MQTT allows.
	verbatim bool
	// assignedID says that the client gave no id.
	assignedID bool
	// mount is the listener's mount point.
	mount string
}

func (s *Server) newConn(socket *listen.Conn) listen.Handler {
	c := &conn{server: s, socket: socket, detached: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.changed.L = &c.mu
	c.startWriter, c.writeNow = c.writeLoop, c.writeWithoutWaiting
	c.maxPacket = mqttwire.MaxBytes
	c.holds = 1 // until CONNACK
	return c
}

// onOwnStack runs what is rare and deep on a stack of its own, so that the readers of
// a thousand idle clients keep small ones.
func onOwnStack(f func() error) error {
	done := make(chan error)
	go func() { done <- f() }()
	return <-done
}

// Serve implements [listen.Handler].
func (c *conn) Serve() error {
	err := onOwnStack(c.connect)
	accepted := err == nil
	if accepted {
		err = c.readLoop()
	} else {
		err = c.notAccepted(err)
	}
	c.End(err)
	c.in.release()
	cause := context.Cause(c.ctx)
	c.finishWriting(cause, accepted)
	if accepted {
		c.leave()
	}
	c.mu.Lock()
	c.setOutputBytes(0)
	c.mu.Unlock()
	if isRefusal(cause, accepted) {
		c.socket.CountRefusal()
	}
	c.socket.Leave(cause)
	c.socket.Linger()
	close(c.detached)
	c.report(cause, accepted)
	c.close(cause)
	return cause
}

func (c *conn) readLoop() error {
	for {
		header, body, err := c.readPacket()
		if err == nil {
			err = c.dispatch(header, body)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) dispatch(h packets.FixedHeader, body []byte) error {
	switch h.Type {
	case packets.Publish:
		return c.onPublish(h, body)
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		return c.onAck(h, body)
	case packets.Subscribe:
		return onOwnStack(func() error { return c.onFilters(c.onSubscribe, h, body) })
	case packets.Unsubscribe:
		return c.onFilters(c.onUnsubscribe, h, body)
	case packets.Pingreq:
		return c.reply(reply{kind: packets.Pingresp})
	case packets.Pingresp, packets.Suback, packets.Unsuback: // which answer nothing, and which Mosquitto 2.0 ignores
		return nil
	case packets.Disconnect:
		return c.onDisconnect(h, body)
	}
	return refusal(codeProtocol, "a connected client may not send %s", packetName(h.Type))
}

// End makes the connection wind up. The first cause stands.
func (c *conn) End(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(cause)
}

func (c *conn) endLocked(cause error) {
	if c.ended {
		return
	}
	c.ended = true
	c.cancel(cause)
	_ = c.socket.SetReadDeadline(time.Unix(1, 0))
	if c.flushing {
		c.cutWriteShort()
	}
	c.changed.Broadcast()
}

// Evict implements [session.Client].
func (c *conn) Evict() <-chan struct{} {
	time.AfterFunc(takeoverGrace, func() { c.End(errTakenOver) })
	return c.detached
}

// leave gives back all that the client held, and its session last.
func (c *conn) leave() {
	disconnect := session.Disconnect{Expiry: c.expiry, Note: c.closeSources()}
	c.dropPending()
	if c.transactions != nil {
		c.transactions.Close()
	}
	if _, revoked := errors.AsType[listen.RevokedError](context.Cause(c.ctx)); c.will != nil && !revoked {
		disconnect.Will, disconnect.WillDelay = c.server.publisher(c.handle, c.will.stored), c.will.delay
		disconnect.WillBytes = len(c.will.stored)
		switch cause := context.Cause(c.ctx); {
		case errors.Is(cause, errResend):
			c.postponeWill(&disconnect)
		case errors.Is(cause, errTakenOver):
			// The device is online. If it resumes the session the will is called off, and if it ends the session the will is due.
			disconnect.WillDelay = max(disconnect.WillDelay, takeoverWillDelay)
		}
	}
	c.session.Detach(disconnect)
}

func (c *conn) report(cause error, accepted bool) {
	_, lost := errors.AsType[lostError](cause)
	switch {
	case isRefusal(cause, accepted):
		c.socket.Complain("refused an MQTT client", cause)
	case lost, errors.Is(cause, listen.ErrStopping), errors.Is(cause, errDisconnected):
		c.server.options.Logger.Debug("an MQTT client left", "client", listen.Clip(c.id), "address", c.socket.RemoteAddr(), "cause", cause)
	default:
		c.socket.Complain("disconnected an MQTT client", cause)
	}
}

// close waits briefly for the client to close its side. To close with bytes
// unread would reset the connection, which may lose the last packets sent.
func (c *conn) close(cause error) {
	defer c.socket.Close()
	if c.link == nil || c.broken || errors.Is(cause, errHungUp) {
		return
	}
	_ = c.socket.SetDeadline(time.Now().Add(lingerTime))
	defer time.AfterFunc(lingerTime, func() { _ = c.socket.Close() }).Stop()
	if c.link.CloseWrite() == nil && !errors.Is(cause, errDisconnected) {
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

package kafka

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// maxFrameBytes is Kafka's own cap. Only a Produce, which is read in pieces, may come near it.
	maxFrameBytes = 100 << 20
	// maxRequestBytes caps other requests, and maxOpenBytes those that need no login or are not served.
	maxRequestBytes, maxOpenBytes = 128 << 10, 4 << 10
	// decodedFactor is about how much a request can grow when it is decoded.
	decodedFactor = 32
	maxNameBytes  = 255
	// maxPipelined is how many responses may wait to be sent. Idempotent producers keep five.
	maxPipelined = 16

	loginWait = 10 * time.Second
	// transferWait is how long a peer may take over one batch, request or response.
	transferWait = 30 * time.Second
	// closeTimeout is the time for the responses that are due when a connection ends.
	closeTimeout = 2 * time.Second
)

var errHungUp = errors.New("the client closed the connection")

// A conn has a reader and a writer. The reader logs in and publishes, without
// waiting for the sync. The writer waits for each outcome in turn, and runs all
// other requests, so the reader notices a client that leaves during a long poll.
type conn struct {
	server  *Server
	socket  *listen.Conn
	ctx     context.Context
	end     context.CancelCauseFunc
	replies chan *call
	// unansweredItems counts the topics and partitions of the Produces that are unanswered.
	unansweredItems atomic.Int32
	// requestHolds is the budget that the last request has part of, if any.
	requestHolds atomic.Pointer[pool]

	stream net.Conn
	frame  frame
	// readHolds is the budget that the present read has part of, if any.
	readHolds *pool
	// between says that the reader waits for a request to begin.
	between bool
	who     access.Credentials
	sasl    sasl
	// lastTicket is the newest that a response depends on.
	lastTicket wal.Ticket
	// These are set once, by the reader and before the client is admitted.
	id     string
	handle *access.Handle
	tenant *tenant
}

// A call is a request that has been read, and waits its turn to be answered.
type call struct {
	*conn
	correlation int32
	// respond returns nil to send nothing, and an error to end the connection after what it returns.
	respond func() (kmsg.Response, error)
	// held is given back once the response is encoded, or by a request that is about to wait.
	held reservations
	// sizeHint is about the size of the response.
	sizeHint int
	// done, if set, is closed when the response is sent. The reader takes no request meanwhile.
	done chan struct{}
}

func (s *Server) newConn(socket *listen.Conn) listen.Handler {
	c := &conn{server: s, socket: socket, replies: make(chan *call, maxPipelined)}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c
}

// End implements [listen.Handler]. A client whose login was revoked gets none of the responses that are due.
func (c *conn) End(cause error) {
	c.end(cause)
	if _, revoked := errors.AsType[listen.RevokedError](cause); revoked {
		_ = c.socket.Close()
	}
}

// Serve implements [listen.Handler].
func (c *conn) Serve() error {
	defer context.AfterFunc(c.ctx, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
	})()
	c.readBy(c.socket.Since.Add(loginWait))
	_ = c.socket.SetWriteDeadline(c.socket.Since.Add(loginWait))
	holdLittleUnsent(c.socket.Conn)
	var err error
	if c.stream, c.who, err = c.socket.Secure(); err == nil {
		written := make(chan struct{})
		go func() { defer close(written); c.writeLoop() }()
		defer func() {
			c.hurry(pace.Requests)
			close(c.replies)
			<-written
		}()
		c.frame.in = bufio.NewReader(c)
		for err == nil {
			err = c.readRequest()
		}
	}
	if c.handle == nil && listen.HungUp(c.frame.err) {
		err = errors.New("the client hung up in the middle of a request; check its network, and that it speaks Kafka's protocol")
	}
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		err = errHungUp
	case c.ctx.Err() == nil:
		if c.handle == nil && errors.Is(err, os.ErrDeadlineExceeded) {
			err = fmt.Errorf("the client did not log in within %v; check its network, and its security.protocol", loginWait)
		}
		c.socket.Complain("ended a Kafka connection", err)
	}
	c.end(err)
	cause := context.Cause(c.ctx)
	if c.handle == nil && !errors.Is(cause, errHungUp) && !errors.Is(cause, listen.ErrStopping) {
		c.socket.CountRefusal()
	}
	return cause
}

// readBy sets the deadline, without undoing the one that ends the connection.
func (c *conn) readBy(deadline time.Time) {
	_ = c.socket.SetReadDeadline(deadline)
	if c.ctx.Err() != nil {
		_ = c.socket.SetReadDeadline(time.Now())
	}
}

// awaitRequest has no deadline after the login. TCP's keepalive finds a dead peer.
func (c *conn) awaitRequest() error {
	c.between = true
	defer func() { c.between = false }()
	if c.handle == nil {
		c.readBy(c.socket.Since.Add(loginWait))
		_, err := c.frame.in.Peek(1)
		if !errors.Is(err, os.ErrDeadlineExceeded) || c.ctx.Err() != nil {
			return err
		}
		if err := c.loginWithoutSASL(); err != nil { // clients open connections ahead of their need
			return err
		}
	}
	c.readBy(time.Time{})
	_, err := c.frame.in.Peek(1)
	return err
}

func (c *conn) readRequest() error {
	if err := c.awaitRequest(); err != nil {
		return err
	}
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if c.handle != nil {
		c.readBy(time.Now().Add(transferWait))
	}
	f := &c.frame
	if c.socket.Counts.PacketsReceived.Load() == 0 {
		first, _ := f.in.Peek(f.in.Buffered())
		if err := c.socket.WrongProtocol(first); err != nil {
			return err
		}
	}
	*f = frame{in: f.in, left: 4}
	if f.left = int(f.int32()); f.err == nil && (f.left < 0 || f.left > maxFrameBytes) {
		return errors.New("the client does not speak Kafka's protocol, or sent a request of over 100 MiB; check its port and its security.protocol")
	}
	c.socket.Counts.PacketsReceived.Add(1)
	c.socket.Counts.BytesReceived.Add(4 + uint64(f.left))
	if c.sasl.bare {
		return c.readBareToken()
	}
	key, version, correlation, id := kmsg.Key(f.int16()), f.int16(), f.int32(), f.text()
	if f.err != nil {
		return f.err
	}
	if c.id == "" && id != "" && c.handle == nil {
		c.id, c.who.ClientID = id, id
		c.socket.Identify(listen.Identity{ID: id})
	}
	return c.dispatch(key, version, correlation)
}

func (c *conn) dispatch(key kmsg.Key, version int16, correlation int32) (err error) {
	open := key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
	if !open && c.handle == nil {
		if err := c.loginWithoutSASL(); err != nil {
			return err
		}
	}
	if c.handle != nil {
		if why := c.handle.Revocation(); why != nil {
			return why
		}
	}
	a, served := c.server.findAPI(key, version)
	switch {
	case key == kmsg.ApiVersions && !served:
		c.frame.skip(c.frame.left)
		// The refusal is in version 0, which every client can read, and tells it what to ask instead.
		c.answer(correlation, &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: c.server.versions()})
		return c.frame.err
	case key == kmsg.Produce && served:
		return c.readProduce(version, correlation)
	}
	r, limit := &call{conn: c, correlation: correlation}, maxOpenBytes
	if served && !open {
		limit = maxRequestBytes
	}
	request, err := c.readBody(key, version, limit, &r.held)
	if err != nil {
		r.held.release()
		return fmt.Errorf("%s v%d: %w", key.Name(), version, err)
	}
	if !served {
		a.serve = (*call).unsupported
	}
	if open {
		response, err := a.serve(r, request)
		c.answer(correlation, response)
		return err
	}
	r.respond, r.done = func() (kmsg.Response, error) { return a.serve(r, request) }, make(chan struct{})
	return c.queueReply(r)
}

func (c *conn) readBody(key kmsg.Key, version int16, limit int, held *reservations) (kmsg.Request, error) {
	f, request := &c.frame, key.Request()
	switch {
	case request == nil || version < 0 || version > request.MaxVersion():
		return nil, errors.New("there is no such request")
	case f.left > limit:
		return nil, fmt.Errorf("the request is over %d KiB", limit>>10)
	case limit > maxOpenBytes:
		if err := c.holdForRequest(held, c.server.decoded, f.left*decodedFactor); err != nil {
			return nil, err
		}
	}
	request.SetVersion(version)
	f.flexible = request.IsFlexible()
	f.skipTags()
	body := make([]byte, f.left)
	f.read(body)
	if f.err == nil && request.ReadFrom(body) != nil {
		return nil, errMalformed
	}
	return request, f.err
}

// answer queues a response that is ready.
func (c *conn) answer(correlation int32, response kmsg.Response) {
	c.replies <- &call{conn: c, correlation: correlation, respond: func() (kmsg.Response, error) { return response, nil }}
}

func (c *conn) queueReply(r *call) error {
	switch {
	case r.done != nil:
		c.hurry(pace.Requests)
	case len(c.replies) == maxPipelined:
		c.hurry(pace.FullWindow)
	}
	c.replies <- r
	if r.done != nil {
		if err := c.awaitRequest(); err != nil {
			return err
		}
		<-r.done
	}
	return nil
}

// hurry keeps the write budget from holding the responses that the reader is about to wait for.
func (c *conn) hurry(why pace.Reason) {
	if !c.lastTicket.Resolved() {
		c.handle.Namespace().Storage().Store.Hurry(c.lastTicket, c.socket.Sender(), why)
	}
}

// writeLoop takes every reply, also when none can be sent any more.
func (c *conn) writeLoop() {
	var failed bool
	for r := range c.replies {
		if !failed {
			if err := r.send(); err != nil {
				failed = true
				c.end(err)
			}
		}
		r.held.release()
		if r.done != nil {
			close(r.done)
		}
	}
}

func (c *call) send() error {
	response, fatal := c.respond()
	if response == nil {
		return fatal
	}
	var out reservations
	defer out.release()
	b := out.borrow(max(c.sizeHint, 4))[:4]
	if _, bare := response.(bareToken); !bare {
		b = binary.BigEndian.AppendUint32(b, uint32(c.correlation))
		if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
			b = append(b, 0) // no tags
		}
	}
	b = response.AppendTo(b)
	binary.BigEndian.PutUint32(b, uint32(len(b)-4))
	if err := out.take(c.ctx, c.server.outgoing, cap(b)); err != nil {
		return err
	}
	c.held.release()
	_ = c.socket.SetWriteDeadline(time.Now().Add(transferWait))
	if c.ctx.Err() != nil {
		_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
	}
	c.socket.Counts.PacketsSent.Add(1)
	c.socket.Counts.BytesSent.Add(uint64(len(b)))
	return errors.Join(c.write(b, c.server.outgoing.ifCounted(cap(b))), fatal)
}

// advertised is where the client is told to find the broker. By default that is
// the address that it came in by, which is right on whichever network it is.
func (c *conn) advertised() (host string, port int32) {
	if address := (*c.server.advertised.Load())[c.socket.Port.URL]; address != "" {
		host, digits, _ := net.SplitHostPort(address)
		number, _ := strconv.ParseUint(digits, 10, 16)
		return host, int32(number)
	}
	local, _ := netip.ParseAddrPort(c.socket.LocalAddr().String())
	if secure, ok := c.stream.(interface{ ConnectionState() tls.ConnectionState }); ok {
		host = secure.ConnectionState().ServerName // which the certificate is checked against
	}
	return cmp.Or(host, local.Addr().Unmap().WithZone("").String()), int32(local.Port())
}

package httppub

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// lingerTimeout is how long a client has to hang up after its last answer. Most read
	// that only once they have sent their whole body, even if it was refused at its first byte.
	lingerTimeout = 10 * time.Second
	// endTimeout is how long a connection that has been ended has to take its answer.
	endTimeout = 3 * time.Second
)

// Reasons for which a connection ends in the ordinary way.
var (
	errDone = errors.New("it closed the connection after its last answer")
	errIdle = errors.New("it sent no request within http.idle_timeout")
)

var errSlow = errors.New("the client is too slow")

type conn struct {
	server *Server
	socket *listen.Conn
	ctx    context.Context
	end    context.CancelCauseFunc

	// The rest is Serve's own.
	link     net.Conn // the socket, or TLS over it
	in       *bufio.Reader
	host, id string
	who      access.Credentials
	// handle is that of the last login, or nil if that failed.
	handle *access.Handle
	// proof is a hash of the Authorization header with which it was admitted.
	proof    [sha256.Size]byte
	admitted bool
	// served counts the requests that got a 204.
	served uint64

	// due is when the head, or the next strideLeft bytes of the body, must have come.
	due        time.Time
	inBody     bool
	strideLeft int
	// held is what the body has of the Server's memory.
	held int64
	// readFault is why a read failed, which the parsers above it do not all pass on.
	readFault error
}

func (s *Server) newConn(socket *listen.Conn) listen.Handler {
	c := &conn{server: s, socket: socket, link: socket, due: socket.Since.Add(s.options.ConnectTimeout)}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c
}

// End implements [listen.Handler].
func (c *conn) End(cause error) {
	c.end(cause)
	_ = c.socket.SetReadDeadline(time.Now())
	_ = c.socket.SetWriteDeadline(time.Now().Add(endTimeout))
}

// orEnded gives the cause of the connection's end in the place of an error that it may have caused.
func (c *conn) orEnded(err error) error { return cmp.Or(context.Cause(c.ctx), err) }

// Serve implements [listen.Handler].
func (c *conn) Serve() error {
	defer c.end(nil)
	c.host, _, _ = net.SplitHostPort(c.socket.RemoteAddr().String())
	c.id = "http@" + c.host
	if err := c.secure(); err != nil {
		return err
	}
	c.in = bufio.NewReaderSize(c, maxHeadBytes)
	for {
		if err := skipPadding(c.in); err != nil {
			return c.whyNoRequest(err)
		}
		r, err := c.readRequest()
		if err == nil {
			err = c.publish(r)
		}
		if err != nil {
			return c.refuse(explain(err), r)
		}
		c.served++
		if r.Close || c.ctx.Err() != nil {
			return c.finish([]byte("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n"), c.orEnded(errDone))
		}
		if err := c.write([]byte("HTTP/1.1 204 No Content\r\nConnection: keep-alive\r\n\r\n")); err != nil {
			return err
		}
		c.due = time.Now().Add(c.server.options.IdleTimeout)
	}
}

func (c *conn) secure() error {
	_ = c.socket.SetDeadline(c.due)
	if err := context.Cause(c.ctx); err != nil { // looked at second, since the deadline may have undone End's
		return err
	}
	link, who, err := c.socket.Secure()
	switch {
	case err == nil:
		c.link, c.who = link, who
		return nil
	case errors.Is(err, io.EOF), c.server.Context().Err() != nil: // a health check closes with no byte
		return err
	case errors.Is(err, listen.ErrNeedsTLS):
		return c.refuse(refusal(http.StatusBadRequest, "", "the client sent plain HTTP, and this listener needs TLS; give the client an https:// address"), nil)
	case errors.Is(err, listen.ErrSlowHandshake):
		err = fmt.Errorf("%w, or raise http.connect_timeout", err)
	}
	return c.turnAway(c.orEnded(err))
}

// turnAway is for a client that no answer would reach.
func (c *conn) turnAway(cause error) error {
	c.socket.CountRefusal()
	c.socket.Complain("refused an HTTP connection", cause)
	return cause
}

func (c *conn) whyNoRequest(err error) error {
	switch {
	case c.ctx.Err() != nil:
		return c.orEnded(err)
	case !errors.Is(err, errSlow):
		return errDone
	case c.admitted:
		return errIdle
	}
	return c.turnAway(errors.New("it sent no request in time; check its network, or raise http.connect_timeout"))
}

func (c *conn) readRequest() (*http.Request, error) {
	limitKey := "http.idle_timeout"
	if c.admitted {
		c.due = time.Now().Add(c.server.options.IdleTimeout) // one that begins at the last moment has as long as any
	} else {
		limitKey = "http.connect_timeout"
		first, _ := c.in.Peek(c.in.Buffered())
		if err := c.socket.WrongProtocol(first); err != nil {
			return nil, refusal(http.StatusBadRequest, "", "%v", err)
		}
	}
	r, err := readHead(c.in)
	switch {
	case err == nil:
		c.socket.Counts.PacketsReceived.Add(1)
		return r, nil
	case c.ctx.Err() != nil, c.readFault == nil:
		return nil, c.orEnded(err)
	case errors.Is(c.readFault, errSlow):
		return nil, refusal(http.StatusRequestTimeout, loss.Invalid, "the headers did not end in time; end them with an empty line, or raise %s", limitKey)
	}
	return nil, refusal(http.StatusBadRequest, loss.Invalid, "the connection ended before the headers did; end them with an empty line, and check the network")
}

// Read is the source of c.in.
func (c *conn) Read(p []byte) (n int, err error) {
	_ = c.socket.SetReadDeadline(c.due)
	if err := c.ctx.Err(); err != nil { // looked at second, since the deadline may have undone End's
		return 0, err
	}
	if c.held > 0 {
		n, err = c.socket.ReadHolding(c.server.arriving, c.link, p)
	} else {
		n, err = c.link.Read(p)
	}
	c.socket.Counts.BytesReceived.Add(uint64(n))
	c.strideLeft -= n
	if c.inBody && c.strideLeft <= 0 {
		c.startStride()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSlow
	}
	c.readFault = err
	return n, err
}

func (c *conn) write(answer []byte) error {
	c.countSent(answer)
	return c.send(answer)
}

func (c *conn) countSent(answer []byte) {
	c.socket.Counts.PacketsSent.Add(1)
	c.socket.Counts.BytesSent.Add(uint64(len(answer)))
}

func (c *conn) send(answer []byte) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(c.server.options.IdleTimeout))
	if c.ctx.Err() != nil {
		_ = c.socket.SetWriteDeadline(time.Now().Add(endTimeout))
	}
	if _, err := c.link.Write(answer); err != nil {
		return refusal(http.StatusBadRequest, "", "the client did not take its answer; check its network, and that it reads each answer")
	}
	return nil
}

// refuse counts a request, answers it and ends the connection. The request is nil if it could not be read.
func (c *conn) refuse(why *refusalError, r *http.Request) error {
	// With no login there is no namespace, and a stranger must not be able to spoil an audit.
	if c.handle != nil && why.loss != "" {
		c.server.LossCounter(c.handle.Namespace(), "publishers", loss.Refused, why.loss).Add(1)
	}
	if c.admitted {
		c.socket.Counts.Refused.Add(1)
	} else if c.server.Context().Err() == nil {
		c.socket.CountRefusal()
	}
	cause := cmp.Or(why.cause, error(why))
	if !why.routine {
		c.socket.Complain("refused an HTTP request", cause, "status", why.status)
	}
	return c.finish(why.answer(r == nil || r.Method != http.MethodHead), cause)
}

// finish sends the last answer. The client leaves first, so that its next connection finds its place free.
func (c *conn) finish(answer []byte, cause error) error {
	c.countSent(answer)
	c.socket.Leave(cause)
	if c.send(answer) != nil {
		return cause
	}
	c.socket.Linger()
	// Closing with input unread would reset the connection, which may lose the answer.
	if half, ok := c.link.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = c.socket.CloseWrite()
	_ = c.socket.SetReadDeadline(time.Now().Add(lingerTimeout))
	if c.ctx.Err() == nil {
		_, _ = io.Copy(io.Discard, c.socket.Conn)
	}
	return cause
}

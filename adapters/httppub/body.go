package httppub

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// smallBytes is how much of a body a connection may hold without asking the Server.
	smallBytes = 8 << 10
	// gzipBytes is about what a decompressor takes.
	gzipBytes = 64 << 10
	// strideBytes of a body must come within each IdleTimeout.
	strideBytes = 16 << 10
)

// checkBody refuses, from the head alone, a body that could not be stored whole.
func (s *Server) checkBody(r *http.Request) (zipped bool, err error) {
	switch encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ",")); {
	case r.ContentLength == 0 && r.Header["Content-Length"] == nil:
		// HTTP says that it has no body. A device that sends one all the same would get a 204 for an empty Message.
		return false, refusal(http.StatusLengthRequired, loss.Invalid, "the request does not say how long its body is; send Content-Length, or chunks with HTTP/1.1")
	case r.Header["Content-Range"] != nil:
		return false, refusal(http.StatusBadRequest, loss.Invalid, "the request has a Content-Range; send each message whole")
	case r.ContentLength > int64(s.options.MaxMessageBytes):
		return false, s.tooLarge()
	case encoding == "gzip", encoding == "x-gzip":
		return true, nil
	case encoding != "" && encoding != "identity":
		return false, refusal(http.StatusUnsupportedMediaType, loss.Invalid, "the Content-Encoding is %.32q; use gzip, or none", encoding)
	}
	return false, nil
}

func (s *Server) tooLarge() error {
	return refusal(http.StatusRequestEntityTooLarge, loss.TooLarge, "the body is over the limit of %d bytes; send less, or raise http.max_message_size", s.options.MaxMessageBytes)
}

// readBody returns the whole payload, or a refusal. The caller must then call release.
func (c *conn) readBody(r *http.Request, zipped bool) (payload []byte, err error) {
	limit := c.server.options.MaxMessageBytes
	if r.ProtoAtLeast(1, 1) && strings.EqualFold(r.Header.Get("Expect"), "100-continue") {
		if err := c.write([]byte("HTTP/1.1 100 Continue\r\n\r\n")); err != nil {
			return nil, err
		}
	}
	c.startStride()
	switch {
	case zipped:
		payload, err = c.readZipped(r.Body, limit)
	case r.ContentLength < 0:
		payload, err = c.readUpTo(r.Body, limit)
	default:
		payload, err = c.readExactly(r.Body, int(r.ContentLength))
	}
	if err != nil {
		return nil, c.whyIncomplete(err, zipped)
	}
	// Firmware that counts characters for bytes declares too few. That shows only if the rest has come already.
	if rest, _ := c.in.Peek(c.in.Buffered()); !beginsRequest(bytes.TrimLeft(rest, padding)) {
		return nil, refusal(http.StatusBadRequest, loss.Invalid, "the body is longer than its Content-Length; give its length in bytes")
	}
	return payload, nil
}

func (c *conn) readExactly(body io.Reader, size int) ([]byte, error) {
	if size > smallBytes {
		if err := c.hold(size); err != nil {
			return nil, err
		}
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(body, payload)
	return payload, err
}

func (c *conn) readZipped(body io.ReadCloser, limit int) ([]byte, error) {
	if err := c.hold(limit + gzipBytes); err != nil {
		return nil, err
	}
	// The input has a limit of its own, since empty blocks could go on for ever.
	unzipped, err := gzip.NewReader(http.MaxBytesReader(nil, body, int64(limit)))
	if err != nil {
		return nil, err
	}
	return c.readUpTo(unzipped, limit)
}

// readUpTo takes memory for the limit once the payload proves large. It could not wait for more while it held some.
func (c *conn) readUpTo(body io.Reader, limit int) ([]byte, error) {
	payload := make([]byte, 0, smallBytes/4)
	for {
		n, err := body.Read(payload[len(payload):cap(payload)])
		payload = payload[:len(payload)+n]
		switch {
		case len(payload) > limit:
			return nil, c.server.tooLarge()
		case errors.Is(err, io.EOF):
			return payload, nil
		case err != nil:
			return nil, err
		case len(payload) < cap(payload):
			continue
		case len(payload) >= smallBytes && c.held == 0:
			if err := c.hold(limit); err != nil {
				return nil, err
			}
		}
		payload = append(make([]byte, 0, min(4*len(payload), limit+1)), payload...)
	}
}

func (c *conn) hold(size int) error {
	if err := c.socket.Take(c.ctx, c.server.arriving, int64(size)); err != nil {
		return explain(c.orEnded(err))
	}
	c.held = int64(size)
	c.startStride() // the wait was not the client's doing
	return nil
}

func (c *conn) release() {
	if c.held > 0 {
		c.server.arriving.Give(c.held)
	}
	c.held, c.inBody = 0, false
}

func (c *conn) startStride() {
	c.inBody, c.strideLeft, c.due = true, strideBytes, time.Now().Add(c.server.options.IdleTimeout)
}

func (c *conn) whyIncomplete(err error, zipped bool) error {
	switch {
	case errors.As(err, new(*refusalError)):
		return err
	case errors.As(err, new(*http.MaxBytesError)):
		return c.server.tooLarge()
	case c.ctx.Err() != nil:
		return c.orEnded(err)
	case errors.Is(c.readFault, errSlow):
		return refusal(http.StatusRequestTimeout, loss.Invalid, "the body did not come whole in time; check its Content-Length and the network, or raise http.idle_timeout")
	case c.readFault != nil:
		return refusal(http.StatusBadRequest, loss.Invalid, "the connection ended before the body did; check its Content-Length and the network")
	case zipped:
		return refusal(http.StatusBadRequest, loss.Invalid, "the body is not whole gzip data; mend it, or send it plain with no Content-Encoding")
	}
	return refusal(http.StatusBadRequest, loss.Invalid, "the body's chunks are malformed; mend them, or send it with Content-Length")
}

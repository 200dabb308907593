// Package channel owns a client's OPC UA secure channel over TCP: chunks, their signatures and
// encryption, and renewing the keys. The algorithms, and the encoding of requests, are the library's.
package channel

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// sequenceBytes are a chunk's sequence number and its request's id.
	sequenceBytes = 8
	// symmetricHeaderBytes also have the ids of the Channel and the token.
	symmetricHeaderBytes = headerBytes + 8
	// overheadBytes are enough for a chunk's headers, padding and signature.
	overheadBytes = 128
	// A sequence number starts again below wrapWithin, once it is that close to the largest.
	wrapWithin = 1024

	lastWriteTimeout = 250 * time.Millisecond
)

// Options define a Channel.
type Options struct {
	// Address is dialled, and URL is what the server is told.
	Address, URL string
	// Policy is a URI.
	Policy string
	Mode   ua.MessageSecurityMode
	// Server, which the caller has verified, and our own Certificate and Key are for a Mode other than None.
	Server      *x509.Certificate
	Certificate []byte
	Key         *rsa.PrivateKey
	// Timeout is for each step, but OpenTimeout for the one in which the server works with RSA.
	Timeout, OpenTimeout time.Duration
}

// A Channel is for one goroutine, and has none of its own. It renews itself while that goroutine waits in it.
type Channel struct {
	// Session is the token that each request carries.
	Session *ua.NodeID

	transport
	options    Options
	asymmetric Seal
	id         uint32
	// tokens has the newest last.
	tokens    []token
	requested *tokenRequest
	renewAt   time.Time

	lastRequest, lastSent, lastReceived uint32
	hasReceived                         bool
	// partial has the chunks so far of a Message.
	partial       Message
	partialChunks int
	// unsolicited holds the requests that no Call waits for, and early their answers that came during one.
	unsolicited []uint32
	early       []Message
}

// A Message is the answer to a request.
type Message struct {
	Request uint32
	// Body is valid until the Channel is next asked to wait.
	Body []byte
	// aborted is why the server gave up sending it.
	aborted error
}

// Open reads the header of a response of the given type. If the server refused the request, it gives a wire.StatusError.
func (m Message) Open(typeID uint32) (*wire.Reader, error) {
	if m.aborted != nil {
		return nil, m.aborted
	}
	r := wire.NewReader(m.Body)
	got, result := r.TypeID(), r.ResponseHeader()
	switch {
	case r.Err() == nil && wire.IsBad(result):
		return nil, wire.ErrorOf(result)
	case r.Err() != nil || got != typeID || got == id.ServiceFault_Encoding_DefaultBinary:
		return nil, wire.ErrMalformed
	}
	return r, nil
}

// Dial opens a Channel.
func Dial(ctx context.Context, o Options) (_ *Channel, err error) {
	c := &Channel{options: o}
	if o.Mode != ua.MessageSecurityModeNone {
		c.asymmetric.Encrypt = true
		if c.asymmetric.Keys, err = Asymmetric(o.Policy, o.Key, o.Server); err != nil {
			return nil, err
		}
	}
	if c.conn, err = (&net.Dialer{Timeout: o.Timeout}).DialContext(ctx, "tcp", o.Address); err != nil {
		return nil, err
	}
	c.buffer = make([]byte, maxChunkBytes)
	if err := c.open(ctx); err != nil {
		c.conn.Close()
		return nil, err
	}
	return c, nil
}

// Asymmetric gives a policy's algorithms for our key, which may be nil, and the server's.
func Asymmetric(policy string, key *rsa.PrivateKey, server *x509.Certificate) (*uapolicy.EncryptionAlgorithm, error) {
	public, ok := server.PublicKey.(*rsa.PublicKey)
	if !ok {
		return nil, errors.New("the server's certificate has no RSA key; give the server one that has")
	}
	if _, err := uapolicy.Asymmetric(policy, nil, public); err != nil {
		return nil, fmt.Errorf("the server's key of %d bits does not suit its security policy; give the server a certificate with 2048", public.N.BitLen())
	}
	keys, err := uapolicy.Asymmetric(policy, key, public)
	if err != nil {
		return nil, fmt.Errorf("the gateway's key of %d bits does not suit the security policy; use one of 2048", key.N.BitLen())
	}
	return keys, nil
}

func (c *Channel) open(ctx context.Context) error {
	if err := c.hello(ctx, c.options.URL, c.options.Timeout); err != nil {
		return err
	}
	if err := c.requestToken(); err != nil {
		return err
	}
	return within(c.options.OpenTimeout, func(deadline time.Time) error {
		chunk, err := c.readChunk(ctx, deadline)
		if err != nil {
			return err
		}
		if string(chunk[:3]) != "OPN" {
			return wire.ErrMalformed
		}
		return c.takeToken(chunk)
	})
}

// SendLast makes a request before Close, if that can be done at once, and awaits no answer.
func (c *Channel) SendLast(request ua.Request) {
	c.options.Timeout = lastWriteTimeout
	_ = c.send("MSG", request, 0)
}

// Close tells the server, if that can be done at once.
func (c *Channel) Close() {
	c.options.Timeout = lastWriteTimeout
	_ = c.send("CLO", &ua.CloseSecureChannelRequest{}, 0)
	c.conn.Close()
}

// Send makes a request that may wait at the server for any time. Receive gives its answer.
func (c *Channel) Send(request ua.Request) error {
	err := c.send("MSG", request, 0)
	c.unsolicited = append(c.unsolicited, c.lastRequest)
	return err
}

// Outstanding counts the requests from Send whose answers Receive has yet to give.
func (c *Channel) Outstanding() int { return len(c.unsolicited) + len(c.early) }

// HasEarly reports whether answers to Send came during a Call, and wait to be received.
func (c *Channel) HasEarly() bool { return len(c.early) > 0 }

// Receive gives the next answer to Send, unless none has come by the deadline.
func (c *Channel) Receive(ctx context.Context, deadline time.Time) (m Message, ok bool, err error) {
	if len(c.early) > 0 {
		m = c.early[0]
		c.early = slices.Delete(c.early, 0, 1)
		return m, true, nil
	}
	for {
		m, err = c.readMessage(ctx, deadline)
		if errors.Is(err, errNotYet) {
			return m, false, nil
		}
		if err != nil || c.answersSend(m) {
			return m, err == nil, err
		}
	}
}

func (c *Channel) answersSend(m Message) bool {
	i := slices.Index(c.unsolicited, m.Request)
	if i >= 0 {
		c.unsolicited = slices.Delete(c.unsolicited, i, i+1)
	}
	return i >= 0
}

// Call makes a request and waits for its answer.
func (c *Channel) Call(ctx context.Context, request ua.Request, timeout time.Duration) (m Message, err error) {
	if err := c.send("MSG", request, timeout); err != nil {
		return m, err
	}
	awaited := c.lastRequest
	err = within(timeout, func(deadline time.Time) error {
		for {
			m, err = c.readMessage(ctx, deadline)
			if err != nil || m.Request == awaited {
				return err
			}
			if c.answersSend(m) {
				m.Body = slices.Clone(m.Body)
				c.early = append(c.early, m)
			}
		}
	})
	return m, err
}

func (c *Channel) encode(request ua.Request, timeout time.Duration) ([]byte, error) {
	c.lastRequest = max(c.lastRequest+1, 1)
	header := &ua.RequestHeader{Timestamp: time.Now(), RequestHandle: c.lastRequest, TimeoutHint: uint32(timeout.Milliseconds())}
	if _, opens := request.(*ua.OpenSecureChannelRequest); !opens {
		header.AuthenticationToken = c.Session
	}
	request.SetHeader(header)
	body := ua.NewBuffer(nil)
	body.WriteStruct(ua.NewFourByteNodeID(0, ua.ServiceTypeID(request)))
	body.WriteStruct(request)
	return body.Bytes(), body.Error()
}

func (c *Channel) send(kind string, request ua.Request, timeout time.Duration) error {
	body, err := c.encode(request, timeout)
	if err != nil {
		return err
	}
	room := int(c.chunkBytes) - overheadBytes
	chunks := (len(body) + room - 1) / room
	if c.messageBytes > 0 && uint32(len(body)) > c.messageBytes || c.chunks > 0 && uint32(chunks) > c.chunks {
		return wire.ErrorOf(ua.StatusBadRequestTooLarge)
	}
	newest := c.tokens[len(c.tokens)-1]
	for part := range slices.Chunk(body, room) {
		position := "C"
		chunks--
		if chunks == 0 {
			position = "F"
		}
		if err := c.writeChunk(newest.seal, appendUint32([]byte(kind+position), 0, c.id, newest.id), part); err != nil {
			return err
		}
	}
	return nil
}

func (c *Channel) writeChunk(seal Seal, header, body []byte) error {
	if c.lastSent > math.MaxUint32-wrapWithin {
		c.lastSent = 0
	}
	c.lastSent++
	chunk, err := seal.Close(append(appendUint32(header, c.lastSent, c.lastRequest), body...), len(header))
	if err != nil {
		return err
	}
	return c.write(chunk, c.options.Timeout)
}

// openChunk also refuses a signed chunk that is repeated, or that follows one which was left out.
func (c *Channel) openChunk(seal Seal, chunk []byte, inClear int) (request uint32, body []byte, err error) {
	plain, err := seal.Open(chunk, inClear)
	if err != nil {
		return 0, nil, err
	}
	r := wire.NewReader(plain)
	sequence, request := r.Uint32(), r.Uint32()
	follows := sequence == c.lastReceived+1 || c.lastReceived >= math.MaxUint32-wrapWithin && sequence < wrapWithin
	if seal.Keys != nil && c.hasReceived && !follows {
		return 0, nil, ErrInsecure
	}
	c.lastReceived, c.hasReceived = sequence, true
	return request, r.Rest(), r.Err()
}

func (c *Channel) readMessage(ctx context.Context, deadline time.Time) (Message, error) {
	for {
		if c.requested == nil && !time.Now().Before(c.renewAt) {
			if err := c.requestToken(); err != nil {
				return Message{}, err
			}
		}
		wake, renews := deadline, c.requested == nil && c.renewAt.Before(deadline)
		if renews {
			wake = c.renewAt
		}
		chunk, err := c.readChunk(ctx, wake)
		if renews && errors.Is(err, errNotYet) {
			continue
		}
		if err != nil {
			return Message{}, err
		}
		if m, whole, err := c.takeChunk(chunk); whole || err != nil {
			return m, err
		}
	}
}

func (c *Channel) takeChunk(chunk []byte) (m Message, whole bool, err error) {
	if string(chunk[:3]) == "OPN" {
		return m, false, c.takeToken(chunk)
	}
	r := wire.NewReader(chunk[headerBytes:])
	channelID, tokenID := r.Uint32(), r.Uint32()
	if r.Err() != nil || string(chunk[:3]) != "MSG" {
		return m, false, wire.ErrMalformed
	}
	seal, known := c.sealOf(tokenID)
	if c.asymmetric.Keys != nil && (!known || channelID != c.id) {
		return m, false, ErrInsecure
	}
	if m.Request, m.Body, err = c.openChunk(seal, chunk, symmetricHeaderBytes); err != nil {
		return m, false, err
	}
	position := chunk[3]
	switch {
	case c.partialChunks > 0 && m.Request != c.partial.Request, position != 'F' && position != 'C' && position != 'A':
		return m, false, wire.ErrMalformed
	case c.partialChunks == maxChunks, len(c.partial.Body)+len(m.Body) > MaxMessageBytes:
		return m, false, ErrTooLarge
	case position == 'C':
		c.partial = Message{Request: m.Request, Body: append(c.partial.Body, m.Body...)}
		c.partialChunks++
		return m, false, nil
	case position == 'A':
		m.aborted = &wire.StatusError{Code: wire.CodeOf(wire.NewReader(m.Body).Status())}
	case c.partialChunks > 0:
		m.Body = append(c.partial.Body, m.Body...)
	}
	c.partial, c.partialChunks = Message{}, 0
	return m, true, nil
}

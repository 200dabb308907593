package mqtt

import (
	"context"
	"errors"
	"io"
	"math/bits"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// A connection owns a small buffer, and borrows a medium one while it is busy and there are some to spare.
	// Any other packet gets a fitted buffer, which holds nothing else and so is never kept during a wait for another.
	smallBufferBytes  = 512
	mediumBufferBits  = 14
	mediumBufferBytes = 1 << mediumBufferBits

	// A large packet holds memory that others may be waiting for, so it must
	// arrive at no less than about this rate.
	largePacketGrace = 20 * time.Second
	largePacketRate  = 8 << 10 // bytes a second

	// The start of a TLS handshake reads as a CONNECT with flags, of this size.
	tlsHandshake, tlsHandshakeSize = 0x16, 5
)

// reusedBuffers has those of up to mediumBufferBytes, by their power of two.
var reusedBuffers [mediumBufferBits + 1]sync.Pool

// bufferBytes is the memory of a buffer with room for size bytes.
func bufferBytes(size int) int {
	if size > mediumBufferBytes {
		return size
	}
	return 1 << bufferBits(size)
}

func bufferBits(size int) int { return bits.Len(uint(size - 1)) }

// input is what has been read and not handled.
type input struct {
	// unread is within buf, which is one of the three kinds.
	buf, unread []byte
	small       []byte
	// reused is what buf is part of, if that is one of reusedBuffers.
	reused *[]byte
	// pool is what a medium or a fitted buf is taken from, and began is since when a fitted one was.
	pool   *budget.Pool
	began  time.Time
	fitted bool
	// busy says that the last read filled the buffer.
	busy bool
}

func (in *input) isLarge() bool { return len(in.buf) > mediumBufferBytes }

// move puts the unread bytes at the start of another buffer, of that size. Unless
// it is the small one, the caller has taken its memory from the Pool.
func (in *input) move(size int, pool *budget.Pool) {
	var buf []byte
	var reused *[]byte
	switch {
	case size > mediumBufferBytes:
		buf = make([]byte, size)
	case size > smallBufferBytes:
		if reused, _ = reusedBuffers[bufferBits(size)].Get().(*[]byte); reused == nil {
			reused = new(make([]byte, bufferBytes(size)))
		}
		buf = (*reused)[:size]
	default:
		if in.small == nil {
			in.small = make([]byte, smallBufferBytes)
		}
		buf = in.small
	}
	unread := buf[:copy(buf, in.unread)]
	in.release()
	in.buf, in.unread, in.reused, in.pool = buf, unread, reused, pool
}

// due is when more of a large packet must be in.
func (in *input) due() time.Time {
	return in.began.Add(largePacketGrace + time.Duration(len(in.unread)/largePacketRate)*time.Second)
}

func (in *input) release() {
	if in.pool != nil {
		in.pool.Give(int64(cap(in.buf)))
	}
	if in.reused != nil {
		reusedBuffers[bufferBits(cap(in.buf))].Put(in.reused)
	}
	*in = input{small: in.small}
}

// readPacket returns the next packet. Its body is valid until the next call.
func (c *conn) readPacket() (h packets.FixedHeader, body []byte, err error) {
	in := &c.in
	if in.fitted {
		in.release()
	}
	c.socket.NotePacket()
	for {
		start, size, err := mqttwire.Frame(in.unread)
		if err != nil {
			return h, nil, refusal(codeMalformed, "%v", err)
		}
		if len(in.unread) > 0 {
			if h, err = c.checkHeader(in.unread[0], size); err != nil {
				return h, nil, err
			}
		}
		if start > 0 && size <= len(in.unread) {
			body, in.unread = in.unread[start:size:size], in.unread[size:]
			h.Remaining = len(body)
			c.socket.Counts.PacketsReceived.Add(1)
			return h, body, nil
		}
		if err := c.fill(size); err != nil {
			return h, nil, err
		}
	}
}

// checkHeader refuses a packet before its body is read.
func (c *conn) checkHeader(first byte, size int) (h packets.FixedHeader, err error) {
	kind, limit := first>>4, c.server.options.MaxPacketBytes
	switch {
	case c.version == 0 && (kind != packets.Connect || first == tlsHandshake && size == tlsHandshakeSize):
		return h, refusal(codeProtocol, "the first packet is not CONNECT; check that the client and the listener agree on TLS and WebSocket")
	case c.version == 0:
		limit = min(limit, largeConnectBytes)
	}
	if h, err = decodeHeader(c.version, first); err != nil {
		return h, malformed(kind, err)
	}
	if size > limit {
		if kind == packets.Publish {
			c.server.LossCounter(c.tenant.namespace, "publishers", loss.Refused, loss.TooLarge).Add(1)
		}
		return h, refusal(codeTooLarge, "a packet has %d bytes; send at most %d, or raise mqtt.max_packet_size", size, limit)
	}
	return h, nil
}

// fill reads once more towards a packet of the given size, which is 0 if unknown.
func (c *conn) fill(size int) error {
	in := &c.in
	if c.acked {
		c.acked = false
		c.wakeIfWaiting()
	}
	if in.busy {
		runtime.Gosched() // or a publisher that never waits would outrun its subscribers' writers
	}
	if err := c.makeRoom(size); err != nil {
		return err
	}

	deadline := c.readDeadline()
	_ = c.socket.SetReadDeadline(deadline)
	if err := c.ctx.Err(); err != nil { // the deadline by which it was ended has just been replaced
		return err
	}
	have := len(in.unread)
	var n int
	var err error
	if in.pool == nil {
		n, err = c.link.Read(in.buf[have:])
	} else {
		n, err = c.socket.ReadHolding(in.pool, c.link, in.buf[have:])
	}
	in.unread, in.busy = in.buf[:have+n], have+n == len(in.buf)
	c.socket.Counts.BytesReceived.Add(uint64(n))
	if n > 0 || err == nil {
		return nil
	}
	return c.readError(err, deadline)
}

// makeRoom chooses the buffer for the next read towards a packet.
func (c *conn) makeRoom(size int) error {
	in, mediums := &c.in, c.server.mediumPackets
	// A length alone earns a large packet no more than a medium buffer, and a busy reader does better with one.
	wantsMedium := size > smallBufferBytes && len(in.unread) < mediumBufferBytes || in.busy && len(in.unread) > 0 && size <= mediumBufferBytes
	switch {
	case in.fitted:
	case wantsMedium && len(in.buf) == mediumBufferBytes:
		in.unread = in.buf[:copy(in.buf, in.unread)]
	case wantsMedium && mediums.TrySpare(mediumBufferBytes):
		in.move(mediumBufferBytes, mediums)
	case size > smallBufferBytes:
		return c.reserve(size)
	default:
		in.move(smallBufferBytes, nil)
	}
	return nil
}

// reserve waits for the memory that a packet needs.
func (c *conn) reserve(size int) error {
	ctx, pool := c.ctx, c.server.largePackets
	if c.version == 0 {
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, c.readDeadline())
		defer cancel()
		pool = c.server.largeConnects
	}
	if size <= mediumBufferBytes {
		pool = c.server.mediumPackets
	}
	switch err := c.socket.Take(ctx, pool, int64(bufferBytes(size))); {
	case errors.Is(err, budget.ErrNoMemory):
		c.countUnread()
		return err
	case err != nil:
		return refusal(codeBusy, "too many large packets are arriving at once")
	}
	c.in.move(size, pool)
	c.in.fitted, c.in.began = true, time.Now()
	return nil
}

// countUnread counts the packet that has begun to arrive, if it is a Message.
func (c *conn) countUnread() {
	if first := c.in.unread[0]; first>>4 == packets.Publish {
		c.countNoMemory(first >> 1 & 3)
	}
}

func (c *conn) readDeadline() (deadline time.Time) {
	if c.version == 0 {
		return c.socket.Since.Add(c.server.options.ConnectTimeout)
	}
	if c.silence > 0 {
		deadline = time.Now().Add(c.silence)
	}
	if c.in.isLarge() && (deadline.IsZero() || c.in.due().Before(deadline)) {
		return c.in.due()
	}
	return deadline
}

func (c *conn) readError(err error, deadline time.Time) error {
	if c.in.pool != nil && errors.Is(context.Cause(c.ctx), listen.ErrStalled) {
		c.countUnread()
	}
	switch {
	case errors.Is(err, mqttwire.ErrTextFrame):
		return refusal(codeProtocol, "%v", err)
	case errors.Is(err, io.EOF):
		return lostError{errHungUp}
	case !os.IsTimeout(err):
		return lostError{err}
	case c.version == 0:
		return refusal(codeProtocol, "no CONNECT came within %v; check that the client speaks MQTT and that its network works, or raise mqtt.connect_timeout", c.server.options.ConnectTimeout)
	case c.in.isLarge() && deadline.Equal(c.in.due()):
		return refusal(codeQuota, "a packet of %d bytes arrived too slowly", len(c.in.buf))
	}
	return refusal(codeKeepAlive, "nothing came for %v, which is one and a half times the keepalive", c.silence)
}

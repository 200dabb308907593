package mqtt

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// outBytes is the size at which a buffer takes no more until it has been written.
	outBytes = 32 << 10
	// maxReplies caps those that wait. Past it, or past MaxUnackedBytes, the reader waits too.
	maxReplies = 2 * receiveMaximum
	// writeTimeout is how long a client may leave one buffer unread.
	writeTimeout = 2 * time.Minute
)

// A reply is an answer that waits for its turn and its Ticket.
type reply struct {
	ticket wal.Ticket
	detail *detail
	// arrived and checksum are those of an MQTT 3 publish, by which its resend is known.
	arrived  int64
	checksum uint32
	// bytes is the size of what it answers.
	bytes      int32
	id         uint16
	kind, code byte
}

// A detail is what few replies have.
type detail struct {
	reason string
	// properties are user properties, encoded.
	properties []byte
	// codes are those of a SUBACK or an UNSUBACK.
	codes []byte
	// served says who has an MQTT 3 publish that found no room, and tries how often it was refused before.
	served *router.Served
	tries  uint8
}

type buffer struct {
	b []byte
	// scratch is where the properties of a PUBLISH are put together.
	scratch []byte
}

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func (b *buffer) release() {
	if b.b = b.b[:0]; cap(b.b)+cap(b.scratch) <= 2*outBytes {
		buffers.Put(b)
	}
}

// output is the writer's state. It is guarded by conn.mu.
type output struct {
	replies      fifo[reply]
	unackedBytes int
	// out is the packets to write next. If there is a bulk, its payload ends the last of them.
	out    *buffer
	bulk   *subscription.SharedCopy
	memory outputMemory

	// These are methods, kept so that passing them on allocates nothing.
	startWriter func()
	writeNow    func(fd uintptr)
	// awaiting says that it is in the syncWaiters.
	awaiting bool
	// writing says that the writer is running, and writerWoken that it should look again.
	writing, writerWoken, flushing bool
	// ended says that no more is read or delivered, mute that no more replies may
	// be sent, and broken that nothing more can be.
	ended, mute, broken bool
	deadline            *time.Timer
}

func (o *output) buffer() *buffer {
	if o.out == nil {
		o.out = buffers.Get().(*buffer)
	}
	return o.out
}

func (o *output) full() bool {
	return o.bulk != nil || o.out != nil && len(o.out.b) >= o.memory.limit(outBytes, shortOutBytes)
}

// wakeWriter makes the writer look for work. The caller holds mu.
func (c *conn) wakeWriter() {
	c.writerWoken = true
	if !c.writing && !c.ended {
		c.writing = true
		go c.startWriter()
	}
}

// reply queues an answer, and holds the reader back while too many wait.
func (c *conn) reply(r reply) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	grows := len(c.replies.items) == cap(c.replies.items)
	c.replies.push(r)
	if grows {
		c.countOutput()
	}
	c.unackedBytes += int(r.bytes)
	switch {
	case c.replies.len() > 1:
		if c.cannotWait(r.kind) {
			c.hurry(pace.Requests)
		} else if c.passReleases() {
			c.wakeWriter()
		}
	case r.ticket == wal.Ticket{}:
		c.wakeWriter()
	default:
		c.await(r.ticket)
	}
	for !c.ended && (c.replies.len() >= c.memory.limit(maxReplies, shortReplies) || c.unackedBytes >= c.server.options.MaxUnackedBytes) {
		c.hurry(pace.FullWindow)
		c.changed.Wait()
	}
	if c.ended {
		return c.ctx.Err()
	}
	return nil
}

// writeLoop runs until there is nothing to send now. Once the connection has ended, it also waits for Tickets.
func (c *conn) writeLoop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		c.writerWoken = false
		c.countOutput()
		next, waits := c.answer()
		c.pull()
		switch {
		case c.out != nil:
			c.flush()
		case c.writerWoken:
		case waits && c.ended:
			c.hurry(pace.Requests) // its next connection may be waiting for the session
			c.mu.Unlock()
			<-next.Done()
			c.mu.Lock()
		default:
			if waits {
				c.await(next)
			}
			c.writing = false
			c.changed.Broadcast()
			return
		}
	}
}

// answer puts out the replies whose Tickets have resolved, and returns what the
// next one waits for. No reply leaves by any other way. The caller holds mu.
func (c *conn) answer() (next wal.Ticket, waits bool) {
	if c.replies.len() > 0 {
		defer c.changed.Broadcast()
	}
	var good wal.Ticket
	for ; c.replies.len() > 0 && !c.full(); c.replies.pop() {
		r, send := c.replies.first(), true
		if r.ticket != good && !c.mute {
			if !r.ticket.Resolved() {
				return r.ticket, true
			}
			if err := r.ticket.Wait(); err != nil {
				send = c.fail(r, err)
			} else {
				good = r.ticket
			}
		}
		if send && !c.mute {
			out := c.buffer()
			out.b = c.appendReply(out.b, r)
			c.socket.Counts.PacketsSent.Add(1)
		}
		c.unackedBytes -= int(r.bytes)
		if r.kind == packets.Suback {
			c.holds--
		}
	}
	return wal.Ticket{}, false
}

// fail deals with a reply whose write has failed, and reports whether it is still to be sent.
func (c *conn) fail(r *reply, err error) (send bool) {
	publish := r.kind == packets.Puback || r.kind == packets.Pubrec
	if publish {
		c.socket.Counts.Refused.Add(1)
	}
	switch {
	case publish && c.version == v5:
		why := explain(err)
		r.code, r.detail = why.code, &detail{reason: why.text}
	case publish:
		c.withholdForDisk(c.expectResend(r, true))
		return false
	case r.kind == packets.Pubcomp: // or a power cut could have the id's next Message taken for a repeat
		c.withholdForDisk(0)
		return false
	}
	return true // the Session goes on from memory, and stores its change once the disk works
}

// flush writes what has been put out. The caller holds mu, which it lets go of meanwhile.
func (c *conn) flush() {
	out, bulk := c.out, c.bulk
	c.out, c.bulk, c.flushing = nil, nil, true
	if c.ended {
		c.cutWriteShort()
	}
	broken, piece := c.broken, c.memory.limit(4*outBytes, 4*shortOutBytes)
	c.memory.flushingBytes = cap(out.b)
	if c.plain == nil && (bulk != nil || len(out.b) > shortOutBytes) { // TLS and WebSocket copy what they write
		c.memory.flushingBytes += min(piece, mediumBufferBytes)
	}
	c.countOutput()
	c.mu.Unlock()
	var err error
	if !broken {
		if err = c.write(out.b, piece); err == nil && bulk != nil {
			err = c.write(bulk.Payload, piece)
		}
	}
	if bulk != nil {
		c.server.Memory().Pace(bulk.Bytes)
		bulk.Release()
	}
	out.release()
	c.mu.Lock()
	c.flushing, c.memory.flushingBytes = false, 0
	if c.deadline != nil {
		c.deadline.Stop()
	}
	if err != nil {
		// After a reset the reader still finds what was sent before it, and then ends by itself.
		c.broken, c.mute = true, true
		if os.IsTimeout(err) {
			c.endLocked(lostError{errors.New("the client stopped reading")})
		}
	}
}

func (c *conn) write(b []byte, pieceBytes int) error {
	for piece := range slices.Chunk(b, pieceBytes) {
		_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := c.link.Write(piece); err != nil {
			return err
		}
		c.socket.Counts.BytesSent.Add(uint64(len(piece)))
	}
	return nil
}

// cutWriteShort gives the write in progress only a moment more. The caller holds mu.
func (c *conn) cutWriteShort() {
	c.deadline = time.AfterFunc(lingerTime, func() { _ = c.socket.Close() })
}

// finishWriting sends the replies that are still due, and then why the connection ends.
func (c *conn) finishWriting(cause error, accepted bool) {
	c.mu.Lock()
	for c.writing {
		c.changed.Wait()
	}
	c.writing = true
	c.mu.Unlock()
	c.writeLoop()
	if _, lost := errors.AsType[lostError](cause); lost || c.version == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	out := c.buffer()
	out.b = c.appendDisconnect(out.b, explain(cause), accepted)
	c.flush()
}

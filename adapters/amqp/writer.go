package amqp

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// batchBytes is as much as is gathered for one write, but for the message that passes it.
	batchBytes = 16 << 10
	// maxConfirms caps the runs of confirms that wait. Past it the publisher waits too.
	maxConfirms = 256
	// stallTime is how long a client may take over one part of what it is sent,
	// or over a large message that it sends.
	stallTime = time.Minute
	// crowdedRetry is how soon a consumer that waits for the Server's leaving looks again.
	crowdedRetry = 20 * time.Millisecond
)

// put queues a method. The caller holds mu.
func (c *conn) put(channel uint16, e encoder) { c.putFrame(frameMethod, channel, e) }

func (c *conn) putFrame(kind byte, channel uint16, payload []byte) {
	c.out = appendFrame(c.out, kind, channel, payload)
	c.socket.Counts.PacketsSent.Add(1)
}

// contentHeaderBytes is the class, weight and body size that come before the properties.
const contentHeaderBytes = 12

// putContent queues a method and its content. The caller holds mu.
func (c *conn) putContent(channel uint16, e encoder, properties, body []byte) {
	part := c.frameBytes - frameOverhead
	c.out = slices.Grow(c.out, len(e)+contentHeaderBytes+len(properties)+len(body)+(3+len(body)/part)*frameOverhead)
	c.put(channel, e)
	c.putFrame(frameHeader, channel, append(e[:0].short(classBasic).short(0).longlong(uint64(len(body))), properties...))
	for chunk := range slices.Chunk(body, part) {
		c.putFrame(frameBody, channel, chunk)
	}
}

func (c *conn) send(channel uint16, e encoder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(channel, e)
	c.wake.Send()
}

// await holds the reader back until a condition, which is looked at under mu, holds.
func (c *conn) await(ready func() bool) error {
	for {
		c.mu.Lock()
		ok := ready()
		c.mu.Unlock()
		if ok {
			return nil
		}
		if !worker.Wait(c.ctx, c.room) {
			return c.ctx.Err()
		}
	}
}

func (c *conn) awaitRoom() error { return c.await(func() bool { return len(c.out) < batchBytes }) }

// untilRoom has the reader queue content, under mu, and try again for as long as makeRoom refuses.
func (c *conn) untilRoom(put func() error) error {
	for {
		c.mu.Lock()
		c.crowded = false
		err := put()
		crowded := c.crowded
		c.mu.Unlock()
		if err != nil || !crowded {
			c.wake.Send()
			return err
		}
		if !worker.Sleep(c.ctx, crowdedRetry) {
			return c.ctx.Err()
		}
	}
}

// A confirm is for one or more publishes of a channel, up to last, that share their fate.
type confirm struct {
	channel       uint16
	last          uint64
	ticket        wal.Ticket
	refused, many bool
}

func (c *conn) addConfirm(next confirm) error {
	c.mu.Lock()
	n := len(c.confirms)
	if n > 0 && c.confirms[n-1].channel == next.channel && c.confirms[n-1].ticket == next.ticket && c.confirms[n-1].refused == next.refused {
		c.confirms[n-1].last, c.confirms[n-1].many = next.last, true
	} else {
		c.confirms = append(c.confirms, next)
	}
	c.mu.Unlock()
	if n == 0 {
		c.wake.Send()
	} else if n >= maxConfirms {
		c.hurry(c.last, pace.FullWindow)
		return c.await(func() bool { return len(c.confirms) < maxConfirms })
	}
	return nil
}

// putConfirms queues, in order, those whose outcome is known. It returns what the next
// waits for, or nil. The caller holds mu.
func (c *conn) putConfirms() <-chan struct{} {
	for i, next := range c.confirms {
		if !next.ticket.Resolved() {
			c.confirms = slices.Delete(c.confirms, 0, i)
			return next.ticket.Done()
		}
		verdict := basicAck
		if next.refused || next.ticket.Wait() != nil {
			verdict = basicNack
		}
		c.put(next.channel, begin(verdict).longlong(next.last).bit(next.many))
	}
	c.confirms = slices.Delete(c.confirms, 0, len(c.confirms))
	return nil
}

// hurry keeps the write budget from holding a Ticket that the reader is about to wait for.
func (c *conn) hurry(t wal.Ticket, why pace.Reason) {
	if !t.Resolved() {
		c.handle.Namespace().Storage().Store.Hurry(t, c.socket.Sender(), why)
	}
}

// awaitSync returns once all that the client has published is stored or refused, and its confirms are queued.
func (c *conn) awaitSync() {
	c.hurry(c.last, pace.Requests)
	for next := c.last.Done(); next != nil; {
		<-next
		c.mu.Lock()
		next = c.putConfirms()
		c.mu.Unlock()
	}
	c.wake.Send()
}

func (c *conn) writeLoop() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var spare []byte
	var failed error
	for wrote := time.Now(); ; {
		c.mu.Lock()
		synced, crowded, pause := c.putConfirms(), c.deliver(), time.Hour
		if c.heartbeat > 0 {
			if pause = c.heartbeat/2 - time.Since(wrote); pause <= 0 && len(c.out) == 0 {
				c.putFrame(frameHeartbeat, 0, nil)
			}
		}
		out, charged, finished := c.out, c.charged, c.finished
		c.out, c.charged, spare = spare, 0, nil
		c.mu.Unlock()
		c.room.Send()

		if len(out) > 0 && failed == nil {
			if failed = c.write(out); failed != nil {
				c.end(fmt.Errorf("it does not take what it is sent: %w", failed))
			}
		}
		c.server.leaving.Add(-charged)
		c.server.Memory().Release(budget.Output, charged)
		c.server.Memory().Pace(charged)
		if finished {
			return
		}
		if cap(out) <= 2*batchBytes && (len(out) > 0 || cap(out) <= minFrameBytes) {
			spare = out[:0]
		}
		if len(out) > 0 {
			wrote = time.Now()
			continue
		}
		if crowded {
			pause = min(pause, crowdedRetry)
		}
		timer.Reset(pause)
		select {
		case <-c.wake:
		case <-synced:
		case <-timer.C:
		}
	}
}

func (c *conn) write(out []byte) error {
	for chunk := range slices.Chunk(out, 4*batchBytes) {
		_ = c.socket.SetWriteDeadline(time.Now().Add(stallTime))
		if c.ctx.Err() != nil { // looked at second, as in Read
			_ = c.socket.SetWriteDeadline(time.Now().Add(closeTimeout))
		}
		n, err := c.link.Write(chunk)
		c.socket.Counts.BytesSent.Add(uint64(n))
		if err != nil {
			return err
		}
	}
	return nil
}

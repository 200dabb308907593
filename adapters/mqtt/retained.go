package mqtt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// maxScanBytes caps the scans that wait on one connection.
	maxScanBytes = 8 << 20
	// retainedTimeout is the longest that a SUBACK waits for retained Messages to be synced.
	retainedTimeout = time.Second
)

// A scan is a source that sends one subscription the retained Messages. Scans
// take turns, and live Messages wait behind them unless they are deferred.

// scanSize is about the memory that a scan takes.
func scanSize(s *source) int { return 640 + 2*len(s.options.Filter) }

func (c *conn) roomForScan() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.scanBytes > maxScanBytes {
		return refusal(codeQuota, "too many subscriptions await their retained messages; acknowledge those first")
	}
	return nil
}

// awaitRetained waits for the retained Messages that can be read neither from flash nor
// from memory, as during their sync. A Feed opened before that would wait instead, and take in
// those published meanwhile, so that one sent just after SUBACK could come both retained and live.
func (c *conn) awaitRetained() {
	woken := worker.NewSignal()
	probe, err := table.ReadRetained(c.handle, "$ack/", feed.Options{Wake: woken.Send})
	if err != nil {
		return
	}
	defer probe.Close()
	ctx, cancel := context.WithTimeout(c.ctx, retainedTimeout)
	defer cancel()
	for d := new(feed.Delivery); ctx.Err() == nil; {
		if found, err := probe.Next(d); found || err != nil || c.retainedDelayed() {
			return
		}
		worker.Wait(ctx, woken)
	}
}

// addRetainedScan takes the retained Messages as they are now. The subscription is
// bound already. Given a pendingRetained, the scan sends only what that names.
func (c *conn) addRetainedScan(o subscription.Options, d *pendingRetained) {
	add := func(s *source) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.scans.push(s)
		c.scanBytes += scanSize(s)
		c.socket.Charge(int64(scanSize(s)))
	}
	if strings.HasPrefix(o.Filter, access.SystemPrefix) && c.server.options.SystemInterval > 0 && (d == nil || d.Whole) {
		add(&source{conn: c, options: o, due: true, feed: &systemFeed{conn: c, filter: o.Filter}})
	}
	s := &source{conn: c, options: o, due: true, resend: d, number: c.numberScan()}
	var err error
	if s.feed, err = table.ReadRetained(c.handle, o.Filter, feed.Options{Wake: s.wake}); err == nil { // or else none are kept
		add(s)
	}
}

// pullRetained carries the scans as far as there is room. The caller holds mu.
func (c *conn) pullRetained() {
	c.resumeScans()
	for c.scans.len() > 0 {
		s := *c.scans.first()
		more, err := false, io.EOF
		if !s.cancelled {
			more, err = c.pullOne(s)
		}
		switch {
		case more:
			continue
		case err == nil:
			c.deferScans()
			return
		}
		c.mu.Unlock()
		if !errors.Is(err, io.EOF) { // live traffic goes on through a failing disk
			c.socket.Complain("cannot give a subscriber its retained messages", err)
		}
		s.feed.Close()
		if s.resend != nil {
			c.releaseIDs(s.resend)
		}
		c.mu.Lock()
		c.scans.pop()
		c.scanBytes -= scanSize(s)
		c.socket.Release(int64(scanSize(s)))
	}
	if c.deferred.len() == 0 {
		c.forgetSent()
	}
}

// maxNoteBytes caps the note in which a session keeps its pendingRetained. Past it the note is
// allPending, and every subscription gets its retained Messages afresh.
const (
	maxNoteBytes = 8 << 10
	allPending   = "*"
)

// A pendingRetained is the retained Messages that one filter has yet to get when its
// session is resumed. They are named and not copied, since their Table has them.
type pendingRetained struct {
	Filter string `json:"filter"`
	// Whole says that the scan was cut short, so that all its Messages are sent.
	Whole bool `json:"whole,omitempty"`
	// Rows were sent and not acknowledged. They are guarded by conn.mu.
	Rows []unackedRetained `json:"rows,omitempty"`
}

type unackedRetained struct {
	Offset uint64     `json:"offset"`
	ID     uint16     `json:"id"`
	QoS    router.QoS `json:"qos"`
}

// loadPendingRetained reads a session's note, and keeps the ids in it from other use.
func (c *conn) loadPendingRetained(note []byte) map[string]*pendingRetained {
	var list []*pendingRetained
	_ = json.Unmarshal(note, &list) // anything else names no rows
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resendIDs = map[uint16]bool{}
	byFilter := map[string]*pendingRetained{}
	for _, d := range list {
		byFilter[d.Filter] = d
		// A note that outlived its connection in a power cut may name an id that is released by now.
		d.Rows = slices.DeleteFunc(d.Rows, func(r unackedRetained) bool { return c.unacked[r.ID].released })
		for _, r := range d.Rows {
			c.resendIDs[r.ID] = true
		}
	}
	return byFilter
}

// takeForResend reports whether a row is to be sent, and gives it the id that it
// was first sent with, if any. The caller holds mu.
func (c *conn) takeForResend(d *pendingRetained, offset uint64, l *outgoing) bool {
	i := slices.IndexFunc(d.Rows, func(r unackedRetained) bool { return r.Offset == offset })
	if i >= 0 && d.Rows[i].QoS == l.grant.QoS {
		l.id, l.again = d.Rows[i].ID, true
		delete(c.resendIDs, l.id)
		d.Rows = slices.Delete(d.Rows, i, i+1)
	}
	return i >= 0 || d.Whole
}

// releaseIDs frees the ids of rows that are no longer there to be sent. A client
// may hold one at QoS 2, and would take its next use for a repeat.
func (c *conn) releaseIDs(d *pendingRetained) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range d.Rows {
		if r.QoS == router.ExactlyOnce {
			c.mu.Unlock()
			ticket, err := c.session.Release(session.NoSeq, r.ID)
			c.mu.Lock()
			if err != nil {
				c.endLocked(err)
			} else {
				c.addInflight(r.ID, awaitingPubcomp)
				c.replies.push(reply{kind: packets.Pubrel, id: r.ID, ticket: ticket})
				c.wakeWriter()
			}
		}
		delete(c.resendIDs, r.ID)
	}
	d.Rows = nil
}

// encodePendingRetained gives the session's note. The reader and the writer have stopped.
func (c *conn) encodePendingRetained() (note []byte) {
	byFilter := map[string]*pendingRetained{}
	of := func(filter string) *pendingRetained {
		byFilter[filter] = cmp.Or(byFilter[filter], &pendingRetained{Filter: filter})
		return byFilter[filter]
	}
	for _, p := range c.scans.all() {
		if p.options.QoS > router.AtMostOnce && (p.resend == nil || p.resend.Whole) {
			of(p.options.Filter).Whole = true
		}
		if p.resend != nil && len(p.resend.Rows) > 0 {
			d := of(p.resend.Filter)
			d.Rows = append(d.Rows, p.resend.Rows...)
		}
	}
	for id, f := range c.unacked {
		if f.source != nil && f.source.sub == nil {
			d := of(f.source.options.Filter)
			d.Rows = append(d.Rows, unackedRetained{f.offset, id, f.qos})
		}
	}
	if len(byFilter) == 0 {
		return nil
	}
	note, _ = json.Marshal(slices.Collect(maps.Values(byFilter))) // strings and numbers always marshal
	if len(note) <= maxNoteBytes {
		return note
	}
	for _, d := range byFilter {
		c.releaseIDs(d)
	}
	return []byte(allPending)
}

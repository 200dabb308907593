package mqtt

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/worker"
)

const (
	// maxScanBytes caps the scans that wait on one connection.
	maxScanBytes = 8 << 20
	// retainedTimeout is the longest that a SUBACK waits for retained Messages to be synced.
	retainedTimeout = time.Second
)

// A scan is a source that sends one subscription the retained Messages. Scans
// take turns, and live Messages wait behind them.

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

// awaitRetained waits for the retained Messages that are not yet synced. A Feed
// opened before that would wait instead, and take in those published meanwhile,
// so that one sent just after SUBACK could come both retained and live.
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
		if found, err := probe.Next(d); found || err != nil {
			return
		}
		select {
		case <-woken:
		case <-ctx.Done():
		}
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
	}
	if strings.HasPrefix(o.Filter, access.SystemPrefix) && c.server.options.SystemInterval > 0 && (d == nil || d.Whole) {
		add(&source{conn: c, options: o, due: true, feed: &systemFeed{conn: c, filter: o.Filter}})
	}
	s := &source{conn: c, options: o, due: true, resend: d}
	var err error
	if s.feed, err = table.ReadRetained(c.handle, o.Filter, feed.Options{Wake: s.wake}); err == nil { // or else none are kept
		add(s)
	}
}

// pullRetained carries the scans as far as there is room. The caller holds mu.
func (c *conn) pullRetained() {
	for c.scans.len() > 0 {
		s := *c.scans.first()
		more, err := c.pullOne(s)
		switch {
		case more:
			continue
		case err == nil:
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
	}
}

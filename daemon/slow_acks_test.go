package daemon

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

func (c *cabinet) watchAcks() {
	acks := &slowAcks{base: base{d: c.d}}
	c.d.components = append(c.d.components, acks)
	c.run(acks.watch)
	c.run(acks.probe)
}

func (c *cabinet) slowDisk(sync time.Duration) {
	c.gateway.Disk.OnSync(func(string) error { worker.Sleep(c.t.Context(), sync); return nil })
}

func (c *cabinet) wantAcks(when string, problem bool, health int) {
	c.t.Helper()
	w := httptest.NewRecorder()
	c.d.serveHealth(w, nil)
	c.want("/healthz "+when, w.Code, health)
	c.want("the problem "+when, strings.Contains(strings.Join(c.d.Status().Problems, "\n"), "acks are slow"), problem)
}

func TestSlowAcksAreAProblemAndFailTheHealthCheck(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		c.gateway.Send("in/x", "makes the first segment")
		c.watchAcks()
		var fed atomic.Int32
		c.run(func(ctx context.Context) { c.d.feed(ctx, "test", time.Minute, func() error { fed.Add(1); return nil }) })

		c.slowDisk(2 * time.Second)
		c.gateway.Send("in/x", "")
		c.wantAcks("after 2 s", false, http.StatusOK)
		c.slowDisk(7 * time.Second)
		c.gateway.Send("in/x", "")
		c.wantAcks("after 7 s", true, http.StatusOK)

		c.slowDisk(11 * time.Second)
		for range 5 {
			before := fed.Load()
			c.gateway.Send("in/x", "")
			c.gateway.Send("in/x", "")
			c.wantAcks("after 11 s", true, http.StatusServiceUnavailable)
			c.want("the watchdog was fed", fed.Load() > before, true)
		}
		c.pass(10 * time.Minute)
		c.wantAcks("once clients have given up", true, http.StatusServiceUnavailable)

		c.gateway.Disk.OnSync(nil)
		c.pass(15 * time.Second)
		c.wantAcks("once the disk is quick", true, http.StatusOK)
		c.pass(slowAckMemory)
		c.wantAcks("a minute later", false, http.StatusOK)
	})
}

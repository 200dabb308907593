package daemon

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestADiskThatHangsIsNotHealthy(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		c.run((&storageEvents{base: base{d: c.d}}).watchCommitter)
		expect := func(when string, healthy bool) {
			t.Helper()
			w := httptest.NewRecorder()
			c.d.serveHealth(w, nil)
			c.want("/healthz "+when, w.Code == http.StatusOK, healthy)
			c.want("healthy "+when, c.d.Status().Healthy, healthy)
		}
		c.pass(time.Minute)
		expect("when idle", true)
		mend := c.hangDisk()
		c.pass(staleAfter / 2)
		expect("during a slow sync", true)
		c.pass(staleAfter)
		expect("on a disk that hangs", false)
		mend()
		c.pass(3 * time.Second)
		expect("once it answers", true)
	})
}

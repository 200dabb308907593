package operate

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
)

func TestTapOnAFloodCopiesLittleAndCountsAllTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		r := &Routes{namespaces: func() []*namespace.Namespace { return []*namespace.Namespace{g.Namespace} }}
		var shown, missed, copied int
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			ended <- r.tap(ctx, Tap{Filter: "#"}, func(batch []admin.Message) error {
				for _, m := range batch {
					shown, missed, copied = shown+1, missed+int(m.Missed), copied+m.Size()
				}
				return nil
			})
		}()
		synctest.Wait()
		const seconds, bursts, each = 5, 500, 50
		m := &router.Message{Topic: "line/1", Payload: make([]byte, 4<<10)}
		for range bursts {
			for range each {
				if err := g.Try(m); err != nil {
					t.Error(err)
				}
			}
			time.Sleep(seconds * time.Second / bursts)
		}
		time.Sleep(time.Second)
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("it ended with %v", err)
		}
		if shown+missed != bursts*each {
			t.Errorf("of %d, %d were shown and %d counted as missed", bursts*each, shown, missed)
		}
		if copied < seconds<<20 || copied > (seconds+5)<<20 {
			t.Errorf("it copied %d bytes in %d s", copied, seconds)
		}
	})
}

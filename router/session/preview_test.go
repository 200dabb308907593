package session_test

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
)

func TestWouldDeleteCountsWhatASmallerSizeEvicts(t *testing.T) {
	const backlog = 4000
	r := &rig{Gateway: accesstest.Start(t, accesstest.Options{FullWait: 10 * time.Second}), t: t}
	preview := func(o session.Options) uint64 {
		loss, err := session.WouldDelete(r.Storage(), "default", o)
		must(t, err)
		return loss
	}
	if loss := preview(session.Options{MaxBytes: small}); loss != 0 {
		t.Errorf("with no sessions: %d", loss)
	}
	var err error
	r.store, err = r.OpenSessions(session.Options{MaxBytes: 32 * small})
	must(t, err)
	r.store.Start()
	r.attach("", "light", "rare").leave()
	r.attach("", "heavy", "busy").leave()
	r.send("rare", 0)
	r.send("busy", count(0, backlog)...)
	r.store.Close()

	if loss := preview(session.Options{MaxBytes: 8 * small, MaxSessionBytes: 1, MaxSessions: 1, MaxSubscriptions: 1}); loss != 0 {
		t.Errorf("with limits that delete nothing: %d", loss)
	}
	loss := preview(session.Options{MaxBytes: small})
	r.store, err = r.OpenSessions(session.Options{MaxBytes: small})
	must(t, err)
	r.store.Start()
	defer r.store.Close()
	r.Until("messages are evicted", func() bool { return r.store.Stats().Dropped > 0 })
	dropped := backlog - len(r.attach("", "heavy").readTo(backlog-1))
	if loss < uint64(dropped) || loss >= backlog {
		t.Errorf("%d was foretold, and %d went", loss, dropped)
	}
}

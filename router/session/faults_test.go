package session_test

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/session"
)

func (r *rig) lost() (messages uint64) {
	for _, l := range r.Storage().Losses.List() {
		if l.Outcome == loss.Lost {
			messages += l.Count
		}
	}
	return messages
}

func TestTheArchiveOutlastsAFailedRemovalOfItsOldGeneration(t *testing.T) {
	r := start(t, "")
	r.attach("", "light", "rare").leave()
	r.attach("", "heavy", "busy").leave()
	var failed atomic.Bool
	r.Disk.OnSync(func(path string) error {
		if renamed, _ := filepath.Glob(filepath.Join(path, "parked-*~")); len(renamed) > 0 && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	rounds := 0
	for ; !failed.Load(); rounds++ {
		r.send("rare", rounds)
		r.send("busy", count(20*rounds, 20*rounds+20)...)
	}
	r.stop()
	r = start(t, r.Dir)
	r.Until("each is waiting or counted", func() bool { return uint64(r.store.Stats().Waiting)+r.lost() == uint64(21*rounds) })
	if got := r.attach("", "light").readTo(rounds - 1); len(got) != rounds {
		t.Errorf("the light Session got %d of %d", len(got), rounds)
	}
}

// endOnAFailedDisk has a Session with three Messages end while nothing can be stored.
func endOnAFailedDisk(t *testing.T) *rig {
	r := start(t, "")
	c := r.attach("", "id", "a")
	r.attach("", "other", "b").leave()
	r.send("a", 1, 2, 3)
	synctest.Wait()
	r.Disk.FailSyncs("")
	if r.Try(&router.Message{Topic: "b"}) == nil {
		t.Fatal("stored without a sync")
	}
	c.Detach(session.Disconnect{})
	if !strings.Contains(r.Losses(), "session_ended 3") {
		t.Fatalf("the losses are %q", r.Losses())
	}
	return r
}

func TestAStopJustAfterTheDiskIsMendedStoresTheEndOfASession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := endOnAFailedDisk(t)
		r.Disk.OnSync(nil)
		r.stop()
		r = start(t, r.Dir)
		if r.attach("", "id").resumed || len(r.Storage().Losses.Incomplete()) > 0 {
			t.Errorf("the Session is back, or the stop was not clean:\n%s", r.Log())
		}
	})
}

func TestAStopThatCouldNotStoreTheEndOfASessionIsNotClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := endOnAFailedDisk(t)
		r.store.Close()
		r.Disk.OnSync(nil)
		r.Stop()
		if r = start(t, r.Dir); len(r.Storage().Losses.Incomplete()) != 1 {
			t.Errorf("the counts pass as exact:\n%s", r.Log())
		}
	})
}

package session_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/wal"
)

func (r *rig) recent() *wal.Log {
	l, err := r.Storage().Store.Log("wal", "default/sessions/recent")
	must(r.t, err)
	return l
}

func TestASubscriberThatKeepsUpCostsNoCommitAndFewTrims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWith(t, accesstest.Options{}, 256<<20)
		c := r.attach("", "id", "a")
		const seconds = 60
		rounds, trims, first := r.Storage().Store.Stats().Rounds, 0, uint64(0)
		for n := range seconds {
			r.send("a", count(30*n, 30*n+30)...)
			c.readTo(30*n + 29)
			time.Sleep(time.Second)
			if now := r.recent().Bounds().First; now != first {
				trims, first = trims+1, now
			}
		}
		if commits := r.Storage().Store.Stats().Rounds - rounds; commits != seconds || trims > 2 {
			t.Errorf("%d batches took %d commits and %d trims", seconds, commits, trims)
		}
	})
}

func TestWhatWasReadIsFreedOnceItIsWorthATrim(t *testing.T) {
	r := startWith(t, accesstest.Options{}, 256<<20)
	c := r.attach("", "id", "a")
	r.send("a", count(0, 6000)...)
	c.readTo(5999)
	r.Until("it is freed", func() bool { return r.store.Bytes() < 2<<20 })
}

func TestAClientThatComesBackAndLeavesCostsOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWith(t, accesstest.Options{Pacing: time.Second}, small)
		r.attach("", "id", "a").leave()
		synctest.Wait()
		rounds := r.Storage().Store.Stats().Rounds
		const visits = 5
		for range visits {
			r.attach("", "id", "a").leave()
			synctest.Wait()
		}
		if commits := r.Storage().Store.Stats().Rounds - rounds; commits != visits {
			t.Errorf("%d visits took %d commits", visits, commits)
		}
	})
}

func TestAWillIsCalledOffOnFlashWithoutWaitingForTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startWith(t, accesstest.Options{Pacing: time.Second}, small)
		s, _, err := r.store.Attach(t.Context(), r.Handle(""), session.Claim{ID: "id", Expiry: time.Hour, Client: &client{}, Will: []byte("gone")})
		must(t, err)
		rounds := r.Storage().Store.Stats().Rounds
		s.Detach(session.Disconnect{Expiry: time.Hour})
		synctest.Wait()
		if r.Storage().Store.Stats().Rounds == rounds {
			t.Error("nothing was committed")
		}
	})
}

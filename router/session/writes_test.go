package session_test

import (
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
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
		// Batches come between two ticks, so that each tick's work falls into one turn of the loop.
		time.Sleep(time.Second / 3)
		synctest.Wait()
		trims, first := 0, uint64(0)
		for n := range 60 {
			rounds := r.Storage().Store.Stats().Rounds
			r.send("a", count(30*n, 30*n+30)...)
			c.readTo(30*n + 29)
			time.Sleep(time.Second)
			// In some orders of events a trim takes commits of its own.
			if now := r.recent().Bounds().First; now != first {
				trims, first = trims+1, now
			} else if commits := r.Storage().Store.Stats().Rounds - rounds; commits != 1 {
				t.Errorf("batch %d took %d commits", n, commits)
			}
		}
		if trims > 2 {
			t.Errorf("there were %d trims", trims)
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

func TestASubscriptionThatWasRefusedIsStoredWhenItIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		c, store := r.attach("", "id"), r.Storage().Store
		subscribe := func(filter string) error {
			_, ticket, err := c.Subscribe(session.Subscription{Name: filter, Options: subscription.Options{Filter: filter, QoS: router.AtLeastOnce}})
			return wal.Await(ticket, err)
		}
		time.Sleep(300 * time.Millisecond) // so that the disk is not tried again just as the Sessions are maintained
		r.Disk.OnSync(func(string) error { return syscall.EIO })
		if subscribe("a") == nil {
			t.Fatal("the disk has not failed")
		}
		must(t, subscribe("b")) // from memory
		r.Disk.OnSync(nil)
		for store.Err() != nil {
			time.Sleep(time.Millisecond)
		}
		must(t, subscribe("b"))
		if got := slices.Collect(r.afterCut(1).attach("", "id").Subscriptions()); len(got) != 2 {
			t.Errorf("on flash are %v", got)
		}
	})
}

func TestAWillIsOnFlashNoLaterThanItsErasure(t *testing.T) {
	for name, d := range map[string]session.Disconnect{
		"at once":                {Expiry: time.Hour},
		"after its delay":        {Expiry: time.Hour, WillDelay: time.Second},
		"as the session ends":    {},
		"as the session expires": {Expiry: time.Second, WillDelay: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := startWith(t, accesstest.Options{Pacing: time.Second}, small)
				r.attach("", "watcher", "will").leave()
				c := &client{rig: r}
				var err error
				c.Session, _, err = r.store.Attach(t.Context(), r.Handle(""), session.Claim{ID: "d", Expiry: time.Hour, Client: c, Will: []byte("w")})
				must(t, err)
				cuts, tickets := make(chan string, 1), make(chan wal.Ticket, 1)
				d.Will = func() {
					time.Sleep(10 * time.Millisecond) // for the committer to take whatever came before
					cuts <- r.Cut(1)
					m := &router.Message{Topic: "will", Payload: []byte("1"), QoS: router.AtLeastOnce}
					ticket, err := r.Handle("").Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}, Final: true, Pace: pace.Patient})
					must(t, err)
					tickets <- ticket
				}
				c.Detach(d)
				ticket := <-tickets
				time.Sleep(100 * time.Millisecond)
				if !ticket.Resolved() {
					t.Error("the will waits for the budget")
				}
				for cut, want := range map[string]bool{<-cuts: true, r.Cut(1): false} {
					revived := false
					k, err := accesstest.Start(t, accesstest.Options{Dir: cut}).OpenSessions(session.Options{
						Revive: func(_, _ string, _, _ []byte) session.Will { revived = true; return func() {} },
					})
					must(t, err)
					k.Start()
					synctest.Wait()
					k.Close()
					if revived != want {
						t.Errorf("the session has its will: %v; the cut came before it was published: %v", revived, want)
					}
				}
			})
		})
	}
}

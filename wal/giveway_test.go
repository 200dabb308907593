package wal_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// A pacedRig is a Store whose budget is used up.
type pacedRig struct {
	*shardtest.Rig
	log *wal.Log
}

func withBudgetSpent(t *testing.T, givesWay bool, maxDelay time.Duration, test func(*testing.T, pacedRig)) {
	synctest.Test(t, func(t *testing.T) {

		r := shardtest.OpenOn(t, shardtest.NewDisk(t, t.TempDir()), wal.NewEngine,
			wal.VolumeOptions{BudgetPerDay: 1 << 20, BudgetGivesWay: givesWay}, wal.Options{MaxDelay: maxDelay})
		log := r.Shard("a")
		r.Volume().Charge(1 << 20)
		test(t, pacedRig{r, log})
	})
}

func (r pacedRig) add(w wal.Write) wal.Ticket {
	w.Entries = []wal.Entry{{Log: r.log, Body: []byte("reading")}}
	ticket, err := r.Append(r.T.Context(), &w)
	r.Must(err)
	return ticket
}

func (r pacedRig) timeOf(t wal.Ticket) time.Duration {
	began := time.Now()
	r.Must(t.Wait())
	return time.Since(began)
}

func TestTheDefaultBudgetHoldsOnlyWritesThatCanWait(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		write          wal.Write
		maxDelay, want time.Duration
	}{
		"no sender":               {wal.Write{}, time.Second, 0},
		"a new sender":            {wal.Write{Sender: new(pace.Sender)}, time.Second, 0},
		"patient":                 {wal.Write{Pace: pace.Patient}, time.Second, 900 * ms},
		"patient, a short limit":  {wal.Write{Pace: pace.Patient}, 100 * ms, 90 * ms},
		"lazy, a limit of 1 min":  {wal.Write{Lazy: true}, time.Minute, 900 * ms},
		"lazy, a limit of 100 ms": {wal.Write{Lazy: true}, 100 * ms, 500 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			withBudgetSpent(t, true, c.maxDelay, func(t *testing.T, r pacedRig) {
				if took := r.timeOf(r.add(c.write)); took != c.want {
					t.Errorf("it took %v, not %v", took, c.want)
				}
			})
		})
	}
}

func TestALazyWriteIsOnFlashWithinASecondBehindAPatientOne(t *testing.T) {
	withBudgetSpent(t, true, time.Minute, func(t *testing.T, r pacedRig) {
		r.add(wal.Write{Pace: pace.Patient})
		time.Sleep(5 * time.Second)
		if took := r.timeOf(r.add(wal.Write{Lazy: true})); took > time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

func TestARoundThatWaitsCanBeReleased(t *testing.T) {
	ended, end := context.WithCancel(t.Context())
	end()
	for name, release := range map[string]func(pacedRig, wal.Ticket){
		"by a write":   func(r pacedRig, _ wal.Ticket) { r.add(wal.Write{}) },
		"by Hurry":     func(r pacedRig, t wal.Ticket) { r.Hurry(t, nil, pace.Gateway) },
		"by a reload":  func(r pacedRig, _ wal.Ticket) { r.SuspendPacing() },
		"by a context": func(r pacedRig, _ wal.Ticket) { r.Must(r.FlushPaced(ended)) },
	} {
		t.Run(name, func(t *testing.T) {
			withBudgetSpent(t, true, time.Second, func(t *testing.T, r pacedRig) {
				began, ticket := time.Now(), r.add(wal.Write{Pace: pace.Patient})
				synctest.Wait()
				if ticket.Resolved() {
					t.Fatal("it did not wait")
				}
				release(r, ticket)
				r.Must(ticket.Wait())
				if took := time.Since(began); took > 0 {
					t.Errorf("it took %v", took)
				}
			})
		})
	}
}

func TestAnExplicitBudgetGivesWayToNobody(t *testing.T) {
	withBudgetSpent(t, false, time.Second, func(t *testing.T, r pacedRig) {
		ticket := r.add(wal.Write{Sender: new(pace.Sender)})
		r.Hurry(ticket, nil, pace.Gateway)
		if took := r.timeOf(ticket); took != time.Second || r.ForcedCommits().Commits > 0 {
			t.Errorf("it took %v, and the report is %+v", took, r.ForcedCommits())
		}
	})
}

func TestDevicesWithAClockShareCommitsAndOneThatWaitsIsNamed(t *testing.T) {
	withBudgetSpent(t, true, time.Second, func(t *testing.T, r pacedRig) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for i := range 20 {
			go func() {
				sender := new(pace.Sender)
				time.Sleep(time.Duration(i) * time.Second / 20)
				for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
					if took := r.timeOf(r.add(wal.Write{Sender: sender})); took >= time.Second {
						t.Errorf("an ack took %v", took)
					}
				}
			}()
		}
		time.Sleep(10 * time.Second)
		before := r.Stats().Rounds
		time.Sleep(10 * time.Second)
		if rounds := r.Stats().Rounds - before; rounds > 20 {
			t.Errorf("200 messages took %d commits", rounds)
		}
		began, script := time.Now(), &pace.Sender{Who: pace.Who{Name: "script", Protocol: "MQTT 5"}}
		for range 100 {
			r.Must(r.add(wal.Write{Sender: script}).Wait())
		}
		if took := time.Since(began); took > 0 {
			t.Errorf("a sender that waits was held for %v", took)
		}
		var named pace.Forced
		for _, f := range r.ForcedCommits().Senders {
			if f.Name == "script" && f.Commits > named.Commits {
				named = f
			}
		}
		if named.Commits < 85 || named.Reason != pace.WaitsForAcks {
			t.Errorf("it is reported as %+v", named)
		}
		stop()
		time.Sleep(3 * time.Second)
	})
}

func TestTheDefaultBudgetHoldsNoRoundThatHasGrownLarge(t *testing.T) {
	budget := wal.VolumeOptions{BudgetPerDay: 1 << 20, BudgetGivesWay: true}
	timed(t, budget, wal.Options{MaxDelay: time.Second}, func(t *testing.T, r *shardtest.Rig) {
		w := write(chunk, r.Shard("a"))
		w.Pace = pace.Patient
		r.Volume().Charge(1 << 20)
		small := isDone(begin(r, w))
		if large := isDone(begin(r, w)); small || !large {
			t.Errorf("committed at once with 50 KiB: %t, and with 100 KiB: %t", small, large)
		}
	})
}

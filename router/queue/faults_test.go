package queue_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func loseState(t *testing.T, dir string) {
	t.Helper()
	if err := os.Remove(filepath.Join(dir, "state.db")); err != nil {
		t.Fatal(err)
	}
}

func TestLostStateOnlyRedelivers(t *testing.T) {
	r := start(t, queue.Options{MaxBytes: 4 << 20})
	r.put("stuck")
	c := r.consume("jobs", 10)
	c.Expect("stuck")
	r.churn(c)
	r.put("waiting")
	r.Stop()
	loseState(t, r.Dir)
	r = r.restart()
	// The stuck one's copy may lie before the waiting one or after it.
	seen := map[string]int{}
	r.drain(func(payload string) { seen[payload]++ })
	if seen["stuck"] != 1 || seen["waiting"] != 1 {
		t.Errorf("the stuck Message came %d times, and the waiting one %d", seen["stuck"], seen["waiting"])
	}
}

func (r *rig) drain(visit func(payload string)) {
	c := r.consume("jobs", 0)
	r.Until("it is drained", func() bool {
		var d feed.Delivery
		for ok := true; ok; {
			if ok, _ = c.Next(&d); ok {
				visit(string(d.Message.Payload))
			}
		}
		return r.jobs.Stats().Messages == 0
	})
}

func TestDamageCostsOnlyTheMessagesThatItHit(t *testing.T) {
	for _, o := range []queue.Options{{}, {LastValue: true}, {OrderByKey: true}} {
		r := start(t, o)
		r.put("a-open", "b-open", "c-unread", "d-unread")
		r.consume("jobs", 2).Expect("a-open", "b-open")
		r.Stop()
		shardtest.Spoil(t, r.Dir, []byte("a-open"), shardtest.Flip)
		shardtest.Spoil(t, r.Dir, []byte("c-unread"), shardtest.Flip)
		r = r.restart()
		r.consume("jobs", 0).Expect("b-open", "d-unread")
		r.holds(r.jobs)
		if r.jobs.Stats().Damaged != 2 {
			t.Errorf("%+v", r.jobs.Stats())
		}
	}
}

// A ledger knows which Messages a power cut must leave.
type ledger struct {
	mu sync.Mutex
	// pending has the Messages that were acked to their sender and not by a consumer, with their keys.
	pending map[int]int
	keys    []int // by number
}

func (l *ledger) with(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func number(payload string) (n int) {
	_, _ = fmt.Sscan(payload[:10], &n) // a wrong one shows as a loss
	return n
}

// work publishes, and consumes with every outcome, leaving some Messages stuck.
func (l *ledger) work(r *rig, rng *rand.Rand, steps int) {
	c := r.consume("jobs", 200)
	for step := range steps {
		var batch []*router.Message
		first := len(l.keys)
		for range 1 + rng.IntN(20) {
			key := rng.IntN(1 + rng.IntN(60))
			// Some of it compresses, and enough does not for pieces to fill.
			size := 10 + rng.IntN(4000)
			payload := accesstest.Padded(fmt.Sprintf("%-*d", max(10, size/4), len(l.keys)), size)
			batch = append(batch, &router.Message{Topic: fmt.Sprint("jobs/", key), Payload: []byte(payload)})
			l.with(func() { l.keys = append(l.keys, key) })
		}
		if r.Try(batch...) == nil {
			l.with(func() {
				for n := first; n < len(l.keys); n++ {
					l.pending[n] = l.keys[n]
				}
			})
		}
		var d feed.Delivery
		// The pauses let a backlog build up.
		for step%40 < 15 {
			if ok, _ := c.Next(&d); !ok {
				break
			}
			switch odds := rng.IntN(100); {
			case odds < 2:
			case odds < 6:
				_ = c.Settle(d.Receipt, feed.Nack)
			case odds < 9:
				_ = c.Settle(d.Receipt, feed.Reject)
			default:
				l.with(func() { l.settle(number(string(d.Message.Payload)), r.jobs.Options().LastValue) })
				_ = c.Settle(d.Receipt, feed.Ack)
			}
		}
		if rng.IntN(50) == 0 {
			_ = r.Storage().State.Save()
		}
		// A requeued value would replace a later one.
		if rng.IntN(60) == 0 && !r.jobs.Options().LastValue {
			_, _ = r.dead.Requeue(r.t.Context())
		}
	}
}

func (l *ledger) settle(n int, andEarlier bool) {
	maps.DeleteFunc(l.pending, func(other, key int) bool { return other == n || andEarlier && other < n && key == l.keys[n] })
}

// check drains a copy of the Queues, and looks for all that is pending.
func (l *ledger) check(r *rig) {
	found := map[int]bool{}
	r.drain(func(payload string) { found[number(payload)] = true })
	for _, p := range r.peek(r.dead) {
		found[number(p)] = true
	}
	for n := range found {
		l.settle(n, r.jobs.Options().LastValue)
	}
	if len(l.pending) > 0 {
		r.t.Errorf("lost %v", slices.Sorted(maps.Keys(l.pending)))
	}
	if s := r.jobs.Stats(); s.Losses != (queue.Losses{}) {
		r.t.Errorf("%+v\n%s", s, r.Log())
	}
	r.Stop()
}

func TestPowerCutsLoseNothing(t *testing.T) {
	t.Parallel()
	for seed, o := range []queue.Options{{}, {OrderByKey: true}, {LastValue: true}, {Engine: "file"}} {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			o.MaxBytes, o.DeadLetter, o.MaxDeliveries = 4<<20, "dead", 3
			l, rng, dir := &ledger{pending: map[int]int{}}, rand.New(rand.NewPCG(uint64(seed), 1)), ""
			// Each life begins where the power was cut in the one before.
			for life := range uint64(3) {
				r := startIn(t, dir, o)
				cuts, odds := map[string]*ledger{}, rand.New(rand.NewPCG(uint64(seed), life))
				r.Disk.OnSync(func(path string) error {
					l.with(func() {
						if odds.IntN(50) == 0 || !strings.Contains(path, ".seg") && odds.IntN(12) == 0 {
							// This may run after the life's last cut, and its folder is drained, so it must not become the next life's.
							cuts[r.Cut(odds.Uint64())] = &ledger{pending: maps.Clone(l.pending), keys: slices.Clone(l.keys)}
						}
					})
					return nil
				})
				l.work(r, rng, 100)
				r.Disk.OnSync(nil)
				l.with(func() { dir = r.Cut(life) })
				r.Stop()
				for cut, pending := range cuts {
					if rng.IntN(3) == 0 {
						loseState(t, cut)
					}
					pending.check(startIn(t, cut, o))
				}
			}
			l.check(startIn(t, dir, o))
		})
	}
}

func TestPowerCutLeavesADeadLetterInOneQueue(t *testing.T) {
	o := queue.Options{DeadLetter: "dead"}
	r := start(t, o)
	r.put("a")
	var mu sync.Mutex
	var cuts []string
	r.Disk.OnSync(func(string) error {
		mu.Lock()
		defer mu.Unlock()
		for seed := range uint64(3) {
			cuts = append(cuts, r.Cut(seed))
		}
		return nil
	})
	c := r.consume("jobs", 1)
	c.Answer(c.Expect("a"), feed.Reject)
	r.holds(r.jobs)
	if n, err := r.dead.Requeue(t.Context()); n != 1 || err != nil {
		t.Fatal(n, err)
	}
	r.Disk.OnSync(nil)
	for _, dir := range append(cuts, r.Cut(0)) {
		r := startIn(t, dir, o)
		r.Until("just one has it", func() bool { return len(r.peek(r.jobs))+len(r.peek(r.dead)) == 1 })
		r.Stop()
	}
}

func TestWhatIsDroppedAsTheDiskFailsDoesNotComeBack(t *testing.T) {
	r := start(t, queue.Options{MaxBytes: 4 << 20, DropOldest: true})
	acked := 0
	for ; r.jobs.Stats().Dropped == 0; acked += 10 {
		r.put(bulky("a", acked, 10)...)
	}
	before := r.jobs.Stats().Dropped
	r.Disk.FailSyncs("/queues/") // not all, or another Shard's round might fail first
	if r.try(bulky("b", 0, 100)...) == nil || r.jobs.Stats().Dropped == before {
		t.Fatalf("it was to drop a piece and be refused: %+v", r.jobs.Stats())
	}
	r.Disk.OnSync(nil)
	dropped := r.jobs.Stats().Dropped
	if waiting := r.restart().jobs.Stats().Messages; dropped+waiting != uint64(acked) {
		t.Errorf("of %d, %d were dropped and %d are waiting", acked, dropped, waiting)
	}
}

func TestADeleteOnAFailingDiskCountsWhatIsGoneAndCanBeRepeated(t *testing.T) {
	for _, failing := range []string{"/queues", "/journal", ""} { // the control Shard's change goes to the journal
		g := accesstest.Start(t, accesstest.Options{})
		g.AllowCreated(1)
		if _, err := queue.Create(t.Context(), g.Queues(), "q", queue.Terms{}, "t"); err != nil {
			t.Fatal(err)
		}
		for range 5 {
			g.Send("t", "job")
		}
		g.Disk.FailSyncs(failing)
		gone, err := g.Queues().Delete(t.Context(), "q")
		if gone != 5 || (err == nil) != (failing == "/queues") {
			t.Errorf("with %q failing, %d are gone: %v", failing, gone, err)
		}
		g.Disk.OnSync(nil)
		g.Until("the disk is back", func() bool { return g.Storage().Store.Err() == nil })
		if err != nil {
			_, err = g.Queues().Delete(t.Context(), "q")
		}
		g = g.Restart()
		g.AllowCreated(1)
		if err != nil || g.Queues().Get("q") != nil {
			t.Errorf("with %q failing, the Queue stays: %v", failing, err)
		}
		g.AwaitLosses("queues made by clients lost discarded 5")
	}
}

func TestAPowerCutDoesNotCountAnExpiryTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := queue.Options{MaxAge: time.Millisecond}
		r := start(t, o)
		time.Sleep(1550 * time.Millisecond) // after which the account saves a new loss at once
		r.put("a")
		time.Sleep(2 * time.Millisecond)
		r.put("b") // which has the Queue look at the first, between two ticks
		synctest.Wait()
		r.AwaitLosses("queue jobs lost expired 1")
		after := startIn(t, r.Cut(0), o)
		time.Sleep(time.Minute)
		after.AwaitLosses("queue jobs lost expired 2")
	})
}

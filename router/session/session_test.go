package session_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal/pace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// small makes the Shards roll, be archived and be rewritten within a few thousand Messages.
const small = 1 << 20

type rig struct {
	*accesstest.Gateway
	t     *testing.T
	store *session.Store
	stop  func()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, dir string) *rig {
	t.Helper()
	return startWith(t, accesstest.Options{Dir: dir, FullWait: 10 * time.Second}, small)
}

func startWith(t *testing.T, o accesstest.Options, maxBytes int64) *rig {
	t.Helper()
	r := &rig{Gateway: accesstest.Start(t, o), t: t}
	var err error
	r.store, err = r.OpenSessions(session.Options{MaxBytes: maxBytes})
	must(t, err)
	r.store.Start()
	r.stop = sync.OnceFunc(func() { r.store.Close(); r.Stop() })
	t.Cleanup(r.stop)
	return r
}

func (r *rig) afterCut(seed uint64) *rig {
	defer r.stop()
	return start(r.t, r.Cut(seed))
}

// A client reads only when a test tells it to.
type client struct {
	*session.Session
	rig     *rig
	resumed bool
}

func (*client) Deliver(*subscription.Delivery)      {}
func (*client) Lagging(*subscription.Delivery) bool { return false }
func (*client) Wake()                               {}
func (*client) Sender() *pace.Sender                { return nil }
func (*client) Evict() <-chan struct{}              { panic("the last client is still attached") }

func (r *rig) attach(account, id string, filters ...string) *client {
	r.t.Helper()
	c := &client{rig: r}
	var err error
	c.Session, c.resumed, err = r.store.Attach(r.t.Context(), r.Handle(account), session.Claim{ID: id, Expiry: time.Hour, Client: c})
	must(r.t, err)
	for _, filter := range filters {
		_, ticket, err := c.Subscribe(session.Subscription{Name: filter, Options: subscription.Options{Filter: filter, QoS: router.AtLeastOnce}})
		must(r.t, err)
		must(r.t, ticket.Wait())
	}
	return c
}

func (c *client) leave() { c.Detach(session.Disconnect{Expiry: time.Hour}) }

// readTo settles Messages up to the numbered one, and returns their numbers.
func (c *client) readTo(last int) (numbers []int) {
	c.rig.t.Helper()
	arrived := func() bool { return len(numbers) > 0 && numbers[len(numbers)-1] >= last }
	c.rig.Until(fmt.Sprint("message ", last, " is read"), func() bool {
		for more := true; more; {
			var open []uint64
			var err error
			more, err = c.Read(50, func(m *session.Stored) session.Verdict {
				if arrived() {
					return session.Later
				}
				n, _ := strconv.Atoi(strings.TrimSpace(string(m.Payload[:min(len(m.Payload), numberBytes)])))
				numbers, open = append(numbers, n), append(open, m.Seq)
				return session.Sent
			})
			must(c.rig.t, err)
			for _, seq := range open {
				c.Settle(seq)
			}
		}
		return arrived()
	})
	return numbers
}

// send publishes Messages of 500 bytes that start with their numbers, and do not compress.
func (r *rig) send(name string, numbers ...int) {
	r.t.Helper()
	r.sendFilled(name, func(n int) string { return accesstest.Noise(n, 500-numberBytes) }, numbers)
}

const numberBytes = 8

func (r *rig) sendFilled(name string, fill func(n int) string, numbers []int) {
	r.t.Helper()
	for chunk := range slices.Chunk(numbers, 40) {
		var batch []*router.Message
		for _, n := range chunk {
			batch = append(batch, &router.Message{Topic: name, Payload: fmt.Appendf(nil, "%-*d%s", numberBytes, n, fill(n))})
		}
		must(r.t, r.Try(batch...))
	}
}

func count(from, to int) (numbers []int) {
	for n := from; n < to; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func wantNumbers(t *testing.T, got, want []int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d messages %.200s, want %d %.200s", len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func TestManySessionsCostOneRecord(t *testing.T) {
	r := start(t, "")
	for i := range 100 {
		r.attach("", strconv.Itoa(i), "a").leave()
	}
	r.send("a", 1)
	r.Until("all have it", func() bool { return r.store.Stats().Waiting == 100 })
	l, err := r.Storage().Store.Log("wal", "default/sessions/recent")
	must(t, err)
	if records := l.Bounds().Next; records != 1 {
		t.Errorf("there are %d records", records)
	}
}

func TestAnotherAccountIsRefusedUntilAHandOver(t *testing.T) {
	r := start(t, "")
	r.attach("one", "id", "a").leave()
	r.send("a", 1)
	_, _, err := r.store.Attach(t.Context(), r.Handle("two"), session.Claim{ID: "id", Fresh: true, Client: &client{}})
	if !errors.Is(err, session.ErrOwned) {
		t.Fatalf("got %v", err)
	}
	must(t, r.store.HandOver(t.Context(), "id", session.Owner{Account: "two"}, time.Hour))
	r.send("a", 2)
	r = r.afterCut(1)
	wantNumbers(t, r.attach("two", "id").readTo(2), []int{1, 2})
}

func TestFewOldMessagesDoNotPinTheShard(t *testing.T) {
	r := start(t, "")
	r.attach("", "away", "rare").leave()
	busy := r.attach("", "busy", "busy")
	const rounds = 50
	for i := range rounds {
		r.send("rare", i)
		r.send("busy", count(100*i, 100*i+100)...)
		wantNumbers(t, busy.readTo(100*i+99), count(100*i, 100*i+100))
		if bytes := r.store.Stats().Bytes; bytes > small/2 {
			t.Fatalf("the Shards take %d bytes", bytes)
		}
	}
	r = r.afterCut(1)
	wantNumbers(t, r.attach("", "away").readTo(rounds-1), count(0, rounds))
}

func TestWhenFullTheHeaviestSessionLosesItsOldestAndItIsCounted(t *testing.T) {
	r := start(t, "")
	r.attach("", "light", "rare").leave()
	r.attach("", "heavy", "busy").leave()
	const rounds = 50
	for i := range rounds {
		r.send("rare", i)
		r.send("busy", count(100*i, 100*i+100)...)
		if bytes := r.store.Stats().Bytes; bytes > small {
			t.Fatalf("the Shards take %d bytes", bytes)
		}
	}
	wantNumbers(t, r.attach("", "light").readTo(rounds-1), count(0, rounds))
	got := r.attach("", "heavy").readTo(100*rounds - 1)
	dropped := int(r.store.Stats().Dropped)
	if !slices.IsSorted(got) || len(got) < 400 || len(got)+dropped != 100*rounds {
		t.Errorf("%d were delivered and %d dropped, of %d", len(got), dropped, 100*rounds)
	}
}

// Sessions that read at different paces, through power cuts, may get a Message
// again but never miss one or get one out of order.
func TestNothingIsLostThroughPowerCuts(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := start(t, "")
		ids := []string{"0", "1", "2"}
		sent, read := make([]int, len(ids)), make([]int, len(ids))
		for _, id := range ids {
			r.attach("", id, id).leave()
		}
		catchUp := func(i, to int) *client {
			c := r.attach("", ids[i])
			got := c.readTo(to - 1)
			// Repeats may have holes, where what was settled has been compacted away.
			repeats, _ := slices.BinarySearch(got, read[i])
			if !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) != len(got) {
				t.Fatalf("out of order: %v", got)
			}
			wantNumbers(t, got[repeats:], count(read[i], to))
			read[i] = to
			return c
		}
		for step := range 120 {
			i := random.IntN(len(ids))
			n := 1 + random.IntN([]int{2, 10, 120}[i])
			r.send(ids[i], count(sent[i], sent[i]+n)...)
			sent[i] += n
			var c *client
			if i == 2 || i == 1 && random.IntN(4) == 0 {
				c = catchUp(i, sent[i]-random.IntN(n))
			}
			if random.IntN(15) == 0 {
				r = r.afterCut(uint64(step))
			} else if c != nil {
				c.leave()
			}
		}
		for i := range ids {
			r.send(ids[i], sent[i])
			catchUp(i, sent[i]+1)
		}
	}
}

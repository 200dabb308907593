package session_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/wal"
)

// post publishes a number, and does not wait for the sync.
func (r *rig) post(name string, n int, allOrNothing bool) (wal.Ticket, error) {
	m := &router.Message{Topic: name, Payload: []byte(strconv.Itoa(n)), QoS: router.AtLeastOnce}
	return r.Handle("").Publish(r.t.Context(), &router.Publish{Messages: []*router.Message{m}, AllOrNothing: allOrNothing})
}

// holdShards stops the syncs of all but the state, until release gives their outcome.
func (r *rig) holdShards() (release func(error)) {
	released := make(chan struct{})
	var outcome error
	r.Disk.OnSync(func(path string) error {
		if strings.Contains(path, "state.db") {
			return nil
		}
		<-released
		return outcome
	})
	var once sync.Once
	release = func(err error) { once.Do(func() { outcome = err; close(released) }) }
	r.t.Cleanup(func() { release(nil) })
	return release
}

func TestAnAckForAMessageThatAPowerCutTakesSkipsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		c := r.attach("", "id", "a")
		r.attach("", "other", "b")
		release := r.holdShards()
		_, err := r.post("b", 0, false)
		must(t, err)
		synctest.Wait() // so that the next is in a round of which nothing is written
		_, err = r.post("a", 1, false)
		must(t, err)
		wantNumbers(t, c.readTo(1), []int{1})
		time.Sleep(2 * time.Second)
		must(t, r.Storage().State.Save())
		dir := r.Cut(1)
		release(nil)
		r.stop()

		// A second cut, before the start has stored anything but the new Messages.
		r = start(t, dir)
		r.send("a", 2, 3, 4)
		wantNumbers(t, r.afterCut(2).attach("", "id").readTo(4), []int{2, 3, 4})
	})
}

func TestAnAckForAMessageThatItsRoundLostSkipsNoOtherAfterAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		c := r.attach("", "id", "a")
		release := r.holdShards()
		_, err := r.post("a", 1, true)
		must(t, err)
		wantNumbers(t, c.readTo(1), []int{1})
		time.Sleep(2 * time.Second)
		must(t, r.Storage().State.Save())
		release(syscall.EIO)
		synctest.Wait()
		r.Disk.OnSync(nil)
		r.Until("the disk works", func() bool { return r.Storage().Store.Err() == nil })
		r.send("a", 2)
		wantNumbers(t, r.afterCut(1).attach("", "id").readTo(2), []int{2})
	})
}

func TestTheCopyOfUnsyncedRecordsTakesMemoryOnlyWhileItIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		used := func() int64 { return r.Storage().Memory.Used(budget.Messages) }
		r.attach("", "away", "b").leave()
		r.send("b", 1)
		if used() != 0 {
			t.Errorf("%d bytes for a Session that is away", used())
		}
		r.attach("", "id", "a")
		r.send("a", 1)
		if used() == 0 {
			t.Error("nothing is counted")
		}
		time.Sleep(2 * time.Minute)
		if used() != 0 {
			t.Errorf("%d bytes when idle", used())
		}
	})
}

// A tracker is a client that reads and acknowledges at random, and checks what it gets.
type tracker struct {
	*client
	id string
	// got is each number at its first delivery. unsettled lacks an ack, and inFlight is the part that this connection got.
	got, unsettled []int
	inFlight       []delivered
}

type delivered struct {
	number int
	seq    uint64
}

func (c *tracker) read(room int) {
	t := c.rig.t
	_, err := c.Read(room, func(m *session.Stored) session.Verdict {
		if room == 0 {
			return session.Later
		}
		room--
		n, _ := strconv.Atoi(string(m.Payload))
		isNew := len(c.got) == 0 || n > c.got[len(c.got)-1]
		if isNew {
			c.got, c.unsettled = append(c.got, n), append(c.unsettled, n)
		} else if !slices.Contains(c.unsettled, n) || slices.ContainsFunc(c.inFlight, func(d delivered) bool { return d.number >= n }) {
			t.Errorf("%s got %d after %v, with %v in flight", c.id, n, c.got, c.inFlight)
		}
		c.inFlight, m.PacketID = append(c.inFlight, delivered{n, m.Seq}), uint16(1+n)
		return session.Sent
	})
	must(t, err)
}

func (c *tracker) settle(count int) {
	for ; count > 0 && len(c.inFlight) > 0; count-- {
		d := c.inFlight[0]
		c.Settle(d.seq)
		c.inFlight, c.unsettled = c.inFlight[1:], slices.DeleteFunc(c.unsettled, func(n int) bool { return n == d.number })
	}
}

func TestEachMessageComesOnceAndInOrderThroughFailedRounds(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random, r := rand.New(rand.NewPCG(seed, 0)), start(t, "")
			clients := []*tracker{{client: r.attach("", "all", "#"), id: "all"}, {client: r.attach("", "some", "a"), id: "some"}}
			owed, next := map[string][]int{}, 0
			for range 12 {
				release, failing := r.holdShards(), random.IntN(2) == 0
				act := func(steps int, mayPublish bool) {
					for range steps {
						c := clients[random.IntN(2)]
						switch random.IntN(4) {
						case 0:
							c.read(1 + random.IntN(4))
						case 1:
							c.settle(random.IntN(4))
						case 2:
							synctest.Wait()
						}
						if !mayPublish || random.IntN(2) == 0 {
							continue
						}
						name, allOrNothing := []string{"a", "b"}[random.IntN(2)], random.IntN(4) == 0
						_, err := r.post(name, next, allOrNothing)
						must(t, err)
						if !failing || !allOrNothing {
							owed["all"], owed[name] = append(owed["all"], next), append(owed[name], next)
						}
						next++
					}
				}
				act(30, true)
				release(map[bool]error{true: syscall.EIO}[failing])
				act(10, false)
				synctest.Wait()
				r.Disk.OnSync(nil)
				r.Until("all is stored", func() bool { return r.Storage().Store.Err() == nil && r.Storage().Store.FlushOverflows() == nil })
				act(10, false)
				if c := clients[random.IntN(2)]; random.IntN(2) == 0 {
					c.leave()
					c.client, c.inFlight = r.attach("", c.id), nil
				}
			}
			for i, name := range []string{"all", "a"} {
				c := clients[i]
				r.Until("nothing waits", func() bool {
					synctest.Wait()
					c.read(10)
					c.settle(10)
					return c.Waiting() == 0
				})
				wantNumbers(t, slices.DeleteFunc(c.got, func(n int) bool { return !slices.Contains(owed[name], n) }), owed[name])
			}
			if dropped := r.store.Stats().Dropped; dropped != 0 {
				t.Errorf("%d count as dropped", dropped)
			}
		})
	}
}

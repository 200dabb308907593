//go:build system

package system

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const atomicConfig = `
[streams.left]
filters = ["left/#"]
shards = 3

[streams.right]
filters = ["right/#"]
engine = "file"

[queues.jobs]

[transactions]
check_interval = "100ms"
`

// Each batch or transaction has a message on each of these, with its id as the payload.
var atomicTopics = []string{"left/a", "right/a", "$queue/jobs", "left/b", "left/c", "right/b"}

func atomicMessages(id string) (all []client.Message) {
	for _, topic := range atomicTopics {
		all = append(all, client.Message{Topic: topic, Key: topic + id, Payload: []byte(id + strings.Repeat(" ", 700))})
	}
	return all
}

type atomicRig struct {
	t      *testing.T
	volume *disk.Disk
	daemon *sluice.Daemon
	client *client.Client
}

func newAtomicRig(t *testing.T) *atomicRig {
	r := &atomicRig{t: t, volume: newDisk(t, 2<<30)}
	r.daemon = startDaemon(t, sluice.Options{DataDir: filepath.Join(r.volume.Dir, "data"), TOML: atomicConfig})
	var err error
	r.client, err = client.Open(t.Context(), "sluice://"+r.daemon.Addr, &client.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { r.client.Close() })
	return r
}

// sendThroughCuts has eight senders at work without pause, so that each cut falls among commits.
func (r *atomicRig) sendThroughCuts(send func(ctx context.Context, n int) error) {
	t, random := r.t, seeded(r.t)
	var begun, done atomic.Int64
	var enough atomic.Bool
	var senders sync.WaitGroup
	defer senders.Wait()
	defer enough.Store(true)
	for range 8 {
		senders.Go(func() {
			for !enough.Load() {
				ctx, cancel := context.WithTimeout(t.Context(), wait.Timeout)
				err := send(ctx, int(begun.Add(1)))
				cancel()
				if err != nil {
					t.Error(err)
					return
				}
				done.Add(1)
			}
		})
	}
	for range scaled(8, 150) {
		awaitMore(t, r.daemon, 10+random.Int64N(100), "sends", done.Load)
		cutPower(t, r.volume, r.daemon)
		must(t, r.daemon.Start())
	}
}

// copies stops the daemon, and gives how often each id is stored. It fails on one that is there in part.
func (r *atomicRig) copies() map[string]int {
	t, byTopic := r.t, map[string]map[string]int{}
	note := func(topic string, payload []byte) {
		id := strings.TrimSpace(string(payload))
		if byTopic[id] == nil {
			byTopic[id] = map[string]int{}
		}
		byTopic[id][topic]++
	}
	ctx, cancel := context.WithTimeout(t.Context(), wait.Timeout)
	defer cancel()
	waiting := awaitDestinations(t, r.daemon, "the status", func(destinations) bool { return true }).Queues[0].Messages
	jobs, err := r.client.Pull(ctx, client.Queue("jobs"), nil)
	must(t, err)
	for range waiting {
		d, err := jobs.Receive(ctx)
		must(t, err)
		must(t, jobs.Ack(ctx, d.Receipt))
		note(d.Topic, d.Payload)
	}
	must(t, r.client.Close())
	must(t, r.daemon.Stop())
	for _, stream := range []string{"left", "right"} {
		must(t, r.daemon.Export(stream, func(record sluice.Record) { note(record.Topic, record.Bytes()) }))
	}
	_, err = r.daemon.Verify()
	must(t, err)
	copies := map[string]int{}
	for id, counts := range byTopic {
		copies[id] = counts[atomicTopics[0]]
		for _, topic := range atomicTopics {
			if counts[topic] != copies[id] {
				t.Fatalf("%s is stored in part: %v", id, counts)
			}
		}
	}
	return copies
}

func TestPowerCutsLeaveAllOfABatchOrNone(t *testing.T) {
	t.Parallel()
	r := newAtomicRig(t)
	var acked sync.Map
	r.sendThroughCuts(func(ctx context.Context, n int) (err error) {
		b, id := r.client.Batch(), strconv.Itoa(n)
		for _, m := range atomicMessages(id) {
			err = errors.Join(err, b.Add(m))
		}
		acked.Store(id, true) // or else the test fails
		return errors.Join(err, b.Commit(ctx))
	})
	copies, twice := r.copies(), 0
	for id := range acked.Range {
		if n := copies[id.(string)]; n == 0 {
			t.Fatalf("batch %s was acknowledged, and is lost", id)
		} else if n > 1 {
			twice++
		}
	}
	t.Logf("%d batches, of which %d lost their acknowledgement and were stored again", len(copies), twice)
}

func TestPowerCutsPublishExactlyTheTransactionsThatCommitted(t *testing.T) {
	t.Parallel()
	r := newAtomicRig(t)
	var database sync.Map
	tx, err := r.client.Transactor(t.Context(), "mes", func(_ context.Context, id string) (bool, error) {
		_, committed := database.Load(id)
		return committed, nil
	})
	must(t, err)
	errLocal := errors.New("the local work failed")
	r.sendThroughCuts(func(ctx context.Context, n int) error {
		ctx, leave := context.WithCancel(ctx)
		defer leave()
		id := strconv.Itoa(n)
		err := tx.Send(ctx, id, func(context.Context) error {
			if n%5 == 0 {
				leave() // so the gateway hears no decision, and must ask
			}
			if n%3 == 0 {
				return errLocal
			}
			database.Store(id, true)
			return nil
		}, atomicMessages(id)...)
		if errors.Is(err, errLocal) || n%5 == 0 && errors.Is(err, client.ErrUndecided) {
			return nil
		}
		return err
	})
	awaitStatus(t, r.daemon, "all to be decided", func(s sluice.Status) bool { return s.Transactions[0].Open == 0 })
	copies, committed := r.copies(), 0
	for id := range database.Range {
		committed++
		if copies[id.(string)] != 1 {
			t.Fatalf("transaction %s committed, and is stored %d times", id, copies[id.(string)])
		}
	}
	t.Logf("%d transactions committed", committed)
	if len(copies) != committed {
		t.Errorf("%d that did not commit were published", len(copies)-committed)
	}
}

func TestATransactionThatIsLeftTimesOutIntoTheLedger(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: atomicConfig + `timeout = "1s"`})
	publishWithMosquitto(t, daemon, "-V", "5", "-q", "1", "-t", "$txn/prepare/mes/order-1", "-m", `[{"topic": "left/a"}]`)
	awaitStatus(t, daemon, "the timeout", func(s sluice.Status) bool { return s.Transactions[0].TimedOut == 1 })
	must(t, daemon.Stop())
	must(t, daemon.Export("left", func(record sluice.Record) { t.Errorf("%+v was published", record) }))
	var events strings.Builder
	must(t, daemon.Export("sluice.ledger", func(record sluice.Record) { fmt.Fprintln(&events, record.Topic, record.Payload) }))
	if !strings.Contains(events.String(), `"producer":"mes","ids":["order-1"]`) {
		t.Errorf("the ledger has:\n%s", &events)
	}
}

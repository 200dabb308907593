// Package accesstest gives tests a Namespace on a disk whose power can be cut.
package accesstest

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// Options configure a Gateway. The zero value is a fresh one.
type Options struct {
	// Dir is an existing data folder, such as Cut returns.
	Dir      string
	FullWait time.Duration
	Wall     func() time.Time
	// Engines are added to wal, file and memory.
	Engines []wal.Engine
	// Pacing, if set, has the default budget hold each round for that long, unless somebody cannot wait.
	Pacing time.Duration
}

// A Gateway is the default Namespace and all that is under it. Its methods fail
// the test on any error.
type Gateway struct {
	*namespace.Namespace
	Dir  string
	Disk *shardtest.Disk

	t       testing.TB
	options Options
	stop    func()
	log     *lockedBuffer
	// These are what clients may make.
	streams namespace.Allowance[stream.Options]
	queues  namespace.Allowance[queue.Options]
}

// Start opens a Gateway, which stops when the test ends.
func Start(t testing.TB, o Options) *Gateway {
	t.Helper()
	if o.Dir == "" {
		o.Dir = t.TempDir()
	}
	g := &Gateway{t: t, options: o, Dir: o.Dir, Disk: shardtest.NewDisk(t, o.Dir), log: new(lockedBuffer)}
	volume := wal.VolumeOptions{Disk: g.Disk}
	if o.Pacing > 0 {
		volume.BudgetPerDay, volume.BudgetGivesWay = 1, true
	}
	v, err := wal.OpenVolume(o.Dir, volume)
	must(g.t, err)
	engines := append([]wal.Engine{wal.NewEngine(v), file.New(v), memory.New()}, o.Engines...)
	st, err := storage.Open(v, storage.Options{
		Store:  wal.Options{Engines: engines, FullWait: o.FullWait, MaxDelay: o.Pacing},
		Logger: slog.New(slog.NewTextHandler(g.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Wall:   o.Wall,
	})
	must(g.t, err)
	g.open(st, namespace.Default)
	g.stop = sync.OnceFunc(func() {
		g.Close()
		_ = st.Close() // a test may leave the disk failing
		_ = v.Close()
	})
	t.Cleanup(g.stop)
	return g
}

// open attaches the Kinds in the daemon's order.
func (g *Gateway) open(st *storage.Storage, name string) {
	g.Namespace = namespace.New(st, name, topic.Limits{MaxLength: 4096, MaxDepth: 64})
	g.streams, g.queues = namespace.Allowance[stream.Options]{}, namespace.Allowance[queue.Options]{Template: queueDefaults(queue.Options{})}
	_, _, _ = stream.Kind.In(g.Namespace), queue.Kind.In(g.Namespace), table.Kind.In(g.Namespace)
}

// AddNamespace returns another Namespace on the same disk, which closes when the test ends.
func (g *Gateway) AddNamespace(name string) *Gateway {
	other := *g
	other.open(g.Storage(), name)
	other.stop = sync.OnceFunc(func() { other.Close(); g.stop() })
	g.t.Cleanup(other.Close)
	return &other
}

// Handle returns one of an account. The empty name is the anonymous one.
func (g *Gateway) Handle(account string) *access.Handle {
	return access.NewHandle(g.Namespace, account, "")
}

// System returns the gateway's own Handle.
func (g *Gateway) System() *access.Handle { return access.System(g.Namespace) }

// Trusted returns a Handle that no ACL binds.
func (g *Gateway) Trusted() *access.Handle { return access.Trusted(g.Namespace) }

// Stats counts the Namespace's Messages.
func (g *Gateway) Stats() router.Stats { return g.Router().Stats() }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Stop stops cleanly.
func (g *Gateway) Stop() { g.stop() }

// Restart stops cleanly and starts again, with no Destinations open.
func (g *Gateway) Restart() *Gateway {
	g.t.Helper()
	g.Stop()
	return Start(g.t, g.options)
}

// Cut returns a new data folder as a power cut now could leave this one. The
// Gateway runs on, so count only the acks that came before the call.
func (g *Gateway) Cut(seed uint64) string {
	dir := g.t.TempDir()
	g.Disk.Cut(rand.New(rand.NewPCG(seed, 0)), dir)
	return dir
}

// Try publishes the Messages together, at least once, and waits for the outcome.
func (g *Gateway) Try(messages ...*router.Message) error {
	for _, m := range messages {
		m.QoS = max(m.QoS, router.AtLeastOnce)
	}
	ticket, err := g.Handle("").Publish(g.t.Context(), &router.Publish{Messages: messages})
	if err != nil {
		return err
	}
	return ticket.Wait()
}

// Send publishes a payload, and waits for the sync.
func (g *Gateway) Send(topic, payload string) {
	g.t.Helper()
	must(g.t, g.Try(&router.Message{Topic: topic, Payload: []byte(payload)}))
}

// Stored returns the Messages in a Stream, Shard after Shard.
func (g *Gateway) Stored(s *stream.Stream) (messages []router.Message) {
	g.t.Helper()
	for _, l := range s.Shards() {
		records, _ := (&shardtest.Rig{T: g.t}).ReadAll(l)
		for _, r := range records {
			var m router.Message
			must(g.t, m.Decode(r.Data))
			messages = append(messages, m)
		}
	}
	return messages
}

// Log returns what has been written to the Storage's Logger.
func (g *Gateway) Log() string {
	g.log.mu.Lock()
	defer g.log.mu.Unlock()
	return g.log.buf.String()
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

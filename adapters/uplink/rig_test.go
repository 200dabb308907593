package uplink

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func TestMain(m *testing.M) {
	// They often wait, but with many more at once a busy machine starves the longest. The command line has the last word.
	_ = flag.Set("test.parallel", "8")
	goleak.VerifyTestMain(m)
}

// A cloud is a stand-in for Kafka behind a link that can be broken.
type cloud struct {
	*kfake.Cluster
	link *link.Link
	// direct is the address behind the link.
	direct string
	// reading has the options of a client that reads it, if it needs any.
	reading []kgo.Opt
}

// A behindLink makes the broker advertise the link's address.
type behindLink struct {
	net.Listener
	addr net.Addr
}

func (l behindLink) Addr() net.Addr { return l.addr }

func newCloud(t testing.TB, opts ...kfake.Opt) *cloud {
	t.Helper()
	c := &cloud{}
	listen := func(network, address string) (net.Listener, error) {
		l, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		c.direct = l.Addr().String()
		if c.link, err = link.New(c.direct); err != nil {
			return nil, err
		}
		addr, err := net.ResolveTCPAddr("tcp", c.link.Addr())
		return behindLink{l, addr}, err
	}
	var err error
	c.Cluster, err = kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.DefaultNumPartitions(3), kfake.ListenFn(listen)}, opts...)...)
	must(t, err)
	t.Cleanup(func() { c.link.Close(); c.Close() })
	return c
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a gateway with one Uplink. Its fields may be changed before start.
type rig struct {
	*accesstest.Gateway
	*cloud
	t       testing.TB
	gateway accesstest.Options
	streams []stream.Options
	// forwards go with streams.
	forwards []Forward
	filters  []string
	options  Options
	uplink   *Uplink
	// published counts the numbered Messages.
	published int
}

func newRig(t testing.TB, c *cloud, exactlyOnce bool) *rig {
	r := &rig{
		t: t, cloud: c,
		streams:  []stream.Options{{Name: "telemetry", Filters: []string{"factory/#"}}},
		forwards: []Forward{{Topic: "telemetry"}},
		options: Options{
			Gateway: "line-1", Name: "cloud", ExactlyOnce: exactlyOnce, StateTopic: "sluice.state", Compression: "snappy",
			Cluster: cluster.Options{Brokers: []string{c.link.Addr()}}, timeScale: 20,
		},
	}
	return r
}

// inBothModes runs a test with a fresh cloud for each kind of delivery.
func inBothModes(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, exactlyOnce := range map[string]bool{"at_least_once": false, "exactly_once": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, newCloud(t), exactlyOnce))
		})
	}
}

// open opens the gateway without its Uplink.
func (r *rig) open() *rig {
	r.Gateway = accesstest.Start(r.t, r.gateway)
	r.gateway.Dir = r.Dir
	r.options.Forwards = nil
	for i, o := range r.streams {
		o.Readers = append([]stream.Reader{{Name: r.options.Name, RenamedFrom: r.options.RenamedFrom, Filters: r.filters}}, o.Readers...)
		f := r.forwards[i]
		f.Stream = r.AddStream(o)
		r.options.Forwards = append(r.options.Forwards, f)
	}
	return r
}

func (r *rig) start() *rig {
	r.t.Helper()
	if r.Gateway == nil {
		r.open()
	}
	u, err := Start(r.Storage(), r.options)
	must(r.t, err)
	r.uplink = u
	r.t.Cleanup(u.Close)
	return r
}

func (r *rig) stop() {
	r.uplink.Close()
	r.Stop()
	r.Gateway = nil
}

// cutPower ends the gateway with no goodbye to Kafka, and leaves what the disk would.
func (r *rig) cutPower(seed uint64) {
	r.uplink.link.Abort()
	r.gateway.Dir = r.Cut(seed)
	r.stop()
}

const devices = 7

// publish stores numbered Messages from several devices. Their padding does not compress.
func (r *rig) publish(count, padding int) {
	r.t.Helper()
	for count > 0 {
		var batch []*router.Message
		for range min(count, 200) {
			batch = append(batch, &router.Message{
				Topic:   fmt.Sprintf("factory/device-%d", r.published%devices),
				Payload: append(fmt.Appendf(nil, "%d ", r.published), noise(padding)...),
			})
			r.published++
		}
		must(r.t, r.Try(batch...))
		count -= len(batch)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint32()), byte(rand.Uint32()), byte(rand.Uint32())}).Read(b)
	return b
}

func (r *rig) await(what string, holds func(Status) bool) Status {
	r.t.Helper()
	var s Status
	if err := wait.Until(what, func() error {
		if s = r.uplink.Status(); !holds(s) {
			return fmt.Errorf("status is %+v", s)
		}
		return nil
	}); err != nil {
		r.t.Fatalf("%v\n%s", err, r.Log())
	}
	return s
}

func (r *rig) drain() Status {
	r.t.Helper()
	return r.await("the backlog to drain", func(s Status) bool {
		for _, f := range s.Forwards {
			if f.Backlog > 0 {
				return false
			}
		}
		return s.State == "up"
	})
}

func (r *rig) awaitDown(cause string) {
	r.t.Helper()
	r.await("the link to be down with "+cause, func(s Status) bool { return s.State == "down" && strings.Contains(s.Error, cause) })
}

func (r *rig) read(topic string) (records []*kgo.Record) {
	r.t.Helper()
	must(r.t, kafka.Read(r.link.Addr(), topic, func(record *kgo.Record) { records = append(records, record) }, r.reading...))
	return records
}

// write produces records as somebody other than the gateway.
func (r *rig) write(records ...*kgo.Record) {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(r.link.Addr()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(r.t, err)
	defer client.Close()
	must(r.t, client.ProduceSync(r.t.Context(), records...).FirstErr())
}

// checkDelivered checks that every numbered Message arrived, in order for each
// device, and under exactly-once no more than once. It returns the duplicates.
func (r *rig) checkDelivered() (duplicates int) {
	r.t.Helper()
	seen, last := map[int]bool{}, map[string]int{}
	for _, got := range r.read("telemetry") {
		number, _, _ := strings.Cut(string(got.Value), " ")
		n, err := strconv.Atoi(number)
		switch key := string(got.Key); {
		case err != nil || kafka.Header(got, record.ResendHeader) != "":
		case seen[n]:
			duplicates++
		case n < last[key]:
			r.t.Fatalf("message %d of %s came after %d", n, key, last[key])
		default:
			seen[n], last[key] = true, n
		}
	}
	if len(seen) != r.published {
		r.t.Fatalf("%d of %d messages arrived\n%s", len(seen), r.published, r.Log())
	}
	if r.options.ExactlyOnce && duplicates > 0 {
		r.t.Fatalf("%d duplicates\n%s", duplicates, r.Log())
	}
	return duplicates
}

func awaitHits(t *testing.T, fault *kfake.FaultHandle, hits int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), wait.Timeout)
	defer cancel()
	must(t, fault.Wait(ctx, hits))
}

func near(a, b time.Time) bool { return a.Sub(b).Abs() < 10*time.Minute }

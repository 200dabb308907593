package downlink

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/template"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // they mostly wait; the command line still has the last word
	goleak.VerifyTestMain(m)
}

const commands = "commands.line-1"

// A rig is a gateway that keeps all that one Downlink brings. Its fields may be changed before start.
type rig struct {
	*accesstest.Gateway
	cloud    *kfake.Cluster
	admin    *kadm.Client
	t        *testing.T
	gateway  accesstest.Options
	stream   stream.Options
	options  Options
	to       string
	downlink *Downlink
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, partitions int32) *rig {
	t.Parallel()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(partitions, commands))
	must(t, err)
	t.Cleanup(cloud.Close)
	r := &rig{
		t: t, cloud: cloud, to: "{topic}", stream: stream.Options{Name: "all", Filters: []string{"#"}},
		options: Options{
			Gateway: "line-1", Uplink: "cloud", StateTopic: "sluice.state", Topic: commands, MaxBatchBytes: 2 << 20, Begin: Oldest,
			Cluster: cluster.Options{Brokers: cloud.ListenAddrs()}, timeScale: 100,
		},
	}
	r.admin = kadm.NewClient(r.client())
	return r
}

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.cloud.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	must(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *rig) open() {
	r.options.Started = time.Now()
	r.Gateway = accesstest.Start(r.t, r.gateway)
	r.gateway.Dir = r.Dir
	r.AddStream(r.stream)
}

func (r *rig) start() {
	r.t.Helper()
	if r.Gateway == nil {
		r.open()
	}
	var err error
	r.options.Handle = r.Trusted()
	r.options.To, err = template.New(r.to, r.options.Gateway, r.options.Topic)
	must(r.t, err)
	r.downlink = Start(r.options)
	r.t.Cleanup(r.downlink.Close)
}

func (r *rig) stop() {
	r.downlink.Close()
	r.Stop()
	r.Gateway = nil
}

// write produces records in one batch for each partition.
func (r *rig) write(records []*kgo.Record, opts ...kgo.Opt) {
	r.t.Helper()
	client := r.client(append(opts, kgo.DefaultProduceTopic(commands), kgo.ManualFlushing(), kgo.ProducerBatchMaxBytes(16<<20))...)
	defer client.Close()
	for _, record := range records {
		client.Produce(r.t.Context(), record, func(_ *kgo.Record, err error) {
			if err != nil {
				r.t.Error(err)
			}
		})
	}
	must(r.t, client.Flush(context.Background()))
}

func (r *rig) say(values ...string) {
	r.t.Helper()
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, kgo.StringRecord(v))
	}
	r.write(records)
}

func (r *rig) await(what string, holds func(Status) bool) (s Status) {
	r.t.Helper()
	if err := wait.Until(what, func() error {
		if s = r.downlink.Status(); !holds(s) {
			return fmt.Errorf("status is %+v", s)
		}
		return nil
	}); err != nil {
		r.t.Fatalf("%v\n%s", err, r.Log())
	}
	return s
}

func (r *rig) awaitPaused(cause string) Status {
	r.t.Helper()
	return r.await("a pause for "+cause, func(s Status) bool { return strings.Contains(s.Paused, cause) })
}

func (r *rig) awaitWorking() {
	r.t.Helper()
	r.await("a first fetch", func(Status) bool { return r.downlink.worked.Load() })
}

func (r *rig) messages() []router.Message { return r.Stored(r.Stream("all")) }

// want waits for the last of the payloads, and checks that the gateway has just these.
func (r *rig) want(payloads ...string) Status {
	r.t.Helper()
	var got []string
	s := r.await("the last record", func(s Status) bool {
		got = got[:0]
		for _, m := range r.messages() {
			got = append(got, string(m.Payload))
		}
		return slices.Contains(got, payloads[len(payloads)-1]) && s.Received > 0 && s.Lag == 0 && s.Paused == ""
	})
	if !slices.Equal(got, payloads) {
		r.t.Fatalf("the gateway has %.40q; want %.40q", got, payloads)
	}
	return s
}

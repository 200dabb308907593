package route

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
)

// A rig has a Route from in/# to out/…, and Destinations for every role.
type rig struct {
	*accesstest.Gateway
	t         *testing.T
	gateway   accesstest.Options
	route     *Route
	out, dead *stream.Stream
	// paused keeps the worker from starting by itself, also after a cut.
	paused bool
}

func bubble(t *testing.T, o Options, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(open(t, "", o)) })
}

func open(t *testing.T, dir string, o Options) *rig {
	t.Helper()
	return openOn(t, accesstest.Options{Dir: dir}, o)
}

func openOn(t *testing.T, gateway accesstest.Options, o Options) *rig {
	t.Helper()
	return (&rig{t: t, gateway: gateway}).open(o)
}

func (r *rig) open(o Options) *rig {
	t := r.t
	t.Helper()
	r.Gateway = accesstest.Start(t, r.gateway)
	o.Name, o.DeadStream, o.To = "r", "dead", cmp.Or(o.To, "out/{topic}")
	o.MaxBytes, o.MaxStateBytes = 1<<20, cmp.Or(o.MaxStateBytes, 1<<20)
	reader := []stream.Reader{{Name: Reader("r"), Local: true}}
	switch {
	case o.FromQueue != "":
		r.AddQueue(queue.Options{Name: o.FromQueue, Filters: []string{"in/#"}, MaxInFlight: 1})
	case o.FromStream != "":
		r.AddStream(stream.Options{Name: o.FromStream, Filters: []string{"in/#"}, Shards: 3, Readers: reader})
	case slices.ContainsFunc(o.Stages, Stage.Waits):
		o.Inbox = "inbox"
		r.AddStream(stream.Options{Name: o.Inbox, Readers: reader})
		fallthrough
	default:
		o.From = []string{"in/#"}
	}
	r.out, r.dead = r.AddStream(stream.Options{Name: "out", Filters: []string{"out/#"}}), r.AddStream(stream.Options{Name: "dead"})
	r.AddTable(table.Options{Name: "rows", Filters: []string{"rows/#"}})
	r.reopen(o)
	t.Cleanup(func() { r.route.Close() })
	return r
}

func (r *rig) reopen(o Options) {
	r.t.Helper()
	if r.route != nil {
		r.route.Close()
	}
	var err error
	if r.route, err = Open(r.Namespace, r.Namespace, o, nil); err != nil {
		r.t.Fatal(err)
	}
	r.route.Bind()
	if !r.paused {
		r.route.Start()
	}
}

// cut goes on from what a power cut leaves.
func (r *rig) cut(seed uint64) *rig { return r.cutFor(seed, 0) }

func (r *rig) cutFor(seed uint64, outage time.Duration) *rig {
	gateway := r.gateway
	gateway.Dir = r.Cut(seed)
	r.route.Close()
	r.Stop()
	time.Sleep(outage)
	return (&rig{t: r.t, gateway: gateway, paused: r.paused}).open(r.route.options)
}

// cutOnceSent starts the Route, fails the disk once it has stored more results, and then cuts the power.
func (r *rig) cutOnceSent(seed uint64, within time.Duration) *rig {
	out := r.out.Shards()[0]
	before := out.Bounds().Next
	r.Disk.OnSync(func(string) error {
		if out.Bounds().Next > before {
			return errors.New("EIO")
		}
		return nil
	})
	r.route.Start()
	time.Sleep(within)
	settle()
	r.route.Stop()
	return r.cut(seed)
}

func (r *rig) pause() {
	r.paused = true
	r.route.Stop()
}

func (r *rig) resume() {
	r.paused = false
	r.route.Start()
}

func (r *rig) send(topic string, payloads ...string) {
	r.t.Helper()
	for _, payload := range payloads {
		r.Send(topic, payload)
	}
}

// settle lets a commit's linger pass.
func settle() { time.Sleep(50 * time.Millisecond); synctest.Wait() }

func (r *rig) payloads(s *stream.Stream) (payloads []string) {
	settle()
	for _, m := range r.Stored(s) {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}

func (r *rig) sent(want ...string) {
	r.t.Helper()
	if got := r.payloads(r.out); !slices.Equal(got, want) {
		r.t.Fatalf("sent %.80q, want %.80q; %+v", got, want, r.route.Stats())
	}
}

// deadLettered takes each dead letter's payload, stage and reason.
func (r *rig) deadLettered(want ...string) {
	r.t.Helper()
	settle()
	var got []string
	for _, m := range r.Stored(r.dead) {
		got = append(got, string(m.Payload), header(&m, stageHeader), header(&m, queue.ReasonHeader))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the dead letters are %q, want %q", got, want)
	}
}

func header(m *router.Message, name string) string {
	if i := slices.IndexFunc(m.Headers, func(h router.Header) bool { return h.Name == name }); i >= 0 {
		return m.Headers[i].Value
	}
	return ""
}

func stages(s ...Stage) Options { return Options{Stages: s} }

func pairing(rule Rule) Stage {
	return Stage{Join: &Join{Topics: []string{"in/a", "in/b"}, Names: []string{"a", "b"}, By: "json", Window: time.Minute, Incomplete: rule}}
}

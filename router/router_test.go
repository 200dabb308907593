package router_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A listener notes each delivery as its Topic and the filters that matched.
type listener struct {
	heard  []string
	refuse error
}

func (l *listener) Stage(*router.Publish, *router.Message, []*router.Binding) error { return l.refuse }

func (l *listener) Deliver(m *router.Message, matched []*router.Binding) {
	var filters []string
	for _, b := range matched {
		filters = append(filters, b.Filter)
	}
	slices.Sort(filters)
	l.heard = append(l.heard, m.Topic+" by "+strings.Join(filters, " "))
}

func (l *listener) bind(t *testing.T, h *access.Handle, filter string) *router.Binding {
	t.Helper()
	b, err := h.Bind(l, filter, nil)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func (l *listener) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(l.heard, want) {
		t.Errorf("heard %q, want %q", l.heard, want)
	}
}

func TestDestinationGetsAMessageOnceWithAllItsMatches(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(stream.Options{Name: "s", Filters: []string{"a/#", "+/b"}})
	var one, two listener
	wide := one.bind(t, g.Handle(""), "#")
	two.bind(t, g.Handle(""), "a/+")
	one.bind(t, g.Handle(""), "a/b")
	g.Send("a/b", "")
	wide.Remove()
	g.Send("a/c", "")
	one.expect(t, "a/b by # a/b")
	two.expect(t, "a/b by a/+", "a/c by a/+")
	if n := len(g.Stored(s)); n != 2 {
		t.Errorf("the Stream has %d records", n)
	}
}

func TestRefusedPublishReachesNobodyUnlessItAskedForNoAck(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}})
	live, full := listener{}, listener{refuse: wal.ErrFull}
	live.bind(t, g.Handle(""), "#")
	full.bind(t, g.Handle(""), "full")

	if err := g.Try(&router.Message{Topic: "fine"}, &router.Message{Topic: "full"}); !errors.Is(err, wal.ErrFull) {
		t.Errorf("got %v", err)
	}
	live.expect(t)
	if _, err := g.Handle("").Publish(t.Context(), &router.Publish{Messages: []*router.Message{{Topic: "full"}}}); err == nil {
		t.Error("no error says that it was not stored")
	}
	live.expect(t, "full by #")
	_ = g.Storage().Store.Flush()
	if got, want := g.Stats(), (router.Stats{Refused: 2, NotStored: 1, LastCause: wal.ErrFull}); got != want || len(g.Stored(s)) != 0 {
		t.Errorf("stats are %+v, and %d records are stored", got, len(g.Stored(s)))
	}
}

func TestStatsCountAWillAsNotStoredAndAResendNotAgain(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	full := listener{refuse: wal.ErrFull}
	full.bind(t, g.Handle(""), "full")
	for _, p := range []*router.Publish{{}, {Resend: new(router.Served)}, {Final: true}} {
		p.Messages = []*router.Message{{Topic: "full", QoS: router.AtLeastOnce}}
		if _, err := g.Handle("").Publish(t.Context(), p); err == nil {
			t.Fatal("it was accepted")
		}
	}
	if got := g.Stats(); got.Refused != 1 || got.NotStored != 1 {
		t.Errorf("stats are %+v", got)
	}
}

func TestBadAndReservedTopicsAreRefused(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	for name, want := range map[string]error{
		"a/+": topic.ErrInvalid, "": topic.ErrInvalid, strings.Repeat("a/", 64): topic.ErrInvalid,
		"$SYS/sluice/events/start": access.ErrDenied,
	} {
		if err := g.Try(&router.Message{Topic: name}); !errors.Is(err, want) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestDirectedPublishGoesToItsShardOnceAndYieldsOffsets(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(stream.Options{Name: "s", Filters: []string{"a"}, Shards: 4})
	p := router.Publish{Messages: []*router.Message{{Topic: "a"}, {Topic: "other"}}, Target: s, Shard: 2}
	if _, err := g.Handle("").Publish(t.Context(), &p); err != nil {
		t.Fatal(err)
	}
	if e := p.Stored(); len(e) != 2 || e[0].Log != s.Shards()[2] || e[1].Log != s.Shards()[2] || e[1].Offset != 1 {
		t.Errorf("stored %+v", e)
	}
}

func TestNamespacesDoNotCross(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	other := g.AddNamespace("other")
	twin := other.AddStream(g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}}).Options())
	var l listener
	l.bind(t, other.Handle(""), "#")
	g.Send("a", "")
	l.expect(t)
	if n := len(g.Stored(twin)); n != 0 {
		t.Errorf("its Stream of the same name has %d records", n)
	}
}

// A slowStager keeps each publish that reaches it under way until it is let go.
type slowStager struct {
	listener
	letGo chan struct{}
}

func (s *slowStager) Stage(*router.Publish, *router.Message, []*router.Binding) error {
	<-s.letGo
	return nil
}

func TestDrainWaitsForAPublishThatARouteBroughtFromAnotherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		other, slow := g.AddNamespace("other").Router(), &slowStager{letGo: make(chan struct{})}
		b, err := other.Bind(slow, "a", nil)
		if err != nil {
			t.Fatal(err)
		}
		var p router.Publish
		other.Forward(&p, router.Hop{Message: &router.Message{Topic: "a"}})
		go func() { _, _ = g.Router().Publish(t.Context(), &p) }()
		synctest.Wait()

		b.Remove()
		var drained atomic.Bool
		go func() { other.Drain(); drained.Store(true) }()
		synctest.Wait()
		if drained.Load() {
			t.Error("Drain returned while the Destination was still being called")
		}
		close(slow.letGo)
		synctest.Wait()
		if !drained.Load() {
			t.Error("Drain outlasted the publish")
		}
	})
}

func TestPublishAllocatesNothing(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	g.AddStream(stream.Options{Name: "s", Filters: []string{"a/#"}})
	h, p := g.Handle(""), router.Publish{Messages: []*router.Message{{Topic: "a/b", Payload: make([]byte, 200)}}}
	if n := testing.AllocsPerRun(1000, func() { _, _ = h.Publish(t.Context(), &p) }); n != 0 {
		t.Errorf("%v allocations a publish", n)
	}
}

package daemon

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/table"
)

// destinationsOn gives a function that puts a config's Destinations in force, and reports them.
func destinationsOn(t *testing.T, n *namespace.Namespace) (*Daemon, func(config string) Status) {
	d := &Daemon{storage: n.Storage(), log: n.Storage().Logger, gate: access.NewGate(&access.Policy{})}
	d.gate.Add(n)
	ds := &destinations{base: base{d: d}}
	return d, func(text string) (s Status) {
		t.Helper()
		path := filepath.Join(t.TempDir(), "s.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := config.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		d.config = c
		prepared, err := ds.prepare(&reload{config: c, running: c})
		if err != nil {
			t.Fatal(err)
		}
		prepared.commit()
		ds.report(&s)
		return s
	}
}

// Its Router goes on storing there, as for a will that is still due.
func TestNamespaceThatLeavesTheConfigKeepsItsRetainedMessagesOpen(t *testing.T) {
	d, apply := destinationsOn(t, accesstest.Start(t, accesstest.Options{}).Namespace)
	apply("[namespaces.leaving]")
	n := d.gate.Namespace("leaving")
	defer n.Close()
	retained := table.Retained(n)
	for _, text := range []string{"log.level = 'info'", "[namespaces.leaving]"} {
		apply(text)
		if retained == nil || table.Retained(n) != retained {
			t.Fatalf("the config %q closed the Table", text)
		}
	}
}

func TestNewConfigChangesDestinationsInPlaceAndDeletesNothing(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	_, apply := destinationsOn(t, g.Namespace)
	const kept = "queues.kept.filters = ['a']\ntables.kept.filters = ['a']\n"
	apply(kept + "queues.changed.filters = ['a']\nqueues.removed.filters = ['a']\ntables.removed.filters = ['a']")
	if _, err := queue.Create(t.Context(), g.Queues(), "created", queue.Terms{}, "a"); err != nil {
		t.Fatal(err)
	}
	g.Send("a", "1")
	queues, rows := g.Queues().List()[:3], g.Table("kept")

	s := apply(kept + "queues.changed.filters = ['b']\nruntime_queues.max_size = '8MiB'")
	if !slices.Equal(g.Queues().List(), queues) || g.Table("kept") != rows || g.Table("removed") != nil {
		t.Error("the wrong Destinations were closed")
	}
	if len(s.Queues) != 4 || s.Queues[0].Filters[0] != "b" || s.Queues[1].MaxBytes != 8<<20 || !s.Queues[3].Unconfigured {
		t.Errorf("%+v", s.Queues)
	}
	for _, q := range s.Queues {
		if q.Messages != 1 {
			t.Errorf("%+v", q)
		}
	}
}

// What is in an inbox is taken to have matched the route's filters, and so to have passed their ACL.
func TestClientsCannotWriteToTheGatewaysOwnStreams(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s.toml")
	text := "streams.s.filters = ['a']\nroutes.r = {from = ['a'], to_stream = 's', stage = [{deadband.value = 'json'}]}"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	all := streamOptions(c)
	for _, o := range all {
		if len(all) != 4 || o.Internal != (o.Name != "s") {
			t.Errorf("among %d: %+v", len(all), o)
		}
	}
}

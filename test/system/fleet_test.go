//go:build system

package system

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A site is one gateway of many, and its devices.
type site struct {
	*sluice.Daemon
	id      string
	devices *load.Fleet
}

// A clusterUsage is what gateways have cost a cluster so far.
type clusterUsage struct {
	sent, received                    int64
	stateRecords, stateBytes, commits int
}

func measureUsage(t *testing.T, broker *kafka.Broker) clusterUsage {
	t.Helper()
	c := clusterUsage{sent: broker.Link.Sent(), received: broker.Link.Received()}
	must(t, kafka.Read(broker.Addr, "sluice.state", func(r *kgo.Record) {
		c.stateRecords++
		c.stateBytes += len(r.Key) + len(r.Value)
		if strings.HasSuffix(string(r.Key), "/cursors") {
			c.commits++
		}
	}))
	return c
}

// The figures that it logs in a soak are those of docs/fleet.md.
func TestRelease_FleetLeavesAnOutageTogetherAndIsAudited(t *testing.T) {
	const gateways, devices, backlog, trickle = 50, 10, 1000, 20
	broker := startKafka(t, "num.partitions=12", "num.io.threads=8")
	sites := make([]site, gateways)
	each := func(do func(site)) {
		for _, s := range sites {
			do(s)
		}
	}
	drain := func() { each(func(s site) { must(t, s.AwaitDrained()) }) }
	awaitLinks := func(state string) {
		each(func(s site) {
			awaitStatus(t, s.Daemon, "the link to be "+state, func(s sluice.Status) bool { return s.Uplinks[0].State == state })
		})
	}
	phase := func(name string, do func()) {
		before, began := measureUsage(t, broker), time.Now()
		do()
		took, after := time.Since(began), measureUsage(t, broker)
		t.Logf("%s, %.0f s; for each gateway: %d bytes up, %d down, %.1f transactions, %.1f state records of %d bytes, %.1f connections",
			name, took.Seconds(), (after.sent-before.sent)/gateways, (after.received-before.received)/gateways,
			float64(after.commits-before.commits)/gateways, float64(after.stateRecords-before.stateRecords)/gateways,
			(after.stateBytes-before.stateBytes)/gateways, float64(broker.Link.Connections())/gateways)
	}
	sendTrickle := func() {
		var runs []*load.Run
		each(func(s site) {
			runs = append(runs, startLoad(t, s.devices, s.Daemon, load.Options{Each: trickle / devices, Every: devices * time.Second}))
		})
		for _, run := range runs {
			must(t, run.Wait())
		}
		drain()
	}
	reconfigure := func(toml string) {
		each(func(s site) {
			must(t, s.Configure(toml))
			operate(t, s.Daemon, "reload")
		})
		awaitLinks("up")
	}

	for i := range sites {
		id := fmt.Sprintf("line-%02d", i)
		sites[i] = site{startDaemon(t, sluice.Options{ID: id, TOML: forwarding(broker.Link.Addr(), "exactly_once", "")}), id, load.NewFleet("factory/"+id, devices)}
	}
	awaitLinks("up")
	broker.Link.Cut()
	awaitLinks("down")
	phase("reconnecting with nothing to send", func() { broker.Link.Restore(); awaitLinks("up") })

	broker.Link.Cut()
	each(func(s site) { must(t, s.devices.Publish(s.Addr, load.Options{Each: backlog / devices, InFlight: 32})) })
	phase(fmt.Sprintf("leaving an outage with %d records", backlog), func() { broker.Link.Restore(); drain() })
	phase(fmt.Sprintf("%d records at one a second, exactly once", trickle), sendTrickle)

	tallies := map[string]*load.Tally{}
	each(func(s site) { tallies[s.id] = s.devices.Tally() })
	must(t, kafka.Read(broker.Addr, "telemetry", func(r *kgo.Record) {
		id, _, _ := strings.Cut(kafka.Header(r, "sluice-id"), "/")
		tallies[id].Add(r.Value)
	}))
	each(func(s site) {
		must(t, tallies[s.id].Counts().ExactlyOnce())
		totals, err := s.AuditTotals()
		must(t, err)
		if totals != (sluice.Accounts{Arrived: backlog + trickle}) {
			t.Errorf("the audit of %s found %+v", s.id, totals)
		}
	})
	const all = gateways * (backlog + trickle)
	wantAudited(t, auditTotal{Stored: all, Arrived: all}, sites[0].Daemon, "--brokers", broker.Addr)
	must(t, broker.Admin(func(ctx context.Context, admin *kadm.Client) error {
		ids, err := admin.ListTransactions(ctx, nil, nil)
		if len(ids) != gateways {
			t.Errorf("the cluster has %d transactional ids", len(ids))
		}
		return err
	}))

	atLeastOnce := forwarding(broker.Link.Addr(), "at_least_once", "")
	reconfigure(atLeastOnce)
	phase(fmt.Sprintf("%d records at one a second, at least once", trickle), sendTrickle)

	must(t, broker.Admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, 1, 1, nil, "recipes")
		return err
	}))
	reconfigure(atLeastOnce + "[[uplinks.cloud.downlink]]\ntopic = 'recipes'\n")
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr))
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "recipes", Value: []byte("for all")}).FirstErr())
	each(func(s site) {
		awaitDownlinks(t, s.Daemon, "the recipe", func(d []downlinkStatus) bool { return d[0].Received == 1 })
	})
	phase("idle, with a downlink", func() { time.Sleep(time.Duration(scaled(1, 60)) * time.Second) })
}

package surface

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A gateway is a daemon that has every feature on, and the lists of what it has been seen to do.
type gateway struct {
	*testing.T
	daemon, hq *sluice.Daemon
	cloud      string            // the address of the uplink's cluster
	addr       map[string]string // of its other listeners, and of a database that hangs up
	config     string

	api, disk, events, exits, kafka, metrics, output, protocols list
}

// TestRunningGateway takes one gateway through all that it can do. Each step builds on those before.
func TestRunningGateway(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	for _, step := range []struct {
		name string
		run  func(*gateway)
	}{
		{"MQTT", useMQTT}, {"Queues", useQueues}, {"Streams", useStreams}, {"transactions", useTransactions},
		{"rights", useRights}, {"sessions", useSessions}, {"routes", useRoutes}, {"Kafka", useKafka}, {"AMQP", useAMQP},
		{"links", useLinks}, {"reports", readReports}, {"HTTP", useHTTP}, {"operations", operate},
		{"reloads", reload}, {"holds", useHolds}, {"lost", remakeTopic}, {"revocation", revoke}, {"restart", restart},
		{"cloud", readCloud}, {"offline", useOffline}, {"moved", moveFolder},
	} {
		if !t.Run(step.name, func(t *testing.T) { g.T = t; step.run(g); g.readFolder() }) {
			t.Fatalf("The gateway does not answer as it did. %s", promise)
		}
	}
	lists := map[string]list{
		"api": g.api, "disk": g.disk, "events": g.events, "exits": g.exits,
		"kafka": g.kafka, "metrics": g.metrics, "output": g.output, "protocols": g.protocols,
	}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		lists[name].check(t, name)
	}
}

func newGateway(t *testing.T) *gateway {
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("cloud"), kfake.SeedTopics(1, "commands"))
	must(t, err)
	t.Cleanup(cloud.Close)
	g := &gateway{
		T: t, cloud: cloud.ListenAddrs()[0], addr: map[string]string{"DATABASE": deadEnd(t)},
		api: list{}, disk: list{}, events: list{}, exits: list{}, kafka: list{}, metrics: list{}, output: list{}, protocols: list{},
	}
	_, err = kadm.NewClient(g.kafkaClient(g.cloud)).CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new("2000")}, "images")
	must(t, err)

	g.hq = g.newDaemon("hq", `[streams.all]`+"\n"+`filters = ["#"]`)
	must(t, g.hq.Start())
	text, err := os.ReadFile("testdata/gateway.toml")
	must(t, err)
	names := []string{"CLOUD", g.cloud, "HQ", g.hq.Addr, "DATABASE", g.addr["DATABASE"]}
	for _, name := range []string{"KAFKA", "AMQP", "HTTP"} {
		g.addr[name], err = loopback.Addr()
		must(t, err)
		names = append(names, name, g.addr[name])
	}
	g.config = strings.NewReplacer(names...).Replace(string(text))
	g.daemon = g.newDaemon("line-1", g.config)
	acl, err := os.ReadFile("testdata/acl")
	must(t, errors.Join(err, os.WriteFile(g.path("acl"), acl, 0o600)))
	for _, account := range []string{"reader", "packer"} {
		g.exits.add("passwd: %d", run(t, account, "passwd", g.path("passwd"), account).code)
	}
	must(t, g.daemon.Start())
	return g
}

func (g *gateway) newDaemon(id, config string) *sluice.Daemon {
	dir, err := os.MkdirTemp("", id) // a socket's path must be short
	must(g.T, err)
	g.Cleanup(func() { _ = os.RemoveAll(dir) })
	d, err := sluice.New(dir, sluice.Options{Command: []string{binary(g.T)}, ID: id, TOML: config})
	must(g.T, err)
	g.Cleanup(d.Close)
	return d
}

func (g *gateway) path(name string) string { return filepath.Join(filepath.Dir(g.daemon.Config), name) }

func (g *gateway) kafkaClient(addr string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	must(g.T, err)
	g.Cleanup(client.Close)
	return client
}

func (g *gateway) sluice(args ...string) outcome {
	g.Helper()
	return run(g.T, "", append(args, "--config", g.daemon.Config)...)
}

// do runs a command that must succeed.
func (g *gateway) do(args ...string) string {
	g.Helper()
	got := g.sluice(args...)
	if got.code != 0 {
		g.Fatalf("sluice %s: %+v", strings.Join(args, " "), got)
	}
	return got.stdout
}

// report runs a command with --json, and notes its exit code and the form of its output.
func (g *gateway) report(command string, args ...string) outcome {
	g.Helper()
	got := g.sluice(slices.Concat(strings.Fields(command), args, []string{"--json"})...)
	g.exits.add("%s: %d", command, got.code)
	if !g.output.addJSON(command, got.stdout) {
		g.Errorf("sluice %s %s printed no JSON: %+v", command, strings.Join(args, " "), got)
	}
	return got
}

func (g *gateway) await(what string, ok func(sluice.Status) bool) {
	g.Helper()
	_, err := g.daemon.AwaitStatus(what, ok)
	must(g.T, err)
}

type message struct {
	Topic, Payload string
	Headers        [][2]string
}

func (g *gateway) messages(lines string) (all []message) {
	for line := range strings.Lines(lines) {
		var m message
		must(g.T, json.Unmarshal([]byte(line), &m))
		all = append(all, m)
	}
	return all
}

// awaitMessages runs a command that prints messages, until there are enough.
func (g *gateway) awaitMessages(d *sluice.Daemon, count int, args ...string) (all []message) {
	g.Helper()
	must(g.T, d.Await(fmt.Sprint(count, " messages from ", args), func() error {
		out, err := d.Run(append(args, "--json")...)
		if all = g.messages(out); len(all) < count {
			return errors.Join(err, fmt.Errorf("there are %d", len(all)))
		}
		return nil
	}))
	return all
}

func tail(stream string) []string {
	return []string{"tail", "--stream", stream, "--no-follow", "--offset", "0"}
}

// awaitEvent waits for the ledger to have an event of a kind with some text in it.
func (g *gateway) awaitEvent(kind, text string) {
	g.Helper()
	must(g.T, g.daemon.Await("the event "+kind, func() error {
		events := g.messages(g.do(append(tail("sluice.ledger"), "$SYS/sluice/events/"+kind, "--json")...))
		if !slices.ContainsFunc(events, func(m message) bool { return strings.Contains(m.Payload, text) }) {
			return fmt.Errorf("none of %v has %q", events, text)
		}
		return nil
	}))
}

// addHeaders notes the headers of messages that the gateway added itself.
func (g *gateway) addHeaders(what string, messages []message) {
	for _, m := range messages {
		for _, header := range m.Headers {
			g.protocols.addIf(strings.Contains(header[0], "sluice-"), "%s: header %s", what, header[0])
		}
	}
}

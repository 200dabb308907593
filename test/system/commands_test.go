//go:build system

package system

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// fakeKafka starts a stand-in, for a test that needs several clusters or nothing that is peculiar to Kafka.
func fakeKafka(t *testing.T, id string, opts ...kfake.Opt) (cluster *kfake.Cluster, addr string) {
	t.Helper()
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1), kfake.DefaultNumPartitions(1), kfake.ClusterID(id))...)
	must(t, err)
	t.Cleanup(cluster.Close)
	return cluster, cluster.ListenAddrs()[0]
}

// produceCommands writes each "key value" to a topic.
func produceCommands(t *testing.T, addr, topic string, commands ...string) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(topic), kgo.UnknownTopicRetries(-1))
	must(t, err)
	defer client.Close()
	for _, command := range commands {
		key, value, _ := strings.Cut(command, " ")
		must(t, client.ProduceSync(t.Context(), kgo.KeyStringRecord(key, value)).FirstErr())
	}
}

func consumeCommands(t *testing.T, daemon *sluice.Daemon, clientID, filter string) *load.Subscriber {
	t.Helper()
	device, err := load.Subscribe(daemon.Addr, clientID, filter, 1)
	must(t, err)
	t.Cleanup(device.Close)
	return device
}

// wantCommands fails at the first command that is not the one due.
func wantCommands(t *testing.T, device *load.Subscriber, want ...string) {
	t.Helper()
	for _, command := range want {
		must(t, device.Receive(1, func(got []byte) {
			if string(got) != command {
				t.Fatalf("the device got %q when %q was due", got, command)
			}
		}))
	}
}

func TestDownlinkPagesExampleGivesEachPressOnlyItsOwnCommands(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/downlink.md")
	must(t, err)
	example := regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(string(page))[1]
	// A press consumes the example's Queue that takes its commands.
	queueOf := func(press string) string {
		return "$queue/" + regexp.MustCompile(`\[queues\.(.+)\].*\nfilters = \["commands/(#|` + press + `)"\]`).FindStringSubmatch(example)[1]
	}
	_, addr := fakeKafka(t, "cloud", kfake.SeedTopics(1, "commands.line-1"))
	daemon := startDaemon(t, sluice.Options{TOML: strings.ReplaceAll(example, "kafka.example.com:9092", addr)})

	first := consumeCommands(t, daemon, "press-1", queueOf("press-1"))
	produceCommands(t, addr, "commands.line-1", "press-2 2 while away", "press-1 1 start")
	wantCommands(t, first, "1 start")
	second := consumeCommands(t, daemon, "press-2", queueOf("press-2"))
	wantCommands(t, second, "2 while away")
	produceCommands(t, addr, "commands.line-1", "press-1 1 a", "press-1 1 b", "press-2 2 a", "press-2 2 b", "press-1 1 c")
	wantCommands(t, first, "1 a", "1 b", "1 c")
	wantCommands(t, second, "2 a", "2 b")

	// Whoever gives the presses one Queue instead is told what would happen.
	for config, shared := range map[string]bool{example: false, example + "[queues.all]\nfilters = ['commands/#']": true} {
		must(t, daemon.Configure(strings.ReplaceAll(config, "kafka.example.com:9092", addr)))
		out, err := daemon.CLI("check", "--config", daemon.Config).CombinedOutput()
		must(t, err)
		if strings.Contains(string(out), "give each device a Queue") != shared {
			t.Errorf("with a shared Queue %v, check says: %s", shared, out)
		}
	}
}

func TestQueueThatPressesShareGivesNoneMoreThanItAskedForOrMayRead(t *testing.T) {
	t.Parallel()
	acl := scratchDir(t) + "/acl"
	must(t, os.WriteFile(acl, []byte("topic read $queue/commands\npattern read commands/%c\n"), 0o600))
	_, addr := fakeKafka(t, "cloud", kfake.SeedTopics(1, "commands"))
	daemon := startDaemon(t, sluice.Options{TOML: fmt.Sprintf("[auth]\nacl_file = %q\n[queues.commands]\nfilters = ['commands/#']\n", acl) +
		commandsConfig("cloud", addr, "")})
	if device, err := load.Subscribe(daemon.Addr, "press-1", "$queue/commands/commands/press-1", 1); err == nil {
		device.Close()
		t.Error("a filter that the Queue would not apply was granted")
	}
	first := consumeCommands(t, daemon, "press-1", "$queue/commands")
	produceCommands(t, addr, "commands", "press-2 for 2", "press-1 for 1")
	wantCommands(t, first, "for 1")
	wantCommands(t, consumeCommands(t, daemon, "press-2", "$queue/commands"), "for 2")
}

// commandsConfig brings the topic "commands" to commands/<key>, and keeps all that comes in a Stream.
func commandsConfig(uplink, broker, downlinkKeys string) string {
	return fmt.Sprintf(`
[streams.run]
filters = ["commands/#"]

[uplinks.%[1]s]
brokers = [%[2]q]

[[uplinks.%[1]s.downlink]]
topic = "commands"
to = "commands/{key}"
%[3]s
`, uplink, broker, downlinkKeys)
}

// wantRun waits until the downlink has read everything, stops the daemon, and checks what it has ever published.
func wantRun(t *testing.T, daemon *sluice.Daemon, want ...string) {
	t.Helper()
	awaitDownlinks(t, daemon, "the commands", func(d []downlinkStatus) bool { return d[0].Received > 0 && d[0].Lag == 0 })
	must(t, daemon.Stop())
	var got []string
	must(t, daemon.Export("run", func(r sluice.Record) { got = append(got, string(r.Bytes())) }))
	if !slices.Equal(got, want) {
		t.Fatalf("the gateway has run %q; want %q", got, want)
	}
}

func TestSpareAndRestoredGatewaysRunNoOldCommand(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	config := commandsConfig("cloud", broker.Link.Addr(), "")
	first := startDaemon(t, sluice.Options{TOML: config})
	produceCommands(t, broker.Addr, "commands", "press 1")
	wantRun(t, first, "1")
	backup := scratchDir(t)
	must(t, os.CopyFS(backup, os.DirFS(first.DataDir)))
	must(t, first.Start())
	produceCommands(t, broker.Addr, "commands", "press 2")
	awaitDownlinks(t, first, "the second command", func(d []downlinkStatus) bool { return d[0].Received == 1 })
	first.Kill()

	produceCommands(t, broker.Addr, "commands", "press 3")
	wantRun(t, startDaemon(t, sluice.Options{TOML: config}), "3")

	produceCommands(t, broker.Addr, "commands", "press 4")
	wantRun(t, startDaemon(t, sluice.Options{TOML: config, DataDir: backup}), "1", "4")

	// No position is known for this one. It takes over during an outage, and is restarted before that ends.
	broker.Link.Cut()
	other := startDaemon(t, sluice.Options{TOML: config, ID: "line-2"})
	produceCommands(t, broker.Addr, "commands", "press 5")
	must(t, other.Stop())
	broker.Link.Restore()
	must(t, other.Start())
	wantRun(t, other, "5")

	wantRun(t, startDaemon(t, sluice.Options{TOML: config + "retain = true"}), "1", "2", "3", "4", "5")
}

func TestDownlinkKeepsItsPositionThroughAnUpgradeAndEdits(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	current, err := hostBinary()
	must(t, err)
	_, right := fakeKafka(t, "right", kfake.SeedTopics(1, "commands"))
	_, wrong := fakeKafka(t, "wrong", kfake.SeedTopics(1, "commands"))
	produceCommands(t, wrong, "commands", "press an old test")
	daemon := newDaemon(t, sluice.Options{Command: []string{released}})
	var want []string
	// Each command is sent while the gateway is stopped.
	run := func(uplink, command string) {
		t.Helper()
		want = append(want, command)
		produceCommands(t, right, "commands", "press "+command)
		must(t, daemon.Configure(commandsConfig(uplink, right, "")))
		must(t, daemon.Start())
		wantRun(t, daemon, want...)
	}
	run("cloud", "before the upgrade")
	daemon.UseBinary(current)
	run("cloud", "after the upgrade")
	run("hq", "after a rename")
	run("cloud", "after its undoing")

	must(t, daemon.Configure(commandsConfig("cloud", wrong, "")))
	must(t, daemon.Start())
	want = append(want, "from the other cluster")
	produceCommands(t, wrong, "commands", "press from the other cluster")
	wantRun(t, daemon, want...)
	run("cloud", "after a typo")
}

func TestRestoreWithoutTheStateTopicRunsNoOldCommandAndAnUpgradeSkipsNone(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	current, err := hostBinary()
	must(t, err)
	const unpack = `tar xf "$backup" -C "$data"`
	const replace = `find "$data" -type f -exec rm {} +; ` + unpack
	for name, c := range map[string]struct {
		maker, restore string
		// used says that the maker runs on the restored files, with no command to store, before the upgrade.
		used bool
		want []string
	}{
		"over the folder":            {current, unpack, false, []string{"1", "3"}},
		"into the emptied folders":   {current, replace, false, []string{"1", "3"}},
		"of the last release":        {released, `rm -r "$data"; mkdir "$data"; ` + unpack, false, []string{"1", "3"}},
		"and used before an upgrade": {released, replace, true, []string{"1", "2", "3"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud, addr := fakeKafka(t, "cloud", kfake.SeedTopics(1, "commands"))
			cloud.Fault(kfake.Fault{Topic: "sluice.state", Err: kerr.TopicAuthorizationFailed, Count: -1})
			daemon := startDaemon(t, sluice.Options{Command: []string{c.maker}, TOML: commandsConfig("cloud", addr, `start = "oldest"`)})
			produceCommands(t, addr, "commands", "press 1")
			wantRun(t, daemon, "1")

			shell := exec.CommandContext(t.Context(), "sh", "-ec", `tar cf "$backup" -C "$data" .; `+c.restore)
			shell.Env = append(os.Environ(), "data="+daemon.DataDir, "backup="+scratchDir(t)+"/backup.tar")
			if out, err := shell.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			if c.used {
				must(t, daemon.Start())
				must(t, daemon.Stop())
			}
			produceCommands(t, addr, "commands", "press 2")
			daemon.UseBinary(current)
			must(t, daemon.Start())
			produceCommands(t, addr, "commands", "press 3")
			awaitDownlinks(t, daemon, "the commands", func(d []downlinkStatus) bool { return d[0].Received >= len(c.want)-1 })
			wantRun(t, daemon, c.want...)
		})
	}
}

package cli

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/daemon"
)

func payloads(t *testing.T, o outcome) string {
	t.Helper()
	var all []string
	for _, m := range linesOf(t, o.expect(t, 0)) {
		all = append(all, string(m.Body()))
	}
	return strings.Join(all, " ")
}

func TestPubAndTailAStream(t *testing.T) {
	p := newPlant(t, "[tables.state]\nfilters = ['factory/#']", nil)
	p.sluice("pub", "factory/a", "one").expect(t, 0, "stored in stream telemetry, table state")
	typing(t, "two", "pub", "-c", p.config, "--retain", "-H", "unit=°C,K", "--key", "k", "factory/b", "-").expect(t, 0)
	p.sluice("pub", "factory/a", "three").expect(t, 0)
	p.sluice("pub", "elsewhere").expect(t, 0, "stored in no Stream")
	p.sluice("pub", "factory/#").expect(t, 1, "wildcards")
	p.sluice("pub", "$SYS/x").expect(t, 1, "only the gateway")

	tail := func(args ...string) outcome {
		return p.sluice(append([]string{"tail", "--stream", "telemetry", "--no-follow", "--json"}, args...)...)
	}
	second := linesOf(t, tail().expect(t, 0, `"key":"k"`, `[["unit","°C,K"]]`))[1].Time.Format("2006-01-02T15:04:05.999999Z07:00")
	for want, got := range map[string]outcome{
		"one two three": tail("--since", "1h"),
		"two three":     tail("--since", second),
		"three":         tail("--offset", "2"),
		"":              tail("-n", "0"),
		"one three":     tail("+/a"),
		"three two":     p.sluice("tables", "rows", "state", "--json"),
		"two":           p.sluice("tables", "rows", "--json"),
	} {
		if payloads(t, got) != want {
			t.Errorf("got %q, want %q", payloads(t, got), want)
		}
	}
	tail("--offset", "9").expect(t, 1, "ends at offset 3")
	tail("--since", "yesterday").expect(t, 1, "neither a time")
	p.sluice("tail", "--stream", "nope").expect(t, 1, `no Stream "nope"`)
	p.sluice("streams", "show", "telemetry").expect(t, 0, "first offset 0, next 3")
}

func TestTailFollowsAndKeepsTextAsText(t *testing.T) {
	p := newPlant(t, "", nil)
	d := p.connect("", func(c *paho.Connect) { c.ClientID = "press\u202e" })
	for _, args := range [][]string{{"tail", "factory/#"}, {"tail", "--stream", "telemetry", "-n", "0"}} {
		ctx, cancel := context.WithCancel(t.Context())
		out, in := io.Pipe()
		ended, shown := make(chan int), make(chan string)
		go func() { ended <- Main(ctx, append(args, "-c", p.config), Process{Stdout: in, Stderr: in}) }()
		go func() {
			line, _ := bufio.NewReader(out).ReadString('\n')
			shown <- line
			_, _ = io.Copy(io.Discard, out)
		}()
		var line string
		// It is sent until the command is listening.
		p.await("a line", func(daemon.Status) bool {
			p.sluice("pub", "factory/\x1b[2J", "a\nb").expect(t, 0)
			select {
			case line = <-shown:
			default:
			}
			return line != ""
		})
		cancel()
		if code := <-ended; code != 0 || !strings.HasSuffix(line, ` "factory/\x1b[2J" "a\nb"`+"\n") {
			t.Errorf("%v showed %q and ended with %d", args, line, code)
		}
		must(t, in.Close())
	}
	p.sluice("clients").expect(t, 0, `"press\u202e"`, "connected since")
	d.leave(0)
	p.await("it to leave", func(s daemon.Status) bool { return s.MQTT.Clients == 0 })
	p.sluice("clients", "press\u202e").expect(t, 0, "left at", "MQTT 5")
}

func TestQueuesAreManagedOnlyWithConsent(t *testing.T) {
	p := newPlant(t, "[queues.jobs]\nfilters = ['jobs/#']\ndead_letter = 'dead'\nmax_deliveries = 1\nack_timeout = '1s'\n[queues.dead]\nfilters = ['dead/#']", nil)
	idle := p.try("", nil, nil, p.address)
	idle.client.AddOnPublishReceived(func(paho.PublishReceived) (bool, error) { <-t.Context().Done(); return true, nil }) // so it never acks
	idle.subscribe("$queue/made/jobs/#")
	idle.subscribe("$queue/jobs")
	p.sluice("pub", "jobs/1", "one").expect(t, 0)
	p.await("a dead letter", func(s daemon.Status) bool { return s.Queues[0].Messages == 1 })
	_, err := idle.client.Unsubscribe(t.Context(), &paho.Unsubscribe{Topics: []string{"$queue/jobs", "$queue/made/jobs/#"}})
	must(t, err)
	p.sluice("queues", "show", "jobs").expect(t, 0, "dead-lettered 1")
	p.sluice("queues", "peek", "dead", "--json").expect(t, 0, "sluice-dead-reason")

	for _, step := range []struct{ command, queue, done, left string }{
		{"requeue", "dead", "messages requeued: 1", "one"},
		{"purge", "jobs", "messages removed: 1", ""},
		{"delete", "made", "messages deleted: 1", ""},
	} {
		p.sluice("queues", step.command, step.queue).expect(t, 1, "add --yes")
		p.sluice("queues", step.command, step.queue, "--yes").expect(t, 0, step.done)
		if left := payloads(t, p.sluice("queues", "peek", "jobs", "--json")); left != step.left {
			t.Errorf("after %s the Queue has %q", step.command, left)
		}
	}
	p.sluice("queues", "delete", "jobs", "--yes").expect(t, 1, "config")
	if list := p.sluice("queues").expect(t, 0, "jobs/#").stdout; strings.Contains(list, "made") {
		t.Error(list)
	}
	p.await("the ledger", func(daemon.Status) bool {
		return strings.Count(p.sluice("tail", "--stream", "sluice.ledger", "--no-follow").stdout, "an operator") == 3
	})
}

func TestAGroupIsMovedAndDeleted(t *testing.T) {
	p := newPlant(t, "", nil)
	for _, topic := range []string{"factory/0", "factory/1", "factory/2"} {
		p.sluice("pub", topic).expect(t, 0)
	}
	d := p.connect("", nil)
	d.subscribe("$stream/telemetry", "sluice-group", "mes")
	p.sluice("groups").expect(t, 0, "mes", "[3]")
	p.sluice("groups", "move", "telemetry", "mes", "--yes").expect(t, 1, "say where to")
	p.sluice("groups", "move", "telemetry", "mes", "--offset", "1", "--yes").expect(t, 0, "moved mes")
	d.gets("factory/1", "factory/2")
	p.sluice("groups", "delete", "telemetry", "mes", "--yes").expect(t, 1, "has members")
	d.leave(0)
	p.await("it to leave", func(s daemon.Status) bool { return s.Groups[0].Members == 0 })
	p.sluice("groups", "delete", "telemetry", "mes", "--yes").expect(t, 0)
	p.sluice("groups", "--json").expect(t, 0, "[]")
}

func TestTheProblemOfAForgottenGroupNamesItAndTheRemedy(t *testing.T) {
	p := newPlant(t, "[streams.brief]\nfilters = ['brief']\nmax_age = '1s'\n", nil)
	d := p.connect("", nil)
	d.subscribe("$stream/brief", "sluice-group", "mes")
	d.leave(0)
	p.await("it to leave", func(s daemon.Status) bool { return s.Groups[0].Members == 0 })
	p.sluice("pub", "brief", "1").expect(t, 0)
	p.await("the loss", func(s daemon.Status) bool { return len(s.Losses) > 0 })
	p.sluice("status").expect(t, 0, `the group "mes" is behind`, "`sluice groups delete --config ", " brief mes`")
}

func TestExplain(t *testing.T) {
	p := newPlant(t, guarded+"[uplinks.cloud]\nbrokers = ['127.0.0.1:1']\nforward = [{stream = 'telemetry', topic = '{gateway}.{topic}'}]",
		map[string]string{"acl": rights}, "boss", "spy", "packer")
	p.sluice("explain", secretTopic, "--account", "boss").
		expect(t, 0, "stream telemetry", "uplink cloud, as line-1.factory.a-secret", "queue jobs", "table state", "boss may send it")
	p.sluice("explain", secretTopic, "--account", "spy").expect(t, 0, "spy may not send it", "spy may not read it")
	p.sluice("explain", secretTopic, "--account", "packer").expect(t, 0, "namespace packing", "stored in no Stream")
	p.sluice("explain", secretTopic, "--account", "nobody").expect(t, 0, "no such account")
	p.sluice("explain", secretTopic).expect(t, 0, "no listener admits anonymous")
}

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	sluice(t, "completion", "bash").expect(t, 0, completeWord)
	sluice(t, completeWord).expect(t, 0, "status\n", "queues\n")
	sluice(t, completeWord, "queues").expect(t, 0, "purge\n", "--json\n")
	sluice(t, completeWord, "queues", "purge", "jobs").expect(t, 0, "--yes\n")
	if o := sluice(t, completeWord, "run", "--config"); o.stdout != "" {
		t.Errorf("it offers %q for a file", o.stdout)
	}
}

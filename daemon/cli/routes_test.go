package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/route"
)

var (
	workedExample = regexp.MustCompile("(?s)```toml\n(.*?)```.*?```console\n\\$ sluice (.*?)\n(.*?)```")
	shellWord     = regexp.MustCompile(`'[^']*'|\S+`)
)

func (d *device) publish(m *paho.Publish) {
	d.Helper()
	m.QoS = 1
	_, err := d.client.Publish(d.Context(), m)
	must(d.T, err)
}

func (d *device) next() *paho.Publish {
	d.Helper()
	select {
	case m := <-d.got:
		return m
	case <-time.After(time.Minute):
		d.Fatal("nothing came")
		return nil
	}
}

// Each example must print what the page shows, and a running gateway must then do the same.
func TestWorkedExamplesOfRoutes(t *testing.T) {
	page, err := os.ReadFile("../../docs/routes.md")
	must(t, err)
	examples := workedExample.FindAllStringSubmatch(string(page), -1)
	if len(examples) != 9 {
		t.Fatalf("found %d examples, want one for each stage", len(examples))
	}
	for _, example := range examples {
		args := shellWord.FindAllString(example[2], -1)
		for i := range args {
			args[i] = strings.Trim(args[i], "'")
		}
		t.Run(args[2], func(t *testing.T) {
			p := newPlant(t, example[1], nil)
			if got := p.sluice(args...).expect(t, 0).stdout; got != example[3] {
				t.Errorf("got\n%s\nwant\n%s", got, example[3])
			}
			var steps []triedStep
			must(t, json.Unmarshal([]byte(p.sluice(slices.Concat(args, []string{"--json"})...).expect(t, 0).stdout), &steps))
			if args[2] == "minutes" { // a gateway would take that long; test/system runs this stage
				return
			}
			p.live(args[3:], slices.DeleteFunc(steps, func(s triedStep) bool { return s.Sample == 0 }))
		})
	}
}

// live sends the arguments of a dry run over MQTT, and expects its steps.
func (p *plant) live(args []string, steps []triedStep) {
	sender, reader := p.connect("", nil), p.connect("", nil)
	var want route.Stats
	subscribed := map[string]bool{}
	for _, s := range steps {
		switch {
		case s.Outcome == "dropped":
			want.Dropped++
		case s.Outcome == "dead letter":
			want.DeadLetters++
		case s.Stage == "to":
			filter := s.Message.Topic
			want.Sent++
			if strings.HasPrefix(filter, "tank/") {
				filter = "$stream/cloud"
			}
			if !subscribed[filter] {
				subscribed[filter] = reader.subscribe(filter) == 1
			}
		}
	}
	var answer string
	for pair := range slices.Chunk(args, 2) {
		switch pair[0] {
		case "--row":
			p.sluice("pub", "mes/order", pair[1], "--key", "l2").expect(p.T, 0)
		case "--answer":
			answer = pair[1]
			sender.subscribe("models/weld")
		default:
			sender.publish(&paho.Publish{Topic: pair[0], Payload: []byte(pair[1])})
			want.Received++
		}
	}
	if answer != "" {
		request := sender.next().Properties
		sender.publish(&paho.Publish{Topic: request.ResponseTopic, Payload: []byte(answer), Properties: &paho.PublishProperties{CorrelationData: request.CorrelationData}})
	}
	for _, s := range steps {
		if s.Stage != "to" || s.Message == nil {
			continue
		}
		got := reader.next()
		if got.Topic != s.Message.Topic || string(got.Payload) != *s.Message.Payload || s.Message.Key != nil && got.Properties.User.Get("sluice-key") != *s.Message.Key {
			p.Errorf("got %s %s %v, want %s %s", got.Topic, got.Payload, got.Properties.User, s.Message.Topic, *s.Message.Payload)
		}
	}
	p.await("the counts", func(s daemon.Status) bool {
		r := s.Routes[0]
		return route.Stats{Received: r.Received, Sent: r.Sent, Dropped: r.Dropped, DeadLetters: r.DeadLetters} == want
	})
}

func TestRoutesReloadWithTheirStateAndCounts(t *testing.T) {
	const route = "[routes.pair]\nfrom_stream = 'telemetry'\nto = %q\nstage = [{join = {topics = ['+/a', '+/b'], by = '1', window = '1h'}}]\n"
	p := newPlant(t, fmt.Sprintf(route, "old"), nil)
	d := p.connect("", nil)
	d.subscribe("+")
	d.send("factory/a", false)
	p.await("the open set", func(s daemon.Status) bool { return s.Routes[0].OpenSets == 1 })

	p.replace("sluice.toml", testConfig+fmt.Sprintf(route, "factory/loop"))
	p.sluice("reload").expect(t, 1, "pair -> pair")
	p.replace("sluice.toml", testConfig+fmt.Sprintf(route, "new"))
	p.sluice("reload").expect(t, 0)
	d.send("factory/b", false)
	d.gets("new")
	p.await("the counts", func(s daemon.Status) bool { return s.Routes[0].Received == 2 && s.Routes[0].Sent == 1 })
	p.sluice("explain", "factory/a").expect(t, 0, "-> route pair")

	p.replace("sluice.toml", testConfig)
	p.sluice("reload").expect(t, 0)
	p.sluice("status").expect(t, 0, "route pair was removed from the Stream telemetry")
	p.sluice("streams", "release", "telemetry", "--yes").expect(t, 0)
	if s := p.status(); len(s.Routes)+len(s.Problems) > 0 {
		t.Errorf("%+v, %q", s.Routes, s.Problems)
	}
}

func TestRoutesCrossNamespacesAndRequeueDeadLetters(t *testing.T) {
	const config = `
[namespaces.office]
[queues.jobs]
filters = ["jobs/#"]
[queues.failed]
[queues.print]
namespace = "office"
[routes.labels]
from_queue = "jobs"
where = %q
to_queue = "print"
to_namespace = "office"
dead_letter = "failed"
[routes.latest]
from = ["jobs/#"]
to = "last"
to_namespace = "office"
retain = true
`
	p := newPlant(t, fmt.Sprintf(config, "json.ok"), nil)
	p.sluice("pub", "jobs/1", "plain").expect(t, 0)
	p.sluice("tables", "rows", "--namespace", "office").expect(t, 0, "last", "plain")
	p.awaitDeadLetter()
	p.sluice("routes").expect(t, 0, "labels has dead letters in queue failed; the last failed at where: the payload is not JSON")

	p.replace("sluice.toml", testConfig+fmt.Sprintf(config, "true"))
	p.sluice("reload").expect(t, 0)
	p.sluice("queues", "requeue", "failed", "--yes").expect(t, 0)
	p.await("the job", func(s daemon.Status) bool { return s.Routes[0].Sent == 1 })
	p.sluice("queues", "peek", "print", "--namespace", "office").expect(t, 0, "jobs/1", "plain")
}

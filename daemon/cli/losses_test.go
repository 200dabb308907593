package cli

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func (p *plant) restart() {
	p.Helper()
	p.stop().expect(p.T, 0)
	p.start()
}

func (p *plant) awaitProblem(text string) {
	p.Helper()
	p.await("the problem "+text, func(s daemon.Status) bool { return strings.Contains(strings.Join(s.Problems, "\n"), text) })
}

func TestALossIsAProblemAcrossRestartsUntilItIsAcknowledged(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[queues.jobs]\nfilters = ['jobs/#']\nmax_age = '1ms'\n", nil)
	p.sluice("status", "--check").expect(t, 0, "no problems")
	p.sluice("losses").expect(t, 0, "no message is counted")
	p.sluice("losses", "ack").expect(t, 0, "nothing to acknowledge")
	p.connect("", nil).send("jobs/1", false)
	p.awaitProblem("queue jobs: 1 message lost because time ran out before delivery")
	must(t, wait.Until("the ledger to have it", func() error {
		if !strings.Contains(p.sluice("tail", "--stream", "sluice.ledger", "--no-follow").stdout, "events/loss") {
			return errors.New("it has not")
		}
		return nil
	}))

	p.restart()
	p.sluice("status").expect(t, 0, "queue jobs  lost     expired  1         1")
	p.sluice("status", "--check").expect(t, 1, "the gateway has 1 problem")
	var status daemon.Status
	must(t, json.Unmarshal([]byte(p.sluice("status", "--check", "--json").expect(t, 1).stdout), &status))
	p.sluice("losses").expect(t, 0, "queue jobs  lost", "raise max_age")
	p.sluice("losses", "ack").expect(t, 1, "add --yes")
	p.sluice("status", "--check").expect(t, 1)
	p.sluice("losses", "ack", "--yes").expect(t, 0, "queue jobs", "the counts are kept")

	p.restart()
	p.sluice("status", "--check").expect(t, 0, "no problems", "queue jobs  lost     expired  1         0")
	p.sluice("tail", "--stream", "sluice.ledger", "--no-follow").expect(t, 0, "events/loss", "an operator acknowledged losses")
	p.connect("", nil).send("jobs/2", false)
	p.awaitProblem("queue jobs: 1 message lost")
	p.stop().expect(t, 0)
	p.sluice("status", "--check").expect(t, 1)
}

func TestADeadLetterIsSetAsideAndAPurgeIsNoProblem(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[queues.jobs]\nfilters = ['jobs/#']\nmax_age = '1ms'\ndead_letter = 'dead'\n[queues.dead]\n", nil)
	p.connect("", nil).send("jobs/1", false)
	p.awaitProblem("queue jobs: 1 message set aside because time ran out")
	p.sluice("losses", "ack", "--yes").expect(t, 0)
	p.sluice("queues", "purge", "dead", "--yes").expect(t, 0)
	p.sluice("status", "--check").expect(t, 0, "queue dead  lost       discarded  1")
}

func TestALostStateFileNeitherEndsAProblemNorBringsOneBack(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[queues.jobs]\nfilters = ['jobs/#']\nmax_age = '1ms'\n", nil)
	loseState := func() {
		p.stop().expect(t, 0)
		must(t, os.WriteFile(p.path("data/state.db"), make([]byte, 32<<10), 0o600))
		p.start()
	}
	d := p.connect("", nil)
	d.send("jobs/1", false)
	p.awaitProblem("queue jobs: 1 message lost")
	p.stop().expect(t, 0)
	p.write("sluice.toml", testConfig+"[queues.jobs]\nfilters = ['jobs/#']\n") // or the job, whose end is in the state, would expire again
	p.start()
	loseState()
	p.sluice("status", "--check").expect(t, 1, "queue jobs: 1 message lost")
	p.sluice("losses", "ack", "--yes").expect(t, 0)
	loseState()
	p.sluice("status", "--check").expect(t, 0)
	p.sluice("losses").expect(t, 0, "queue jobs", "MORE MAY BE UNCOUNTED", "the state file was damaged")
}

func TestADenialIsAProblemOnlyWhileItGoesOn(t *testing.T) {
	t.Parallel()
	p := guardedPlant(t)
	spy := p.connect("spy", nil)
	for range 3 {
		spy.send(secretTopic, false)
	}
	p.sluice("status", "--check").expect(t, 1, "publishers: messages are being refused because an account lacked the right")
	p.restart()
	p.sluice("status", "--check").expect(t, 0, "publishers  refused  denied  3")
}

func TestWhatAMistypedACLWithholdsShowsWhileTheClientIsAway(t *testing.T) {
	t.Parallel()
	p := guardedPlant(t)
	away := p.connect("spy", persistent("panel"))
	away.subscribe("factory/#")
	must(t, away.client.Disconnect(&paho.Disconnect{}))
	p.await("it is away", func(s daemon.Status) bool { return s.MQTT.OfflineSessions == 1 })
	boss := p.connect("boss", nil)
	boss.send(openTopic, false)
	boss.send(openTopic, false)

	const problem = `the session "panel" holds 2 messages that its account may not read`
	p.replace("acl", strings.Replace(rights, "b-open", "b-opne", 1))
	p.awaitProblem(problem)
	p.restart()
	p.awaitProblem(problem)
	p.replace("acl", rights)
	p.await("the problem ends", func(s daemon.Status) bool { return len(s.Problems) == 0 })
	p.connect("spy", persistent("panel")).gets(openTopic, openTopic)
}

func TestARouteWhoseStateIsFullIsAProblem(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[routes.once]\nfrom = ['in/#']\nto = 'out'\nmax_state = '4KiB'\nstage = [{deduplicate = {by = 'topic', window = '1h'}}]\n", nil)
	d := p.connect("", nil)
	for _, letter := range "abcdefghijklmnopqrstuvwxyz" {
		d.send("in/"+string(letter), false)
	}
	p.awaitProblem("the state of route once is full")
}

func TestABridgeThatIsDownIsOneProblem(t *testing.T) {
	t.Parallel()
	hall := newPlant(t, "", nil)
	hall.stop().expect(t, 0)
	p := newPlant(t, "[bridges.hall]\nurl = 'tcp://"+hall.address+"'\n[[bridges.hall.subscribe]]\nfilter = 'hall/#'\n", nil)
	p.awaitProblem("bridge hall is down")
	if problems := p.status().Problems; len(problems) != 1 {
		t.Errorf("the problems are %q", problems)
	}
}

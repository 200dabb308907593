//go:build system

package system

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	rightsConfig = ownerPasswords + "acl_file = 'acl'\n"
	rightsGood   = "topic readwrite #\nuser mes\ntopic readwrite orders\ntopic readwrite alarms\n"
	rightsTypo   = "topic readwrite #\nuser mes\ntopic readwrite ordres\ntopic readwrite alarms\n"
)

var rightsLogin = accessLogin{account: "mes", id: "mes", persistent: true}

// startRightsDaemon leaves rightsLogin offline with these subscriptions.
func startRightsDaemon(t *testing.T, toml string, filters ...string) *sluice.Daemon {
	t.Helper()
	daemon := newDaemon(t, sluice.Options{TOML: rightsConfig + toml})
	accessAccounts(t, daemon, "mes")
	accessWrite(t, daemon, "acl", rightsGood)
	must(t, daemon.Start())
	rightsLogin.connect(t, daemon).subscribe(filters...).leave(daemon)
	return daemon
}

func rightsSet(t *testing.T, daemon *sluice.Daemon, acl string) {
	t.Helper()
	accessWrite(t, daemon, "acl", acl)
	accessRun(t, daemon, "reload")
}

func TestMistypedACLLosesNoWaitingMessage(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"connected": false, "through a restart": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			daemon := startRightsDaemon(t, "", "orders", "alarms")
			accessRun(t, daemon, "pub", "orders", "one")
			accessRun(t, daemon, "pub", "orders", "two")
			accessRun(t, daemon, "pub", "alarms", "still allowed")
			rightsSet(t, daemon, rightsTypo)
			mes := rightsLogin.connect(t, daemon)
			mes.want("still allowed")
			if restart {
				must(t, daemon.Stop())
				must(t, daemon.Start())
				mes = rightsLogin.connect(t, daemon)
			}
			rightsSet(t, daemon, rightsGood)
			accessRun(t, daemon, "pub", "orders", "three")
			var orders []string
			for !slices.Contains(orders, "three") {
				if p := mes.next(); p.Topic == "orders" { // the alarm may come again after the restart
					orders = append(orders, string(p.Payload))
				}
			}
			if !slices.Equal(orders, []string{"one", "two", "three"}) {
				t.Errorf("got %q", orders)
			}
		})
	}
}

func TestWithheldMessagesAreAProblemUntilDiscarded(t *testing.T) {
	t.Parallel()
	daemon := startRightsDaemon(t, "", "orders", "alarms")
	accessRun(t, daemon, "pub", "orders", "no longer its business")
	rightsSet(t, daemon, rightsTypo)
	mes := rightsLogin.connect(t, daemon)
	awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem("1 message", "sluice sessions discard") })
	accessRun(t, daemon, "sessions", "discard", "mes", "--yes")
	awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem("sluice sessions discard") })
	rightsSet(t, daemon, rightsGood)
	accessRun(t, daemon, "pub", "orders", "new")
	mes.want("new")
}

func TestEmptiedACLCostsAConsumerNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"queue", "stream"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			daemon := startRightsDaemon(t, "[queues.orders]\nfilters = ['orders']\n[streams.orders]\nfilters = ['orders']", "$"+kind+"/orders")
			for i := range 2 {
				accessRun(t, daemon, "pub", "orders", strconv.Itoa(i))
			}
			rightsSet(t, daemon, "")
			mes := rightsLogin.connect(t, daemon).subscribe("a round trip")
			rightsSet(t, daemon, rightsGood)
			accessRun(t, daemon, "pub", "orders", "2")
			mes.want("0", "1", "2")
		})
	}
}

func TestSessionOutlastsMistakesInAccountsAndLimits(t *testing.T) {
	t.Parallel()
	daemon := startRightsDaemon(t, "", "orders", "orders/#")
	accessRun(t, daemon, "pub", "orders", "one")
	passwords, err := os.ReadFile(filepath.Join(filepath.Dir(daemon.Config), "passwd"))
	must(t, err)
	configure := func(toml string) {
		t.Helper()
		must(t, daemon.Configure(toml))
		accessRun(t, daemon, "reload")
	}

	accessWrite(t, daemon, "passwd", "")
	accessRun(t, daemon, "reload")
	rightsLogin.wantRefused(t, daemon)
	accessWrite(t, daemon, "passwd", string(passwords))
	configure("") // which makes the client anonymous
	rightsLogin.wantRefused(t, daemon)
	configure(rightsConfig + "[namespaces.other]\n[accounts.mes]\nnamespace = 'other'")
	rightsLogin.connect(t, daemon).leave(daemon)

	for _, toml := range []string{rightsConfig + "[limits]\nmax_topic_length = 4", rightsConfig} {
		must(t, daemon.Stop())
		must(t, daemon.Configure(toml))
		must(t, daemon.Start())
	}
	accessRun(t, daemon, "pub", "orders", "two")
	rightsLogin.connect(t, daemon).want("one", "two")
}

func TestEmptiedPasswordFileDeletesNoDurableQueue(t *testing.T) {
	t.Parallel()
	addr, listener := listenerTable(t, "amqp")
	daemon := startOwnerDaemon(t, listener+ownerPasswords, "mes")
	channel := amqpChannel(t, "mes:secret@"+addr)
	_, err := channel.QueueDeclare("orders", true, true, false, false, nil)
	must(t, err)
	deliveries, err := channel.Consume("orders", "", false, false, false, false, nil)
	must(t, err)
	must(t, channel.Publish("", "orders", false, false, amqp.Publishing{Body: []byte("one")}))
	<-deliveries

	accessWrite(t, daemon, "passwd", "")
	accessAwaitOutput(t, daemon, "no longer valid", "clients")
	accessAccounts(t, daemon, "mes")
	accessRun(t, daemon, "reload")
	deliveries, err = amqpChannel(t, "mes:secret@"+addr).Consume("orders", "", false, false, false, false, nil)
	must(t, err)
	if got := <-deliveries; string(got.Body) != "one" {
		t.Errorf("got %q", got.Body)
	}
}

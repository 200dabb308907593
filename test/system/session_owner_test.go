//go:build system

package system

import (
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const ownerPasswords = "[auth]\npassword_file = 'passwd'\n"

func startOwnerDaemon(t *testing.T, toml string, accounts ...string) *sluice.Daemon {
	t.Helper()
	daemon := newDaemon(t, sluice.Options{TOML: toml})
	accessAccounts(t, daemon, accounts...)
	must(t, daemon.Start())
	return daemon
}

func TestAnotherAccountCannotTouchASession(t *testing.T) {
	t.Parallel()
	daemon := startOwnerDaemon(t, ownerPasswords, "owner", "intruder")
	watcher := accessLogin{id: "watcher"}.connect(t, daemon).subscribe("state/#")
	intrude := func(id string) {
		t.Helper()
		for _, account := range []string{"intruder", ""} {
			accessLogin{account: account, id: id}.wantRefused(t, daemon)
			accessLogin{account: account, id: id, persistent: true}.wantRefused(t, daemon)
		}
	}

	for id, persistent := range map[string]bool{"clean": false, "persistent": true} {
		owner := accessLogin{account: "owner", id: id, persistent: persistent, will: "state/" + id}.connect(t, daemon)
		intrude(id)
		must(t, owner.publish("state/"+id, "connected, and no will came"))
		watcher.want("connected, and no will came")
	}

	away := accessLogin{account: "owner", id: "away", persistent: true}
	away.connect(t, daemon).subscribe("orders").leave(daemon)
	must(t, watcher.publish("orders", "one"))
	daemon.Kill()
	must(t, daemon.Start())
	intrude("away")
	if problem := wantProblem(t, daemon, "belongs to another account"); strings.Contains(problem, "hand-over") {
		t.Errorf("for an anonymous client, the advice is: %s", problem)
	}
	away.connect(t, daemon).want("one")
}

func TestOperatorHandsASessionOver(t *testing.T) {
	t.Parallel()
	daemon := startOwnerDaemon(t, ownerPasswords, "old", "new")
	old, renamed := accessLogin{account: "old", id: "press", persistent: true}, accessLogin{account: "new", id: "press", persistent: true}
	old.connect(t, daemon).subscribe("orders").leave(daemon)
	accessRun(t, daemon, "pub", "orders", "one")

	renamed.wantRefused(t, daemon)
	command := "sluice sessions hand-over --config " + daemon.Config + " --to=new press"
	accessAwaitOutput(t, daemon, "sluice sessions hand-over --to=new press", "clients", "press")
	awaitStatus(t, daemon, "the refusal", func(s sluice.Status) bool { return s.HasProblem(command) })
	for _, mistake := range []string{"--to=new press", "--to=nwe press --yes", "--to=new pres --yes"} {
		if _, err := daemon.Run(strings.Fields("sessions hand-over " + mistake)...); err == nil {
			t.Errorf("%s went through", mistake)
		}
	}
	renamed.wantRefused(t, daemon)

	accessRun(t, daemon, "sessions", "hand-over", "--from=old", "--to=new", "--yes")
	awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem(command) })
	must(t, daemon.Stop())
	recorded := false
	must(t, daemon.Export("sluice.ledger", func(r sluice.Record) { recorded = recorded || strings.Contains(r.Payload, "handed a session over") }))
	if !recorded {
		t.Error("the ledger does not have it")
	}
	must(t, daemon.Start())
	old.wantRefused(t, daemon)
	renamed.connect(t, daemon).want("one")
}

func TestHandOverTakesAnIDFromASquatter(t *testing.T) {
	t.Parallel()
	daemon := startOwnerDaemon(t, ownerPasswords, "owner", "squatter")
	squatter, owner := accessLogin{account: "squatter", id: "press"}, accessLogin{account: "owner", id: "press", persistent: true}
	first := squatter.connect(t, daemon)
	owner.wantRefused(t, daemon)
	accessRun(t, daemon, "sessions", "hand-over", "--to=owner", "press", "--yes")
	accessAwaitClosed(t, "the squatter", first.Done())
	squatter.wantRefused(t, daemon)
	if owner.connect(t, daemon).resumed {
		t.Error("the owner was told of a session, and so may not subscribe")
	}
}

func TestDevicesKeepTheirSessionsWhenTheyGetAccounts(t *testing.T) {
	t.Parallel()
	daemon := startOwnerDaemon(t, "", "named", "namesake", "line", "intruder")
	// Without a password file the name that a client gives counts for nothing.
	for id, name := range map[string]string{"gives-a-name": "named", "namesake": "", "press-1": ""} {
		accessLogin{account: name, id: id, persistent: true}.connect(t, daemon).subscribe("orders").leave(daemon)
	}
	accessRun(t, daemon, "pub", "orders", "one")
	must(t, daemon.Configure(ownerPasswords+"[accounts.line]\nclient_ids = ['press-*']"))
	accessRun(t, daemon, "reload")
	for id, account := range map[string]string{"gives-a-name": "named", "namesake": "namesake", "press-1": "line"} {
		accessLogin{account: "intruder", id: id, persistent: true}.wantRefused(t, daemon)
		accessLogin{account: account, id: id, persistent: true}.connect(t, daemon).want("one")
		accessLogin{id: id, persistent: true}.wantRefused(t, daemon)
	}

	squatter := accessLogin{account: "intruder", id: "press-2"}.connect(t, daemon)
	accessLogin{account: "line", id: "press-2"}.connect(t, daemon)
	accessAwaitClosed(t, "the squatter", squatter.Done())
}

func TestSessionsOfTheLastReleaseResumeForTheirOwnersOnly(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	daemon := newDaemon(t, sluice.Options{Command: []string{released}, TOML: ownerPasswords})
	accessAccounts(t, daemon, "owner", "intruder")
	must(t, daemon.Start())
	logins := []accessLogin{{account: "owner", id: "a", persistent: true}, {id: "b", persistent: true}}
	for _, login := range logins {
		login.connect(t, daemon).subscribe("orders").leave(daemon)
	}
	accessRun(t, daemon, "pub", "orders", "one")
	must(t, daemon.Stop())

	binary, err := hostBinary()
	must(t, err)
	daemon.UseBinary(binary)
	must(t, daemon.Start())
	accessRun(t, daemon, "pub", "orders", "two")
	for _, login := range logins {
		accessLogin{account: "intruder", id: login.id, persistent: true}.wantRefused(t, daemon)
		login.connect(t, daemon).want("one", "two")
	}
}

func TestAnotherAccountsClientIDGivesNoRights(t *testing.T) {
	t.Parallel()
	addr, listener := listenerTable(t, "amqp")
	daemon := newDaemon(t, sluice.Options{TOML: listener + ownerPasswords + "acl_file = 'acl'"})
	accessAccounts(t, daemon, "owner", "intruder")
	accessWrite(t, daemon, "acl", "pattern readwrite devices/%c/#\n")
	must(t, daemon.Start())
	must(t, accessLogin{account: "owner", id: "press"}.connect(t, daemon).publish("devices/press/command", "stop"))

	if (accessLogin{account: "intruder", id: "press/command"}).connect(t, daemon).publish("devices/press/command", "run") == nil {
		t.Error("an id that reaches into another's levels may write there")
	}
	for id, want := range map[string]bool{"press": false, "free": true} {
		address := url.URL{Scheme: "amqp", Host: addr, User: url.UserPassword("intruder", "secret")}
		conn, err := amqp.DialConfig(address.String(), amqp.Config{Properties: amqp.Table{"connection_name": id}})
		must(t, err)
		defer conn.Close()
		channel, err := conn.Channel()
		must(t, err)
		must(t, channel.Confirm(false))
		confirm, err := channel.PublishWithDeferredConfirm("amq.topic", "devices."+id+".command", false, false, amqp.Publishing{})
		must(t, err)
		if confirm.Wait() != want {
			t.Errorf("an AMQP client named %s: want its publish accepted = %t", id, want)
		}
	}
}

func TestAnotherAccountCannotReplaceAStaticKafkaMember(t *testing.T) {
	t.Parallel()
	addr, listener := listenerTable(t, "kafka")
	startOwnerDaemon(t, listener+ownerPasswords, "owner", "intruder")
	brokerOf := func(account string) *kgo.Broker {
		client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.SASL(plain.Auth{User: account, Pass: "secret"}.AsMechanism()))
		must(t, err)
		t.Cleanup(client.Close)
		return client.SeedBrokers()[0]
	}
	owner, intruder, instance := brokerOf("owner"), brokerOf("intruder"), new("mes-1")
	join := func(broker *kgo.Broker) error {
		out, err := (&kmsg.JoinGroupRequest{
			Group: "reports", InstanceID: instance, SessionTimeoutMillis: 300_000,
			ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}).RequestWith(t.Context(), broker)
		must(t, err)
		return kerr.ErrorForCode(out.ErrorCode)
	}
	must(t, join(owner))
	if join(intruder) == nil {
		t.Fatal("the intruder took the member's place")
	}
	left, err := (&kmsg.LeaveGroupRequest{Group: "reports", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: instance}}}).RequestWith(t.Context(), intruder)
	must(t, err)
	if left.Members[0].ErrorCode == 0 {
		t.Error("the intruder removed the member")
	}
	must(t, join(owner))
}

func TestTakingTheStartOfAClientIDCostsItsOwnerNothing(t *testing.T) {
	t.Parallel()
	daemon := newDaemon(t, sluice.Options{TOML: ownerPasswords + "acl_file = 'acl'\n[accounts.listed]\nclient_ids = ['line/oven']"})
	accessAccounts(t, daemon, "owner", "listed", "intruder")
	accessWrite(t, daemon, "acl", "pattern readwrite devices/%c/#\n")
	must(t, daemon.Start())
	owner := accessLogin{account: "owner", id: "line/press", persistent: true}
	owner.connect(t, daemon).subscribe("devices/line/press/#").leave(daemon)

	accessLogin{account: "intruder", id: "line", persistent: true}.connect(t, daemon)
	accessRun(t, daemon, "pub", "devices/line/press/order", "one")
	daemon.Kill()
	must(t, daemon.Start())
	press := owner.connect(t, daemon)
	must(t, press.publish("devices/line/press/state", "two"))
	press.want("one", "two")
	must(t, accessLogin{account: "listed", id: "line/oven"}.connect(t, daemon).publish("devices/line/oven/state", "on"))

	err := accessLogin{account: "owner", id: "line/saw"}.connect(t, daemon).publish("devices/line/saw/state", "on")
	if err == nil {
		t.Fatal("a later id within another account's may write there")
	}
}

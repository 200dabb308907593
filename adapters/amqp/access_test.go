package amqp

import (
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/queue"
)

func (r *rig) setPolicy(hash passwd.Hash, rights string) {
	file, err := acl.Parse(rights, lines.Check)
	must(r.t, err)
	r.gate.SetPolicy(&access.Policy{
		Passwords: map[string]passwd.Hash{"boss": hash, "ann": hash, "tenant": hash}, ACL: file,
		Accounts: map[string]access.Account{"tenant": {Namespace: "other"}},
	})
	r.server.Recheck()
}

const bossRights = "user boss\ntopic #\ntopic $queue/#\ntopic $amqp/#\ntopic write $reply/#\n"

func TestRightsHoldForEveryMethod(t *testing.T) {
	r, hash := start(t), passwd.New([]byte("pw"))
	r.setPolicy(hash, bossRights+"user ann\ntopic read public/#\ntopic read $queue/mixed\ntopic write $queue/inbox\n")
	boss, ann := open(t, r.dial("boss:pw")), open(t, r.dial("ann:pw"))
	must(t, boss.ExchangeDeclare("x", kindFanout, true, false, false, false, nil))
	boss.declare("secret")
	boss.declare("mixed", "amq.topic", "#")
	own := ann.declare("", "amq.topic", "public.#")
	for _, do := range []func(*peer){
		func(p *peer) { _ = p.Publish("amq.topic", "public.a", false, false, client.Publishing{}) },
		func(p *peer) { _ = p.Publish("", "secret", false, false, client.Publishing{}) },
		func(p *peer) { _, _, _ = p.Get("inbox", true) },
		func(p *peer) { _, _ = p.Consume("secret", "", false, false, false, false, nil) },
		func(p *peer) { _, _ = p.QueueDeclarePassive("secret", true, false, false, false, nil) },
		func(p *peer) { _, _ = p.QueueDeclare("squatted", false, false, true, false, nil) },
		func(p *peer) { _, _ = p.QueuePurge("mixed", false) },
		func(p *peer) { _, _ = p.QueueDelete("mixed", false, false, false) },
		func(p *peer) { _ = p.QueueUnbind("mixed", "#", "amq.topic", nil) },
		func(p *peer) { _ = p.QueueBind("mixed", "public.a", "amq.topic", false, nil) },
		func(p *peer) { _ = p.QueueBind(own, "#.a", "amq.topic", false, nil) },
		func(p *peer) { _ = p.QueueBind(own, "", "x", false, nil) },
		func(p *peer) { _ = p.ExchangeDeclare("y", kindTopic, true, false, false, false, nil) },
		func(p *peer) { _ = p.ExchangeDelete("x", false, false) },
	} {
		ann.send("", ann.declare("inbox"), "allowed")
		ann.refused(codeAccess, do)
	}
	boss.send("amq.topic", "hidden.a", "hidden")
	boss.send("amq.topic", "public.a", "public")
	boss.send("", own, "reply")
	want(t, "mixed", ann.drain("mixed"), "public")
	want(t, "own", ann.drain(own), "public reply")

	cancels := ann.NotifyCancel(make(chan string, 1))
	ann.consume("mixed", 0)
	r.setPolicy(hash, bossRights+"user ann\ntopic read public/#\n")
	boss.send("amq.topic", "public.a", "too late")
	want(t, "cancelled", receive(t, cancels), "mixed")

	closed := ann.conn.NotifyClose(make(chan *client.Error, 1))
	r.setPolicy(passwd.New([]byte("changed")), bossRights)
	wantCode(t, receive(t, closed), codeForced)
}

func TestAVhostIsTheAccountsNamespace(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxClients = func(string) int { return 2 } })
	other := r.AddNamespace("other")
	r.gate.Add(other.Namespace)
	other.AllowQueues(queue.Options{MaxBytes: 8 << 20, MaxInFlight: 10}, 2)
	r.setPolicy(passwd.New([]byte("pw")), bossRights+"user tenant\ntopic #\ntopic $queue/#\n")
	boss, tenant := open(t, r.dial("boss:pw")), open(t, r.dial("tenant:pw"))
	must(t, boss.ExchangeDeclare("x", kindFanout, true, false, false, false, nil))
	tenant.refused(codeNotFound, func(p *peer) { _ = p.ExchangeDeclarePassive("x", kindFanout, true, false, false, false, nil) })
	boss.declare("q", "amq.topic", "#")
	tenant.declare("q", "amq.topic", "#")
	tenant.send("amq.topic", "a", "routed")
	tenant.send("", "q", "direct")
	want(t, "both", boss.drain("q")+"|"+tenant.drain("q"), "|routed direct")

	_, err := r.try("tenant:pw", "other")
	must(t, err)
	for _, bad := range [][2]string{{"boss:pw", "other"}, {"tenant:pw", "default"}, {"tenant:pw", "other"}, {"guest:guest", ""}} {
		if _, err := r.try(bad[0], bad[1]); err == nil {
			t.Errorf("%s got into %q", bad[0], bad[1])
		}
	}
	r.Until("the refusals are counted", func() bool { return r.server.Stats().Refused == 4 })
	want(t, "first client", r.server.Clients()[0].Account, "boss")
}

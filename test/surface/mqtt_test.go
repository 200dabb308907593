package surface

import (
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A device is an MQTT 5 client.
type device struct {
	g       *gateway
	client  *paho.Client
	connack *paho.Connack
	got     chan *paho.Publish
}

// connect logs in to an account, whose password is its name, or to none.
func (g *gateway) connect(account string, edits ...func(*paho.Connect)) *device {
	g.Helper()
	conn, err := net.Dial("tcp", g.daemon.Addr)
	must(g.T, err)
	g.Cleanup(func() { _ = conn.Close() })
	d := &device{g: g, got: make(chan *paho.Publish, 1000)}
	d.client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), PacketTimeout: time.Minute,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			d.got <- r.Packet
			return true, nil
		}},
	})
	connect := &paho.Connect{
		CleanStart: true, Username: account, UsernameFlag: account != "", Password: []byte(account), PasswordFlag: account != "",
		Properties: &paho.ConnectProperties{RequestProblemInfo: true, User: properties("sluice-namespace", "", "sluice-account", "")},
	}
	for _, edit := range edits {
		edit(connect)
	}
	d.connack, err = d.client.Connect(g.Context(), connect)
	must(g.T, err)
	return d
}

func properties(pairs ...string) (user paho.UserProperties) {
	for i := 0; i < len(pairs); i += 2 {
		user.Add(pairs[i], pairs[i+1])
	}
	return user
}

func (g *gateway) addProperties(what string, user paho.UserProperties) {
	for _, p := range user {
		g.protocols.addIf(strings.Contains(p.Key, "sluice-"), "%s: property %s", what, p.Key)
	}
}

// send returns the reason code of a publish, with 0 for any success.
func (d *device) send(p *paho.Publish) byte {
	d.g.Helper()
	p.QoS = max(p.QoS, 1)
	ack, err := d.client.Publish(d.g.Context(), p)
	if ack == nil {
		d.g.Fatalf("publishing to %s: %v", p.Topic, err)
	}
	if ack.Properties != nil {
		if outcome := ack.Properties.User.Get("sluice-outcome"); outcome != "" {
			d.g.protocols.add("PUBACK: property sluice-outcome is %s", outcome)
		}
	}
	if ack.ReasonCode < 0x80 {
		return 0
	}
	return ack.ReasonCode
}

func (d *device) publish(topic, payload string, pairs ...string) byte {
	d.g.Helper()
	return d.send(&paho.Publish{Topic: topic, Payload: []byte(payload), Properties: &paho.PublishProperties{User: properties(pairs...)}})
}

// answers notes the reason code of a publish.
func (d *device) answers(what, topic, payload string, pairs ...string) {
	d.g.Helper()
	d.g.protocols.add("PUBLISH %s: reason 0x%02x", what, d.publish(topic, payload, pairs...))
}

// subscribe reports whether the subscription was granted.
func (d *device) subscribe(filter string, pairs ...string) bool {
	d.g.Helper()
	ack, err := d.client.Subscribe(d.g.Context(), &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}, Properties: &paho.SubscribeProperties{User: properties(pairs...)},
	})
	if ack == nil {
		d.g.Fatalf("subscribing to %s: %v", filter, err)
	}
	if ack.Properties != nil {
		d.g.addProperties("SUBACK", ack.Properties.User)
	}
	return err == nil
}

func (d *device) mustSubscribe(filter string, pairs ...string) *device {
	d.g.Helper()
	if !d.subscribe(filter, pairs...) {
		d.g.Fatalf("%s %v was refused", filter, pairs)
	}
	return d
}

// next waits for a delivery, and notes it as coming from a kind of filter.
func (d *device) next(from string) *paho.Publish {
	d.g.Helper()
	select {
	case p := <-d.got:
		d.g.protocols.add("SUBSCRIBE %s: delivers", from)
		d.g.addProperties("SUBSCRIBE "+from, p.Properties.User)
		return p
	case <-time.After(wait.Timeout):
		d.g.Fatalf("nothing came from %s", from)
		return nil
	}
}

func (d *device) leave() { must(d.g.T, d.client.Disconnect(&paho.Disconnect{})) }

// everything is a message with all that one can have.
func everything(topic, payload string) *paho.Publish {
	return &paho.Publish{Topic: topic, Payload: []byte(payload), Properties: &paho.PublishProperties{
		ContentType: "text/plain", ResponseTopic: "replies", CorrelationData: []byte("c"),
		User: properties("sluice-key", "k", "sluice-tag", "t", "unit", "bar"),
	}}
}

func useMQTT(g *gateway) {
	d := g.connect("", func(c *paho.Connect) { c.ClientID = "press" })
	g.addProperties("CONNACK", d.connack.Properties.User)
	plain, shared := g.connect("").mustSubscribe("factory/#"), g.connect("").mustSubscribe("$share/group/factory/#")
	retained := everything("factory/temp", "71.5")
	retained.Retain = true
	d.send(retained)
	plain.next("FILTER")
	shared.next("$share/GROUP/FILTER")
	g.connect("").mustSubscribe("$table/state").next("$table/NAME")
	g.connect("").mustSubscribe("$table/state/factory/+").next("$table/NAME/FILTER")
	d.send(everything("parts/a", "1"))
	g.connect("packer").send(everything("box", "1"))

	// A delivery that is not retained follows those that are.
	figures := g.connect("").mustSubscribe("$SYS/broker/#").mustSubscribe("end")
	d.publish("end", "")
	for p := figures.next("$SYS/broker/#"); p.Topic != "end"; p = figures.next("$SYS/broker/#") {
		g.protocols.add("SUBSCRIBE %s: delivers", p.Topic)
	}

	d.answers("$SYS/", "$SYS/mine", "")
	d.answers("$batch", "$batch", `[{"topic": "a"}]`)
	d.answers("$batch, not a batch", "$batch", "text")
	for field, value := range map[string]string{
		"payload": `"a"`, "payload_base64": `"AA=="`, "key": `"k"`, "tags": `["t"]`, "headers": `[["a", "b"]]`, "content_type": `"a/b"`,
		"reply_to": `"r"`, "correlation": `"c"`, "correlation_base64": `"AA=="`, "expiry_seconds": "5", "retain": "false",
	} {
		with := func(value string) byte {
			return d.publish("$batch", fmt.Sprintf(`[{"topic": "a", %q: %s}]`, field, value))
		}
		g.protocols.addIf(with(value) == 0 && with("{}") != 0, "PUBLISH $batch: field %s", field)
	}
}

func useQueues(g *gateway) {
	d := g.connect("").mustSubscribe("$queue/jobs", "sluice-ack", "manual")
	d.answers("$queue/NAME", "$queue/jobs", "first")
	d.answers("$queue/NAME, no such Queue", "$queue/none", "")
	for _, command := range []string{"$nack", "$reject", "$ack"} {
		if command == "$ack" {
			d.send(everything("jobs/a", "second"))
		}
		receipt := d.next("$queue/NAME").Properties.User.Get("sluice-receipt")
		d.answers(command+"/RECEIPT", command+"/"+receipt, "")
		d.answers(command+"/RECEIPT, unknown", command+"/unknown", "")
	}
	d.leave()
	g.addHeaders("a Queue's dead letter", g.awaitMessages(g.daemon, 1, "queues", "peek", "dead"))

	d = g.connect("").mustSubscribe("$queue/made/made/#", "sluice-ack", "manual")
	d.publish("made/a", "")
	d.publish("$reject/"+d.next("$queue/NAME/FILTER").Properties.User.Get("sluice-receipt"), "")
	d.leave()
	g.connect("").send(everything("jobs/b", "waiting"))
}

func useStreams(g *gateway) {
	g.connect("").mustSubscribe("$stream/telemetry", "stream-offset", "earliest", "sluice-ack", "manual").next("$stream/NAME")
	g.connect("").mustSubscribe("$stream/telemetry/factory/+", "sluice-offset", "0").next("$stream/NAME/FILTER")
	for name, values := range map[string][]string{
		"stream-offset": {"earliest", "latest", "1"}, "sluice-shard": {"0"}, "sluice-offset": {"0"}, "sluice-position": {"0"},
		"sluice-commit": {"manual", "auto"}, "sluice-ack": {"manual", "puback"}, "sluice-prefetch": {"1", "1000"},
	} {
		// A property that is not known might be ignored, so a bad value must be refused too.
		granted := func(value string) bool {
			d, terms := g.connect(""), []string{name, value}
			defer d.leave()
			if name == "sluice-commit" {
				terms = append(terms, "sluice-group", "mes")
			}
			return d.subscribe("$stream/orders", terms...)
		}
		for _, value := range values {
			g.protocols.addIf(granted(value) && !granted("bad"), "SUBSCRIBE: takes property %s as %s", name, value)
		}
	}

	d := g.connect("")
	for _, command := range []string{"$seek", "$commit"} {
		terms := []string{"sluice-group", "reports", "sluice-shard", "0", "sluice-offset", "0"}
		d.answers(command+"/STREAM", command+"/telemetry", "", terms...)
		d.answers(command+"/STREAM, no such Stream", command+"/none", "", terms...)
	}
	d.answers("$commit/STREAM, another sluice-epoch", "$commit/telemetry", "", "sluice-group", "reports", "sluice-offset", "1", "sluice-epoch", "0123456789abcdef")
	d.answers("$seek/STREAM with stream-offset", "$seek/telemetry", "", "sluice-group", "reports", "stream-offset", "earliest")
	d.mustSubscribe("$stream/telemetry", "sluice-group", "reports").next("$stream/NAME with sluice-group")
	d.leave()
}

func useTransactions(g *gateway) {
	d := g.connect("")
	for _, id := range []string{"done", "undone", "open"} {
		d.answers("$txn/prepare/PRODUCER/ID", "$txn/prepare/mes/"+id, `[{"topic": "a"}]`)
	}
	d.answers("$txn/commit/PRODUCER/ID", "$txn/commit/mes/done", "")
	d.answers("$txn/rollback/PRODUCER/ID", "$txn/rollback/mes/undone", "")
	d.answers("$txn/rollback/PRODUCER/ID, committed", "$txn/rollback/mes/done", "")
	d.answers("$txn/commit/PRODUCER/ID, rolled back", "$txn/commit/mes/undone", "")
	d.answers("$txn/commit/PRODUCER/ID, unknown", "$txn/commit/mes/none", "")
	d.leave()
	g.connect("").mustSubscribe("$txn/check/mes").next("$txn/check/PRODUCER")
}

// useRights finds that a line of testdata/acl counts, by what would happen without it.
func useRights(g *gateway) {
	may := func(filter string, pairs ...string) bool {
		d := g.connect("reader")
		defer d.leave()
		return d.subscribe(filter, pairs...)
	}
	g.protocols.addIf(may("$queue/jobs", "sluice-ack", "manual") && !may("$queue/dead"), "ACL: $queue/NAME")
	g.protocols.addIf(may("$stream/telemetry", "sluice-group", "reports") && !may("$stream/telemetry", "sluice-group", "other"), "ACL: $group/NAME")
	g.protocols.addIf(may("$stream/telemetry") && !may("$stream/parts"), "ACL: $stream/NAME")
	g.protocols.addIf(!may("$table/state"), "ACL: $table/NAME")
}

func persistent(id string) func(*paho.Connect) {
	return func(c *paho.Connect) {
		c.ClientID, c.CleanStart, c.Properties.SessionExpiryInterval = id, false, new(^uint32(0))
		c.WillMessage = &paho.WillMessage{Topic: "wills", Payload: []byte(id), QoS: 1}
		c.WillProperties = &paho.WillProperties{WillDelayInterval: new(uint32(1 << 30))}
	}
}

// useSessions leaves sessions with every kind of subscription, and a message that waits for one.
func useSessions(g *gateway) {
	d := g.connect("", persistent("hmi"))
	_, err := d.client.Subscribe(g.Context(), &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{
			{Topic: "screens/#", QoS: 2, NoLocal: true, RetainAsPublished: true}, {Topic: "$share/group/turns", QoS: 1}, {Topic: "$table/state", QoS: 1, RetainHandling: 2},
		},
		Properties: &paho.SubscribeProperties{SubscriptionIdentifier: new(7)},
	})
	must(g.T, err)
	d.mustSubscribe("$stream/orders", "sluice-group", "mes", "sluice-commit", "manual", "stream-offset", "earliest")
	d.mustSubscribe("$stream/orders/orders/a", "sluice-shard", "0", "sluice-offset", "0", "sluice-ack", "manual", "sluice-prefetch", "5")
	d.mustSubscribe("$stream/orders/orders/b", "stream-offset", "1")
	d.mustSubscribe("$stream/orders/orders/c", "sluice-position", "0")
	g.connect("").publish("turns", "acked")
	d.next("$share/GROUP/FILTER")
	g.await("the ack", func(s sluice.Status) bool { return s.MQTT.Waiting == 0 })
	d.send(&paho.Publish{Topic: "once", QoS: 2})
	d.leave()

	g.connect("reader", persistent("panel")).mustSubscribe("factory/#").leave()
	g.connect("").publish("screens/a", "waiting")
}

func useRoutes(g *gateway) {
	d := g.connect("")
	for _, m := range [][2]string{{"readings", "60"}, {"readings", "unreadable"}, {"scans", "S-17"}, {"press/force", "48"}} {
		d.publish(m[0], m[1], "sluice-key", "7")
	}
	g.addHeaders("a route's result", g.awaitMessages(g.daemon, 2, tail("results")...))
	g.addHeaders("a route's dead letter", g.awaitMessages(g.daemon, 1, tail("routes.dead")...))
}

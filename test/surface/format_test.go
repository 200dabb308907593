package surface

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// testdata/format1-sessions.zip has what the two folders in daemon/cli/testdata lack. The first
// release wrote it and was then killed. It is never made again.
func TestFormat1OpensWholeAfterAKill(t *testing.T) {
	t.Parallel()
	g := &gateway{T: t, protocols: list{}}
	text, err := os.ReadFile("testdata/format1-sessions.toml")
	must(t, err)
	amqpAddr, err := loopback.Addr()
	must(t, err)
	g.daemon = g.newDaemon("line-1", strings.NewReplacer("REMOTE", deadEnd(t), "AMQP", amqpAddr).Replace(string(text)))
	folder, err := zip.OpenReader("testdata/format1-sessions.zip")
	must(t, err)
	defer folder.Close()
	must(t, os.CopyFS(g.path(""), folder))
	g.do("verify")
	must(t, g.daemon.Start())

	g.awaitEvent("unclean_stop", "")
	g.await("the mysql engine's buffer", func(s sluice.Status) bool { return s.Database.Waiting == 1 })
	status, err := g.daemon.Status()
	must(t, err)
	g.equal("set aside, after one of two was discarded", status.Uplinks[0].Forwards[0].SetAside, 1)
	g.equal("jobs and dead, after a requeue", []int{status.Queued("jobs"), status.Queued("dead")}, []int{1, 0})
	keptWillAndPacketID(g)
	keptSubscriptions(g)
	keptExchange(g, amqpAddr)
	if log, _ := os.ReadFile(g.daemon.Log); strings.Contains(string(log), "event=repair") || strings.Contains(string(log), "event=gap") {
		t.Errorf("%s", log)
	}
	must(t, g.daemon.Stop())
	must(t, sluice.SegmentsKept(folder, g.path("")))
}

func (g *gateway) equal(what string, got, want any) {
	g.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		g.Fatalf("%s (-want +got):\n%s%s", what, diff, promise)
	}
}

// sendOnce publishes at QoS 2 under the packet identifier 300, and holds back the PUBREL.
func sendOnce(g *gateway) {
	conn, err := net.Dial("tcp", g.daemon.Addr)
	must(g.T, err)
	defer conn.Close()
	connect := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "plc", Properties: &packets.Properties{SessionExpiryInterval: new(^uint32(0))},
	}
	for _, p := range []packets.Packet{connect, &packets.Publish{Topic: "once", Payload: []byte("once"), QoS: 2, PacketID: 300, Properties: &packets.Properties{}}} {
		_, err := p.WriteTo(conn)
		must(g.T, err)
		_, err = packets.ReadPacket(conn)
		must(g.T, err)
	}
}

// One client was connected with a will, and another had yet to send a PUBREL.
func keptWillAndPacketID(g *gateway) {
	g.awaitMessages(g.daemon, 2, tail("seen")...)
	sendOnce(g)
	g.equal("the Stream", g.awaitMessages(g.daemon, 2, tail("seen")...), []message{{Topic: "once", Payload: "once"}, {Topic: "wills", Payload: "gone"}})
}

// The session's first message had waited so long that it was copied to the second Shard.
func keptSubscriptions(g *gateway) {
	var sessions []struct{ ID, Account string }
	must(g.T, json.Unmarshal([]byte(g.do("sessions", "--json")), &sessions))
	g.equal("hmi is the reader's", slices.Contains(sessions, struct{ ID, Account string }{"hmi", "reader"}), true)

	d := g.connect("reader", persistent("hmi"))
	d.publish("screens/own", "not for its sender")
	g.do("pub", "screens/new", "retained", "--retain")
	g.do("pub", "state/new", "row")
	var got []string
	for range 7 {
		p := d.next("a stored subscription")
		line := fmt.Sprintf("%s %s, QoS %d", p.Topic, p.Payload, p.QoS)
		if id := p.Properties.SubscriptionIdentifier; id != nil {
			line += fmt.Sprintf(", id %d, retain %t", *id, p.Retain)
		}
		if p.Properties.User.Get("sluice-receipt") != "" {
			line += ", with a receipt"
		}
		got = append(got, line)
	}
	slices.Sort(got)
	g.equal("the deliveries", got, []string{
		"$queue/jobs requeued, QoS 1, with a receipt", "orders/a unread, QoS 1", "orders/b grouped, QoS 1",
		"screens/new retained, QoS 1, id 7, retain true", "screens/old waiting, QoS 2, id 7, retain false",
		"state/new row, QoS 1", "turns shared, QoS 1",
	})
}

// A connection had an exclusive queue, which is not to outlast it.
func keptExchange(g *gateway, addr string) {
	conn, err := amqp.DialConfig("amqp://"+addr, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	must(g.T, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(g.T, err)
	must(g.T, ch.ExchangeDeclarePassive("inner", "fanout", true, true, true, false, nil))
	must(g.T, ch.ExchangeDeclare("inner", "fanout", true, true, true, false, nil)) // refused if it differs
	g.equal("the exclusive queue is left", strings.Contains(g.do("queues"), "brief"), false)
}

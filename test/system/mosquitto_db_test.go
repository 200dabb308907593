//go:build system

package system

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A stepClient has a persistent session in MQTT 5, and takes each step of a handshake only when told to.
type stepClient struct {
	t *testing.T
	net.Conn
	resumed bool
}

func dialSteps(t *testing.T, addr, id, user string) *stepClient {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(wait.Timeout)))
	c := &stepClient{t: t, Conn: conn}
	c.send(&packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, Username: user, UsernameFlag: user != "",
		Properties: &packets.Properties{SessionExpiryInterval: new(uint32(3600))},
	})
	ack := c.next().(*packets.Connack)
	if ack.ReasonCode != 0 {
		t.Fatalf("%s was refused with %#x", id, ack.ReasonCode)
	}
	c.resumed = ack.SessionPresent
	return c
}

func (c *stepClient) send(p packets.Packet) {
	c.t.Helper()
	var whole bytes.Buffer
	_, err := p.WriteTo(&whole)
	must(c.t, err)
	_, err = c.Write(whole.Bytes())
	must(c.t, err)
}

func (c *stepClient) next() packets.Packet {
	c.t.Helper()
	p, err := packets.ReadPacket(c)
	must(c.t, err)
	if publish, ok := p.Content.(*packets.Publish); ok {
		publish.Retain, publish.Duplicate = p.Flags&1 != 0, p.Flags&8 != 0
	}
	return p.Content
}

func (c *stepClient) subscribe(id *int, o packets.SubOptions) {
	c.t.Helper()
	c.send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{o}, Properties: &packets.Properties{SubscriptionIdentifier: id}})
	_ = c.next().(*packets.Suback)
}

// publish completes the handshake.
func (c *stepClient) publish(p packets.Publish) {
	c.t.Helper()
	p.PacketID = 1
	if p.Properties == nil {
		p.Properties = &packets.Properties{}
	}
	c.send(&p)
	if p.QoS == 0 {
		return
	}
	if _, once := c.next().(*packets.Pubrec); once {
		c.send(&packets.Pubrel{PacketID: 1})
		_ = c.next().(*packets.Pubcomp)
	}
}

// leave waits until the broker has hung up.
func (c *stepClient) leave() {
	c.send(&packets.Disconnect{})
	for {
		if _, err := packets.ReadPacket(c); err != nil {
			return
		}
	}
}

// takeUntil acknowledges and describes what comes, up to a payload. It gives the packet identifiers that the client knew before.
func (c *stepClient) takeUntil(last string) (seen []string) {
	c.t.Helper()
	fresh := map[uint16]bool{}
	for {
		switch p := c.next().(type) {
		case *packets.Pubrel:
			if !fresh[p.PacketID] {
				seen = append(seen, fmt.Sprint("release ", p.PacketID))
			}
			c.send(&packets.Pubcomp{PacketID: p.PacketID})
		case *packets.Publish:
			text, with := fmt.Sprintf("%s=%s qos %d", p.Topic, p.Payload, p.QoS), p.Properties
			if p.Retain {
				text += " retained"
			}
			if p.Duplicate {
				text += fmt.Sprint(" again as ", p.PacketID)
			}
			if with.SubscriptionIdentifier != nil {
				text += fmt.Sprint(" for ", *with.SubscriptionIdentifier)
			}
			if with.MessageExpiry != nil {
				text += fmt.Sprintf(" %v %d %s %s %x %v", 3000 < *with.MessageExpiry && *with.MessageExpiry <= 3600,
					*with.PayloadFormat, with.ContentType, with.ResponseTopic, with.CorrelationData, with.User)
			}
			seen, fresh[p.PacketID] = append(seen, text), true
			switch p.QoS {
			case 1:
				c.send(&packets.Puback{PacketID: p.PacketID})
			case 2:
				c.send(&packets.Pubrec{PacketID: p.PacketID})
			}
			if string(p.Payload) == last {
				return seen
			}
		}
	}
}

func TestMosquittoDB_UnfinishedHandshakesGoOnAsAfterARestart(t *testing.T) {
	t.Parallel()
	addr, dir := bridgeAddr(t), scratchDir(t)
	conf := "persistence true\nqueue_qos0_messages true\npersistence_location " + dir + "/"
	mosquitto := startRemote(t, addr, conf)
	rich := func() *packets.Properties {
		return &packets.Properties{
			MessageExpiry: new(uint32(3600)), PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "reply",
			CorrelationData: []byte{0, 255}, User: []packets.User{{Key: "lot", Value: "7"}, {Key: "lot", Value: "8"}},
		}
	}
	// The anonymous clients come after one with a name, which Mosquitto 2.0.11 then saves wrongly.
	mes, press, log := dialSteps(t, addr, "mes", "office"), dialSteps(t, addr, "press", ""), dialSteps(t, addr, "log", "")
	mes.subscribe(new(300), packets.SubOptions{Topic: "orders/#", QoS: 2, NoLocal: true, RetainAsPublished: true})
	log.subscribe(nil, packets.SubOptions{Topic: "readings/#", QoS: 1})
	log.leave()
	for i, payload := range []string{"released", "received", "unanswered"} {
		press.publish(packets.Publish{Topic: "orders/a", QoS: byte(2 - i/2), Payload: []byte(payload)})
		if p := mes.next().(*packets.Publish); i == 0 {
			mes.send(&packets.Pubrec{PacketID: p.PacketID})
			_ = mes.next().(*packets.Pubrel)
		}
	}
	mes.leave()
	press.publish(packets.Publish{Topic: "readings/a", Payload: []byte("unassured")})
	press.publish(packets.Publish{Topic: "orders/b", QoS: 2, Retain: true, Payload: []byte("queued"), Properties: rich()})
	unreleased := &packets.Publish{Topic: "orders/c", QoS: 2, PacketID: 9, Payload: []byte("unreleased"), Properties: &packets.Properties{}}
	press.send(unreleased)
	_ = press.next().(*packets.Pubrec)
	must(t, mosquitto.Stop())

	goOn := func(addr string) (seen []string) {
		press := dialSteps(t, addr, "press", "")
		unreleased.Duplicate = true
		press.send(unreleased)
		_ = press.next().(*packets.Pubrec)
		press.send(&packets.Pubrel{PacketID: 9})
		_ = press.next().(*packets.Pubcomp)
		for _, topic := range []string{"orders/end", "readings/end"} {
			press.publish(packets.Publish{Topic: topic, QoS: 1, Payload: []byte("end")})
		}
		mes, log, screen := dialSteps(t, addr, "mes", "office"), dialSteps(t, addr, "log", ""), dialSteps(t, addr, "screen", "")
		screen.subscribe(nil, packets.SubOptions{Topic: "orders/b", QoS: 2})
		seen = append(seen, fmt.Sprint("resumed ", press.resumed, mes.resumed, log.resumed, screen.resumed))
		return append(append(append(seen, mes.takeUntil("end")...), log.takeUntil("end")...), screen.takeUntil("queued")...)
	}
	const properties = " true 1 text/plain reply 00ff [{lot 7} {lot 8}]"
	want := []string{
		"resumed true true true false",
		"release 1", "orders/a=received qos 2 again as 2 for 300", "orders/a=unanswered qos 1 again as 3 for 300",
		"orders/b=queued qos 2 retained for 300" + properties, "orders/c=unreleased qos 2 for 300", "orders/end=end qos 1 for 300",
		"readings/a=unassured qos 0", "readings/end=end qos 1",
		"orders/b=queued qos 2 retained" + properties,
	}

	daemon := newDaemon(t, sluice.Options{TOML: "[streams.all]\nfilters = [\"#\"]"})
	_, err := daemon.Run("import", "--mosquitto-db", filepath.Join(dir, "mosquitto.db"))
	must(t, err)
	must(t, daemon.Start())
	daemon.Kill() // so that all of it must be on flash
	must(t, daemon.Start())
	wantList(t, "what Sluice sends", goOn(daemon.Addr), want)
	wantList(t, "the Stream", streamOf(t, daemon, "all"), []string{"orders/c=unreleased", "orders/end=end", "readings/end=end"})

	startRemote(t, addr, conf)
	wantList(t, "what Mosquitto sends", goOn(addr), want)
}

func TestMosquittoDB_IsImportedOnceThroughKillsAndPowerCuts(t *testing.T) {
	t.Parallel()
	random, volume, dir := seeded(t), newDisk(t, 256<<20), scratchDir(t)
	const count = 6000
	f := dbtest.File{Clients: []dbtest.Client{
		{ID: "all", Subscriptions: []dbtest.Subscription{{Filter: "m/#", QoS: 1}}},
		{ID: "even", Subscriptions: []dbtest.Subscription{{Filter: "m/#", QoS: 1}}},
		{ID: "local.up"},
	}}
	want := make([][]string, len(f.Clients))
	for i := range count {
		m := dbtest.Message{ID: uint64(i + 1), Topic: fmt.Sprint("m/", i), QoS: 1, Retain: i%10 == 0, Payload: strings.Repeat(fmt.Sprint(random.Uint64()), 40)}
		f.Messages = append(f.Messages, m)
		if m.Retain {
			f.Retained = append(f.Retained, m.ID)
		}
		for c := range f.Clients {
			if c != 1 || i%2 == 0 {
				f.Clients[c].Deliveries = append(f.Clients[c].Deliveries, dbtest.Delivery{Message: m.ID, QoS: 1})
				want[c] = append(want[c], m.Topic+"="+m.Payload)
			}
		}
	}
	source := filepath.Join(dir, "mosquitto.db")
	must(t, os.WriteFile(source, f.Bytes(), 0o600))
	daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: fmt.Sprintf(`
[streams.up]
filters = ["out/#"]
[bridges.up]
url = "tcp://%s"
client_id = "up"
forward = [{ stream = "up" }]`, bridgeAddr(t))})
	_, err := daemon.Run("import", "--mosquitto-db", source)
	must(t, err)

	staged := filepath.Join(daemon.DataDir, "mosquitto.import")
	for fault := range scaled(6, 40) {
		before, _ := os.ReadFile(daemon.Log) // which the first start makes
		must(t, daemon.Launch())
		// A start may be over in a few milliseconds, which is sooner than wait.Until looks again.
		for deadline := time.Now().Add(wait.Timeout); ; time.Sleep(time.Millisecond) {
			log, err := os.ReadFile(daemon.Log)
			must(t, errors.Join(err, daemon.Alive()))
			if log = log[len(before):]; bytes.Contains(log, []byte("importing")) || bytes.Contains(log, []byte("ready")) {
				break
			} else if time.Now().After(deadline) {
				t.Fatal("the import did not begin")
			}
		}
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond) // any moment must do
		if fault%2 == 0 {
			cutPower(t, volume, daemon)
		} else {
			daemon.Kill()
		}
	}
	must(t, daemon.Start())
	log, err := os.ReadFile(daemon.Log)
	must(t, err)
	t.Logf("%d starts resumed the import", bytes.Count(log, []byte("resumed=true")))
	if _, err := os.Stat(staged); err == nil {
		t.Error("the copy is still there")
	}

	publisher := dialSteps(t, daemon.Addr, "publisher", "")
	publisher.publish(packets.Publish{Topic: "m/end", QoS: 1, Payload: []byte("end")})
	for c, id := range []string{"all", "even"} {
		got := dialSteps(t, daemon.Addr, id, "").takeUntil("end")
		for i := range got {
			got[i] = strings.TrimSuffix(got[i], " qos 1")
		}
		wantList(t, id, got, append(want[c], "m/end=end"))
	}
	screen := dialSteps(t, daemon.Addr, "screen", "")
	screen.subscribe(nil, packets.SubOptions{Topic: "m/#"})
	retained := map[string]bool{}
	for range f.Retained {
		retained[screen.next().(*packets.Publish).Topic] = true
	}
	if len(retained) != len(f.Retained) {
		t.Errorf("%d Topics are retained", len(retained))
	}
	wantList(t, "the bridge's Stream", streamOf(t, daemon, "up"), want[2])
}

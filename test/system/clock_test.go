//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A clockedGateway runs in a guest, the only place where a test may set the clock.
type clockedGateway struct {
	t       *testing.T
	machine *guest.Guest
}

const hourInSeconds = uint32(3600)

func TestRelease_WrongAndSteppingClockCostsNothing(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	g := bootClockedGateway(t, broker)
	year := time.Now().Year()

	g.setYear(1970)
	g.start()
	// Everything here expires after an hour: this session, each message, and the Stream "recent".
	collector := g.connect("collector", nil)
	_, err := collector.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "factory/#", QoS: 1}}})
	must(t, err)
	must(t, collector.Disconnect(&paho.Disconnect{}))

	device := g.connect("device", nil)
	var sent []string
	publish := func(year int) {
		t.Helper()
		sent = append(sent, strconv.Itoa(year))
		_, err := device.Publish(t.Context(), &paho.Publish{
			Topic: "factory/year", QoS: 1, Payload: []byte(strconv.Itoa(year)), Properties: &paho.PublishProperties{MessageExpiry: new(hourInSeconds)},
		})
		must(t, err)
	}
	publish(1970)
	for i, to := range []int{year, year + 1, year - 1, 2099} {
		g.setYear(to)
		g.await("the step to be noticed", fmt.Sprintf(`[ "$(grep -c event=clock /tmp/log)" -gt %d ]`, i))
		publish(to) // on the same connection
	}

	// Kafka is first reached in 2099, and again after a restart in 1970.
	broker.Link.Restore()
	g.awaitDrained()
	inGuest(t, g.machine, "kill -9 $(cat /tmp/pid); while kill -0 $(cat /tmp/pid); do sleep 0.1; done")
	g.setYear(1970)
	g.start()
	device = g.connect("device", nil)
	publish(1970)
	g.awaitDrained()

	var inKafka []string
	must(t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		inKafka = append(inKafka, string(record.Value))
		micros, err := strconv.ParseInt(kafka.Header(record, "sluice-time"), 10, 64)
		must(t, err)
		if got := strconv.Itoa(time.UnixMicro(micros).UTC().Year()); got != string(record.Value) {
			t.Errorf("the message of %s has a sluice-time in %s", record.Value, got)
		}
		// Kafka keeps a record for a week from its timestamp, and takes none from an hour ahead.
		if age := time.Since(record.Timestamp); age > 7*24*time.Hour || age < -time.Hour {
			t.Errorf("the message of %s has the timestamp %v", record.Value, record.Timestamp)
		}
	}))
	if !slices.Equal(inKafka, sent) {
		t.Errorf("Kafka has %q, want %q", inKafka, sent)
	}
	inGuest(t, g.machine, "sluice audit --config /etc/gateway.toml")

	if n := g.status().Stream("recent").Records; int(n) != len(sent) {
		t.Errorf("the Stream with a max_age holds %d of %d records", n, len(sent))
	}
	arrived := make(chan string, len(sent))
	g.connect("collector", arrived)
	for _, want := range sent {
		select {
		case got := <-arrived:
			if got != want {
				t.Fatalf("the offline session got the message of %s, want that of %s", got, want)
			}
		case <-time.After(wait.Timeout):
			t.Fatalf("the offline session never got the message of %s", want)
		}
	}
}

func bootClockedGateway(t *testing.T, broker *kafka.Broker) clockedGateway {
	t.Helper()
	path, err := sluice.CrossBuild(scratchDir(t), "arm64")
	must(t, err)
	binary, err := os.ReadFile(path)
	must(t, err)
	machine := newGuest(t, guest.Options{Reach: []string{broker.Link.Addr()}, DataDisk: true})
	must(t, machine.Write("/usr/bin/sluice", string(binary), 0o755))
	must(t, machine.Write("/etc/gateway.toml", `
[gateway]
id = "line-1"

[mqtt]
listen = ["tcp://0.0.0.0:1883"]

[auth]
allow_anonymous = true

[streams.recent]
filters = ["factory/#"]
max_age = "1h"
`+forwarding(broker.Link.Addr(), "exactly_once", ""), 0o644))
	must(t, machine.Flash())
	must(t, machine.Boot())
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := machine.Run("cat /tmp/log") // the test has failed as it is
			t.Logf("the daemon's log:\n%s", log)
		}
	})
	return clockedGateway{t, machine}
}

func (g clockedGateway) setYear(year int) {
	inGuest(g.t, g.machine, fmt.Sprintf("date -u -s '%d-01-02 00:00:00'", year))
}

func (g clockedGateway) await(what, script string) { must(g.t, g.machine.Until(what, script)) }

func (g clockedGateway) start() {
	inGuest(g.t, g.machine, "sluice run --config /etc/gateway.toml >>/tmp/log 2>&1 & echo $! >/tmp/pid")
	g.await("the daemon to start", "sluice status --config /etc/gateway.toml")
}

func (g clockedGateway) status() (status sluice.Status) {
	must(g.t, json.Unmarshal([]byte(inGuest(g.t, g.machine, "sluice status --json --config /etc/gateway.toml")), &status))
	return status
}

func (g clockedGateway) awaitDrained() {
	must(g.t, g.machine.Await("the backlog to drain", func() error {
		if status := g.status(); status.Backlog() > 0 {
			return fmt.Errorf("status is %+v", status)
		}
		return nil
	}))
}

// connect resumes a session, and never reconnects.
func (g clockedGateway) connect(id string, arrived chan<- string) *paho.Client {
	conn, err := net.Dial("tcp", g.machine.MQTT)
	must(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	client := paho.NewClient(paho.ClientConfig{Conn: conn, PacketTimeout: wait.Timeout, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(p paho.PublishReceived) (bool, error) {
			arrived <- string(p.Packet.Payload)
			return true, nil
		},
	}})
	_, err = client.Connect(g.t.Context(), &paho.Connect{ClientID: id, KeepAlive: 60, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(hourInSeconds)}})
	must(g.t, err)
	return client
}

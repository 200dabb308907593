package cli

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A plant is a running daemon with its files. Every account's password is its name.
type plant struct {
	*testing.T
	dir, config, address string
	stop                 func() outcome
}

func newPlant(t *testing.T, more string, files map[string]string, accounts ...string) *plant {
	t.Helper()
	p := &plant{T: t, dir: t.TempDir()}
	p.config = writeConfig(t, p.dir, testConfig+more)
	for name, text := range files {
		p.write(name, text)
	}
	for _, account := range accounts {
		typing(t, account, "passwd", p.path("passwd"), account).expect(t, 0)
	}
	p.start()
	return p
}

func (p *plant) start() {
	p.Helper()
	var status daemon.Status
	status, p.stop = start(p.T, p.config)
	p.address = strings.TrimPrefix(status.MQTT.Listeners[0], "tcp://")
}

func (p *plant) path(name string) string { return filepath.Join(p.dir, name) }

func (p *plant) write(name, text string) {
	p.Helper()
	must(p.T, os.MkdirAll(filepath.Dir(p.path(name)), 0o700))
	must(p.T, os.WriteFile(p.path(name), []byte(text), 0o600))
}

// replace saves a file as most editors do.
func (p *plant) replace(name, text string) {
	p.Helper()
	p.write(name+".new", text)
	must(p.T, os.Rename(p.path(name+".new"), p.path(name)))
}

func (p *plant) sluice(args ...string) outcome {
	return sluice(p.T, append(args, "--config", p.config)...)
}

func (p *plant) status() (s daemon.Status) {
	p.Helper()
	must(p.T, json.Unmarshal([]byte(p.sluice("status", "--json").expect(p.T, 0).stdout), &s))
	return s
}

func (p *plant) await(what string, ok func(daemon.Status) bool) {
	p.Helper()
	must(p.T, wait.Until(what, func() error {
		s, err := askStatus(p.T, p.config)
		must(p.T, err)
		if !ok(*s) {
			return errStatus{*s}
		}
		return nil
	}))
}

type errStatus struct{ daemon.Status } //nolint:errname // it is a Status, shown as an error

func (e errStatus) Error() string {
	text, _ := json.Marshal(e.Status)
	return string(text)
}

// A device is an MQTT 5 client.
type device struct {
	*testing.T
	client  *paho.Client
	ack     *paho.Connack
	err     error
	got     chan *paho.Publish
	ejected chan byte
}

func (p *plant) try(account string, edit func(*paho.Connect), secure *tls.Config, address string) *device {
	p.Helper()
	d := &device{T: p.T, got: make(chan *paho.Publish, 100), ejected: make(chan byte, 1)}
	conn, err := net.Dial("tcp", address)
	must(p.T, err)
	p.Cleanup(func() { _ = conn.Close() })
	if secure != nil {
		conn = packets.NewThreadSafeConn(tls.Client(conn, secure))
	}
	d.client = paho.NewClient(paho.ClientConfig{
		Conn: conn, PacketTimeout: time.Minute,
		OnPublishReceived:  []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) { d.got <- r.Packet; return true, nil }},
		OnServerDisconnect: func(bye *paho.Disconnect) { d.ejected <- bye.ReasonCode },
	})
	connect := &paho.Connect{CleanStart: true, Username: account, UsernameFlag: account != "", Password: []byte(account), PasswordFlag: account != ""}
	if edit != nil {
		edit(connect)
	}
	d.ack, d.err = d.client.Connect(context.Background(), connect)
	return d
}

func (p *plant) connect(account string, edit func(*paho.Connect)) *device {
	p.Helper()
	d := p.try(account, edit, nil, p.address)
	must(p.T, d.err)
	return d
}

// send returns the PUBACK's reason code.
func (d *device) send(topic string, retain bool) byte {
	d.Helper()
	ack, err := d.client.Publish(d.Context(), &paho.Publish{Topic: topic, QoS: 1, Retain: retain, Payload: []byte(topic)})
	if ack == nil {
		d.Fatal(err)
	}
	return ack.ReasonCode
}

// subscribe takes user properties as name and value, and returns the SUBACK's reason code.
func (d *device) subscribe(filter string, properties ...string) byte {
	d.Helper()
	s := &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}, Properties: &paho.SubscribeProperties{}}
	for i := 0; i < len(properties); i += 2 {
		s.Properties.User.Add(properties[i], properties[i+1])
	}
	ack, err := d.client.Subscribe(d.Context(), s)
	if ack == nil {
		d.Fatal(err)
	}
	return ack.Reasons[0]
}

// gets checks the Topics of the next deliveries.
func (d *device) gets(topics ...string) {
	d.Helper()
	for _, want := range topics {
		select {
		case m := <-d.got:
			if m.Topic != want {
				d.Fatalf("got %s, want %s", m.Topic, want)
			}
		case <-time.After(time.Minute):
			d.Fatalf("%s did not come", want)
		}
	}
}

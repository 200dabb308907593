//go:build system

package system

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A revocationPlant asks for certificates from "ca.pem" on a TLS listener of each protocol.
type revocationPlant struct {
	*sluice.Daemon
	t      *testing.T
	root   *certs.Holder
	server certs.Set
	addrs  map[string]string // by protocol
}

func newRevocationPlant(t *testing.T) *revocationPlant {
	t.Helper()
	p := &revocationPlant{Daemon: newDaemon(t, sluice.Options{}), t: t, addrs: map[string]string{}}
	var err error
	p.server, err = certs.New(scratchDir(t))
	must(t, err)
	p.root, err = certs.NewRoot(scratchDir(t), "plant")
	must(t, err)
	for _, protocol := range []string{"mqtt", "kafka", "amqp"} {
		p.addrs[protocol], err = loopback.Addr()
		must(t, err)
	}
	accessWrite(t, p.Daemon, "ca.pem", p.root.PEM())
	return p
}

// configure gives each [*.tls] table more keys.
func (p *revocationPlant) configure(keys string) {
	p.t.Helper()
	toml := ""
	for protocol, addr := range p.addrs {
		if protocol != "mqtt" {
			toml += fmt.Sprintf("[%s]\nlisten = ['tls://%s']\n", protocol, addr)
		}
		toml += fmt.Sprintf("[%s.tls]\ncert_file = %q\nkey_file = %q\nclient_ca_file = 'ca.pem'\n%s\n", protocol, p.server.Server.Cert, p.server.Server.Key, keys)
	}
	must(p.t, p.Configure(toml))
	config, err := os.ReadFile(p.Config)
	must(p.t, err)
	config = bytes.Replace(config, []byte("listen = ["), []byte("listen = ['tls://"+p.addrs["mqtt"]+"', "), 1)
	must(p.t, os.WriteFile(p.Config, config, 0o600))
}

func (p *revocationPlant) must(h *certs.Holder, err error) *certs.Holder {
	p.t.Helper()
	must(p.t, err)
	return h
}

// list is overdue, which must make no difference.
func (p *revocationPlant) list(by *certs.Holder, revoked ...*certs.Holder) certs.List {
	p.t.Helper()
	list, err := by.Revoke(time.Now().Add(-time.Hour), revoked...)
	must(p.t, err)
	return list
}

// tlsOf resumes its earlier TLS sessions.
func (p *revocationPlant) tlsOf(device *certs.Holder) *tls.Config {
	p.t.Helper()
	ca, err := os.ReadFile(p.server.CA)
	must(p.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{device.TLS()}, ClientSessionCache: tls.NewLRUClientSessionCache(4)}
}

func (p *revocationPlant) mqtt(config *tls.Config, login accessLogin) (*accessClient, error) {
	conn, err := tls.Dial("tcp", p.addrs["mqtt"], config)
	if err != nil {
		return nil, err
	}
	return login.over(p.t, conn)
}

func (p *revocationPlant) amqp(config *tls.Config) (*amqp.Connection, error) {
	conn, err := amqp.DialTLS_ExternalAuth("amqps://"+p.addrs["amqp"], config.Clone())
	if err == nil {
		p.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (p *revocationPlant) kafka(config *tls.Config) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(p.addrs["kafka"]), kgo.DialTLSConfig(config), kgo.ClientID("kafka-client"), kgo.RequestRetries(0))
	must(p.t, err)
	p.t.Cleanup(client.Close)
	_, err = client.SeedBrokers()[0].Request(p.t.Context(), kmsg.NewPtrMetadataRequest())
	return err
}

// wantAdmitted tries every protocol.
func (p *revocationPlant) wantAdmitted(want bool, config *tls.Config) {
	p.t.Helper()
	_, mqttErr := p.mqtt(config, accessLogin{})
	_, amqpErr := p.amqp(config)
	for protocol, err := range map[string]error{"MQTT": mqttErr, "AMQP": amqpErr, "Kafka": p.kafka(config)} {
		if want != (err == nil) {
			p.t.Fatalf("%s: want admitted = %t; the error is %v", protocol, want, err)
		}
	}
}

func TestRevocationListInTheCAFileIsHonoured(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	good, stolen := p.must(p.root.Device("good")), p.must(p.root.Device("stolen"))
	accessWrite(t, p.Daemon, "ca.pem", p.root.PEM()+p.list(p.root, stolen).PEM())
	p.configure("")
	must(t, p.Start())
	p.wantAdmitted(true, p.tlsOf(good))
	p.wantAdmitted(false, p.tlsOf(stolen))
}

func TestRevocationListOfOneProtocolCountsForAll(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	stolen := p.must(p.root.Device("stolen"))
	accessWrite(t, p.Daemon, "revoked", p.list(p.root, stolen).PEM())
	p.configure("")
	config, err := os.ReadFile(p.Config)
	must(t, err)
	must(t, os.WriteFile(p.Config, bytes.Replace(config, []byte("[mqtt.tls]"), []byte("[mqtt.tls]\ncrl_file = 'revoked'"), 1), 0o600))
	must(t, p.Start())
	p.wantAdmitted(false, p.tlsOf(stolen))
}

func TestRevokingDisconnectsAtOnceOnEveryListener(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	device := p.must(p.root.Device("stolen"))
	good, stolen := p.tlsOf(p.must(p.root.Device("good"))), p.tlsOf(device)
	accessWrite(t, p.Daemon, "revoked", p.list(p.root).PEM())
	p.configure("crl_file = 'revoked'")
	must(t, p.Start())
	watcher, err := p.mqtt(good, accessLogin{id: "watcher"})
	must(t, err)
	watcher.subscribe("state/#")
	thief, err := p.mqtt(stolen, accessLogin{id: "thief", will: "state/thief"})
	must(t, err)
	channel, err := p.amqp(stolen)
	must(t, err)
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	must(t, p.kafka(stolen))

	accessWrite(t, p.Daemon, "revoked", string(p.list(p.root, device)))
	accessAwaitClosed(t, "the MQTT client", thief.Done())
	accessAwaitClosed(t, "the AMQP client", closed)
	for _, id := range []string{"thief", "amqp@127.0.0.1", "kafka-client"} {
		accessAwaitOutput(t, p.Daemon, "is revoked", "clients", id)
	}
	p.wantAdmitted(false, stolen)
	p.wantAdmitted(true, good)
	must(t, watcher.publish("state/watcher", "no will came first"))
	watcher.want("no will came first")
}

func TestAnOlderRevocationListLiftsNothing(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	device := p.must(p.root.Device("stolen"))
	listDueIn := func(days int, revoked ...*certs.Holder) {
		list, err := p.root.Revoke(time.Now().AddDate(0, 0, days), revoked...)
		must(t, err)
		accessWrite(t, p.Daemon, "revoked", list.PEM())
	}
	listDueIn(2, device)
	p.configure("crl_file = 'revoked'")
	must(t, p.Start())

	listDueIn(1)
	accessRun(t, p.Daemon, "reload")
	for range 2 {
		p.wantAdmitted(false, p.tlsOf(device))
		wantProblem(t, p.Daemon, "revocation list", "is older")
		p.Kill()
		must(t, p.Start())
	}

	listDueIn(3)
	accessRun(t, p.Daemon, "reload")
	p.wantAdmitted(true, p.tlsOf(device))
	if problems := statusOf(t, p.Daemon).Problems; len(problems) > 0 {
		t.Errorf("the problems are %q", problems)
	}
}

func TestRevocationHoldsWhileTheConfigIsRefused(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	device := p.must(p.root.Device("stolen"))
	good, stolen := p.tlsOf(p.must(p.root.Device("good"))), p.tlsOf(device)
	accessWrite(t, p.Daemon, "revoked", string(p.list(p.root)))
	p.configure("crl_file = 'revoked'")
	must(t, p.Start())
	thief, err := p.mqtt(stolen, accessLogin{id: "thief"})
	must(t, err)

	p.configure("crl_file = 'revoked'\nmistyped = true")
	accessWrite(t, p.Daemon, "revoked", p.list(p.root, device).PEM())
	accessAwaitClosed(t, "the MQTT client", thief.Done())
	p.wantAdmitted(false, stolen)

	// The last good copy has the list from before, and the file is no help.
	p.Kill()
	accessWrite(t, p.Daemon, "revoked", "")
	must(t, p.Start())
	p.wantAdmitted(false, stolen)
	p.wantAdmitted(true, good)
}

func TestWillOfARevokedDeviceIsNotRevived(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	good, stolen := p.must(p.root.Device("good")), p.must(p.root.Device("stolen"))
	p.configure("")
	must(t, p.Start())
	accessLogin{id: "watcher", persistent: true}.connect(t, p.Daemon).subscribe("state/#").leave(p.Daemon)
	_, err := p.mqtt(p.tlsOf(stolen), accessLogin{id: "stolen", persistent: true, will: "state/stolen"})
	must(t, err)
	_, err = p.mqtt(p.tlsOf(good), accessLogin{id: "good", persistent: true, will: "state/good", willDelay: 1})
	must(t, err)

	p.Kill()
	accessWrite(t, p.Daemon, "ca.pem", p.root.PEM()+p.list(p.root, stolen).PEM())
	must(t, p.Start())
	if first := (accessLogin{id: "watcher", persistent: true}).connect(t, p.Daemon).next(); first.Topic != "state/good" {
		t.Errorf("a will came on %s", first.Topic)
	}
}

func TestRevokedOrRemovedAuthorityEndsItsClients(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	sent, listed := p.must(p.root.Intermediate("sent by devices")), p.must(p.root.Intermediate("in the file"))
	below, other := p.must(listed.Intermediate("below")), p.must(certs.NewRoot(scratchDir(t), "contractor"))
	kept := p.root.PEM() + listed.PEM() + below.PEM()
	accessWrite(t, p.Daemon, "ca.pem", kept+other.PEM())
	accessWrite(t, p.Daemon, "revoked", p.list(p.root).PEM()+p.list(other).PEM())
	p.configure("crl_file = 'revoked'")
	must(t, p.Start())
	configs, clients := map[string]*tls.Config{}, map[string]*accessClient{}
	for id, authority := range map[string]*certs.Holder{"a": sent, "b": listed, "c": below, "d": other, "good": p.root} {
		configs[id] = p.tlsOf(p.must(authority.Device(id)))
		if id == "c" { // TLS then ends its chain at the first certificate in the file
			configs[id].Certificates[0].Certificate = configs[id].Certificates[0].Certificate[:1]
		}
		var err error
		clients[id], err = p.mqtt(configs[id], accessLogin{id: id})
		must(t, err)
	}

	// The list of the authority that was removed is left behind, so the config is refused too.
	accessWrite(t, p.Daemon, "revoked", p.list(p.root, sent, listed).PEM()+p.list(other).PEM())
	accessWrite(t, p.Daemon, "ca.pem", kept)
	for id, why := range map[string]string{"a": "authority is revoked", "b": "authority is revoked", "c": "authority is revoked", "d": "no longer in client_ca_file"} {
		accessAwaitOutput(t, p.Daemon, why, "clients", id)
		p.wantAdmitted(false, configs[id])
	}
	must(t, clients["good"].publish("a", "still connected"))
}

func TestBadRevocationListIsExplained(t *testing.T) {
	t.Parallel()
	p := newRevocationPlant(t)
	p.configure("crl_file = 'revoked'")
	list := p.list(p.root).PEM()
	for text, want := range map[string]string{
		"":                        "holds no revocation list",
		p.root.PEM():              "holds no revocation list",
		list + list[:len(list)/2]: "cut short",
		p.list(p.must(certs.NewRoot(scratchDir(t), "plant"))).PEM(): "no certificate in client_ca_file signed",
	} {
		accessWrite(t, p.Daemon, "revoked", text)
		if _, err := p.Run("check"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q; got %v", want, err)
		}
	}
	accessWrite(t, p.Daemon, "revoked", "\uFEFF"+strings.ReplaceAll(list, "\n", "\r\n"))
	out, err := p.CLI("check", "--config", p.Config).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "it still applies") {
		t.Errorf("an outdated list that Notepad saved: %v\n%s", err, out)
	}
}

//go:build system

package system

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A listenersPlant has named listeners. In its config, {NAME} is an address of that listener's own,
// and {tls} the keys of the gateway's certificate.
type listenersPlant struct{ *revocationPlant }

func newListenersPlant(t *testing.T, names ...string) listenersPlant {
	t.Helper()
	p := listenersPlant{newRevocationPlant(t)}
	for _, name := range names {
		address, err := loopback.Addr()
		must(t, err)
		p.addrs[name] = address
	}
	return p
}

func (p listenersPlant) write(toml string) {
	p.t.Helper()
	for name, address := range p.addrs {
		toml = strings.ReplaceAll(toml, "{"+name+"}", address)
	}
	must(p.t, p.Configure(strings.ReplaceAll(toml, "{tls}", fmt.Sprintf("cert_file = %q\nkey_file = %q", p.server.Server.Cert, p.server.Server.Key))))
}

func (p listenersPlant) reload(toml string) {
	p.t.Helper()
	p.write(toml)
	accessRun(p.t, p.Daemon, "reload")
}

func (p listenersPlant) addAccount(file, account string) {
	p.t.Helper()
	add := p.CLI("passwd", filepath.Join(filepath.Dir(p.Config), file), account)
	add.Stdin = strings.NewReader("secret\n")
	_, err := process.Output(add)
	must(p.t, err)
}

// try connects through TLS if there is a config for it.
func (p listenersPlant) try(listener string, secure *tls.Config, login accessLogin) (*accessClient, error) {
	p.t.Helper()
	conn, err := net.Dial("tcp", p.addrs[listener])
	must(p.t, err)
	if secure != nil {
		secure = secure.Clone()
		secure.ServerName = "127.0.0.1"
		conn = tls.Client(conn, secure)
	}
	return login.over(p.t, conn)
}

func (p listenersPlant) connect(listener string, secure *tls.Config, login accessLogin) *accessClient {
	p.t.Helper()
	c, err := p.try(listener, secure, login)
	must(p.t, err)
	return c
}

func (p listenersPlant) wantRefused(listener string, secure *tls.Config, login accessLogin, reason string) {
	p.t.Helper()
	if _, err := p.try(listener, secure, login); err == nil {
		p.t.Fatalf("%s let in %+v", listener, login)
	}
	if reason != "" {
		accessAwaitOutput(p.t, p.Daemon, reason, "clients", login.id)
	}
}

func (p listenersPlant) withoutCertificate(device *certs.Holder) *tls.Config {
	config := p.tlsOf(device)
	config.Certificates = nil
	return config
}

func TestEachListenerHasItsOwnAccountsAndRights(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "machines", "office", "lab")
	p.addAccount("passwd", "engineer")
	p.addAccount("office.passwd", "mes")
	accessWrite(t, p.Daemon, "acl", "topic write factory/#\nuser engineer\ntopic read lab/#\n")
	accessWrite(t, p.Daemon, "office.acl", "user mes\ntopic read factory/public/#\n")
	p.write(`
[auth]
password_file = "passwd"
acl_file = "acl"
allow_anonymous = false
[mqtt.tls]
{tls}
[mqtt.listeners.machines]
listen = ["tcp://{machines}"]
allow_anonymous = true
password_file = "off"
[mqtt.listeners.office]
listen = ["tls://{office}"]
password_file = "office.passwd"
acl_file = "office.acl"
[mqtt.listeners.lab]
listen = ["tcp://{lab}"]
acl_file = "off"
`)
	must(t, p.Start())
	secure := p.withoutCertificate(p.root)
	p.wantRefused("office", secure, accessLogin{id: "nobody"}, "allow_anonymous = true under [mqtt.listeners.office]")
	p.wantRefused("office", secure, accessLogin{account: "engineer", id: "a"}, "")
	p.wantRefused("lab", nil, accessLogin{account: "mes", id: "b"}, "")
	p.wantRefused("lab", nil, accessLogin{id: "c"}, "")
	accessLogin{account: "mes", id: "d"}.wantRefused(t, p.Daemon)

	mes := p.connect("office", secure, accessLogin{account: "mes", id: "mes"}).subscribe("#")
	engineer := p.connect("lab", nil, accessLogin{account: "engineer", id: "engineer"}).subscribe("#")
	// With no password file, the name that a device gives counts for nothing.
	press := p.connect("machines", nil, accessLogin{account: "engineer", id: "press"})
	must(t, press.publish("factory/recipe", "secret"))
	must(t, press.publish("factory/public/count", "7"))
	engineer.want("secret", "7")
	mes.want("7")
	if press.publish("lab/x", "1") == nil || mes.publish("factory/x", "1") == nil {
		t.Error("a client published outside its listener's ACL")
	}
	accessAwaitOutput(t, p.Daemon, "through the listener office, may not read it", "explain", "--account=mes", "factory/recipe")
	accessAwaitOutput(t, p.Daemon, "grant that in mqtt.listeners.office.acl_file", "explain", "--account=mes", "factory/recipe")
	accessAwaitOutput(t, p.Daemon, "grant that in auth.acl_file", "explain", "--listener=machines", "lab/x")

	// A listener's own files count at once, even while the config is refused.
	config, err := os.ReadFile(p.Config)
	must(t, err)
	accessWrite(t, p.Daemon, "sluice.toml", string(config)+"\nmistyped = 1\n")
	accessWrite(t, p.Daemon, "office.passwd", "")
	accessAwaitClosed(t, "a removed account", mes.Done())
	must(t, engineer.publish("lab/x", "still here"))
	accessAwaitOutput(t, p.Daemon, "grant that in auth.acl_file", "explain", "--listener=machines", "lab/x")
	p.Kill()
	must(t, p.Start())
	p.wantRefused("office", secure, accessLogin{account: "mes", id: "mes"}, "")
	p.connect("lab", nil, accessLogin{account: "engineer", id: "engineer"})
}

func TestAListenerCanWantACertificateAndAPassword(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "both", "named", "vendor")
	p.addAccount("passwd", "mes")
	vendorCA := p.must(certs.NewRoot(scratchDir(t), "vendor"))
	accessWrite(t, p.Daemon, "vendor.pem", vendorCA.PEM())
	accessWrite(t, p.Daemon, "vendor.crl", p.list(vendorCA).PEM())
	const config = `
[auth]
password_file = "passwd"
allow_anonymous = false
[mqtt.tls]
{tls}
client_ca_file = "ca.pem"
[mqtt.listeners.both]
listen = ["tls://{both}"]
tls.account_from = "password"
[mqtt.listeners.vendor]
listen = ["tls://{vendor}"]
tls = { client_ca_file = "vendor.pem", crl_file = "vendor.crl" }
[mqtt.listeners.named]
listen = ["tls://{named}"]
tls.account_from = "common_name"
`
	p.write(config)
	must(t, p.Start())
	ownDevice, vendorDevice := p.must(p.root.Device("press-1")), p.must(vendorCA.Device("robot"))
	own, vendor := p.tlsOf(ownDevice), p.tlsOf(vendorDevice)

	p.wantRefused("both", own, accessLogin{id: "no-password"}, "gave no user name")
	p.wantRefused("both", own, accessLogin{account: "press-1", id: "no-account"}, "")
	p.wantRefused("both", p.withoutCertificate(ownDevice), accessLogin{account: "mes", id: "no-certificate"}, "")
	p.wantRefused("both", vendor, accessLogin{account: "mes", id: "other-ca"}, "")
	p.wantRefused("vendor", own, accessLogin{id: "other-ca"}, "")
	both := p.connect("both", own, accessLogin{account: "mes", id: "both"})
	named := p.connect("named", own, accessLogin{account: "mes", id: "named"})
	robot := p.connect("vendor", vendor, accessLogin{id: "robot"})
	for id, account := range map[string]string{"both": "mes", "named": "press-1", "robot": "robot"} {
		accessAwaitOutput(t, p.Daemon, fmt.Sprintf(`"account": %q`, account), "clients", "--json", id)
	}

	accessWrite(t, p.Daemon, "vendor.crl", p.list(vendorCA, vendorDevice).PEM())
	accessAwaitClosed(t, "a revoked device", robot.Done())
	p.reload(strings.Replace(config, `"common_name"`, `"password"`, 1))
	accessAwaitClosed(t, "a client that was named by its certificate", named.Done())
	must(t, both.publish("factory/x", "1"))
}

func TestAListenerHasItsOwnNamespaceAndLimit(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "packing")
	for _, account := range []string{"packer", "oven"} {
		p.addAccount("passwd", account)
	}
	p.write(`
[auth]
password_file = "passwd"
[namespaces.packing]
[namespaces.ovens]
[accounts.oven]
namespace = "ovens"
[accounts.packer]
max_rate = 1000
[mqtt.listeners.packing]
listen = ["tcp://{packing}"]
namespace = "packing"
max_connections = 2
`)
	must(t, p.Start())
	p.wantRefused("packing", nil, accessLogin{account: "admin", id: "plc"}, `password_file = "off" there`)
	p.wantRefused("packing", nil, accessLogin{account: "oven", id: "oven"}, "this listener serves only packing")
	outside := accessLogin{id: "outside"}.connect(t, p.Daemon).subscribe("#")
	screen := p.connect("packing", nil, accessLogin{account: "packer", id: "screen"}).subscribe("#")
	must(t, p.connect("packing", nil, accessLogin{id: "scale", persistent: true}).publish("weight", "12"))
	screen.want("12")
	must(t, outside.publish("weight", "own"))
	outside.want("own")

	p.wantRefused("packing", nil, accessLogin{id: "third"}, "the listener packing has 2 clients already")
	accessLogin{id: "third"}.connect(t, p.Daemon)
	scale := p.connect("packing", nil, accessLogin{id: "scale", persistent: true}) // in place of its own connection
	scale.leave(p.Daemon)
	p.connect("packing", nil, accessLogin{id: "fourth"})
	accessRun(t, p.Daemon, "sessions", "hand-over", "--yes", "--to=packer", "scale")
}

func TestASessionThatIsAwayKeepsTheRightsOfItsListener(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "line")
	accessWrite(t, p.Daemon, "acl", "topic write #\n")
	accessWrite(t, p.Daemon, "line.acl", "user hmi\ntopic read factory/#\npattern write devices/%u\n")
	const config = `
[auth]
acl_file = "acl"
[accounts.hmi]
admin = true
[mqtt.listeners.line]
listen = ["tcp://{line}"]
acl_file = "line.acl"
trust_user_names = true
`
	p.write(config)
	must(t, p.Start())
	login := accessLogin{account: "hmi", id: "panel", persistent: true}
	panel := p.connect("line", nil, login).subscribe("#")
	must(t, panel.publish("devices/hmi", "up"))
	if panel.publish("devices/other", "up") == nil {
		t.Error("%u stood for another name")
	}
	accessAwaitOutput(t, p.Daemon, `"account": ""`, "clients", "--json", "panel")
	panel.leave(p.Daemon)

	send := func(payload string) {
		sender := accessLogin{id: "sender"}.connect(t, p.Daemon)
		must(t, sender.publish("factory/count", payload))
		must(t, sender.publish("office/salaries", "secret"))
	}
	send("before a restart")
	p.Kill()
	must(t, p.Start())
	send("after it")
	accessAwaitOutput(t, p.Daemon, `"waiting": 2,`, "sessions", "--json")
	p.reload(strings.Replace(config, "listeners.line", "listeners.renamed", 1))
	send("after a rename")
	accessAwaitOutput(t, p.Daemon, `"waiting": 3,`, "sessions", "--json")
	p.Kill()
	must(t, p.Start())
	send("with its listener unknown")
	panel = p.connect("line", nil, login)
	send("last")
	panel.want("before a restart", "after it", "after a rename", "with its listener unknown", "last")
}

func TestASessionThatIsHandedOverGetsTheRightsOfItsNewAccountsListener(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "machines", "office")
	p.addAccount("office.passwd", "mes")
	accessWrite(t, p.Daemon, "machines.acl", "topic readwrite factory/#\n")
	accessWrite(t, p.Daemon, "office.acl", "user mes\ntopic read factory/#\n")
	p.write(`
[mqtt.listeners.machines]
listen = ["tcp://{machines}"]
acl_file = "machines.acl"
[mqtt.listeners.office]
listen = ["tcp://{office}"]
password_file = "office.passwd"
acl_file = "office.acl"
`)
	must(t, p.Start())
	p.connect("machines", nil, accessLogin{id: "mes-1", persistent: true}).subscribe("factory/#").leave(p.Daemon)
	accessRun(t, p.Daemon, "sessions", "hand-over", "--yes", "--to=mes", "mes-1")
	press := p.connect("machines", nil, accessLogin{id: "press"})
	must(t, press.publish("factory/count", "while it moves"))
	mes := p.connect("office", nil, accessLogin{account: "mes", id: "mes-1", persistent: true})
	must(t, press.publish("factory/count", "last"))
	mes.want("while it moves", "last")
}

func TestAnAnonymousClientDiscardsOnlyTransactionsThatItMayPublish(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "guests")
	accessWrite(t, p.Daemon, "guests.acl", "topic write guests/#\n")
	p.write("[mqtt.listeners.guests]\nlisten = ['tcp://{guests}']\nacl_file = 'guests.acl'\n")
	must(t, p.Start())
	producer, guest := accessLogin{id: "producer"}.connect(t, p.Daemon).subscribe("orders"), p.connect("guests", nil, accessLogin{id: "guest"})
	for _, id := range []string{"1", "2"} {
		must(t, producer.publish("$txn/prepare/mes/"+id, `[{"topic": "orders", "payload": "4711"}]`))
	}
	if guest.publish("$txn/rollback/mes/1", "") == nil || guest.publish("$txn/prepare/mes/1", `[{"topic": "guests/x"}]`) == nil {
		t.Error("a guest discarded an order")
	}
	must(t, accessLogin{id: "checker"}.connect(t, p.Daemon).publish("$txn/rollback/mes/2", ""))
	must(t, producer.publish("$txn/commit/mes/1", ""))
	producer.want("4711")
}

func TestExplainKnowsAListenersMountPoint(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "line1", "line2")
	p.addAccount("lines.passwd", "press")
	p.write(`
[mqtt.listeners.line1]
listen = ["tcp://{line1}"]
password_file = "lines.passwd"
mount_point = "line1/"
[mqtt.listeners.line2]
listen = ["tcp://{line2}"]
password_file = "lines.passwd"
mount_point = "line2/"
`)
	must(t, p.Start())
	for topic, want := range map[string]string{
		"line2/temp": "line2, may send it",
		"temp":       "line1, may not send it: this listener's clients reach only its mount_point; what they call temp is line1/temp",
		"line1/":     "line1, may not read it",
	} {
		if got := accessRun(t, p.Daemon, "explain", "--account=press", topic); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPortThatGetsStricterRulesEndsItsClients(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "port")
	p.addAccount("passwd", "mes")
	p.write("")
	config, err := os.ReadFile(p.Config)
	must(t, err)
	accessWrite(t, p.Daemon, "sluice.toml", strings.Replace(string(config), "listen = [", fmt.Sprintf("listen = ['tcp://%s', ", p.addrs["port"]), 1))
	must(t, p.Start())
	watcher := accessLogin{id: "watcher"}.connect(t, p.Daemon).subscribe("#")
	// This one dials before the reload, and logs in after it. Connections are accepted in order.
	slow, err := net.Dial("tcp", p.addrs["port"])
	must(t, err)
	device := p.connect("port", nil, accessLogin{id: "device", will: "state"})

	p.reload("[mqtt.listeners.office]\nlisten = ['tcp://{port}']\nallow_anonymous = false\npassword_file = 'passwd'\n")
	if _, err := (accessLogin{id: "slow"}).over(t, slow); err == nil {
		t.Error("a client got in under the rules that the port used to have")
	}
	accessAwaitClosed(t, "an anonymous client", device.Done())
	accessAwaitOutput(t, p.Daemon, "its port now belongs to another listener", "clients", "device")
	p.wantRefused("port", nil, accessLogin{id: "device"}, "")
	must(t, p.connect("port", nil, accessLogin{account: "mes", id: "mes"}).publish("state", "first"))
	watcher.want("first")
}

func TestAListenersCertificateThatExpiresIsAProblem(t *testing.T) {
	t.Parallel()
	p := newListenersPlant(t, "one", "two", "three")
	ending, err := certs.NewUntil(scratchDir(t), time.Now().Add(20*24*time.Hour))
	must(t, err)
	p.write(fmt.Sprintf(`
[mqtt.tls]
cert_file = %q
key_file = %q
[mqtt.listeners.one]
listen = ["tls://{one}"]
[mqtt.listeners.two]
listen = ["tls://{two}"]
[mqtt.listeners.three]
listen = ["tls://{three}"]
[mqtt.listeners.three.tls]
{tls}
client_ca_file = %q
`, ending.Server.Cert, ending.Server.Key, ending.Server.Cert))
	must(t, p.Start())
	awaitStatus(t, p.Daemon, "one problem for each file", func(s sluice.Status) bool {
		return s.HasProblem("in mqtt.tls.cert_file expires") && s.HasProblem("in mqtt.listeners.three.tls.client_ca_file expires") &&
			strings.Count(fmt.Sprint(s.Problems), "expires on") == 2
	})
}

//go:build system

package system

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// oldListeners are set up alike in both brokers. DIR stands for the folder of the certificates.
var oldListeners = map[string]struct{ sluice, mosquitto string }{
	"default": {},
	"old":     {"legacy_ciphers = true\nmin_version = '1.0'", "tls_version tlsv1.1\nciphers DEFAULT:@SECLEVEL=0"},
	"new":     {"min_version = '1.3'", "tls_version tlsv1.3"},
	"narrow":  {"ciphers = ['ECDHE-RSA-AES128-GCM-SHA256']", "ciphers ECDHE-RSA-AES128-GCM-SHA256"},
	"ecdsa": {
		"cert_file = 'DIR/gateway-ec.pem'\nkey_file = 'DIR/device.key'\nlegacy_ciphers = true",
		"certfile DIR/gateway-ec.pem\nkeyfile DIR/device.key",
	},
	"certificates": {"client_ca_file = 'DIR/cas.pem'", "require_certificate true\ncafile DIR/cas.pem"},
	"revoking":     {"client_ca_file = 'DIR/ca.pem'\ncrl_file = 'DIR/revoked.pem'", "require_certificate true\ncafile DIR/ca.pem\ncrlfile DIR/revoked.pem"},
}

// An oldPlant runs both brokers, and has the addresses of their listeners by name.
type oldPlant struct {
	*sluice.Daemon
	dir               string
	sluice, mosquitto map[string]string
	nextHost          func() string
}

func startOldPlant(t *testing.T) *oldPlant {
	t.Helper()
	p := &oldPlant{dir: newOldCertificates(t), sluice: map[string]string{}, mosquitto: map[string]string{}, nextHost: deviceHosts()}
	toml, conf := "[mqtt.tls]\n"+gatewayKeys(p.dir, "gateway.pem", "gateway.key"), ""
	for name, keys := range oldListeners {
		p.sluice[name], p.mosquitto[name] = bridgeAddr(t), bridgeAddr(t)
		toml += fmt.Sprintf("[mqtt.listeners.%s]\nlisten = ['tls://%s']\n[mqtt.listeners.%[1]s.tls]\n%[3]s\n", name, p.sluice[name], keys.sluice)
		host, port, _ := net.SplitHostPort(p.mosquitto[name])
		conf += fmt.Sprintf("listener %s %s\n%s\n", port, host, keys.mosquitto)
		if !strings.Contains(keys.mosquitto, "certfile") {
			conf += "certfile DIR/gateway.pem\nkeyfile DIR/gateway.key\n"
		}
	}
	p.Daemon = startDaemon(t, sluice.Options{TOML: strings.ReplaceAll(toml, "DIR", p.dir)})
	mosquitto := startRemote(t, bridgeAddr(t), strings.ReplaceAll(conf, "DIR", p.dir))
	for _, addr := range p.mosquitto {
		must(t, mosquitto.Await("Mosquitto's listeners", func() error { return loopback.Answers(addr) }))
	}
	return p
}

func TestOldDevicesConnectAsToMosquittoOrAreToldWhyNot(t *testing.T) {
	t.Parallel()
	p := startOldPlant(t)
	t.Run("handshakes", p.testHandshakes)
	t.Run("mosquitto_pub", p.testMosquittoPub)
	t.Run("maximum fragment length", p.testFragmentLength)
	t.Run("certificates' ends", p.testCertificateEnds)
	t.Run("forms of the gateway's key", p.testKeyForms)
}

func (p *oldPlant) testHandshakes(t *testing.T) {
	const admits, refuses = true, false
	type cause = []string
	tls12 := func(ciphers string, options ...string) oldClient {
		return sClient(ciphers, append(options, "-tls1_2")...)
	}
	const legacy = "set legacy_ciphers = true under [mqtt.listeners.default.tls]"
	for _, c := range []struct {
		name, listener string
		client         oldClient
		mosquitto      bool
		// cause is nil if Sluice admits the device.
		cause cause
	}{
		{"RSA key exchange", "old", tls12("AES128-GCM-SHA256"), admits, nil},
		{"RSA key exchange and CBC", "old", pythonClient("gateway", "context.maximum_version = ssl.TLSVersion.TLSv1_2; context.set_ciphers('AES256-SHA')"), admits, nil},
		{"CBC with SHA-256", "old", tls12("ECDHE-RSA-AES128-SHA256"), admits, nil},
		{"CBC with SHA-1", "default", tls12("ECDHE-RSA-AES128-SHA"), admits, nil},
		{"TLS 1.1", "old", sClient("AES128-SHA", "-tls1_1"), admits, nil},
		{"TLS 1.0", "old", sClient("DEFAULT", "-tls1"), refuses, nil},
		{"only SHA-1 signatures", "old", tls12("ECDHE-RSA-AES128-SHA:AES128-SHA", "-sigalgs", "RSA+SHA1"), refuses, nil},
		{"no SNI", "default", sClient("DEFAULT", "-noservername"), admits, nil},
		{"ALPN", "default", pythonClient("gateway", "context.set_alpn_protocols(['x-amzn-mqtt-ca'])"), admits, nil},
		{"a listed cipher", "narrow", tls12("DEFAULT"), admits, nil},
		{"TLS 1.3", "new", sClient("DEFAULT"), admits, nil},

		{"RSA key exchange by default", "default", tls12("AES128-SHA"), admits, cause{"TLS_RSA_WITH_AES_128_CBC_SHA;", legacy}},
		{"CBC with SHA-256 by default", "default", tls12("ECDHE-RSA-AES128-SHA256"), admits, cause{"TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256", legacy}},
		{"only SHA-1 signatures by default", "default", tls12("ECDHE-RSA-AES128-SHA:AES128-SHA", "-sigalgs", "RSA+SHA1"), refuses, cause{"only SHA-1 signatures", legacy}},
		{"TLS 1.1 by default", "default", sClient("DEFAULT", "-tls1_1"), refuses, cause{"offers TLS 1.1 at most", `set min_version = "1.1" under`}},
		{"TLS 1.2 where 1.3 is needed", "new", tls12("DEFAULT"), refuses, cause{"needs TLS 1.3", `min_version = "1.2"`}},
		{"an unlisted cipher", "narrow", tls12("ECDHE-RSA-AES256-GCM-SHA384"), refuses, cause{`add "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384" to ciphers`}},
		{"only DHE", "old", tls12("DHE-RSA-AES128-GCM-SHA256"), admits, cause{"(DHE)", "turn on an ECDHE cipher"}},
		{"only AES-CCM", "default", sClient("DEFAULT", "-ciphersuites", "TLS_AES_128_CCM_SHA256", "-tls1_3"), refuses, cause{"(AES-CCM)"}},
		{"only another curve", "default", sClient("DEFAULT", "-groups", "X448", "-tls1_3"), refuses, cause{"no elliptic curve", "P-256"}},
		{"only another curve in TLS 1.2", "default", tls12("ECDHE-RSA-AES128-GCM-SHA256", "-groups", "X448"), refuses, cause{"no elliptic curve"}},
		{"only RSA with an ECDSA gateway", "ecdsa", tls12("AES128-SHA"), refuses, cause{"need an RSA key"}},
		{"only RSA signatures with an ECDSA gateway", "ecdsa", sClient("DEFAULT", "-sigalgs", "rsa_pss_rsae_sha256"), refuses, cause{"kind of key in cert_file"}},

		{"does not trust the gateway", "default", sClient("DEFAULT", "-CAfile", "foreign-ca.pem"), refuses, cause{"does not trust the gateway's certificate", `"plant"`}},
		{"does not trust the gateway in TLS 1.2", "default", tls12("DEFAULT", "-CAfile", "foreign-ca.pem"), refuses, cause{"does not trust the gateway's certificate"}},
		{"its clock is ahead", "default", sClient("DEFAULT", "-attime", "4000000000"), refuses, cause{"for expired", "set the client's clock"}},
		{"its clock reads 1970", "default", sClient("DEFAULT", "-attime", "60"), refuses, cause{"does not accept the gateway's certificate", "the client's clock"}},
		{"dials another name", "default", pythonClient("broker", ""), refuses, cause{"certificate for gateway, 127.0.0.1", "names the host"}},

		{"a certificate", "certificates", withCertificate("press"), admits, nil},
		{"version 1", "certificates", withCertificate("version-1"), admits, nil},
		{"no extended key usage", "certificates", withCertificate("no-usage"), admits, nil},
		{"a negative serial number", "revoking", withCertificate("negative"), admits, nil},
		{"the opposite of a revoked serial number", "revoking", withCertificate("twin"), admits, nil},
		{"an authority with a negative serial number", "certificates", withCertificate("of-negative-ca"), admits, nil},
		{"an authority of version 1", "certificates", withCertificate("of-v1-ca"), admits, nil},
		{"an authority with no basic constraints", "certificates", withCertificate("of-unconstrained-ca"), admits, nil},
		{"RSA with 1024 bits", "certificates", withCertificate("short", "-key", "short.key"), refuses, nil},

		{"a revoked negative serial number", "revoking", withCertificate("stolen"), refuses, cause{"serial number -10F7 is revoked"}},
		{"no certificate", "certificates", sClient("DEFAULT"), refuses, cause{"sent no certificate", "client_ca_file"}},
		{"no certificate in TLS 1.2", "certificates", tls12("DEFAULT"), refuses, cause{"sent no certificate"}},
		{"an unknown authority", "certificates", withCertificate("of-foreign-ca"), refuses, cause{`"foreign-ca", which is not in client_ca_file`}},
		{"an authority's namesake", "certificates", withCertificate("of-namesake-ca"), refuses, cause{`"plant"`, "has another key"}},
		{"signed by no authority", "certificates", withCertificate("of-no-ca"), refuses, cause{"not marked as an authority"}},
		{"expired", "certificates", withCertificate("expired"), refuses, cause{"expired on 2021-02-03 04:05 UTC", "the gateway's clock reads 20"}},
		{"not yet valid", "certificates", withCertificate("early"), refuses, cause{"not valid until 2098-01-02 03:04 UTC", "the gateway's clock reads 20"}},
		{"only for servers", "certificates", withCertificate("server-usage"), refuses, cause{"clientAuth"}},
		{"signed with SHA-1", "certificates", withCertificate("sha1"), refuses, cause{"SHA-1", "signed again with SHA-256"}},
		{"RSA with 512 bits", "certificates", withCertificate("broken", "-key", "broken.key", "-tls1_2", "-client_sigalgs", "RSA+SHA256"), refuses, cause{"fewer than 1024 bits"}},
		{"a Brainpool key", "certificates", withCertificate("brainpool", "-key", "brainpool.key", "-tls1_2", "-groups", "P-256:brainpoolP256r1"), refuses, cause{"cannot read the client's certificate"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			host := p.nextHost()
			answer, complaint := exchange(t, p.dir, c.client(host, p.mosquitto[c.listener]), rawConnect(host), len(rawConnack))
			if bytes.Equal(answer, rawConnack) != c.mosquitto {
				t.Errorf("Mosquitto answers %x: %s", answer, complaint)
			}
			answer, complaint = exchange(t, p.dir, c.client(host, p.sluice[c.listener]), rawConnect(host), len(rawConnack))
			if bytes.Equal(answer, rawConnack) != (c.cause == nil) {
				t.Fatalf("Sluice answers %x: %s%+v", answer, complaint, listedFrom(t, p.Daemon, host))
			}
			if c.cause != nil {
				wantRefusal(t, p.Daemon, host, c.cause...)
			}
		})
	}
}

func (p *oldPlant) testMosquittoPub(t *testing.T) {
	publish := func(host, addr string, options ...string) error {
		broker, port, _ := net.SplitHostPort(addr)
		pub := process.Command(append([]string{"mosquitto_pub", "-A", host, "-h", broker, "-p", port, "-q", "1", "-t", "press/temp", "-m", "71"}, options...)...)
		pub.Dir = p.dir
		_, err := process.Output(pub)
		return err
	}
	for _, addrs := range []map[string]string{p.mosquitto, p.sluice} {
		must(t, publish(p.nextHost(), addrs["revoking"], "--cafile", "ca.pem", "--cert", "negative.pem", "--key", "device.key"))
	}
	for cause, options := range map[string][]string{"sent plain MQTT, and this listener needs TLS": nil, "does not trust the gateway's": {"--cafile", "foreign-ca.pem"}} {
		host := p.nextHost()
		if publish(host, p.sluice["default"], options...) == nil {
			t.Errorf("it could publish with %q", options)
		}
		wantRefusal(t, p.Daemon, host, cause)
	}
}

var receivedRecord = regexp.MustCompile(`<<< .*RecordHeader.*\n +17 03 03 (..) (..)`)

func (p *oldPlant) testFragmentLength(t *testing.T) {
	const limit, overhead = 512, 8 + 16 // of AES-GCM
	message := rawPacket(0x30, "recipe", bytes.Repeat([]byte("x"), 20*limit))
	subscribe, suback := rawPacket(0x82, []byte{0, 1}, "recipe", []byte{0}), []byte{0x90, 3, 0, 1, 0}
	request, want := slices.Concat(rawConnect("small"), subscribe, message), slices.Concat(rawConnack, suback, message)
	for broker, addr := range map[string]string{"Mosquitto": p.mosquitto["certificates"], "Sluice": p.sluice["certificates"]} {
		for _, version := range []string{"-tls1_2", "-tls1_3"} {
			trace := filepath.Join(p.dir, broker+version)
			client := withCertificate("press", version, "-maxfraglen", strconv.Itoa(limit), "-msg", "-msgfile", trace)
			if answer, complaint := exchange(t, p.dir, client(p.nextHost(), addr), request, len(want)); !bytes.Contains(answer, message) {
				t.Fatalf("%s, %s: got %d bytes of %d: %s", broker, version, len(answer), len(want), complaint)
			}
			text, err := os.ReadFile(trace)
			must(t, err)
			records := receivedRecord.FindAllStringSubmatch(string(text), -1)
			if len(records) < 20 {
				t.Fatalf("%s, %s: there were only %d records", broker, version, len(records))
			}
			for _, record := range records[len(records)-20:] { // those of TLS 1.3's handshake look alike
				if size, _ := strconv.ParseUint(record[1]+record[2], 16, 16); size > limit+overhead {
					t.Errorf("%s, %s: a record has %d bytes", broker, version, size)
				}
			}
		}
	}
}

func (p *oldPlant) testCertificateEnds(t *testing.T) {
	for name, want := range map[string]struct {
		days  int
		words string
	}{"press": {365, "until "}, "due": {20, "EXPIRES SOON "}} {
		host := p.nextHost()
		exchange(t, p.dir, withCertificate(name)(host, p.sluice["certificates"]), rawConnect(host), len(rawConnack))
		listed := listedFrom(t, p.Daemon, host)
		if len(listed) != 1 || listed[0].Certificate != name || listed[0].Due != (want.days < 30) ||
			time.Until(listed[0].Expires).Round(24*time.Hour) != time.Duration(want.days)*24*time.Hour {
			t.Fatalf("%s is listed as %+v", name, listed)
		}
		end := want.words + listed[0].Expires.Local().Format(time.DateOnly)
		if out := accessRun(t, p.Daemon, "clients", host); strings.Count(out, end) != 2 {
			t.Errorf("the table and the detail should both say %q:\n%s", end, out)
		}
	}
	host := p.nextHost()
	exchange(t, p.dir, withCertificate("expired")(host, p.sluice["certificates"]), rawConnect(host), len(rawConnack))
	wantRefusal(t, p.Daemon, host, "expired")
	for _, by := range []string{host, "expired"} {
		if out := accessRun(t, p.Daemon, "clients", by); !regexp.MustCompile(`\(expired\) .* EXPIRED 2021-02-0. +refused at`).MatchString(out) {
			t.Errorf("by %s:\n%s", by, out)
		}
	}
}

func (p *oldPlant) testKeyForms(t *testing.T) {
	const selfSigned = " -out form.key && openssl req -x509 -subj /CN=gateway -key form.key -out form.pem"
	for _, c := range []struct{ fault, script string }{
		{"", "openssl pkey -in gateway.key -text -out form.key"},
		{"", "openssl pkcs12 -export -in gateway.pem -inkey gateway.key -passout pass: | openssl pkcs12 -nodes -passin pass: -out form.key; cp form.key form.pem"},
		{"", "openssl genpkey -algorithm ed25519" + selfSigned},
		{"", "openssl ecparam -name secp384r1 -genkey" + selfSigned},
		{"has a passphrase", "openssl rsa -in gateway.key -traditional -aes128 -passout pass:abcd -out form.key"},
		{"give a PEM file", "openssl pkey -in gateway.key -outform DER -out form.key"},
		{"openssl x509 -in OLD -out NEW", "openssl x509 -in gateway.pem -trustout -out form.pem"},
		{"cannot read", "openssl ecparam -name prime256v1 -param_enc explicit -genkey" + selfSigned},
		{"kind of key", "openssl genpkey -algorithm rsa-pss -pkeyopt rsa_keygen_bits:1024" + selfSigned},
		{"512 bits", "cp broken.key form.key; cp broken.pem form.pem"},
	} {
		convert := process.Command("sh", "-ec", "cp gateway.pem form.pem; cp gateway.key form.key; "+c.script)
		convert.Dir = p.dir
		_, err := process.Output(convert)
		must(t, err)
		daemon := newDaemon(t, sluice.Options{TOML: "[mqtt.listeners.office]\nlisten = ['tls://127.0.0.1:0']\n[mqtt.tls]\n" + gatewayKeys(p.dir, "form.pem", "form.key")})
		if _, err := daemon.Run("check"); (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("after %s: got %v, want %q", c.script, err, c.fault)
		}
	}
}

func TestClientsGivesTheCauseOfEveryRefusedConnection(t *testing.T) {
	t.Parallel()
	set, err := certs.New(scratchDir(t))
	must(t, err)
	addrs := map[string]string{}
	at := func(name, scheme string) string {
		addrs[name] = bridgeAddr(t)
		return scheme + "://" + addrs[name]
	}
	toml := fmt.Sprintf("[mqtt.listeners.more]\nlisten = [%q, %q, %q]\n[kafka]\nlisten = [%q, %q]\n[amqp]\nlisten = [%q, %q]\n",
		at("tls", "tls"), at("ws", "ws")+"/mqtt", at("wss", "wss"), at("kafka", "tcp"), at("kafka-tls", "tls"), at("amqp", "tcp"), at("amqp-tls", "tls"))
	toml += fmt.Sprintf("[mqtt.listeners.single]\nlisten = [%q]\nmax_connections = 1\n", at("single", "tcp"))
	for _, protocol := range []string{"mqtt", "kafka", "amqp"} {
		toml += fmt.Sprintf("[%s.tls]\n%s", protocol, gatewayKeys("", set.Server.Cert, set.Server.Key))
	}
	daemon := newDaemon(t, sluice.Options{TOML: toml + "[auth]\npassword_file = 'passwd'\nallow_anonymous = false\n"})
	accessAccounts(t, daemon, "press")
	must(t, daemon.Start())
	addrs["tcp"] = daemon.Addr
	nextHost := deviceHosts()

	hello, mqtt, amqp := clientHello(t), rawConnect("plc"), []byte("AMQP\x00\x00\x09\x01")
	kafka := []byte("\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\x00\x00")
	get := func(path string) []byte { return []byte("GET " + path + " HTTP/1.1\r\nHost: gateway\r\n\r\n") }
	for _, c := range []struct {
		listener string
		request  []byte
		cause    string
	}{
		{"tcp", hello, "began a TLS handshake, and this listener has no TLS"},
		{"tcp", get("/mqtt"), "sent an HTTP request, and this listener has no WebSocket"},
		{"tcp", amqp, "speaks AMQP, and this listener is for MQTT"},
		{"tcp", kafka, "speaks Kafka, and this listener is for MQTT"},
		{"tcp", []byte("PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n"), "turn that off in the load balancer"},
		{"tcp", []byte{0xc0, 0}, "the first packet is not CONNECT"},
		{"tcp", mqtt[:5], "hung up before its CONNECT was complete"},
		{"tcp", bytes.Replace(mqtt, []byte("MQTT"), []byte("mqtt"), 1), `protocol name is "mqtt"`},
		{"tcp", bytes.Replace(mqtt, []byte("MQTT\x04"), []byte("MQTT\x09"), 1), "use MQTT 3.1, 3.1.1 or 5"},
		{"tcp", rawConnect("anonymous"), "allow_anonymous"},
		{"tcp", rawConnect("unknown", "oven", "secret"), "has no such account"},
		{"tcp", rawConnect("no-password", "press"), "a user name and no password"},
		{"tcp", rawConnect("", "press", "guess"), "the password is not the account's"},
		{"tls", mqtt, "sent plain MQTT, and this listener needs TLS"},
		{"tls", []byte("hello there"), `"hello there", are not TLS`},
		{"tls", hello[:20], "hung up before its first message was complete"},
		{"tls", hello, "hung up during the handshake"},
		{"tls", []byte("\x80\x2e\x01\x03\x01\x00\x15"), "turn SSLv2Hello off"},
		{"ws", mqtt, "sent MQTT with no WebSocket"},
		{"ws", hello, "give the client a ws:// address"},
		{"ws", get("/ws"), `asked for the path "/ws", and this listener serves only "/mqtt"`},
		{"ws", get("/mqtt"), "opens no WebSocket"},
		{"wss", get("/"), "give the client a wss:// address"},
		{"kafka", hello, "this listener has no TLS"},
		{"kafka", mqtt, "speaks MQTT, and this listener is for Kafka"},
		{"kafka", kafka[:9], "hung up in the middle of a request"},
		{"kafka-tls", kafka, "sent plain Kafka, and this listener needs TLS"},
		{"amqp", hello, "this listener has no TLS"},
		{"amqp", []byte("AMQP\x00\x01\x00\x00"), "does not speak AMQP 0-9-1"},
		{"amqp", amqp, "hung up before its login was complete"},
		{"amqp-tls", amqp, "sent plain AMQP, and this listener needs TLS"},
	} {
		t.Run(c.listener+" "+c.cause, func(t *testing.T) {
			host := nextHost()
			for range 2 {
				sendFrom(t, host, addrs[c.listener], c.request)
			}
			wantRefusal(t, daemon, host, c.cause)
		})
	}

	t.Run("Kafka's and AMQP's logins", func(t *testing.T) {
		from := func(host string) func(_, addr string) (net.Conn, error) {
			return func(_, addr string) (net.Conn, error) {
				return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}).Dial("tcp", addr)
			}
		}
		host := nextHost()
		_, err := amqp091.DialConfig("amqp://oven:secret@"+addrs["amqp"], amqp091.Config{Dial: from(host)})
		if err == nil || strings.Contains(err.Error(), "no such account") {
			t.Errorf("the AMQP client is told: %v", err)
		}
		wantRefusal(t, daemon, host, "has no such account")

		host = nextHost()
		client, err := kgo.NewClient(kgo.SeedBrokers(addrs["kafka"]), kgo.RequestRetries(0), kgo.SASL(scram.Auth{User: "press", Pass: "guess"}.AsSha256Mechanism()),
			kgo.Dialer(func(_ context.Context, network, addr string) (net.Conn, error) { return from(host)(network, addr) }))
		must(t, err)
		defer client.Close()
		_, err = client.SeedBrokers()[0].Request(t.Context(), kmsg.NewPtrMetadataRequest())
		if err == nil || strings.Contains(err.Error(), "not the account's") {
			t.Errorf("the Kafka client is told: %v", err)
		}
		wantRefusal(t, daemon, host, "the password is not the account's")
	})

	t.Run("too many", func(t *testing.T) {
		first, host := dialFrom(t, nextHost(), addrs["single"]), nextHost()
		_, err := first.Write(rawConnect("first", "press", "secret"))
		must(t, err)
		_, err = io.ReadFull(first, make([]byte, len(rawConnack)))
		must(t, err)
		sendFrom(t, host, addrs["single"], rawConnect("second", "press", "secret"))
		wantRefusal(t, daemon, host, "raise", "max_connections")
	})

	host := nextHost()
	secure := tls.Client(dialFrom(t, host, addrs["tls"]), &tls.Config{InsecureSkipVerify: true})
	must(t, secure.Handshake())
	must(t, secure.CloseWrite())
	wantRefusal(t, daemon, host, "finished the TLS handshake and hung up")

	// A connection is listed before the gateway closes it, so none can come later.
	host = nextHost()
	for _, addr := range addrs {
		sendFrom(t, host, addr, nil)
	}
	if listed := listedFrom(t, daemon, host); len(listed) > 0 {
		t.Errorf("a health check is listed: %+v", listed)
	}
}

// clientHello is the first record of a handshake.
func clientHello(t *testing.T) []byte {
	t.Helper()
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: "localhost"}).Handshake() }()
	record := make([]byte, 16<<10)
	n, err := far.Read(record)
	must(t, err)
	return record[:n]
}

func TestClientsListsWhoSentNothingInTime(t *testing.T) {
	t.Parallel()
	set, err := certs.New(scratchDir(t))
	must(t, err)
	secure, webSocket := bridgeAddr(t), bridgeAddr(t)
	daemon := startDaemon(t, sluice.Options{TOML: fmt.Sprintf("connect_timeout = '1s'\n[mqtt.listeners.more]\nlisten = ['tls://%s', 'ws://%s']\n[mqtt.tls]\n%s",
		secure, webSocket, gatewayKeys("", set.Server.Cert, set.Server.Key))})
	nextHost, causes := deviceHosts(), map[string]string{}
	for addr, cause := range map[string]string{daemon.Addr: "no CONNECT came within 1s", secure: "", webSocket: ""} {
		host := nextHost()
		dialFrom(t, host, addr)
		causes[host] = cmp.Or(cause, "did not finish its handshake in time")
	}
	for host, cause := range causes {
		wantRefusal(t, daemon, host, cause, "mqtt.connect_timeout")
	}
}

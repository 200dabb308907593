//go:build system

package system

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestBridgeReachesRemotesWithOddCertificates(t *testing.T) {
	t.Parallel()
	p := importPlant{scratchDir(t), map[string]tls.Certificate{}}
	file := func(name string) string { return filepath.Join(p.dir, name) }
	authority := func(name string, only ...string) {
		p.issue(t, name, "", x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign, PermittedDNSDomains: only})
	}
	authority("ca")
	authority("other-ca")
	authority("narrow-ca", "plant.example")
	addrs, listeners := map[string]string{}, ""
	for name, c := range map[string]struct {
		issuer, commonName string
		names              []string
	}{
		"bare": {"ca", "127.0.0.1", nil}, "misnamed": {"ca", "hq.example", nil}, "listed": {"ca", "127.0.0.1", []string{"hq.example"}},
		"self": {"", "broker", nil}, "narrow": {"narrow-ca", "bank.example", nil},
	} {
		p.issue(t, name, c.issuer, x509.Certificate{Subject: pkix.Name{CommonName: c.commonName}, DNSNames: c.names})
		addrs[name] = bridgeAddr(t)
		host, port, _ := net.SplitHostPort(addrs[name])
		listeners += fmt.Sprintf("listener %s %s\ncertfile %s\nkeyfile %s\n", port, host, file(name+".crt"), file(name+".key"))
	}
	plain := bridgeAddr(t)
	remote := startRemote(t, plain, listeners)
	for _, addr := range addrs {
		must(t, remote.Await("each listener", func() error { return loopback.Answers(addr) }))
	}
	// This port serves HTTPS too, so it passes on only those who ask for MQTT.
	shared := &tls.Config{Certificates: []tls.Certificate{p.certificates["bare"]}, NextProtos: []string{"http/1.1", "mqtt"}}
	addrs["shared"] = startRelay(t, func(l net.Listener) net.Listener { return tls.NewListener(l, shared) }, plain, func(client net.Conn, _ []byte) bool {
		return client.(*tls.Conn).ConnectionState().NegotiatedProtocol == "mqtt"
	})

	// Mosquitto's own client is the reference for which names count.
	for name, want := range map[string]bool{"bare": true, "misnamed": false, "listed": false} {
		host, port, _ := net.SplitHostPort(addrs[name])
		if err := process.Run("mosquitto_pub", "-h", host, "-p", port, "--cafile", file("ca.crt"), "-q", "1", "-t", "t", "-n"); (err == nil) != want {
			t.Errorf("mosquitto_pub at the listener %q: %v", name, err)
		}
	}

	key := func(key, name string) string { return fmt.Sprintf("%s = %q\n", key, file(name+".crt")) }
	ca := key("ca_file", "ca")
	// remedy is what the status must say, or empty if the link must work.
	cases := []struct{ remote, keys, remedy string }{
		{"bare", ca, ""},
		{"bare", "", "tls.ca_file"},
		{"bare", key("ca_file", "other-ca"), "set tls.ca_file"},
		{"misnamed", ca, `only the common name "hq.example"`},
		{"misnamed", ca + "server_name = 'hq.example'", ""},
		{"misnamed", ca + "any_name = true", ""},
		{"misnamed", key("ca_file", "other-ca") + "any_name = true", "set tls.ca_file"},
		{"misnamed", key("pinned_cert_file", "misnamed"), ""},
		{"listed", ca, `is for ["hq.example"], not 127.0.0.1`},
		{"narrow", key("ca_file", "narrow-ca") + "server_name = 'bank.example'", "tls.pinned_cert_file"},
		{"self", ca, "tls.pinned_cert_file"},
		{"self", key("pinned_cert_file", "self"), ""},
		{"self", key("pinned_cert_file", "bare"), "add the new one to tls.pinned_cert_file"},
		{"bare", key("pinned_cert_file", "ca"), "not the pinned one"},
		{"shared", ca, "tls.alpn"},
		{"shared", ca + "alpn = 'other'", "set tls.alpn"},
		{"shared", ca + "alpn = 'mqtt'", ""},
	}
	config := "[streams.all]\nfilters = ['t']\n"
	var want []string
	for i, c := range cases {
		config += fmt.Sprintf("[bridges.b%02d]\nurl = 'tls://%s'\nforward = [{stream = 'all', add_prefix = '%[1]d/'}]\n[bridges.b%02[1]d.tls]\n%[3]s\n", i, addrs[c.remote], c.keys)
		if c.remedy == "" {
			want = append(want, fmt.Sprint(i, "/t=1"))
		}
	}
	there := startRecorder(t, plain, "+/t")
	daemon := startDaemon(t, sluice.Options{TOML: config})
	bridgeEnd{t, daemon.Addr}.send(1, false, "t=1")
	var got []string
	for _, message := range want {
		got = there.until(t, message)
	}
	wantInAnyOrder(t, "Mosquitto", got, strings.Join(want, " "))
	awaitStatus(t, daemon, "each remedy, and the pinned certificate's end", func(s sluice.Status) bool {
		for i, c := range cases {
			if c.remedy != "" && !s.HasProblem(fmt.Sprintf("b%02d", i), c.remedy) {
				return false
			}
		}
		return s.HasProblem(`"broker"`, "tls.pinned_cert_file", "expires on")
	})
}

//go:build system

package system

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const httpStream = "[streams.telemetry]\nfilters = ['factory/#']\n"

// httpPost gives the status of the answer.
func httpPost(client *http.Client, url, body string) (int, error) {
	answer, err := client.Post(url, "text/plain", strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	return answer.StatusCode, answer.Body.Close()
}

func TestHTTPCurlAndPythonOnListenersThatAReloadAdds(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("curl", "python3"))
	dir := scratchDir(t)
	set, err := certs.New(dir)
	must(t, err)
	plain, _ := listenerTable(t, "http")
	secure, _ := listenerTable(t, "http")
	daemon := startDaemon(t, sluice.Options{TOML: httpStream})
	accessAccounts(t, daemon, "scale")
	accessWrite(t, daemon, "acl", "user scale\ntopic write factory/#\n")
	config := httpStream + fmt.Sprintf("[auth]\npassword_file = 'passwd'\nacl_file = 'acl'\nallow_anonymous = false\n"+
		"[http]\nlisten = [%q, %q]\n[http.tls]\ncert_file = %q\nkey_file = %q\n", "tcp://"+plain, "tls://"+secure, set.Server.Cert, set.Server.Key)
	must(t, daemon.Configure(config))
	accessRun(t, daemon, "reload")

	curl := func(want string, args ...string) {
		t.Helper()
		out, err := process.Output(process.Command(append([]string{"curl", "-qsS", "--noproxy", "*", "--cacert", set.CA, "-w", "%{http_code}"}, args...)...))
		must(t, err)
		if !strings.HasSuffix(string(out), want) {
			t.Errorf("curl %q printed %q, want %q at the end", args, out, want)
		}
	}
	const login = "-uscale:secret"
	url := "http://" + plain + "/publish/factory/curl"
	large := filepath.Join(dir, "large")
	must(t, os.WriteFile(large, []byte(strings.Repeat("x", 1<<20)), 0o600))
	curl("204", login, "-d", "plain", url)
	curl("204", login, "-d", "over TLS", "https://"+secure+"/publish/factory/curl")
	curl("204", login, "--http1.0", "-HHost:", "-d", "old", url)
	curl("204", login, "--http2", "-d", "no upgrade", url)
	curl("204", login, "--path-as-is", "-d", "as is", url+"//../x/?sn=7")
	curl("204", login, "-HExpect: 100-continue", "--expect100-timeout", "600", "-T", large, url)
	curl("password\n401", "-uscale:wrong", "-d", "refused", url)
	curl("https:// address\n400", login, "-d", "refused", "http://"+secure+"/publish/factory/curl")
	for _, path := range []string{"/", "/healthz", "/metrics", "/api/v1/status"} {
		curl("404", login, "http://"+plain+path)
	}
	must(t, process.Run("/usr/bin/python3", "-B", "testdata/http_publish.py", portNumber(plain), portNumber(secure), set.CA))

	for command, words := range map[string]string{"status": "tls://" + secure, "clients": "http@127.0.0.1", "losses": "http publishers"} {
		accessAwaitOutput(t, daemon, words, command)
	}
	must(t, daemon.Stop())
	var stored []string
	must(t, daemon.Export("telemetry", func(r sluice.Record) {
		stored = append(stored, fmt.Sprintf("%s %.10s %d", r.Topic, r.Payload, len(r.Payload)))
	}))
	want := []string{
		"factory/curl plain 5", "factory/curl over TLS 8", "factory/curl old 3", "factory/curl no upgrade 10", "factory/curl//../x/ as is 5",
		"factory/curl xxxxxxxxxx 1048576", "factory/Größe 1 urllib 6", "factory/python put 3", "factory/python in chunks 9", "factory/python zipped 6", "factory/python after 5",
	}
	if !slices.Equal(stored, want) {
		t.Errorf("stored %q, want %q", stored, want)
	}

	must(t, daemon.Configure(config+fmt.Sprintf("[admin]\nlisten = [%q]\n", "tcp://"+plain)))
	if _, err := daemon.Run("check"); !strings.Contains(fmt.Sprint(err), "another listener has this port") {
		t.Errorf("check gave %v for a port that the admin's listener has too", err)
	}
}

func TestHTTPACertificateIsTheAccountUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	server, err := certs.New(scratchDir(t))
	must(t, err)
	root, err := certs.NewRoot(scratchDir(t), "plant")
	must(t, err)
	device, err := root.Device("scale")
	must(t, err)
	addr, err := loopback.Addr()
	must(t, err)
	daemon := newDaemon(t, sluice.Options{TOML: httpStream + fmt.Sprintf("[auth]\nacl_file = 'acl'\n[http]\nlisten = ['tls://%s']\n"+
		"[http.tls]\ncert_file = %q\nkey_file = %q\nclient_ca_file = 'ca.pem'\ncrl_file = 'crl.pem'\n", addr, server.Server.Cert, server.Server.Key)})
	revoke := func(revoked ...*certs.Holder) {
		list, err := root.Revoke(time.Now().Add(time.Hour), revoked...)
		must(t, err)
		accessWrite(t, daemon, "crl.pem", list.PEM())
	}
	revoke()
	accessWrite(t, daemon, "ca.pem", root.PEM())
	accessWrite(t, daemon, "acl", "pattern write factory/%u\n")
	must(t, daemon.Start())

	ca, err := os.ReadFile(server.CA)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{device.TLS()}}}}
	defer client.CloseIdleConnections()
	expect := func(topic string, want int) {
		t.Helper()
		if status, err := httpPost(client, "https://"+addr+"/publish/"+topic, "1"); status != want {
			t.Fatalf("%s gave %d and %v, want %d", topic, status, err, want)
		}
	}
	expect("factory/other", http.StatusForbidden)
	expect("factory/scale", http.StatusNoContent)

	revoke(device)
	accessRun(t, daemon, "reload")
	for range 2 { // on the connection that it had, and on a new one
		if status, _ := httpPost(client, "https://"+addr+"/publish/factory/scale", "2"); status == http.StatusNoContent {
			t.Fatal("a revoked certificate still publishes")
		}
	}
	accessAwaitOutput(t, daemon, "revoked", "clients")
}

func TestHTTPPowerCutsLoseNoMessageThatGotA204(t *testing.T) {
	t.Parallel()
	random, volume := seeded(t), newDisk(t, 512<<20)
	addr, toml := listenerTable(t, "http")
	daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: httpStream + toml})
	payloadOf := func(n int64) string { return fmt.Sprintf("%0*d", 20+n*n%20_000, n) }

	var next, answered atomic.Int64
	var promised sync.Map
	for range scaled(6, 100) {
		must(t, daemon.Start())
		var devices sync.WaitGroup
		for i := range 8 {
			devices.Go(func() {
				client := &http.Client{Transport: &http.Transport{DisableKeepAlives: i%2 == 0}}
				defer client.CloseIdleConnections()
				for range 300 {
					n := next.Add(1)
					if status, _ := httpPost(client, "http://"+addr+"/publish/factory/scale", payloadOf(n)); status != http.StatusNoContent {
						return
					}
					promised.Store(n, true)
					answered.Add(1)
				}
			})
		}
		goal := answered.Load() + 1 + random.Int64N(300)
		must(t, daemon.Await("answers", func() error {
			if got := answered.Load(); got < goal {
				return fmt.Errorf("%d of %d came", got, goal)
			}
			return nil
		}))
		cutPower(t, volume, daemon)
		devices.Wait()
	}

	must(t, daemon.Start())
	must(t, daemon.Stop())
	stored := map[int64]bool{}
	must(t, daemon.Export("telemetry", func(r sluice.Record) {
		var n int64
		if _, err := fmt.Sscanf(r.Payload, "%d", &n); err != nil || stored[n] || r.Payload != payloadOf(n) {
			t.Errorf("message %d is stored twice, or in part: %d bytes, %v", n, len(r.Payload), err)
		}
		stored[n] = true
	}))
	for n := range promised.Range {
		if !stored[n.(int64)] {
			t.Errorf("message %d got a 204 and is gone", n)
		}
	}
	t.Logf("%d got a 204, and %d are stored", answered.Load(), len(stored))
}

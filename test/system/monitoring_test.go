//go:build system

package system

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A watched gateway has an HTTP listener, and forwards "telemetry" to a cloud that is not there yet.
type watched struct {
	*sluice.Daemon
	t          *testing.T
	url, cloud string
}

func unusedAddr(t *testing.T) string {
	t.Helper()
	addr, err := loopback.Addr()
	must(t, err)
	return addr
}

// startWatched puts options.TOML last, so that it may start with more keys for [admin].
func startWatched(t *testing.T, options sluice.Options) *watched {
	t.Helper()
	addr := unusedAddr(t)
	w := &watched{t: t, url: "http://" + addr, cloud: unusedAddr(t)}
	options.TOML = forwarding(w.cloud, "at_least_once", "") + fmt.Sprintf("[admin]\nlisten = ['tcp://%s']\n", addr) + options.TOML
	w.Daemon = startDaemon(t, options)
	w.awaitAnswer(http.DefaultClient, w.url+"/healthz", http.StatusOK)
	return w
}

func (w *watched) startCloud() {
	_, digits, _ := net.SplitHostPort(w.cloud)
	port, _ := strconv.Atoi(digits)
	cluster, err := kfake.NewCluster(kfake.Ports(port))
	must(w.t, err)
	w.t.Cleanup(cluster.Close)
}

func (w *watched) awaitAnswer(client *http.Client, url string, code int) (body string) {
	w.t.Helper()
	must(w.t, w.Await(fmt.Sprint(code, " from ", url), func() error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		body = string(text)
		if response.StatusCode != code {
			return fmt.Errorf("got %s: %s", response.Status, text)
		}
		return err
	}))
	return body
}

// addLogin gives an account the password "secret".
func addLogin(t *testing.T, file, account string) {
	t.Helper()
	binary, err := hostBinary()
	must(t, err)
	passwd := process.Command(binary, "passwd", file, account)
	passwd.Stdin = strings.NewReader("secret\n")
	_, err = process.Output(passwd)
	must(t, err)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	must(t, install.Programs("promtool"))
	cmd := process.Command(append([]string{"promtool"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestMetricsSatisfyPromtoolAndTellTheTruth(t *testing.T) {
	t.Parallel()
	w := startWatched(t, sluice.Options{TOML: fmt.Sprintf(`
[queues.jobs]
filters = ["factory/0"]
[tables.state]
filters = ["factory/#"]
[bridges.plant]
url = "tcp://%s"
[[bridges.plant.forward]]
stream = "telemetry"`, unusedAddr(t))})
	must(t, load.NewFleet("factory", 2).Publish(w.Addr, load.Options{Each: 20}))
	page := w.awaitAnswer(http.DefaultClient, w.url+"/metrics", http.StatusOK)
	promtool(t, page, "check", "metrics")
	for _, want := range []string{
		"sluice_healthy 1", "sluice_messages_published_total 40", `sluice_uplink_up{uplink="cloud"} 0`, `sluice_bridge_up{bridge="plant"} 0`,
		`sluice_uplink_backlog_records{uplink="cloud",stream="telemetry"} 40`, `sluice_bridge_backlog_records{bridge="plant",stream="telemetry"} 40`,
		`sluice_queue_messages{namespace="default",queue="jobs"} 20`,
	} {
		if !strings.Contains(page, "\n"+want+"\n") {
			t.Errorf("there is no line %s", want)
		}
	}
	var reported int64
	_, after, _ := strings.Cut(page, "\nsluice_process_resident_memory_bytes ")
	_, _ = fmt.Sscan(after, &reported)
	if peak, err := w.PeakRSS(); err != nil || reported < peak/2 || reported > peak*2 {
		t.Errorf("it gives an RSS of %d, and the kernel a peak of %d (%v)", reported, peak, err)
	}
	if strings.Contains(page, "factory") {
		t.Errorf("a Topic or a client id is in a label:\n%s", page)
	}
}

func TestAlertRulesFireAndDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	promtool(t, "", "test", "rules", "../../monitoring/alerts_test.yml")

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../../monitoring/dashboard.json")
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if !strings.Contains(rules, "sluice_") {
		t.Fatal("the dashboard has no queries")
	}
	promtool(t, rules, "check", "rules", "/dev/stdin")
}

func TestHeartbeatsOfAnOutageReachKafka(t *testing.T) {
	t.Parallel()
	w := startWatched(t, sluice.Options{ID: "line-7", TOML: `
[heartbeat]
interval = "1s"
[streams.heartbeat]
filters = ["$SYS/sluice/heartbeat"]
[[uplinks.cloud.forward]]
stream = "heartbeat"
topic = "fleet.heartbeat"`})
	awaitBeats := func() {
		awaitMore(t, w.Daemon, 2, "heartbeats", func() int64 {
			status, _ := w.Status()
			return status.Stream("heartbeat").Records
		})
	}
	must(t, load.NewFleet("factory", 1).Publish(w.Addr, load.Options{Each: 30}))
	awaitBeats()
	w.startCloud()
	must(t, w.AwaitDrained())
	awaitBeats()
	must(t, w.AwaitDrained())

	seen := map[string]bool{}
	must(t, kafka.Read(w.cloud, "fleet.heartbeat", func(r *kgo.Record) {
		var beat sluice.Status
		must(t, json.Unmarshal(r.Value, &beat))
		for _, f := range beat.Uplinks[0].Forwards {
			seen[fmt.Sprintln(string(r.Key), beat.Messages.Published, beat.Uplinks[0].State, f.Stream, f.Backlog)] = true
		}
	}))
	if !seen["line-7 30 down telemetry 30\n"] || !seen["line-7 30 up telemetry 0\n"] {
		t.Errorf("the heartbeats say %v", seen)
	}
}

func TestHealthFollowsTheDiskAndNotTheLink(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 64<<20)
	w := startWatched(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: shortFullWait})
	fleet := load.NewFleet("factory", 2)
	must(t, volume.Break())
	publishUntilRefused(t, w.Daemon, fleet)
	w.awaitAnswer(http.DefaultClient, w.url+"/healthz", http.StatusServiceUnavailable)
	if page := w.awaitAnswer(http.DefaultClient, w.url+"/metrics", http.StatusOK); !strings.Contains(page, "\nsluice_healthy 0\n") {
		t.Error(page)
	}
}

func TestHTTPSFollowsCertificatesAndRights(t *testing.T) {
	t.Parallel()
	dir, addr := scratchDir(t), unusedAddr(t)
	// issue replaces the certificate's files, and returns a client that trusts only the new one.
	var server certs.Pair
	issue := func() *http.Client {
		set, err := certs.New(dir)
		must(t, err)
		pem, err := os.ReadFile(set.CA)
		must(t, err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(pem)
		server = set.Server
		return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	}
	client, passwords := issue(), filepath.Join(dir, "passwd")
	addLogin(t, passwords, "boss")
	config := func(admin bool) string {
		return fmt.Sprintf("[auth]\nallow_anonymous = true\npassword_file = %q\n[accounts.boss]\nadmin = %t\n[admin]\nlisten = [%q]\n[admin.tls]\ncert_file = %q\nkey_file = %q",
			passwords, admin, strings.Replace("tls://"+addr, "127.0.0.1", "0.0.0.0", 1), server.Cert, server.Key)
	}
	w := &watched{Daemon: startDaemon(t, sluice.Options{}), t: t}
	must(t, w.Configure(config(true)))
	w.awaitAnswer(client, "https://"+addr+"/healthz", http.StatusOK)
	for _, path := range []string{"/", "/metrics", "/api/v1/status", "/api/v1/openapi.json"} {
		w.awaitAnswer(client, "https://"+addr+path, http.StatusUnauthorized)
		w.awaitAnswer(client, "https://boss:secret@"+addr+path, http.StatusOK)
	}
	tap, err := client.Get("https://boss:secret@" + addr + "/api/v1/tap?filter=%23")
	must(t, err)
	defer tap.Body.Close()

	client = issue()
	w.awaitAnswer(client, "https://boss:secret@"+addr+"/metrics", http.StatusOK)
	must(t, load.NewFleet("factory", 1).Publish(w.Addr, load.Options{Each: 1}))
	var tapped struct{ Topic string }
	if err := json.NewDecoder(tap.Body).Decode(&tapped); err != nil || tapped.Topic != "factory/0" {
		t.Fatalf("after a reload the tap gave %+v and %v", tapped, err)
	}

	must(t, w.Configure(config(false)))
	if _, err := io.Copy(io.Discard, tap.Body); err == nil {
		t.Error("the tap ended as if it were complete")
	}
	w.awaitAnswer(client, "https://boss:secret@"+addr+"/metrics", http.StatusForbidden)
}

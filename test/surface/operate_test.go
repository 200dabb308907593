package surface

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// readEstimates asks until no record is on its way to the cloud, since the time to catch up is unknown while one is.
func readEstimates(g *gateway) {
	must(g.T, g.daemon.Await("each report to have the time to catch up", func() error {
		g.report("doctor")
		g.report("status")
		g.readMetrics()
		if !g.output["doctor: $.status.outlook.catch_up_seconds number"] || !g.output["status: $.outlook.catch_up_seconds number"] ||
			!g.metrics["sluice_outlook_catch_up_seconds{} gauge"] {
			return errors.New("one of them lacks it")
		}
		return nil
	}))
}

func readReports(g *gateway) {
	readEstimates(g)
	g.connect("reader").mustSubscribe("factory/#")
	g.connect("").send(&paho.Publish{Topic: "parts/a", Payload: []byte("\xff"), Properties: &paho.PublishProperties{CorrelationData: []byte("\xff")}})
	for _, command := range []string{
		"status", "streams", "streams list", "queues", "queues list", "tables", "tables list", "routes", "routes list",
		"groups", "groups list", "clients", "doctor", "aside", "aside list",
	} {
		g.report(command)
	}
	g.report("streams show", "parts")
	g.report("queues show", "jobs")
	g.report("queues peek", "dead")
	g.report("queues peek", "jobs")
	g.report("tables rows", "state")
	g.report("tables rows")
	g.report("explain", "factory/a", "--account", "reader")
	g.report("explain", "readings")
	g.report("explain", "scans")
	g.report("routes try", "levels", "readings", "60", "readings", "61", "readings", "text")
	g.report("pub", "a", "b")
	for _, stream := range []string{"parts", "boxes"} {
		g.report("tail", tail(stream)[1:]...)
	}
	g.awaitMessages(g.daemon, 1, "lookup", "parts", "--key", "k")
	g.report("lookup", "parts", "--tag", "t")
	var heartbeat map[string]any
	must(g.T, json.Unmarshal([]byte(g.awaitMessages(g.daemon, 1, tail("own")...)[0].Payload), &heartbeat))
	for key := range heartbeat { // what is below is as in status
		g.output.add("$SYS/sluice/heartbeat: $.%s", key)
	}
	for _, command := range []string{"version", "hw"} {
		g.output.addJSON(command, run(g.T, "", command, "--json").stdout)
	}

	g.do("doctor", "--bundle", g.path("bundle.zip"))
	bundle, err := zip.OpenReader(g.path("bundle.zip"))
	must(g.T, err)
	defer bundle.Close()
	for _, file := range bundle.File {
		g.output.add("doctor --bundle: file %s", file.Name)
	}

	for _, failure := range []string{
		"lookup parts --key none", "queues show none", "queues purge jobs", "none", "status --none", "pub",
	} {
		g.exits.add("%s: %d", failure, g.sluice(strings.Fields(failure)...).code)
	}
	for _, command := range []string{"--help", "help status", "--version", "completion bash", "completion zsh", "completion fish", "init --config -"} {
		g.exits.add("%s: %d", command, run(g.T, "", strings.Fields(command)...).code)
	}
}

func operate(g *gateway) {
	g.do("pub", "moved", "before")
	g.report("streams migrate", "moved", "--to", "bolt", "--policy", "copy", "--yes")
	g.report("queues migrate", "shifted", "--to", "file", "--policy", "copy", "--yes")
	g.report("status")
	g.readMetrics()
	g.report("streams reindex", "parts")
	g.report("queues requeue", "dead", "--yes")
	g.report("queues purge", "made", "--yes")
	g.report("queues delete", "made", "--yes")
	g.report("groups move", "telemetry", "reports", "--offset", "1", "--yes")
	g.report("groups delete", "made.here", "line", "--yes")
	g.report("streams delete", "made.here", "--yes")
	g.report("resend", "--uplink", "cloud", "--stream", "telemetry", "--from", "0", "--yes")
	g.report("aside retry", "--uplink", "cloud", "--stream", "images")
	g.report("aside discard", "--uplink", "cloud", "--stream", "images", "--yes")
}

// edit replaces a part of the config.
func (g *gateway) edit(from, to string) {
	g.Helper()
	if !strings.Contains(g.config, from) {
		g.Fatalf("the config lacks %s", from)
	}
	g.config = strings.Replace(g.config, from, to, 1)
	must(g.T, g.daemon.Configure(g.config))
}

func reload(g *gateway) {
	g.do("pub", "retired", "kept")
	g.edit("[heartbeat]", "[mistake]")
	for _, command := range []string{"check", "reload", "doctor"} {
		g.exits.add("%s, with a bad config: %d", command, g.sluice(command).code)
	}
	g.edit("[mistake]", "[retained]\nmax_size = \"8MiB\"\n[heartbeat]")
	g.edit("[streams.retired]\nfilters = [\"retired\"]", "")
	g.edit("[queues.shifted]\nfilters = [\"moved\"]", "")
	g.exits.add("check: %d", g.sluice("check").code)
	g.report("reload")
	g.report("status")
}

var confirmation = regexp.MustCompile(`--confirm (\w+)`)

// useHolds takes away what readers and sessions wait for, and then lets it go.
func useHolds(g *gateway) {
	g.report("sessions")
	g.report("sessions hand-over", "panel", "--to", "reader", "--yes")
	g.report("sessions discard", "panel", "--yes")

	g.edit("[routes.copies]\nfrom_stream = \"parts\"\nto = \"copies\"", "")
	g.do("reload")
	g.do("pub", "parts/a", "held")
	g.await("the hold", func(s sluice.Status) bool { return len(s.Stream("parts").Held) > 0 })
	g.report("status")
	g.report("streams release", "parts", "--reader", "route:copies", "--yes")

	g.edit("[streams.orders]", "[streams.orders]\nmax_age = \"1ms\"")
	refusal := g.sluice("reload")
	g.exits.add("reload, of a config that deletes messages: %d", refusal.code)
	code := confirmation.FindStringSubmatch(refusal.stderr)
	if code == nil {
		g.Fatalf("no code to confirm with: %+v", refusal)
	}
	g.report("reload", "--confirm", code[1])
}

// remakeTopic has Kafka lose what an uplink sent.
func remakeTopic(g *gateway) {
	admin := kadm.NewClient(g.kafkaClient(g.cloud))
	g.do("pub", "lost", "before")
	must(g.T, g.daemon.AwaitDrained())
	_, err := admin.DeleteTopic(g.Context(), "lost")
	must(g.T, err)
	g.do("pub", "lost", "after")
	g.awaitEvent("target", "")
	g.report("status")
	must(g.T, g.daemon.Stop())
	g.readState()
	must(g.T, g.daemon.Start())
	g.report("resend", "--uplink", "cloud", "--stream", "lost", "--dismiss", "--yes")
}

func revoke(g *gateway) {
	authority, err := certs.NewRoot(g.path(""), "devices")
	must(g.T, err)
	revoked, err := authority.Device("stolen")
	must(g.T, err)
	revocations, err := authority.Revoke(time.Now().Add(time.Hour), revoked)
	must(g.T, err)
	must(g.T, os.WriteFile(g.path("devices.crl"), revocations, 0o600))
	g.edit(`listen = ["tcp://`+g.addr["AMQP"]+`"]`, `listen = ["tls://127.0.0.1:0"]
tls = {cert_file = "devices.crt", key_file = "devices.key", client_ca_file = "devices.crt", crl_file = "devices.crl"}`)
	g.do("reload")
}

// moveFolder leaves messages behind in the first data folder.
func moveFolder(g *gateway) {
	g.daemon.DataDir += "-new"
	must(g.T, g.daemon.Configure(g.config))
	must(g.T, g.daemon.Start())
	must(g.T, g.daemon.Stop())
	g.readState()
	hidden, err := filepath.Glob(g.path(".*"))
	must(g.T, err)
	for _, path := range hidden {
		g.disk.add("beside the config, file %s", filepath.Base(path))
	}
}

func restart(g *gateway) {
	must(g.T, g.hq.Stop())
	g.awaitEvent("link", "down")
	g.awaitEvent("queue_loss", "")
	must(g.T, g.daemon.Stop())
	g.readState()
	g.edit("[queues.dead]", "[queues.dead]\n[queues.more]")
	must(g.T, g.daemon.Start())
	g.awaitEvent("config", "since the last start")
	g.daemon.Kill()
	g.readState()
	must(g.T, g.daemon.Start())
	must(g.T, g.daemon.Stop())
	must(g.T, os.WriteFile(filepath.Join(g.daemon.DataDir, "state.db"), []byte("damaged"), 0o600))
	must(g.T, g.daemon.Start())
	must(g.T, g.daemon.AwaitDrained())
	g.report("audit")
	g.exits.add("run, while another does: %d", g.sluice("run").code)
	must(g.T, g.daemon.Stop())
}

func useOffline(g *gateway) {
	g.exits.add("status, with no daemon: %d", g.sluice("status").code)
	g.report("verify")
	for _, args := range [][]string{{"parts"}, {"boxes", "--namespace", "packing"}} {
		g.output.addJSON("export", g.do(append([]string{"export", "--stream"}, args...)...))
	}
	for _, m := range g.messages(g.do("export", "--stream", "sluice.ledger")) {
		if kind, ok := strings.CutPrefix(m.Topic, "$SYS/sluice/events/"); ok {
			g.events.addJSON(kind, m.Payload)
		}
	}

	spoilFirst := func(pattern string) {
		segments, err := filepath.Glob(filepath.Join(g.daemon.DataDir, pattern))
		must(g.T, err)
		segment, err := os.ReadFile(segments[0])
		must(g.T, err)
		clear(segment[100:300])
		must(g.T, os.WriteFile(segments[0], segment, 0o600))
	}
	spoilFirst("file/default/streams/sluice.ledger/0/*.seg/*") // which the restart has sealed
	repairable := g.sluice("verify", "--json")
	g.output.addJSON("verify", repairable.stdout)
	g.exits.add("verify, with a page that parity rebuilds: %d", repairable.code)

	spoilFirst("wal/default/streams/parts/0/*.seg") // which has no parity yet
	damaged := g.sluice("verify", "--json")
	g.output.addJSON("verify", damaged.stdout)
	g.exits.add("verify, with damage: %d", damaged.code)
	g.exits.add("export, with damage: %d", g.sluice("export", "--stream", "parts").code)
}

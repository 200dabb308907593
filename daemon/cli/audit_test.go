package cli

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// forwarded runs a gateway until it has sent five records of a Stream in the
// namespace "plant", and set the sixth aside.
func forwarded(t *testing.T) (cloud *kfake.Cluster, config string, stop func() outcome) {
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	t.Cleanup(cloud.Close)
	must(t, cloud.CreateTopic("plant.telemetry", 1, map[string]string{"max.message.bytes": "2000"}))

	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "data"), 0o750))
	g := accesstest.Start(t, accesstest.Options{Dir: filepath.Join(dir, "data")}).AddNamespace("plant")
	g.AddStream(stream.Options{Name: "telemetry", Filters: []string{"#"}})
	for range 5 {
		g.Send("factory/a", "small")
	}
	large := make([]byte, 5000)
	rand.Read(large)
	g.Send("factory/\u202elarge", string(large))
	g.Stop()

	config = writeConfig(t, dir, testConfig+fmt.Sprintf(`namespace = "plant"
[namespaces.plant]
[uplinks.cloud]
brokers = [%q]
[[uplinks.cloud.forward]]
stream = "telemetry"
topic = "{namespace}.{stream}"
`, cloud.ListenAddrs()[0]))
	_, stop = start(t, config)
	must(t, wait.Until("the backlog to drain", func() error {
		var s daemon.Status
		must(t, json.Unmarshal([]byte(sluice(t, "status", "--json", "-c", config).stdout), &s))
		if f := s.Uplinks[0].Forwards[0]; f.Backlog > 0 {
			return fmt.Errorf("%+v", s.Uplinks)
		}
		return nil
	}))
	return cloud, config, stop
}

func TestAuditNamesWhatIsMissingAndTheCommandThatMendsIt(t *testing.T) {
	cloud, config, _ := forwarded(t)
	sluice(t, "audit", "-c", config).expect(t, 0, "line-1/plant/telemetry/0", "offset 5: set_aside: too large", "MISSING: 1 set_aside after storing (rejected)")

	sluice(t, "audit", "--strict", "-c", config).expect(t, 1, "the audit failed: 1 set_aside")

	must(t, cloud.DeleteRecords("plant.telemetry", 0, 2))
	report := sluice(t, "audit", "-c", config).expect(t, 1, "UNEXPLAINED: ", "offsets 0 to 1", "the audit failed: 2 unexplained").stdout
	_, remedy, _ := strings.Cut(report, "mend this: sluice ")
	remedy, _, _ = strings.Cut(remedy, "\n")
	sluice(t, strings.Fields(remedy)...).expect(t, 0, "Shard 0: 2 sent")
	sluice(t, "audit", "--json", "-c", config).expect(t, 0, `"ok": false`, `"explained": true`, `"resent": 2`, `"in_gaps": 1`)
}

func TestAuditOfAPeriodIsAReportByStreamAndDay(t *testing.T) {
	before := time.Now().Format(time.DateOnly)
	_, config, _ := forwarded(t)
	today, lastWeek := time.Now().Format(time.DateOnly), time.Now().AddDate(0, 0, -7).Format(time.DateOnly)
	sluice(t, "audit", "--strict", "--since", before, "--until", today, "-c", config).expect(t, 1,
		"Gateway    line-1", "from "+before+" 00:00:00 to "+today+" 24:00:00", "Time zone  ", "by sluice "+daemon.Build().Version,
		"line-1/plant/telemetry  20", "set_aside after storing", "Unexplained  stored by the gateway", "Aged out  ", "Unvouched  ", "MISSING: 1 set_aside")
	sluice(t, "audit", "--json", "--since", "1h", "-c", config).expect(t, 0, `"days": [`, `"day": "20`, `"verdict": "set_aside"`, `"made": "20`)
	sluice(t, "audit", "--strict", "--until", lastWeek, "-c", config).expect(t, 0, "nothing is known to have come in this period", "ok: nothing is missing")

	sluice(t, "audit", "--since", today, "--until", lastWeek, "-c", config).expect(t, exitUsage, "--until is not after --since")
	sluice(t, "audit", "--since", "2999-01-01", "-c", config).expect(t, exitUsage, "--since has yet to come")
	sluice(t, "audit", "--until", "2026-02-30", "-c", config).expect(t, exitUsage, "not a time")
}

func TestAuditNeedsNeitherTheDaemonNorItsDataNorItsConfig(t *testing.T) {
	cloud, config, stop := forwarded(t)
	stop().expect(t, 0)
	dir := filepath.Join(filepath.Dir(config), "data")
	before := fmt.Sprint(digests(t, dir))
	counts := []string{`"stored": 6`, `"arrived": 5`, `"in_gaps": 1`}
	sluice(t, "audit", "--json", "-c", config).expect(t, 0, counts...)
	sluice(t, "losses", "-c", config).expect(t, 0, "uplink cloud", "set_aside")
	if fmt.Sprint(digests(t, dir)) != before {
		t.Error("the audit changed the data folder")
	}
	must(t, os.RemoveAll(dir))
	sluice(t, "audit", "--json", "-c", config).expect(t, 0, counts...).expect(t, 0, "from Kafka alone")
	must(t, os.MkdirAll(filepath.Join(dir, "opcua"), 0o750)) // as opcua browse leaves it
	sluice(t, "audit", "-c", config).expect(t, 0, "from Kafka alone")

	broker := cloud.ListenAddrs()[0]
	sluice(t, "audit", "--json", "--brokers", broker, "--topic", "plant.telemetry").expect(t, 0, counts...)
	sluice(t, "audit", "--brokers", broker, "--state-topic", "mistyped").expect(t, 1, "the state topic mistyped does not exist")
	sluice(t, "audit", "--uplink", "clod", "-c", config).expect(t, 1, "one of: cloud")
	cloud.Close()
	sluice(t, "audit", "-c", config).expect(t, 1, "uplink cloud: broker "+broker+": cannot connect")
}

func TestAsideAndResendCommands(t *testing.T) {
	_, config, _ := forwarded(t)
	sluice(t, "aside", "-c", config).expect(t, 0, "1 set aside", `"factory/\u202elarge"`, "max.message.bytes")
	sluice(t, "aside", "retry", "-c", config).expect(t, 1, "0 sent, 1 refused by Kafka")
	sluice(t, "aside", "discard", "--stream", "other", "-c", config).expect(t, 1, "--uplink cloud --stream telemetry")
	sluice(t, "aside", "discard", "--yes", "-c", config).expect(t, 0, "1 discarded")
	sluice(t, "aside", "list", "--json", "-c", config).expect(t, 0, `"total": 0`)

	sluice(t, "resend", "-c", config).expect(t, exitUsage, "give a range")
	sluice(t, "resend", "--since", "yesterday", "-c", config).expect(t, exitUsage, "not a time")
	sluice(t, "resend", "--from", "3", "--to", "2", "-c", config).expect(t, exitUsage, "--to is before --from")
	sluice(t, "resend", "--from", "90", "-c", config).expect(t, 1, "it can send offsets 0 to 5 again")
	sluice(t, "resend", "--until", time.Now().AddDate(0, 0, -2).Format(time.DateOnly), "-c", config).expect(t, 1, "nothing in that range")
	sluice(t, "resend", "--since", "1d", "--to", "4", "-c", config).expect(t, 0, "5 sent")
}

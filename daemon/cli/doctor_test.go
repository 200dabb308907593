package cli

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/daemon"
)

func TestDoctorNamesTheFailingStepAndKeepsSecretsOutOfItsBundle(t *testing.T) {
	t.Parallel()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "line-1", "hunter2"))
	must(t, err)
	defer cloud.Close()
	uplink := func(password string) string {
		return fmt.Sprintf("[auth]\npassword_file = 'passwd'\n[uplinks.cloud]\nbrokers = [%q]\nforward = [{stream = 'telemetry'}]\n"+
			"sasl = {mechanism = 'plain', username = 'line-1', password = %q}", cloud.ListenAddrs()[0], password)
	}
	p := newPlant(t, uplink("hunter3"), nil, "press")
	p.sluice("pub", "factory/a", "the recipe").expect(t, 0)
	p.await("the refusal", func(s daemon.Status) bool { return strings.Contains(s.Uplinks[0].Error, "sasl") })
	shown := p.sluice("doctor", "--bundle", p.path("help.zip")).expect(t, 1, "a sync in", "hours offline", "flash life", "uplink cloud fails at the step sasl")

	bundle, err := zip.OpenReader(p.path("help.zip"))
	must(t, err)
	defer bundle.Close()
	all := shown.stdout + shown.stderr
	for name, want := range map[string]string{"doctor.json": "[redacted]", "ledger.jsonl": `"event":"start"`, "clients.json": "[]"} {
		text, err := fs.ReadFile(bundle, name)
		all += string(text)
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s: %v\n%s", name, err, text)
		}
	}
	hashes, err := os.ReadFile(p.path("passwd"))
	must(t, err)
	all += p.stop().stderr
	for _, secret := range []string{"hunter3", "the recipe", string(hashes[len(hashes)-40 : len(hashes)-5])} {
		if strings.Contains(all, secret) {
			t.Errorf("%q shows", secret)
		}
	}

	p.write("sluice.toml", testConfig+uplink("hunter2"))
	p.sluice("doctor").expect(t, 0, "daemon is not running", "ok       sasl")
}

package cli

import (
	"os"
	"path/filepath"
	"testing"
)

func TestExplainNamesARoutesTarget(t *testing.T) {
	t.Parallel()
	p := newPlant(t, `[streams.cloud]
[queues.jobs]
filters = []
[routes]
hot = {from = ["tank/+"], to = "alarms/{levels[1]}"}
keep = {from = ["tank/+"], to_stream = "cloud"}
work = {from = ["tank/+"], to_queue = "jobs"}
`, nil)
	p.sluice("explain", "tank/3").expect(t, 0,
		"-> namespace default, as alarms/{levels[1]}", "-> stream cloud, as tank/3", "-> queue jobs, as tank/3")
}

func TestInitCarriesOverALimitAboveTheDefault(t *testing.T) {
	conf := filepath.Join(t.TempDir(), "mosquitto.conf")
	must(t, os.WriteFile(conf, []byte("message_size_limit 5000000\n"), 0o600))
	sluice(t, "init", "-c", "-", "--from-mosquitto", conf).expect(t, 0, "max_packet_size = '5131072B'", "max_payload_size = '5MB'")
}

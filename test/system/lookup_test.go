//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const indexedParts = "[streams.parts]\nfilters = ['parts/#']\nindex_keys = true\nindex_tags = true\n"

// lookUp gives the records that `sluice lookup` finds in the Stream "parts", once its index is ready.
func lookUp(t *testing.T, daemon *sluice.Daemon, args ...string) (found []sluice.Record) {
	t.Helper()
	var out []byte
	must(t, daemon.Await("a lookup", func() (err error) {
		out, err = process.Output(daemon.CLI(append([]string{"lookup", "parts", "--json", "--config", daemon.Config}, args...)...))
		return err
	}))
	for line := range strings.Lines(string(out)) {
		found = append(found, sluice.Record{})
		must(t, json.Unmarshal([]byte(line), &found[len(found)-1]))
	}
	return found
}

// findsAll looks up each device's tag and its first key, and fails unless they give all that was acknowledged.
func findsAll(t *testing.T, daemon *sluice.Daemon, fleet *load.Fleet, devices int) {
	t.Helper()
	tally := fleet.Tally()
	for device := range devices {
		tagged := lookUp(t, daemon, "--tag", fleet.Topic(device))
		for _, record := range slices.Backward(tagged) {
			tally.Add(record.Bytes())
		}
		if keyed := lookUp(t, daemon, "--key", fleet.Key(device, 0)); len(keyed) != 1 || keyed[0].Payload != tagged[len(tagged)-1].Payload {
			t.Errorf("the first key of device %d gave %+v", device, keyed)
		}
	}
	must(t, tally.Counts().ExactlyOnce())
}

func TestLookupsFindAllThatWasAckedThroughPowerCuts(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 512<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: indexedParts + "shards = 2"})
	fleet, rng := load.NewFleet("parts", 2), seeded(t)
	for range scaled(4, 50) {
		run := startLoad(t, fleet, daemon, load.Options{InFlight: 64, V5: true, Keyed: true, Size: load.MinSize})
		awaitMore(t, daemon, 2000+rng.IntN(6000), "acks", fleet.Acked)
		lookUp(t, daemon, "--key", fleet.Key(0, 0)) // which sets the index writing
		cutPower(t, volume, daemon)
		must(t, run.Stop())
		must(t, daemon.Start())
	}
	findsAll(t, daemon, fleet, 2)
}

func TestLookupsSurviveMigrationToEveryEngine(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: newDatabase(t).toml() + "max_buffer = '256KiB'\n" + indexedParts + "max_size = '32MiB'"})
	// The ballast takes the first records out of the index's tail, and out of mysql's buffer.
	fleet, keyed := load.NewFleet("parts", 1), load.Options{Each: 20, InFlight: 20, V5: true, Keyed: true}
	must(t, fleet.Publish(daemon.Addr, keyed))
	must(t, load.NewFleet("parts/ballast", 1).Publish(daemon.Addr, load.Options{Each: 4200, InFlight: 64, V5: true, Keyed: true, Size: load.MinSize}))
	findsAll(t, daemon, fleet, 1)
	runs := func() []string {
		found, _ := filepath.Glob(filepath.Join(daemon.DataDir, "index/default/streams/parts/0/*.1kt"))
		return found
	}
	awaitRuns := func(want int) {
		t.Helper()
		awaitStatus(t, daemon, fmt.Sprint(want, " files in the index"), func(sluice.Status) bool { return len(runs()) == want })
	}
	awaitRuns(1)
	before := runs()
	for _, to := range []string{"memory", "file", "bolt", "mysql"} {
		command(t, daemon, "stream", "migrate", "parts", "--to", to, "--policy", "copy", "--yes")
		must(t, fleet.Publish(daemon.Addr, keyed))
		findsAll(t, daemon, fleet, 1)
	}
	must(t, daemon.Stop())
	must(t, daemon.Start())
	findsAll(t, daemon, fleet, 1)
	if !slices.Equal(runs(), before) {
		t.Errorf("the index was %q, and is now %q", before, runs())
	}
	command(t, daemon, "streams", "reindex", "parts")
	findsAll(t, daemon, fleet, 1)

	command(t, daemon, "stream", "migrate", "parts", "--to", "wal", "--policy", "switch", "--yes")
	awaitRuns(0)
	must(t, fleet.Publish(daemon.Addr, keyed))
	if found := lookUp(t, daemon, "--tag", fleet.Topic(0)); len(found) != keyed.Each {
		t.Errorf("after a switch and %d records, it finds %d", keyed.Each, len(found))
	}
}

func TestConsoleLooksUpASerialNumberForAdminsOnly(t *testing.T) {
	t.Parallel()
	const serial = `SN <b>7&amp;"#%`
	passwords := filepath.Join(scratchDir(t), "passwd")
	addLogin(t, passwords, "boss")
	addLogin(t, passwords, "press")
	w := startWatched(t, sluice.Options{TOML: fmt.Sprintf("require_login = true\n[auth]\npassword_file = %q\n[accounts.boss]\nadmin = true\n", passwords) + indexedParts})
	for _, station := range [][2]string{{"pressed", serial}, {"other", "SN-8"}, {"tested", serial}} {
		publishWithMosquitto(t, w.Daemon, "-q", "1", "-V", "5", "-t", "parts/line", "-m", station[0],
			"-D", "publish", "user-property", "sluice-key", station[1], "-D", "publish", "user-property", "sluice-tag", "lot-1")
	}
	as := func(login string) string { return strings.Replace(w.url, "//", "//"+login, 1) }
	for login, code := range map[string]int{"": http.StatusUnauthorized, "press:secret@": http.StatusForbidden, "boss:secret@": http.StatusOK} {
		if body := w.awaitAnswer(http.DefaultClient, as(login)+"/api/v1/streams/lookup?name=parts&key=SN-8", code); strings.Contains(body, "other") != (code == http.StatusOK) {
			t.Errorf("%q got %s", login, body)
		}
	}

	b := startBrowser(t, as("boss:secret@")+"/#lookup")
	b.see("#lookup-form", "parts")
	find := func(value, note string) {
		t.Helper()
		b.set("lookup-value", value)
		b.click("#lookup-button")
		b.see("#lookup-note", note)
	}
	find(serial+" ", "2 records with the key “"+serial+"”")
	b.see("#lookup-list details:first-child", "tested")
	b.see("#lookup-list details:last-child", "pressed")
	find("lot-1", "No record in parts has the key")
	b.set("lookup-by", "Tag")
	find("lot-1", "3 records with the tag")
}

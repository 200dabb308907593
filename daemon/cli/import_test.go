package cli

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
	"github.com/sluice-mq/sluice/router/session"
)

// savedState has one retained message, and a session that is owed the messages up to a number.
func savedState(value string, owed uint64) dbtest.File {
	f := dbtest.File{
		Messages: []dbtest.Message{{ID: 1, Topic: "factory/state", Payload: value, Retain: true}},
		Clients:  []dbtest.Client{{ID: "mes", Subscriptions: []dbtest.Subscription{{Filter: "orders/#", QoS: 1}}}},
		Retained: []uint64{1},
	}
	for id := uint64(2); id < 2+owed; id++ {
		f.Messages = append(f.Messages, dbtest.Message{ID: id, Topic: "orders/a", Payload: "bolts", QoS: 1})
		f.Clients[0].Deliveries = append(f.Clients[0].Deliveries, dbtest.Delivery{Message: id, QoS: 1})
	}
	return f
}

func saveDB(t *testing.T, dir string, f dbtest.File) string {
	t.Helper()
	path := filepath.Join(dir, "mosquitto.db")
	must(t, os.WriteFile(path, f.Bytes(), 0o600))
	return path
}

// importedSessions lists them as id/account/waiting.
func importedSessions(t *testing.T, config string) string {
	t.Helper()
	var list []session.Info
	must(t, json.Unmarshal([]byte(sluice(t, "sessions", "--json", "-c", config).expect(t, 0).stdout), &list))
	var words []string
	for _, s := range list {
		words = append(words, fmt.Sprintf("%s/%s/%d", s.ID, s.Account, s.Waiting))
	}
	return strings.Join(words, " ")
}

// awaitSessions waits, since a start counts what waits for each session in the background.
func awaitSessions(t *testing.T, config, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); importedSessions(t, config) != want; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the sessions are %q, want %q", importedSessions(t, config), want)
		}
	}
}

func wantImportProblem(t *testing.T, config, text string) {
	t.Helper()
	s, err := askStatus(t, config)
	must(t, err)
	got := strings.Join(slices.DeleteFunc(s.Problems, func(p string) bool { return !strings.Contains(p, "Mosquitto") }), "\n")
	if !strings.Contains(got, text) || text == "" && got != "" {
		t.Fatalf("the problems are %q, want %q", got, text)
	}
}

func TestInitWritesNothingForADamagedDatabaseOrAPreview(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	must(t, os.WriteFile("conf", []byte("persistence true\npersistence_location "+dir+"/\n"), 0o600))
	args := []string{"init", "--from-mosquitto", "conf", "--data-dir", "data"}
	wantFiles := func(want string) {
		t.Helper()
		if names, _ := filepath.Glob("*"); strings.Join(names, " ") != want {
			t.Fatalf("the folder has %q", names)
		}
	}
	sluice(t, append(args, "-c", "-")...).expect(t, 0, "there is no "+dir+"/mosquitto.db")
	f := savedState("on", 2)
	f.Autosaved = true
	saveDB(t, dir, f)
	must(t, os.WriteFile("mosquitto.db.new", nil, 0o600))
	sluice(t, append(args, "-c", "-")...).expect(t, 0, "1 retained message, 1 session, 1 subscription, 2 waiting messages",
		"went on running after it saved", "next: nothing was written", "a later save that Mosquitto did not finish")
	must(t, os.Remove("mosquitto.db.new"))
	sluice(t, "import", "-c", writeConfig(t, t.TempDir(), testConfig), "--from-mosquitto", "conf").
		expect(t, 0, "next: if Mosquitto is still running, stop it, and then run:\n  sluice import --from-mosquitto "+dir+"/conf")
	must(t, os.Truncate("mosquitto.db", 100))
	sluice(t, args...).expect(t, 1, "mosquitto.db: it is damaged at byte", "cut short", "nothing was written", "--mosquitto-db off")
	sluice(t, append(args, "--mosquitto-db", "typo.db")...).expect(t, 1, "typo.db: there is no such file")
	wantFiles("conf mosquitto.db")

	saveDB(t, dir, f)
	sluice(t, "init", "--from-mosquitto", "conf", "--data-dir", "conf/data").expect(t, 1, "nothing was written")
	wantFiles("conf mosquitto.db")
	sluice(t, append(args, "--mosquitto-db", "off")...).expect(t, 0, "do not carry over")
	wantFiles("conf mosquitto.db sluice.toml")
}

func TestInitRaisesLimitsToFitTheDatabaseAndImportAsksForThem(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	f := savedState("on", 1)
	f.Messages[0].Topic, f.Messages[1].Payload = strings.Repeat("x", 5000), strings.Repeat("x", 3<<20)
	for i := range 10_001 {
		f.Clients[0].Subscriptions = append(f.Clients[0].Subscriptions, dbtest.Subscription{Filter: fmt.Sprint(i)})
	}
	db := saveDB(t, dir, f)
	must(t, os.WriteFile("conf", nil, 0o600))
	o := sluice(t, "init", "--from-mosquitto", "conf", "--mosquitto-db", db, "--data-dir", "data").expect(t, 0, "1 retained message, 1 session, 10,002 subscriptions")
	if strings.Contains(o.stderr, "Not imported") {
		t.Fatal(o.stderr)
	}
	sluice(t, "import", "-c", "sluice.toml", "--mosquitto-db", db).expect(t, 0)
	byHand := writeConfig(t, t.TempDir(), testConfig)
	sluice(t, "import", "-c", byHand, "--mosquitto-db", db).expect(t, 1, "nothing was imported",
		"[mqtt]\nmax_packet_size = \"3MiB\"\n[mqtt.sessions]\nmax_subscriptions = 20004\n[limits]\nmax_topic_length = 5000")
}

func TestWhatIsNotImportedIsListedAndCounted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config, f := writeConfig(t, dir, testConfig), savedState("on", 2)
	owed := []dbtest.Delivery{{Message: 2, QoS: 1}}
	f.Messages[2].ExpiresAt = 1000
	f.Messages = append(f.Messages, dbtest.Message{ID: 4, Topic: "$SYS/broker/uptime"}, dbtest.Message{ID: 5, Topic: "for/a/clean/session"})
	f.Clients[0].Deliveries = append(f.Clients[0].Deliveries, dbtest.Delivery{Message: 4, QoS: 1})
	f.Clients[0].Subscriptions = append(f.Clients[0].Subscriptions, dbtest.Subscription{Filter: "$queue/jobs"}, dbtest.Subscription{Filter: "$share/g/x"})
	f.Clients = append(f.Clients,
		dbtest.Client{ID: "old", Interval: 60, ExpiresAt: 1000, Deliveries: owed},
		dbtest.Client{ID: "local.cloud", Deliveries: owed, Subscriptions: []dbtest.Subscription{{Filter: "#", Options: 12}}})
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0,
		"1 retained message, 1 session, 2 subscriptions, 1 waiting message\n",
		`client "old": its session and 1 message: expired`, `client "mes": 1 message, such as "orders/a": expired`,
		`client "mes": 1 subscription, such as "$queue/jobs"`, `client "local.cloud": 1 message, such as "orders/a": it is a bridge's`,
		"1 message for sessions that Mosquitto does not save")
	status, stop := start(t, config)
	awaitSessions(t, config, "mes//1")
	if len(status.Losses) != 1 || status.Losses[0].Cause != "not_imported" || status.Losses[0].Count != 1 {
		t.Errorf("the losses are %+v", status.Losses)
	}
	stop().expect(t, 0, "event=import", "local.cloud")
}

func TestASecondImportAddsOnlyWhatIsNewAndKeepsSluicesOwnValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := writeConfig(t, dir, testConfig)
	state := func(value string, owed uint64) dbtest.File {
		f := savedState(value, owed)
		f.Messages[0].ID = 1 + 100*owed // each value is a new message
		f.Messages[1].Retain, f.Retained = true, []uint64{f.Messages[0].ID, 2}
		for i := range f.Messages[min(3, len(f.Messages)):] {
			f.Messages[3+i].ID += 300
			f.Clients[0].Deliveries[2+i].Message += 300
		}
		return f
	}
	db := saveDB(t, dir, state("copied", 1))
	sluice(t, "import", "-c", config, "--mosquitto-db", db).expect(t, 0)
	saveDB(t, dir, state("saved before the start", 2))
	_, stop := start(t, config)
	awaitSessions(t, config, "mes//2")
	wantImportProblem(t, config, "")
	sluice(t, "pub", "-c", config, "--retain", "orders/a", "nuts").expect(t, 0)

	saveDB(t, dir, state("saved later", 4))
	wantImportProblem(t, config, "sluice import --mosquitto-db "+db)
	sluice(t, "import", "-c", config, "--mosquitto-db", db).expect(t, 0)
	wantImportProblem(t, config, "wait to be imported")
	stop()
	_, stop = start(t, config)
	wantImportProblem(t, config, "")
	awaitSessions(t, config, "mes//5")
	sluice(t, "tables", "rows", "-c", config).expect(t, 0, "saved later", "nuts")
	stop().expect(t, 0, "a value of its own")
}

func TestAnImportThatIsStoppedGoesOnFromThere(t *testing.T) {
	t.Parallel()
	dir, random := t.TempDir(), rand.NewChaCha8([32]byte{})
	withRoom := func(size string) string {
		return writeConfig(t, dir, testConfig+`
[storage]
full_wait = "1ms"
[streams.up]
filters = ["out/#"]
max_size = "`+size+`"
[bridges.up]
url = "tcp://127.0.0.1:1"
client_id = "up"
forward = [{ stream = "up" }]`)
	}
	const count = 300
	f := savedState("on", count)
	for i := range f.Messages {
		noise := make([]byte, 20<<10)
		_, _ = random.Read(noise)
		f.Messages[i].Payload = string(noise)
	}
	f.Clients = append(f.Clients, dbtest.Client{ID: "local.up", Deliveries: f.Clients[0].Deliveries})
	config := withRoom("4MiB")
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0, "300 messages for bridges")
	_, stop := start(t, config)
	wantImportProblem(t, config, "not all imported")
	stop()

	// To give the command again must repeat nothing either.
	sluice(t, "import", "-c", config, "--mosquitto-db", filepath.Join(dir, "mosquitto.db")).expect(t, 0)
	_, stop = start(t, withRoom("16MiB"))
	wantImportProblem(t, config, "")
	awaitSessions(t, config, "mes//300")
	stop().expect(t, 0, "resumed=true")
	for stream, want := range map[string]int{"up": count, "telemetry": 0} {
		if got := strings.Count(sluice(t, "export", "-c", config, "--stream", stream).expect(t, 0).stdout, "\n"); got != want {
			t.Errorf("Stream %s has %d records", stream, got)
		}
	}
}

func TestADamagedCopyImportsNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config, staged := writeConfig(t, dir, testConfig), filepath.Join(dir, "data", "mosquitto.import")
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, savedState("on", 1))).expect(t, 0)
	copied, err := os.ReadFile(staged)
	must(t, err)
	must(t, os.WriteFile(staged, []byte(strings.Replace(string(copied), "bolts", "belts", 1)), 0o600))
	start(t, config)
	wantImportProblem(t, config, "mosquitto.import: it is damaged")
	awaitSessions(t, config, "")
	must(t, os.Remove(staged))
	wantImportProblem(t, config, "")
}

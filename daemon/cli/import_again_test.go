//go:build !core

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
)

func TestASecondImportTellsANewDatabaseFromTheOld(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := writeConfig(t, dir, testConfig)
	must(t, os.MkdirAll(filepath.Join(dir, "data", "opcua"), 0o750)) // as opcua browse leaves it
	if first := sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, savedState("on", 2))).expect(t, 0); strings.Contains(first.stderr, "Sluice has run") {
		t.Error(first.stderr)
	}
	_, stop := start(t, config)
	stop()
	f := savedState("on", 3)
	for i := range f.Messages {
		f.Messages[i].Payload = "after the database was deleted"
	}
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0, "Sluice has run in this data folder")
	start(t, config)
	awaitSessions(t, config, "mes//5")
}

func TestWhatASecondImportLeavesOutIsCounted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	hash := ":$6$c2FsdHNhbHRzYWx0$" + strings.Repeat("A", 86) + "==\n"
	must(t, os.WriteFile(filepath.Join(dir, "passwd"), []byte("mes"+hash+"erp"+hash), 0o600))
	config := writeConfig(t, dir, testConfig+"\n[auth]\npassword_file = \"passwd\"\nallow_anonymous = false")
	f := savedState("on", 1)
	f.Clients[0].User = "mes"
	sluice(t, "import", "-c", config, "--mosquitto-db", saveDB(t, dir, f)).expect(t, 0)
	_, stop := start(t, config)
	sluice(t, "pub", "-c", config, "--retain", "factory/state", "newest").expect(t, 0)
	stop()

	f = savedState("on", 3)
	f.Messages[0] = dbtest.Message{ID: 9, Topic: "factory/state", Payload: "older", Retain: true}
	f.Clients[0].User, f.Retained = "erp", []uint64{9}
	db, before := saveDB(t, dir, f), time.Now().Add(-time.Hour)
	must(t, os.Chtimes(db, before, before))
	sluice(t, "import", "-c", config, "--mosquitto-db", db).expect(t, 0, "belongs to another account")
	start(t, config)
	awaitSessions(t, config, "mes/mes/1")
	sluice(t, "tables", "rows", "-c", config).expect(t, 0, "newest")
	sluice(t, "status", "-c", config).expect(t, 0, "sessions: 2 messages lost because the import from Mosquitto was incomplete",
		"retained messages: 1 message lost", "1 offline session;")
}

func TestInitAndImportNameAMistakenArgument(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SLUICE_CONFIG", "")
	db := saveDB(t, ".", savedState("on", 1))
	sluice(t, "import", "--mosquitto-db", db).expect(t, 1, "name the gateway's config with --config")
	sluice(t, "init", "--from-mosquitto", db).expect(t, 1, "is Mosquitto's database, not its config")
	sluice(t, "init", "--config", "nodir/x/s.toml").expect(t, 1, "there is no folder nodir/x")
}

func TestInitGivesOneNextStepAheadOfItsLastList(t *testing.T) {
	for conf, want := range map[string][]string{
		"listener 1": {"next: start Sluice", "\napart from any retained messages and sessions, no device would"},
		"listener 1\ncertfile c\nkeyfile lost.key\npassword_file lost": {"lost.key", "next: mend", "these devices would", "ECDHE-RSA-AES256-SHA384"},
	} {
		t.Chdir(t.TempDir())
		must(t, os.WriteFile("conf", []byte(conf), 0o600))
		rest := sluice(t, "init", "--from-mosquitto", "conf").stderr
		for _, text := range want {
			_, after, found := strings.Cut(rest, text)
			if !found || strings.Count(rest, "next:") > 1 {
				t.Fatalf("want one next step, and %q in:\n%s", text, rest)
			}
			rest = after
		}
	}
}

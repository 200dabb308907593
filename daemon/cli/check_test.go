package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckSaysWhenItCannotSeeIntoTheDataFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// Rights do not stop root, but a link to itself does.
	must(t, os.Symlink("data", filepath.Join(dir, "data")))
	path := filepath.Join(dir, "sluice.toml")
	must(t, os.WriteFile(path, []byte("[gateway]\ndata_dir = 'data'\n[streams.s]\nfilters = ['a/#']\n"), 0o600))
	sluice(t, "check", "--config", path).expect(t, 0, "cannot tell whether the engines fit")
}

func TestCheckRefusesAnEngineThatWouldNotSeeTheRecords(t *testing.T) {
	t.Parallel()
	p := newPlant(t, migrating, nil)
	p.sluice("pub", "a/1", "kept").expect(t, 0)
	p.sluice("stream", "migrate", "s", "--to", "file", "--policy", "copy").expect(t, 0)
	draft := func(engine string) outcome {
		p.write("draft.toml", testConfig+"[storage]\nengine = '"+engine+"'\n[streams.s]\nfilters = ['a/#']\nshards = 2\n[queues.q]\nfilters = []\n")
		return sluice(t, "check", "--config", p.path("draft.toml"))
	}
	check := func() {
		t.Helper()
		draft("bolt").expect(t, 1, "draft.toml: streams.s.engine: it has records on the file engine", "sluice queue migrate q --to bolt")
		// A migration outranks a config that has yet to follow it.
		if o := draft("wal").expect(t, 0, "ok"); o.stderr != "" {
			t.Errorf("it also says %s", o.stderr)
		}
	}
	check()
	p.stop().expect(t, 0)
	check()
}

func TestCheckTestsTheEnginesOfTablesAndRetainedMessages(t *testing.T) {
	t.Parallel()
	const table = "[tables.t]\nfilters = ['a/#']\n"
	p := newPlant(t, table, nil)
	p.sluice("pub", "--retain", "a/1", "kept").expect(t, 0)
	p.write("draft.toml", testConfig+table+"engine = 'file'\n[retained]\nengine = 'bolt'\n")
	for range 2 { // running, then stopped
		o := sluice(t, "check", "--config", p.path("draft.toml")).expect(t, 1,
			"tables.t.engine: it has records on the wal engine", "retained.engine: it has records on the wal engine")
		if strings.Contains(o.stderr, "migrate") {
			t.Errorf("a Table cannot be migrated, but it says %s", o.stderr)
		}
		p.sluice("check").expect(t, 0, "ok")
		p.stop().expect(t, 0)
	}
}

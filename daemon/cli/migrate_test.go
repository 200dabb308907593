package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon"
)

func (p *plant) edit(old, text string) {
	p.Helper()
	config, err := os.ReadFile(p.path("sluice.toml"))
	must(p.T, err)
	p.replace("sluice.toml", strings.Replace(string(config), old, text, 1))
}

func (p *plant) engines() (stream, queue string) {
	s := p.status()
	for _, found := range s.Streams {
		if found.Name == "s" {
			stream = found.Engine
		}
	}
	return stream, s.Queues[0].Engine
}

const migrating = "[storage]\nengine = 'wal'\n[streams.s]\nfilters = ['a/#']\nshards = 2\n[queues.q]\nfilters = ['a/#']\n"

func TestEditedEngineIsRefusedUntilTheRecordsAreMigrated(t *testing.T) {
	t.Parallel()
	p := newPlant(t, migrating, nil)
	p.sluice("pub", "a/1", "kept").expect(t, 0)
	before := p.sluice("tail", "--stream", "s", "--no-follow", "--json").expect(t, 0, "kept")

	p.edit("'wal'", "'bolt'")
	p.sluice("reload").expect(t, 1, "sluice stream migrate s --to bolt --policy copy")
	p.sluice("stream", "migrate", "s", "--to", "bolt", "--policy", "copy").expect(t, 0, "s is on the bolt engine")
	p.sluice("reload").expect(t, 1, "sluice queue migrate q --to bolt --policy copy")
	p.sluice("queue", "migrate", "q", "--to", "bolt", "--policy", "copy").expect(t, 0)
	p.await("the edit to apply unasked", func(s daemon.Status) bool { return len(s.Problems) == 0 })
	if stream, queue := p.engines(); stream != "bolt" || queue != "bolt" {
		t.Errorf("the engines are %s and %s", stream, queue)
	}
	p.sluice("tail", "--stream", "s", "--no-follow", "--json").expect(t, 0, before.stdout)
	p.sluice("queues", "peek", "q").expect(t, 0, "kept")

	p.edit("'bolt'", "'wal'")
	p.sluice("reload").expect(t, 1, "sluice stream migrate s --to wal --policy copy")
}

func TestMigrationOutranksAConfigThatHasYetToFollow(t *testing.T) {
	t.Parallel()
	p := newPlant(t, migrating, nil)
	p.sluice("pub", "a/1", "kept").expect(t, 0)
	p.sluice("stream", "migrate", "s", "--to", "file", "--policy", "copy").expect(t, 0, `set engine = "file"`)
	p.stop()
	p.start()
	p.sluice("status").expect(t, 0, `the config still says wal; set engine = "file"`)
	p.sluice("tail", "--stream", "s", "--no-follow").expect(t, 0, "kept")
	if stream, queue := p.engines(); stream != "file" || queue != "wal" {
		t.Errorf("the engines are %s and %s", stream, queue)
	}
}

func TestSwitchStartsEmptyAndOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	p := newPlant(t, migrating, nil)
	p.sluice("pub", "a/1", "old").expect(t, 0)
	for args, why := range map[string]string{
		"s --to bolt --policy switch":        "add --yes",
		"s --to wal --policy switch --yes":   "on the wal engine already",
		"s --to mysql --policy switch --yes": "no database is set",
		"s --to memory --policy copy --yes":  "would be taken from RAM",
		"nowhere --to bolt --policy copy":    `there is no stream "nowhere"`,
	} {
		p.sluice(strings.Fields("stream migrate "+args)...).expect(t, 1, why)
	}
	p.sluice("stream", "migrate", "s", "--to", "bolt").expect(t, 2, "--policy")
	p.sluice("tail", "--stream", "s", "--no-follow").expect(t, 0, "old")

	p.sluice("stream", "migrate", "s", "--to", "bolt", "--policy", "switch", "--yes").expect(t, 0)
	p.sluice("queue", "migrate", "q", "--to", "bolt", "--policy", "switch", "--yes").expect(t, 0)
	p.sluice("pub", "a/1", "new").expect(t, 0)
	for _, o := range []outcome{p.sluice("tail", "--stream", "s", "--no-follow"), p.sluice("queues", "peek", "q")} {
		o.expect(t, 0, ":1 a/1 new")
		if strings.Contains(o.stdout, "old") {
			t.Errorf("after a switch there is:\n%s", o.stdout)
		}
	}
}

func TestEngineOfAnEmptyDestinationCanJustBeEdited(t *testing.T) {
	t.Parallel()
	p := newPlant(t, migrating, nil)
	p.after(func() { p.edit("'wal'", "'file'") })
	if stream, queue := p.engines(); stream != "file" || queue != "file" {
		t.Errorf("the engines are %s and %s", stream, queue)
	}
	if _, err := os.Stat(p.path("data/wal/default/queues/q")); err == nil {
		t.Error("the old engine keeps a Shard")
	}
}

func TestCopyThatWouldOutgrowMaxSizeIsRefused(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[streams.s]\nfilters = ['a']\nmax_size = '4MiB'\n[queues.q]\nfilters = ['a']\nmax_size = '4MiB'\nwhen_full = 'drop_oldest'\n", nil)
	const records = 30
	for range records {
		typing(t, strings.Repeat("x", 200<<10), "pub", "-c", p.config, "a", "-").expect(t, 0)
	}
	for engine, size := range map[string]string{"bolt": "about 8.8 MiB", "memory": "about 5.9 MiB"} {
		for _, what := range [][]string{{"stream", "migrate", "s"}, {"queue", "migrate", "q"}} {
			p.sluice(append(what, "--to", engine, "--policy", "copy", "--yes")...).expect(t, 1, "does not compress", size, "max_size of 4.0 MiB")
		}
	}

	p.edit("'4MiB'\nwhen_full", "'16MiB'\nwhen_full")
	p.sluice("reload").expect(t, 0)
	p.sluice("stream", "migrate", "s", "--to", "file", "--policy", "copy").expect(t, 0)
	p.sluice("queue", "migrate", "q", "--to", "bolt", "--policy", "copy", "--no-wait").expect(t, 0)
	p.await("the copy", func(s daemon.Status) bool { return s.Queues[0].Engine == "bolt" })
	p.sluice("pub", "a", "last").expect(t, 0)
	if q := p.status().Queues[0]; q.Messages != records+1 || q.Dropped != 0 {
		t.Errorf("%+v", q)
	}
}

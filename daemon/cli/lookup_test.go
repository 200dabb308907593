package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon"
)

const partsStream = "[streams.parts]\nfilters = ['parts/#']\nshards = 3\n"

func TestLookup(t *testing.T) {
	p := newPlant(t, partsStream+"index_keys = true\nindex_tags = true", nil)
	p.sluice("pub", "parts/press", "one", "--key", "SN 1&2", "--tag", "lot,7").expect(t, 0)
	p.sluice("pub", "parts/press", "two", "--key", "SN-3", "--tag", "lot,7").expect(t, 0)
	p.sluice("pub", "parts/test", "three", "--key", "SN 1&2", "--tag", "lot,7", "--tag", "scrap").expect(t, 0)
	p.sluice("pub", "parts/test", "four", "--tag", "SN-3").expect(t, 0)

	lookup := func(args ...string) outcome {
		return p.sluice(append([]string{"lookup", "parts", "--json"}, args...)...)
	}
	second := linesOf(t, lookup("--key", "SN-3").expect(t, 0))[0].Time.Format("2006-01-02T15:04:05.999999Z07:00")
	for want, got := range map[string]outcome{
		"three one":     lookup("--key", "SN 1&2"),
		"two":           lookup("--key-base64", "U04tMw=="),
		"four":          lookup("--tag", "SN-3", "--since", "1h"),
		"three two one": lookup("--tag", "lot,7"),
		"three":         lookup("--key", "SN 1&2", "--tag", "scrap"),
		"three two":     lookup("--tag", "lot,7", "-n", "2"),
		"two one":       lookup("--tag", "lot,7", "--filter", "+/press"),
		"one":           lookup("--tag", "lot,7", "--until", second),
	} {
		if payloads(t, got) != want {
			t.Errorf("got %q, want %q", payloads(t, got), want)
		}
	}
	lookup("--key", "sn-3").expect(t, 1, "no record matches")
	lookup().expect(t, 1, "give a --key or a --tag")
	lookup("--key-base64", "?").expect(t, 1, "not base64")
	lookup("--key", "k", "--until", "noon").expect(t, 1, `--until "noon" is neither a time`)
	p.sluice("lookup", "telemetry", "--tag", "t").expect(t, 1, "set index_tags = true under [streams.telemetry]")
	p.sluice("streams", "reindex", "telemetry").expect(t, 1, "has no index")
	p.sluice("streams", "reindex", "parts").expect(t, 0, "indexing 4 records")
	p.sluice("streams", "show", "parts").expect(t, 0, "index: ")
}

func TestIndexComesAndGoesWithAReload(t *testing.T) {
	p := newPlant(t, partsStream, nil)
	for range 5 { // enough to be put in a file
		typing(t, strings.Repeat("\x00", 1<<20), "pub", "-c", p.config, "--key", "big", "parts/a", "-").expect(t, 0)
	}
	p.sluice("pub", "parts/a", "early", "--key", "k").expect(t, 0)
	reload := func(text string) {
		writeConfig(t, p.dir, testConfig+text)
		p.sluice("reload").expect(t, 0)
	}
	filed := func(s daemon.Status) bool {
		files, _ := filepath.Glob(filepath.Join(s.Storage.Dir, "index/default/streams/parts/*/*"))
		return len(files) > 0
	}
	for _, remove := range []func(){
		func() { reload(partsStream) },
		func() { reload(""); p.sluice("streams", "delete", "parts", "--yes").expect(t, 0) },
	} {
		reload(partsStream + "index_keys = true")
		p.await("the index", filed)
		p.sluice("lookup", "parts", "--key", "k").expect(t, 0, "parts/a early")
		remove()
		if filed(p.status()) {
			t.Error("the index was left behind")
		}
	}
}

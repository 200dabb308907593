package cli

import (
	"crypto/sha256"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func linesOf(t *testing.T, o outcome) (all []admin.Message) {
	t.Helper()
	for line := range strings.Lines(o.stdout) {
		all = append(all, admin.Message{})
		must(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
	}
	return all
}

// card returns the data folder of a gateway that lost power with three records.
func card(t *testing.T) string {
	g := accesstest.Start(t, accesstest.Options{})
	g.AddStream(stream.Options{Name: "old", Filters: []string{"#"}})
	must(t, g.Try(&router.Message{
		Topic: "a/\"b\"", Key: []byte{0xff}, Tags: []string{"t"}, Headers: []router.Header{{Name: "h", Value: "v"}},
		Payload: []byte("two\nlines"), Sender: "press-1",
	}))
	g.Send("a", "\x00\xfeunlucky")
	must(t, g.Try(&router.Message{Topic: "a", Headers: []router.Header{{Name: "h", Value: "\xff"}}}))
	return g.Cut(0)
}

func digests(t *testing.T, dir string) map[string][32]byte {
	all := map[string][32]byte{}
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a folder counts by its name
		all[path] = sha256.Sum256(data)
		return err
	}))
	return all
}

func TestExportWritesEveryByteAndChangesNothing(t *testing.T) {
	dir := card(t)
	before := digests(t, dir)
	got := linesOf(t, sluice(t, "export", "--data-dir", dir, "--stream", "old").expect(t, 0, "read 3 of 3 records (100%)"))
	for i := range got {
		if parts := strings.Split(got[i].ID, "/"); len(parts) != 6 || parts[2] != "old" || time.Since(got[i].Time) > time.Hour {
			t.Errorf("id %s at %v", got[i].ID, got[i].Time)
		}
		got[i].ID, got[i].Time = "", time.Time{}
	}
	if diff := cmp.Diff([]admin.Message{
		{Shard: new(0), Offset: new(uint64(0)), Topic: "a/\"b\"", KeyBase64: []byte{0xff}, Tags: []string{"t"}, Headers: [][2]string{{"h", "v"}}, Payload: new("two\nlines"), Sender: "press-1"},
		{Shard: new(0), Offset: new(uint64(1)), Topic: "a", PayloadBase64: []byte("\x00\xfeunlucky")},
		{Shard: new(0), Offset: new(uint64(2)), Topic: "a", HeadersBase64: [][2][]byte{{{'h'}, {0xff}}}, Payload: new("")},
	}, got); diff != "" {
		t.Error(diff)
	}
	sluice(t, "verify", "--data-dir", dir).expect(t, 0, "default/streams/old/0: 3 intact records", "did not stop cleanly")
	if !maps.Equal(before, digests(t, dir)) {
		t.Error("the folder has changed")
	}
}

func TestDamageIsNamedAndTheRestIsSaved(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	g.AddStream(stream.Options{Name: "old", Filters: []string{"#"}})
	for _, payload := range []string{"first", "unlucky", "last"} {
		g.Send("a", accesstest.Padded(payload, 2000)) // uncompressed, so that damage can hit just one
	}
	g.Stop()
	dir := g.Dir
	shardtest.Spoil(t, dir, []byte("unlucky"), shardtest.Flip)
	sluice(t, "verify", "--data-dir", dir).expect(t, 1, "2 intact records", "damaged: offset 1 of epoch")
	sluice(t, "verify", "--data-dir", dir, "--json").expect(t, 1, `"ok": false`)
	if got := linesOf(t, sluice(t, "export", "--data-dir", dir, "--stream", "old").expect(t, 1, "skipped damaged offset 1")); len(got) != 2 {
		t.Errorf("it wrote %+v", got)
	}
}

func TestAShardThatIsGoneFailsVerifyUnlessItWasDeleted(t *testing.T) {
	p := newPlant(t, "[streams.old]\nfilters = ['#']\n[streams.fleeting]\nfilters = ['#']\nengine = 'memory'", nil)
	p.sluice("pub", "factory/a").expect(t, 0)
	p.stop().expect(t, 0)
	p.write("sluice.toml", testConfig)
	p.start()
	p.sluice("streams", "delete", "old", "--yes").expect(t, 0)
	p.stop().expect(t, 0)
	p.sluice("verify").expect(t, 0, "ok")
	must(t, os.RemoveAll(p.path("data/wal/default/streams/telemetry")))
	p.sluice("verify").expect(t, 1, "wal/default/streams/telemetry/0: the Shard had records, and its files are gone")
}

func TestBadStateFailsVerifyButNotExport(t *testing.T) {
	dir := card(t)
	must(t, os.WriteFile(filepath.Join(dir, "state.db"), make([]byte, 32<<10), 0))
	sluice(t, "verify", "--data-dir", dir).expect(t, 1, "the state file is damaged")
	sluice(t, "export", "--data-dir", dir, "--stream", "old").expect(t, 0, "read 3 of 3")
}

func TestWrongFolderOrStreamSaysWhatToGive(t *testing.T) {
	sluice(t, "verify", "--data-dir", t.TempDir()).expect(t, 1, "is not a Sluice data folder")
	sluice(t, "export", "--data-dir", card(t), "--stream", "odl").expect(t, 1, "in this data folder: old")
}

func TestStreamTakenOutOfTheConfigIsKeptAndReported(t *testing.T) {
	dir := card(t)
	status, stop := start(t, writeConfig(t, t.TempDir(), strings.Replace(testConfig, `"data"`, `"`+dir+`"`, 1)))
	if s := status.Streams[len(status.Streams)-1]; s.Name != "old" || !s.Unconfigured || s.Records != 3 {
		t.Errorf("the status has %+v", status.Streams)
	}
	stop().expect(t, 0, "stream=old records=3")
	sluice(t, "export", "--data-dir", dir, "--stream", "old").expect(t, 0, "read 3 of 3")
}

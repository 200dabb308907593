//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// segmentLosses spoil a segment, which is a file or a folder with one file.
var segmentLosses = map[string]func(segment string) error{
	"zeroed": func(segment string) error {
		return eachSegmentFile(segment, func(path string, size int64) error { return os.WriteFile(path, make([]byte, size), 0) })
	},
	"emptied": func(segment string) error {
		return eachSegmentFile(segment, func(path string, _ int64) error { return os.Truncate(path, 0) })
	},
	"removed": os.RemoveAll,
}

func eachSegmentFile(segment string, change func(path string, size int64) error) error {
	return filepath.Walk(segment, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		return change(path, info.Size())
	})
}

// awaitLedgerEvent waits for one event that has all the words.
func awaitLedgerEvent(t *testing.T, daemon *sluice.Daemon, words ...string) {
	t.Helper()
	must(t, daemon.Await(fmt.Sprintf("an event with %q", words), func() error {
		events, err := daemon.Run("tail", "--stream", "sluice.ledger", "--last", "1000", "--no-follow")
		if err != nil {
			return wait.GiveUp(err)
		}
		for event := range strings.Lines(events) {
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(event, word) }) {
				return nil
			}
		}
		return fmt.Errorf("the ledger has:\n%s", events)
	}))
}

func TestASegmentLostAfterAKillIsADeclaredGap(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"wal", "file", "bolt"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			cloud, err := loopback.Addr()
			must(t, err)
			// Each Stream is named for what happens to it.
			streams := []string{"whole"}
			for _, where := range []string{"first", "middle", "last", "only"} {
				for how := range segmentLosses {
					streams = append(streams, where+"-"+how)
				}
			}
			config := fmt.Sprintf("[uplinks.cloud]\nbrokers = [%q]\n", cloud)
			for _, name := range streams {
				filter := "many/#"
				if strings.HasPrefix(name, "only") {
					filter = "few/#"
				}
				config += fmt.Sprintf("[streams.%s]\nfilters = [%q]\nengine = %q\nmax_size = '4MiB'\n[[uplinks.cloud.forward]]\nstream = %[1]q\n", name, filter, engine)
			}
			daemon := startDaemon(t, sluice.Options{TOML: config})
			const few, many = 20, 1000
			must(t, load.NewFleet("few", 1).Publish(daemon.Addr, load.Options{Each: few, InFlight: 20}))
			// Without a checkpoint so few may be in the journal alone, and their segment's loss would then lose nothing.
			must(t, daemon.Stop())
			must(t, daemon.Start())
			must(t, load.NewRandomFleet("many", 1).Publish(daemon.Addr, load.Options{Each: many, InFlight: 32, Size: 1000}))
			daemon.Kill()
			_, err = daemon.Verify()
			must(t, err)

			for _, name := range streams[1:] {
				segments, _ := filepath.Glob(filepath.Join(daemon.DataDir, engine, "default", "streams", name, "0", "*.seg"))
				where, how, _ := strings.Cut(name, "-")
				if (where == "only") != (len(segments) == 1) || len(segments) == 2 {
					t.Fatalf("%s has the segments %q", name, segments)
				}
				must(t, segmentLosses[how](segments[map[string]int{"middle": 1, "last": len(segments) - 1}[where]]))
			}
			report, err := daemon.Run("verify", "--json")
			wantExitCode(t, 1, err)
			var verdict struct {
				Shards []struct {
					Name    string
					Records int
					Damaged []struct{ First, Next int }
				}
			}
			must(t, json.Unmarshal([]byte(report), &verdict))
			intact, damaged := map[string]int{}, map[string]int{}
			for _, shard := range verdict.Shards {
				name := filepath.Base(filepath.Dir(shard.Name))
				intact[name] = shard.Records
				for _, d := range shard.Damaged {
					damaged[name] += d.Next - d.First
				}
			}
			if intact["whole"] != many || damaged["whole"] != 0 {
				t.Errorf("the Stream that lost nothing has %d intact and %d damaged records of %d", intact["whole"], damaged["whole"], many)
			}
			want := sluice.Accounts{Arrived: many}
			for _, name := range streams[1:] {
				acked := many
				if strings.HasPrefix(name, "only") {
					acked = few
				}
				if intact[name]+damaged[name] < acked {
					t.Errorf("%s: verify finds %d intact and %d damaged records, of %d", name, intact[name], damaged[name], acked)
				}
				want.Arrived += intact[name]
				want.InGaps += damaged[name]
			}
			if t.Failed() {
				return
			}

			// The loss is an event before any reader has come to it.
			must(t, daemon.Start())
			for _, name := range streams[1:] {
				awaitLedgerEvent(t, daemon, "events/repair", "streams/"+name+"/0")
			}
			port, _ := strconv.Atoi(portNumber(cloud))
			cluster, err := kfake.NewCluster(kfake.Ports(port), kfake.SeedTopics(1, streams...))
			must(t, err)
			defer cluster.Close()
			must(t, daemon.AwaitDrained())
			must(t, daemon.Stop())
			got, err := daemon.AuditTotals()
			must(t, err)
			if got != want {
				t.Errorf("the audit has %+v, want %+v", got, want)
			}
		})
	}
}

//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func joining(window string) string {
	return fmt.Sprintf(`
[streams.copied]
[streams.paired]

[routes.copy]
from = ["left/+"]
where = "json.seq >= 0"
to_stream = "copied"

[routes.pair]
from = ["left/+", "right/+"]
to_stream = "paired"
max_state = "64MiB"

[[routes.pair.stage]]
join = { topics = ["left/+", "right/+"], names = ["left", "right"], by = "[json.device, json.seq]", window = %q, incomplete = "send" }
`, window)
}

func TestPowerCutsInTheMiddleOfAJoinLoseNothing(t *testing.T) {
	t.Parallel()
	volume, rng := newDisk(t, 512<<20), seeded(t)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: joining("1h")})
	left, right := load.NewFleet("left", 4), load.NewFleet("right", 4)
	cuts := scaled(4, 30)
	for cut := range cuts {
		runs := []*load.Run{
			startLoad(t, left, daemon, load.Options{InFlight: 20, Each: 1000}),
			startLoad(t, right, daemon, load.Options{InFlight: 5, Each: 500}),
		}
		awaitMore(t, daemon, 200+rng.IntN(1500), "acks", left.Acked)
		awaitStatus(t, daemon, "open sets", func(s sluice.Status) bool { return s.Routes[1].OpenSets > 0 })
		cutPower(t, volume, daemon)
		for _, run := range runs {
			must(t, run.Stop())
		}
		if cut == cuts/2 { // the route's place does not rest on it
			must(t, os.Remove(filepath.Join(daemon.DataDir, "state.db")))
		}
		must(t, daemon.Start())
	}
	open := awaitStatus(t, daemon, "the route", sluice.Status.Routed).Routes[1].OpenSets

	// A shorter window lets out the sets that are still open.
	must(t, daemon.Stop())
	must(t, daemon.Configure(joining("1ms")))
	must(t, daemon.Start())
	awaitStatus(t, daemon, "the end of every window", func(s sluice.Status) bool { return s.Routes[1].Sent == open })
	must(t, daemon.Stop())

	must(t, exported(t, daemon, "copied", left).Counts().ExactlyOnce())
	lefts, rights, whole, keys := left.Tally(), right.Tally(), 0, map[[2]int]bool{}
	must(t, daemon.Export("paired", func(record sluice.Record) {
		var set struct{ Left, Right json.RawMessage }
		must(t, json.Unmarshal(record.Bytes(), &set))
		part := set.Left
		if set.Left != nil {
			lefts.Add(set.Left)
		}
		if set.Right != nil {
			rights.Add(set.Right)
			if set.Left != nil {
				whole++
			}
			part = set.Right
		}
		device, seq, _ := load.Identify(part)
		if key := [2]int{device, seq}; keys[key] {
			t.Errorf("the parts of %v were not joined", key)
		} else {
			keys[key] = true
		}
	}))
	t.Logf("%d whole sets and %d incomplete ones", whole, open)
	if whole == 0 || len(keys) != whole+open {
		t.Errorf("%d sets, of which %d are whole; %d were open", len(keys), whole, open)
	}
	for _, tally := range []*load.Tally{lefts, rights} {
		counts := tally.Counts()
		counts.Reordered = 0 // sets leave as they are completed
		must(t, counts.ExactlyOnce())
	}
}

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

const destinationsConfig = `
[queues.jobs]
filters = ["jobs/#"]

[tables.state]
filters = ["state/#"]
`

// destinations is the part of `sluice status --json` about Queues and Tables.
type destinations struct {
	Queues, Tables, Retained []struct {
		Name                  string
		Messages, Rows        int
		Created, Unconfigured bool
	}
}

func awaitDestinations(t *testing.T, daemon *sluice.Daemon, what string, ok func(destinations) bool) (last destinations) {
	t.Helper()
	must(t, daemon.Await(what, func() error {
		out, err := daemon.CLI("status", "--json", "--config", daemon.Config).Output()
		if err != nil {
			return err
		}
		last = destinations{}
		if err := json.Unmarshal(out, &last); err != nil || ok(last) {
			return err
		}
		return fmt.Errorf("%+v", last)
	}))
	return last
}

// receiveInto takes a number of messages through a filter, and leaves.
func receiveInto(t *testing.T, daemon *sluice.Daemon, filter string, count int, tally *load.Tally) {
	t.Helper()
	must(t, load.Take(daemon.Addr, "reader", filter, count, tally.Add))
}

func wantEveryRow(t *testing.T, daemon *sluice.Daemon, states *load.Fleet) {
	t.Helper()
	// A subscription waits for the index, so only after it is the count final.
	receiveInto(t, daemon, "state/#", 1, states.Tally())
	receiveInto(t, daemon, "$table/state", 1, states.Tally())
	s := awaitDestinations(t, daemon, "the status", func(destinations) bool { return true })
	for _, filter := range []string{"state/#", "$table/state"} {
		tally := states.Tally()
		receiveInto(t, daemon, filter, s.Retained[0].Rows, tally)
		counts := tally.Counts()
		counts.Reordered = 0 // rows come by Topic
		must(t, counts.ExactlyOnce())
	}
}

func TestQueuesAndTablesSurvivePowerCuts(t *testing.T) {
	t.Parallel()
	volume, rng := newDisk(t, 256<<20), seeded(t)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: destinationsConfig})
	jobs, states := load.NewFleet("jobs", 4), load.NewFleet("state", 4)
	for cut := range scaled(3, 20) {
		runs := []*load.Run{
			startLoad(t, jobs, daemon, load.Options{InFlight: 20, Each: 4000}),
			startLoad(t, states, daemon, load.Options{InFlight: 20, Each: 4000, Retained: true}),
		}
		awaitMore(t, daemon, 1000+rng.IntN(3000), "acks", states.Acked)
		cutPower(t, volume, daemon)
		for _, run := range runs {
			must(t, run.Stop())
		}
		if cut == 1 {
			must(t, os.Remove(filepath.Join(daemon.DataDir, "state.db")))
		}
		must(t, daemon.Start())
	}
	wantEveryRow(t, daemon, states)
	tally := jobs.Tally()
	waiting := awaitDestinations(t, daemon, "the status", func(destinations) bool { return true }).Queues[0].Messages
	receiveInto(t, daemon, "$queue/jobs", waiting, tally)
	must(t, tally.Counts().ExactlyOnce())
	must(t, daemon.Stop())
	_, err := daemon.Verify()
	must(t, err)
}

func TestDestinationsOutOfTheConfigKeepTheirData(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: destinationsConfig})
	jobs, states := load.NewFleet("jobs", 1), load.NewFleet("state", 1)
	receiveInto(t, daemon, "$queue/mine/jobs/#", 0, jobs.Tally())
	must(t, jobs.Publish(daemon.Addr, load.Options{Each: 100, InFlight: 20}))
	must(t, states.Publish(daemon.Addr, load.Options{Each: 100, InFlight: 20, Retained: true}))
	restartWith := func(config string) {
		must(t, daemon.Stop())
		must(t, daemon.Configure(config))
		must(t, daemon.Start())
	}

	restartWith("")
	awaitDestinations(t, daemon, "what is left", func(s destinations) bool {
		return len(s.Queues) == 2 && s.Queues[0].Created && s.Queues[1].Unconfigured && s.Queues[1].Messages == 100 &&
			len(s.Tables) == 1 && s.Tables[0].Unconfigured
	})
	restartWith(destinationsConfig)
	wantEveryRow(t, daemon, states)
	for _, filter := range []string{"$queue/jobs", "$queue/mine"} {
		tally := jobs.Tally()
		receiveInto(t, daemon, filter, 100, tally)
		must(t, tally.Counts().ExactlyOnce())
	}
}

//go:build system

package system

import (
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// expiring loses each message that it takes.
const expiring = "[queues.jobs]\nfilters = ['jobs/#']\nmax_age = '1ms'\n"

type lossAccount struct {
	Losses []struct {
		Where, Outcome, Cause string
		Count                 int
	}
	Incomplete []struct{ Reason string }
}

func readLosses(t *testing.T, daemon *sluice.Daemon) (account lossAccount) {
	t.Helper()
	out, err := daemon.Run("losses", "--json")
	must(t, err)
	must(t, json.Unmarshal([]byte(out), &account))
	return account
}

func (a lossAccount) count(outcome string) (messages int) {
	for _, l := range a.Losses {
		if l.Outcome == outcome {
			messages += l.Count
		}
	}
	return messages
}

func TestLossesAreExactAfterAStopOnAFullDisk(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 64<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: shortFullWait + "[streams.all]\nfilters = ['factory/#']\n"})
	fleet := load.NewFleet("factory", 2)
	fillBesideReserve(t, volume, daemon)
	publishUntilRefused(t, daemon, fleet)
	must(t, daemon.Stop())
	must(t, volume.Free())
	must(t, daemon.Start())
	if account := readLosses(t, daemon); account.count("refused") != fleet.Refused() || len(account.Incomplete) > 0 {
		t.Errorf("the publishers were refused %d times, and the account is %+v", fleet.Refused(), account)
	}
	_, err := daemon.Run("status", "--check")
	wantExitCode(t, 1, err)
}

func TestALossIsStillAProblemAfterAPowerCut(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 64<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: expiring})
	publishWithMosquitto(t, daemon, "-q", "1", "-t", "jobs/1", "-m", "x")
	must(t, daemon.Await("the event, which follows the save", func() error {
		if out, err := daemon.Run("tail", "--stream", "sluice.ledger", "--no-follow"); !strings.Contains(out, "events/loss") {
			return cmp.Or(err, errors.New("it is not in the ledger"))
		}
		return nil
	}))
	cutPower(t, volume, daemon)
	must(t, daemon.Configure(""))
	must(t, daemon.Start())
	if account := readLosses(t, daemon); account.count("lost") != 1 || len(account.Incomplete) != 1 || account.Incomplete[0].Reason != "unclean_stop" {
		t.Errorf("the account is %+v", account)
	}
	awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool { return s.HasProblem("queue jobs: 1 message lost") })
}

func TestConsoleIsRedAfterDropsUntilTheyAreAcknowledged(t *testing.T) {
	t.Parallel()
	w := startWatched(t, sluice.Options{TOML: `
[streams.small]
filters = ["small/#"]
max_size = "4MiB"
when_full = "drop_oldest"
[[uplinks.cloud.forward]]
stream = "small"
topic = "small"
`})
	must(t, load.NewFleet("small", 2).Publish(w.Addr, load.Options{Each: 3000, InFlight: 16, Size: 1000}))
	w.startCloud()
	awaitStatus(t, w.Daemon, "only the loss is a problem", func(s sluice.Status) bool { return len(s.Problems) == 1 && s.HasProblem("no room") })
	b := startBrowser(t, w.url)
	b.see("#problems", "stream small, for cloud", "lost because there was no room")
	b.see("#answers .bad", "Not all", "lost at stream small, for cloud (no room)")
	b.click("#acknowledge")
	b.click("#agree")
	b.see("#answers .good", "Yes")
	if shown := b.see("#losses", "stream small, for cloud"); strings.Contains(shown, "unacknowledged") {
		t.Errorf("the console shows %q", shown)
	}
	_, err := w.Run("status", "--check")
	must(t, err)
}

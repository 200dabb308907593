package storage_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/state"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func TestLossesOutlastARestartAndTheStateFile(t *testing.T) {
	for name, spoil := range map[string]func(string) error{
		"removed": os.Remove,
		"zeroed":  func(path string) error { return os.WriteFile(path, make([]byte, 32<<10), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{})
			g.Storage().Losses.Counter("queue jobs", loss.Lost, loss.Expired).Add(7)
			g = g.Restart()
			if r := g.Storage().Losses.Report(); len(r.Totals) != 1 || r.Totals[0].Count != 7 || len(r.Incomplete) > 0 {
				t.Fatalf("after a restart: %+v", r)
			}
			g.Stop()
			if err := spoil(filepath.Join(g.Dir, state.FileName)); err != nil {
				t.Fatal(err)
			}
			r := g.Restart().Restart().Storage().Losses.Report()
			if len(r.Totals) != 1 || r.Totals[0].Unacknowledged != 7 || len(r.Incomplete) != 1 || r.Incomplete[0].Reason != loss.StateLost {
				t.Errorf("without the state file: %+v", r)
			}
		})
	}
}

func TestAFailedRoundCountsClientsMessagesOnly(t *testing.T) {
	for name, c := range map[string]struct {
		router.Publish
		qos  router.QoS
		want string
	}{
		"batch":  {router.Publish{}, router.AtLeastOnce, "storage refused disk_fault 500"},
		"no ack": {router.Publish{}, router.AtMostOnce, "storage lost disk_fault 500"},
		"final":  {router.Publish{Final: true}, router.AtLeastOnce, "storage lost disk_fault 500"},
		"own":    {router.Publish{Own: true}, router.AtLeastOnce, ""},
	} {
		t.Run(name, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{})
			g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}})
			g.Send("t", "first")
			for range 500 {
				c.Messages = append(c.Messages, &router.Message{Topic: "t", QoS: c.qos})
			}
			g.Disk.OnSync(func(string) error { return syscall.EIO })
			defer g.Disk.OnSync(nil)
			sender := g.Handle("")
			if c.Own {
				sender = g.System()
			}
			if err := wal.Await(sender.Publish(t.Context(), &c.Publish)); err == nil || g.Losses() != c.want {
				t.Errorf("it gave %v, and the losses are %q", err, g.Losses())
			}
		})
	}
}

func TestWhatALinkSetAsideIsNoSecondProblem(t *testing.T) {
	var account loss.Account
	for _, where := range []string{"bridge b", "uplink u", "queue q", "route r"} {
		account.Counter(where, loss.SetAside, loss.Rejected).Add(5)
	}
	for _, l := range account.List() {
		if deadLetters := l.Where == "queue q" || l.Where == "route r"; l.Problem != deadLetters {
			t.Errorf("%+v", l)
		}
	}
}

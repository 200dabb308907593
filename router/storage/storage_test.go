package storage_test

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

func TestEndOfADeletedShardIsKeptOnlyWhileTheStateFileHasIt(t *testing.T) {
	st := accesstest.Start(t, accesstest.Options{}).Storage()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// use returns where a Log of that name starts, and leaves it deleted with one more record.
	use := func(between func()) uint64 {
		l, err := st.Store.Log("wal", "passing")
		must(err)
		start := l.Bounds().Next
		ticket, err := st.Store.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l}}})
		must(err)
		must(ticket.Wait())
		between()
		must(l.Delete())
		must(st.Store.Checkpoint()) // or else the journal would remember its end
		return start
	}
	save := func() { must(st.State.Save()) }
	use(save)
	if start := use(func() {}); start != 1 && st.State.Saved("end/wal/passing") != nil { // a save of its own may come between
		t.Errorf("a namesake starts at %d, below the end on flash", start)
	}
	save()
	save()
	if start := use(func() {}); start != 0 {
		t.Errorf("the Store still remembers an end of %d", start)
	}
}

func TestWritesThatFailAfterTheyWereAcceptedAreCountedAsLosses(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	st := g.Storage()
	l, err := st.Store.Log("wal", "failing")
	if err != nil {
		t.Fatal(err)
	}
	g.Disk.OnSync(func(string) error { return syscall.EIO })
	defer g.Disk.OnSync(nil)
	ticket, err := st.Store.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l}}, Messages: 1})
	if err != nil || ticket.Wait() == nil {
		t.Fatalf("Append gave %v, and its Ticket %v", err, ticket.Wait())
	}
	_ = st.Store.Stats() // it waits until the failure is noted
	if got, want := st.Losses.List(), (loss.Kind{Where: "storage", Outcome: loss.Refused, Cause: loss.DiskFault}); len(got) != 1 || got[0].Kind != want || got[0].Count != 1 {
		t.Errorf("the losses are %v", got)
	}
}

// Otherwise acks would go on resting on RAM, under a config that names flash.
func TestChangeOfEngineOnAFailingDiskIsShownAndTriedAgain(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	st, owner := g.Storage(), storage.Owner{Namespace: "default", Kind: "queue", Name: "jobs"}
	l, err := st.Store.Log("memory", owner.Path())
	if err != nil {
		t.Fatal(err)
	}
	g.Disk.OnSync(func(string) error { return syscall.EIO })
	st.UseEngine(owner, []*wal.Log{l}, "wal")
	shown := st.Migrations()
	g.Disk.OnSync(nil)
	if len(shown) != 1 || shown[0].Done {
		t.Fatalf("the migrations are %+v", shown)
	}
	<-st.MigrationEnded()
	if l.Engine() != "wal" {
		t.Errorf("the Log is on %s", l.Engine())
	}
}

func TestStoredFormOfAMigration(t *testing.T) {
	stored, err := json.Marshal(storage.Migration{
		Owner: storage.Owner{Name: "jobs"}, From: "wal", To: "bolt", Done: true, First: map[string]uint64{"a": 1}, Copied: 2, Total: 3, Err: syscall.EIO,
	})
	if want := `{"from":"wal","to":"bolt","done":true,"first":{"a":1}}`; err != nil || string(stored) != want {
		t.Errorf("got %s (%v), want %s", stored, err, want)
	}
}

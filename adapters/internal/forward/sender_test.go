package forward

import (
	"errors"
	"testing"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

type sentRecord struct{ Slot[*sentRecord] }

// openForward returns a Forward of five records, its Sender, and those records.
func openForward(t *testing.T) (*Forward, *Sender[*sentRecord], []wal.Record) {
	g := accesstest.Start(t, accesstest.Options{})
	all := g.AddStream(stream.Options{Name: "all", Filters: []string{"#"}, Readers: []stream.Reader{{Name: "out"}}})
	for range 5 {
		g.Send("t", "x")
	}
	l := link.New(link.Options{Log: g.Storage().Logger})
	t.Cleanup(l.Close)
	f, err := Open(all, Options{Link: l, Gateway: "g", Reader: "out", Where: "uplink out", Losses: new(loss.Account)})
	if err != nil {
		t.Fatal(err)
	}
	s := NewSender[*sentRecord](f.Shards()[0], f.NewPause(link.MaxDelay))
	var page wal.Page
	if err := s.Read(t.Context(), &page); err != nil || len(page.Records) != 5 {
		t.Fatal(len(page.Records), err)
	}
	return f, &s, page.Records
}

func TestCursorWaitsForTheOldestRecordInFlight(t *testing.T) {
	f, s, records := openForward(t)
	want := func(offset, sent uint64) {
		t.Helper()
		s.Commit()
		if got := f.Cursor.Position(0).Offset; got != offset || f.Sent.Load() != sent {
			t.Fatalf("the Cursor is at %d with %d sent; want %d and %d", got, f.Sent.Load(), offset, sent)
		}
	}
	s.Skip(After(records[0]), 0)
	s.Push(&sentRecord{SlotOf[*sentRecord](records[1])})
	s.Skip(After(records[2]), 1)
	s.Push(&sentRecord{SlotOf[*sentRecord](records[3])})
	s.Skip(After(records[4]), 0)
	want(1, 0)
	s.Confirm(true)
	want(3, 2)
	s.Rewind()
	want(3, 2)
	if s.NextOffset() != 3 || s.Oldest() != nil {
		t.Errorf("it goes on from %d, with %d in flight", s.NextOffset(), s.Len())
	}
}

func TestRecordThatIsSetAsideTwiceIsOneLoss(t *testing.T) {
	f, _, records := openForward(t)
	shard := f.Shards()[0]
	for _, r := range []wal.Record{records[3], records[1], records[3]} {
		if err := errors.Join(shard.Keep(t.Context(), r, "why"), shard.Declare(t.Context(), r, stream.SetAside, "why")); err != nil {
			t.Fatal(err)
		}
	}
	if got := f.options.Losses.List(); len(got) != 1 || got[0].Kind != (loss.Kind{Where: "uplink out", Outcome: loss.SetAside, Cause: loss.Rejected}) || got[0].Count != 2 || f.Aside.Span().Len() != 2 {
		t.Errorf("losses %v, and %d kept", got, f.Aside.Span().Len())
	}
}

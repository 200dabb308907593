package stream_test

import (
	"math/rand/v2"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func TestTheCountOfWhatASmallerSizeWouldDeleteIsWhatItThenDeletes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		g := accesstest.Start(t, accesstest.Options{})
		from := options("up")
		from.Engine, from.MaxBytes = []string{"wal", "file"}[seed%2], 16<<20
		s := g.AddStream(from)
		from = s.Options()
		// Sizes that differ widely, so that no mean could stand in for them.
		for range random.IntN(300) {
			g.Send("t", "small")
		}
		for range 70 + random.IntN(100) {
			g.Send("t", padding)
		}
		l := s.Shards()[0]
		sent := random.Uint64N(l.Bounds().Next)
		s.Cursor("up").Advance(0, l.Position(sent))
		to := from
		to.MaxBytes, to.DropOldest = quota, seed%3 > 0

		noGroups := func(l *wal.Log, _ int) (uint64, error) { return l.Bounds().Next, nil }
		removals, err := stream.Change{From: from, To: to, Acked: noGroups}.Removals(g.Storage())
		if err != nil {
			t.Fatal(err)
		}
		var foretold uint64
		for _, r := range removals {
			foretold += r.Messages
		}
		reopen(g, to)
		_ = g.Try(&router.Message{Topic: "t"}) // which reclaims, and may be refused
		if deleted := max(l.Bounds().First, sent) - sent; deleted != foretold {
			t.Errorf("seed %d: %d unsent records were to go, and %d went", seed, foretold, deleted)
		}
	}
}

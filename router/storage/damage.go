package storage

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// searchForDamage reports lost segments that recovery does not read, and that may have
// no reader to come upon them. It runs in the background, so as not to slow the start.
func (s *Storage) searchForDamage(ctx context.Context) {
	if s.Store.Volume().ReadOnly() {
		return
	}
	for _, l := range s.Store.Logs() {
		err := l.FindDamage(ctx, func(span wal.Span) {
			reported := func(r wal.Repair) bool { return r.Log == l.Name() && r.Missing > 0 && r.Next == span.Next }
			if !slices.ContainsFunc(s.Store.Repairs(), reported) {
				s.Logger.Error("a segment of a Shard is damaged or gone, so its records cannot be read",
					"event", "repair", "shard", l.Name(), "first", span.First, "next", span.Next)
			}
		})
		if err != nil {
			s.Logger.Error("cannot read a Shard", "event", "storage", "shard", l.Name(), "cause", err)
		}
	}
}

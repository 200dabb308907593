package storage

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Parity rebuilds one bad page of a segment but not two, so bad pages are looked for before a reader needs them.
const (
	// scrubbedKey holds, in the state, the steady time at which the last scrub ended.
	scrubbedKey = "scrubbed"
	scrubEvery  = 30 * 24 * time.Hour
	// scrubDelay keeps a scrub away from a start, when a backlog may be draining.
	scrubDelay          = time.Hour
	scrubBytesPerSecond = 1 << 20
)

type pageRepairs struct {
	mu   sync.Mutex
	list []wal.PageRepair
}

func (s *Storage) reportPageRepair(r wal.PageRepair, readOnly bool) {
	if readOnly {
		s.pageRepairs.mu.Lock()
		s.pageRepairs.list = append(s.pageRepairs.list, r)
		s.pageRepairs.mu.Unlock()
	}
	attrs := []any{"event", "repair", "shard", r.Log, "file", r.Segment, "position", r.Position}
	if r.Unwritten != nil {
		s.Logger.Warn("a bad page was rebuilt from parity, so no record is lost, but it is still bad on flash", append(attrs, "cause", r.Unwritten)...)
	} else {
		s.Logger.Warn("a bad page was repaired from parity, so no record is lost", attrs...)
	}
}

// PageRepairs lists the bad pages that parity has rebuilt, if the folder is open only for reading.
func (s *Storage) PageRepairs() []wal.PageRepair {
	s.pageRepairs.mu.Lock()
	defer s.pageRepairs.mu.Unlock()
	return slices.Clone(s.pageRepairs.list)
}

// scrub checks every sealed segment against its parity, slowly, about once a month.
// It reports the damage that it cannot repair, unless this run has.
func (s *Storage) scrub(ctx context.Context) {
	known := s.Damage()
	for !s.Store.Volume().ReadOnly() && worker.Sleep(ctx, max(scrubDelay, s.untilScrub())) {
		var read int64
		for _, l := range s.Store.Logs() {
			found := func(span wal.Span) {
				d := Damage{l, span}
				if slices.ContainsFunc(known, d.within) {
					return
				}
				known = append(known, d)
				s.logDamage(d)
				if count := s.onDamage.Load(); count != nil {
					(*count)(d)
				}
			}
			err := l.CheckParity(ctx, found, func(bytes int64) {
				read += bytes
				worker.Sleep(ctx, time.Duration(bytes)*time.Second/scrubBytesPerSecond)
			})
			if err != nil {
				s.Logger.Error("cannot read a Shard", "event", "storage", "shard", l.Name(), "cause", err)
			}
		}
		if ctx.Err() != nil {
			return
		}
		// A scrub that is over within a minute may as well follow each start, and spare an idle gateway the write.
		if read > 60*scrubBytesPerSecond {
			s.State.Put(scrubbedKey, binary.AppendVarint(nil, s.Clock.Now()))
		}
		worker.Sleep(ctx, scrubEvery-scrubDelay)
	}
}

func (s *Storage) untilScrub() time.Duration {
	last, size := binary.Varint(s.State.Get(scrubbedKey))
	if size <= 0 {
		return 0
	}
	return min(scrubEvery-time.Duration(s.Clock.Now()-last)*time.Microsecond, scrubEvery)
}

package storage

import (
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

const (
	damagePrefix = "damage/"
	// maxDamagedSpans caps those that the state remembers of one Log.
	maxDamagedSpans = 32
)

// CountDamage counts a Log's damaged records as lost, unless they have been. Each
// start may come upon them again, and must not bring back a problem that was acknowledged.
func (s *Storage) CountDamage(where string, l *wal.Log, span wal.Span) {
	s.countingDamage.Lock()
	defer s.countingDamage.Unlock()
	key, records := damagePrefix+l.Name(), span.Len()
	var bounds []uint64
	for in := (uvarint.Reader{Rest: s.State.Get(key)}); len(in.Rest) > 0; {
		first, next := in.Next(), in.Next()
		if from, to := max(first, span.First), min(next, span.Next); from < to {
			records -= min(records, to-from)
		}
		bounds = append(bounds, first, next)
	}
	if records == 0 {
		return
	}
	s.Losses.Counter(where, loss.Lost, loss.Damaged).Add(records)
	bounds = append(bounds, span.First, span.Next)
	s.State.Put(key, uvarint.Append(nil, bounds[max(0, len(bounds)-2*maxDamagedSpans):]...))
}

// A Damage is records of a Log that are unreadable, gone with their segment, or gone from its end.
type Damage struct {
	Log *wal.Log
	wal.Span
}

func (d Damage) within(other Damage) bool {
	return d.Log == other.Log && other.First <= d.First && d.Next <= other.Next
}

func (s *Storage) logDamage(d Damage) {
	s.Logger.Error("a segment of a Shard is damaged or gone, so its records cannot be read",
		"event", "repair", "shard", d.Log.Name(), "first", d.First, "next", d.Next)
}

// OnDamage sets who is told of what the check of parity finds beyond repair.
func (s *Storage) OnDamage(count func(Damage)) { s.onDamage.Store(&count) }

// Damage lists what recovery and the search that follows a start have found, once Searched is closed.
func (s *Storage) Damage() []Damage {
	found := slices.Clone(s.damage)
	for _, l := range s.Store.Logs() {
		for _, r := range s.Store.Repairs() {
			if r.Log != l.Name() || r.Missing == 0 || !l.Traits().OnDisk() {
				continue
			}
			span := wal.Span{First: r.Next - r.Missing, Next: r.Next}
			if r.AtMost { // only one is certain
				span.Next = span.First + 1
			}
			found = append(found, Damage{l, span})
		}
	}
	return found
}

// Searched is closed when the search for damage has ended.
func (s *Storage) Searched() <-chan struct{} { return s.searched }

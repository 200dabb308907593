package wal

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A Repair is a change that recovery made to the end of a Shard.
type Repair struct {
	// Log is the Shard's name.
	Log string
	// Next is where the Shard now ends.
	Next uint64
	// Dropped counts the records of an unfinished round, which were not acknowledged.
	Dropped uint64
	// Missing counts committed records at the end that were not found. They keep
	// their offsets, and readers meet them as damage.
	Missing uint64
	// AtMost says that the Shard's last segment is lost and its end is not known.
	// Missing is then all that the segment could hold, so that it covers every lost record.
	AtMost bool
}

func (s *Store) recover() error {
	if err := s.findStale(); err != nil {
		return err
	}
	tails := map[*Log]Tail{}
	for _, e := range s.options.Engines {
		names, err := e.List()
		if err != nil {
			return err
		}
		for _, name := range names {
			if s.stale[name] == e {
				continue
			}
			shard, tail, err := e.Open(name)
			if err != nil {
				return err
			}
			l := newLog(s, e, name, shard)
			s.logs[l.at().key], tails[l] = l, tail
			s.number = max(s.number, tail.Round, tail.Settled)
			s.time = max(s.time, tail.Time)
		}
	}

	complete := s.lastRoundComplete(tails)
	s.settled = s.number
	if !complete {
		s.settled--
	}
	for _, l := range s.Logs() {
		t := tails[l]
		switch {
		case t.Written > t.End && precedesARound(l, tails):
			l.next = t.Written // their round's frame is damaged
		case complete || t.Round != s.number:
			l.next = t.End
		case len(t.Peers) == 0:
			l.next = t.Intact // no other Shard has a share in these publishes
		default:
			l.next = t.First
		}
		savedEnd, saved := s.options.Ends[l.at().key]
		endUnknown := t.Lost > 0 && (s.options.Unclean || !saved || savedEnd < t.Written)
		if endUnknown {
			l.next = t.Written + t.Lost
		}
		l.next = max(l.next, savedEnd)
		if begun := max(t.End, t.Written); l.next != begun || l.next > t.Written {
			s.repairs = append(s.repairs, Repair{
				Log:     l.name,
				Next:    l.next,
				Dropped: max(begun, l.next) - l.next,
				Missing: max(t.Written, l.next) - t.Written,
				AtMost:  endUnknown,
			})
		}
		s.unsettled[l] = struct{}{}
	}
	for name := range s.stale {
		_ = s.clearStale(name) // or else before the name is next used
	}
	s.settle()
	return nil
}

// precedesARound reports whether all of a Log's records are older than a round
// in which it had no part, and so were committed.
func precedesARound(l *Log, tails map[*Log]Tail) bool {
	for _, t := range tails {
		if t.RoundTime > tails[l].Time && !slices.Contains(t.Peers, l.at().id) {
			return true
		}
	}
	return false
}

// lastRoundComplete reports whether the highest round may have been acknowledged.
func (s *Store) lastRoundComplete(tails map[*Log]Tail) bool {
	byID := map[uint64]Tail{}
	for l, t := range tails {
		byID[l.at().id] = t
		inRound := t.Round == s.number
		seenCommitted := t.End > t.First && s.options.Ends[l.at().key] >= t.End
		if t.Settled == s.number || inRound && (t.Written > t.End || seenCommitted) {
			return true
		}
	}
	for _, t := range tails {
		if t.Round != s.number {
			continue
		}
		if t.Intact != t.End {
			return false
		}
		for _, id := range t.Peers {
			// A Shard is durable before its first round, so one that is absent was deleted.
			// One that has lost its last segment may have had the round, which may have been acknowledged.
			if peer, exists := byID[id]; exists && peer.Lost == 0 && peer.Round != s.number {
				return false
			}
		}
	}
	return true
}

// settle restarts the Logs that need it, and once all are done lets rounds begin.
func (s *Store) settle() {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.mu.Lock()
	logs, settled := slices.Collect(maps.Keys(s.unsettled)), s.settled
	s.mu.Unlock()
	slices.SortFunc(logs, byKey)

	var failure error
	if !s.volume.readOnly {
		failure = s.volume.probeWritable()
	}
	for _, l := range logs {
		err := s.affirmStale(l.name)
		err = errors.Join(l.at().shard.Restart(l.next, settled), err) // nothing can append to it, so next is still
		l.account()
		if err != nil {
			failure = fmt.Errorf("%w: %w", ErrFailed, err)
			continue
		}
		s.mu.Lock()
		delete(s.unsettled, l)
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = failure
	if failure == nil {
		s.settled = s.number
	}
}

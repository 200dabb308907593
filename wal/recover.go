package wal

import (
	"cmp"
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
	tails, err := s.openShards()
	if err != nil {
		return err
	}
	journaled, err := s.readJournal(tails)
	if err != nil {
		return err
	}
	complete := s.lastRoundComplete(tails, &journaled)
	s.settled = s.number
	if !complete {
		s.settled--
	}

	j, t := &s.journal, tails[s.journal.log]
	j.log.next = s.committedEnd(j.log, tails, complete)
	// After a clean stop the saved ends are exact.
	doubtful := s.options.Unclean || len(s.options.Ends) == 0
	endsInDamage := journaled.keepBefore(j.log.next)
	_, wasMade := s.options.Ends[j.log.at().key]
	lost := t.Lost > 0 || wasMade && !j.made
	// It is made before the state is saved, which is then the sign that it should be there.
	j.made = j.made || lost || !j.off && s.volume.Free() >= ampleBytes
	if lost {
		j.sinceEmptied[j.log.at().id] = nil
	}
	if lost && doubtful {
		j.log.next++ // as damage, so that it is found again until every Log has noted it
	}
	if j.made {
		s.unsettled[j.log] = struct{}{}
	}
	for _, l := range s.Logs() {
		own, end := tails[l], s.committedEnd(l, tails, complete)
		wroteSince := own.Round > t.Round && end >= own.End
		s.recoverLog(l, own, end, &journaled, doubtful && (lost || endsInDamage && !wroteSince))
		s.unsettled[l] = struct{}{}
	}
	for name := range s.stale {
		_ = s.clearStale(name) // or else before the name is next used
	}
	s.settle()
	if j.made && !s.volume.readOnly && s.failure == nil && j.shard.Bounds().Next == 0 {
		j.medium.makeSpare()
	}
	return nil
}

// openShards reads the tail of each, and of the journal.
func (s *Store) openShards() (map[*Log]Tail, error) {
	tail, err := s.openJournal()
	if err != nil {
		return nil, err
	}
	tails := map[*Log]Tail{s.journal.log: tail}
	for _, e := range s.options.Engines {
		names, err := e.List()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if s.stale[name] == e {
				continue
			}
			shard, tail, err := e.Open(name)
			if err != nil {
				return nil, err
			}
			l := newLog(s, e, name, shard)
			s.logs[l.at().key], tails[l] = l, tail
		}
	}
	for _, t := range tails {
		s.number, s.time = max(s.number, t.Round, t.Settled), max(s.time, t.Time)
	}
	return tails, nil
}

// committedEnd is where the rounds that were committed end in a Log's own Shard.
func (s *Store) committedEnd(l *Log, tails map[*Log]Tail, lastRoundComplete bool) uint64 {
	switch t := tails[l]; {
	case t.Written > t.End && precedesARound(l, tails):
		return t.Written // their round's frame is damaged
	case lastRoundComplete || t.Round != s.number:
		return t.End
	case len(t.Peers) == 0:
		return t.Intact // no other Shard has a share in these publishes
	default:
		return t.First
	}
}

// recoverLog sets a Log's end, from where its Shard's committed rounds end, what the journal
// has and what was saved. journalEndsLost says that the journal may have had more.
func (s *Store) recoverLog(l *Log, t Tail, end uint64, journaled *replay, journalEndsLost bool) {
	h := l.at()
	end = max(end, min(t.Written, journaled.end(h.id))) // all up to the journal's end was committed
	if copied := journaled.unbroken(h.id); copied.First <= end && end <= copied.Next && t.Intact < end {
		end = max(copied.First, t.Intact) // the journal has what is missing between
	}
	inShard := min(end, t.Written)
	held := journaled.runs(h.id, inShard)
	found, epoch := inShard, Epoch(0)
	for _, run := range held {
		found, epoch = run.Next, run.Epoch
	}

	savedEnd, saved := s.options.Ends[h.key]
	l.next = max(end, found, savedEnd)
	endUnknown := t.Lost > 0 && (s.options.Unclean || !saved || savedEnd < t.Written)
	if endUnknown {
		l.next = max(l.next, t.Written+t.Lost)
	}
	if journalEndsLost && h.journaled != nil {
		l.next, endUnknown = l.next+maxHeldBytes/frameHeaderBytes, true
	}

	last := Repair{Log: l.name, Next: l.next, Dropped: max(t.End, t.Written, l.next) - l.next, AtMost: endUnknown}
	last.Missing = max(t.Written, l.next) - t.Written
	if len(held) > 0 {
		held, last.Missing = appendDamage(held, Span{epoch, found, l.next}), 0
		h.journaled.held, s.replayed = held, append(s.replayed, holder{l, h.journaled, h.id})
	}
	if j := &s.journal; l.next > found && h.journaled != nil && (len(held) > 0 || journalEndsLost) {
		j.gapsAtEnd = (&journalEntry{shard: h.id, next: l.next, epoch: cmp.Or(epoch, h.journaled.lastEpoch())}).append(j.gapsAtEnd)
	}
	for _, run := range held {
		switch {
		case len(run.starts) > 0:
		case run.Next == l.next:
			last.Missing = run.Len()
		default:
			s.repairs = append(s.repairs, Repair{Log: l.name, Next: run.Next, Missing: run.Len()})
		}
	}
	if last.Dropped > 0 || last.Missing > 0 {
		s.repairs = append(s.repairs, last)
	}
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
func (s *Store) lastRoundComplete(tails map[*Log]Tail, journaled *replay) bool {
	byID := map[uint64]Tail{}
	for l, t := range tails {
		byID[l.at().id] = t
		inRound := t.Round == s.number
		// Records that the journal has were committed before this round brought them here.
		seenCommitted := t.End > max(t.First, journaled.end(l.at().id)) && s.options.Ends[l.at().key] >= t.End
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
	var failure error
	if !s.volume.readOnly {
		failure = s.volume.probeWritable()
	}
	err := s.writeGapsAtEnd()
	if err == nil {
		err = s.restartUnsettled()
	}
	if err == nil && failure == nil {
		s.mu.Lock()
		s.settled = s.number
		s.mu.Unlock()
		err = s.writeReplayed()
	}
	if err != nil {
		failure = fmt.Errorf("%w: %w", ErrFailed, err)
	}
	s.mu.Lock()
	s.failure = failure
	s.mu.Unlock()
	if !s.volume.readOnly {
		s.emptyJournal()
	}
}

// restartUnsettled needs opening.
func (s *Store) restartUnsettled() (failure error) {
	s.mu.Lock()
	logs, settled := slices.Collect(maps.Keys(s.unsettled)), s.settled
	s.mu.Unlock()
	slices.SortFunc(logs, byKey)
	for _, l := range logs {
		err := s.affirmStale(l.name)
		err = errors.Join(l.at().shard.Restart(l.next, settled), err) // nothing can append to it, so next is still
		l.account()
		if err != nil {
			failure = err
			continue
		}
		s.mu.Lock()
		delete(s.unsettled, l)
		l.replaying = false
		s.mu.Unlock()
	}
	return failure
}

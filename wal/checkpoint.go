package wal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Checkpoint is Flush that also puts in their segments the records that only the journal has, and empties that.
func (s *Store) Checkpoint() error {
	if err := s.Flush(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.failure == nil && !s.closed {
		s.joinHolders(s.filling)
		s.filling.checkpoint = s.filling.durable
	}
	failure := s.failure
	s.mu.Unlock()
	if err := cmp.Or(failure, s.Flush()); err != nil {
		return err
	}
	s.awaitCommitter() // which empties the journal after the round
	return nil
}

// lastCheckpoint empties the journal at a stop, unless the disk needs its room for the state. The committer has ended.
func (s *Store) lastCheckpoint() error {
	const stateBytes = reserveBytes - maxCheckpointBytes
	j := &s.journal
	free := s.volume.measure()
	s.mu.Lock()
	fits := len(j.holders) == 0 || free >= j.checkpointBytes()+stateBytes
	s.filling.checkpoint = fits
	s.mu.Unlock()
	if fits {
		return cmp.Or(s.commit(s.take()), s.lastFailure())
	}
	if slices.ContainsFunc(j.holders, func(h holder) bool { return h.shard.holdsOnlyHidden() }) {
		return s.errDiskFull() // what was given up would be back
	}
	return nil
}

func (s *Store) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// emptyJournal follows a checkpoint, whose records then have no other copy. So it leaves a round with the ends of
// their Shards, by which recovery knows them to be committed. Until it succeeds the journal stays full, and each round is a checkpoint.
func (s *Store) emptyJournal() {
	j := &s.journal
	s.mu.Lock()
	j.pruneHolders()
	if len(j.holders) > 0 || len(j.sinceEmptied) == 0 || s.failure != nil {
		s.mu.Unlock()
		return
	}
	record, ends := j.record[:0], map[uint64]uint64{}
	emptied := maps.Clone(j.sinceEmptied)
	for id, l := range emptied {
		if l != nil && !l.removed && l.at().id == id {
			shard := l.at().journaled
			ends[id] = shard.Bounds().Next
			record = (&journalEntry{shard: id, next: ends[id], epoch: shard.lastEpoch()}).append(record)
		}
	}
	clear(j.sinceEmptied)
	s.number++
	round, time := s.number, s.time
	j.emptying = true
	s.mu.Unlock()

	j.shard.endSegment()
	err := j.writeAlone(record, round, time)
	removed := err == nil && j.shard.Trim(j.log.next-1) == nil

	s.mu.Lock()
	j.emptying = false
	if removed {
		j.replayed, j.ends = 0, ends
	} else {
		maps.Insert(j.sinceEmptied, maps.All(emptied))
	}
	if err == nil {
		s.settled = round
	} else {
		s.unsettled[j.log] = struct{}{}
	}
	s.mu.Unlock()
	if err != nil {
		s.fail(newRound(), fmt.Errorf("%w: %w", ErrFailed, err)) // and with it the round that is filling
	}
}

// writeAlone commits a record in a round that has no other Shard.
func (j *journal) writeAlone(record []byte, round uint64, time int64) error {
	j.setBatch(record, time)
	j.batch.Round, j.batch.Peers = round, j.batch.Peers[:0]
	if err := j.shard.Write(&j.batch); err != nil {
		return err
	}
	if err := j.shard.Sync(); err != nil {
		return err
	}
	j.shard.Commit()
	j.log.next++
	return nil
}

// forgetNamesake sees that the journal has nothing of an earlier Shard that a Log's copy on an engine would take for its own.
func (s *Store) forgetNamesake(l *Log, e Engine) error {
	mentioned := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.journal.ends[shardID(e.Name()+"/"+l.name)] > l.next
	}
	if !mentioned() {
		return nil
	}
	if err := s.Checkpoint(); err != nil || !mentioned() {
		return err
	}
	return errors.New("the journal still has records of a Shard of that name on " + e.Name() + "; try again")
}

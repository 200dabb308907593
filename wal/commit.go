package wal

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// The committer keeps these invariants:
//
//  1. Rounds are written one at a time, under rising numbers.
//  2. Readers see a round, and its Tickets succeed, only after every Shard in
//     it has synced.
//  3. A failed round fails the one filling behind it, whose offsets follow on.
//  4. No durable round begins until a failed one is undone in all its Shards.
//     So only the highest round in a data folder can ever be incomplete, and a
//     later round anywhere proves all earlier ones.

const (
	// roundBytes is the size at which a round takes no more and writers wait.
	roundBytes = 512 << 10

	minRetry = 100 * time.Millisecond
	maxRetry = 2 * time.Second
	forever  = time.Duration(1<<63 - 1)
)

// A round is guarded by Store.mu while it fills, and is then the committer's.
type round struct {
	logs []part
	// written has the parts that go to Shards: those of logs that are not journaled, and the journal's.
	written []part
	bytes   int64
	// writes counts Writes, and awaited those that are not lazy.
	writes, awaited int
	// These count the Messages that a failure would refuse, and would lose.
	refusable, losable int
	opened             time.Time
	durable, forced    bool
	// checkpoint says that the round takes all that only the journal has to the segments.
	checkpoint bool
	pacing     roundPacing

	taken, done chan struct{}
	err         error // set under Store.mu, before done is closed
}

type part struct {
	log   *Log
	batch *Batch
	bytes int64 // as admitted
	// journaled says that its records go to the journal, and not to the Log's Shard.
	journaled bool
}

// commit shows the part to readers.
func (p part) commit() {
	h := p.log.at()
	if p.journaled {
		h.journaled.hold(p.batch)
		return
	}
	if h.journaled != nil && h.journaled.holdsOnlyHidden() {
		defer p.log.trimDue.Store(true)
	}
	h.shard.Commit()
}

func newRound() *round {
	return &round{taken: make(chan struct{}), done: make(chan struct{})}
}

func (s *Store) commitLoop() {
	timer := time.NewTimer(forever)
	defer timer.Stop()
	backoff, retryAt := minRetry, time.Now().Add(minRetry)
	for {
		s.turns.Add(1)
		s.mu.Lock()
		wait, broken := s.untilDue(), s.failure != nil
		s.mu.Unlock()
		if broken && time.Until(retryAt) <= 0 {
			s.settle()
			backoff = min(2*backoff, maxRetry)
			retryAt = time.Now().Add(backoff)
			continue
		}
		if wait <= 0 {
			if r := s.take(); s.commit(r) != nil {
				retryAt = time.Now().Add(backoff)
			} else if r.durable {
				backoff = minRetry
				s.failing.clear()
			}
			continue
		}
		if broken {
			wait = min(wait, time.Until(retryAt))
		}
		var due <-chan time.Time
		if wait != forever {
			timer.Reset(wait)
			due = timer.C
		}
		select {
		case <-s.wake:
		case <-due:
		case tried := <-s.retries:
			s.settle()
			close(tried)
		case <-s.stop:
			return
		}
	}
}

func (s *Store) take() *round {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteTaken(s.filling)
	s.chooseJournaled(s.filling)
	r := s.detach()
	s.writing, r.written = r, s.written[:0]
	if r.durable {
		s.number++
	}
	for _, p := range r.logs {
		if !p.journaled {
			p.batch.blockBytes, p.batch.hurried = p.log.blockBytes(), r.pacing.hurried
			r.written = append(r.written, p)
		}
	}
	if r.usesJournal() {
		r.written = append(r.written, part{log: s.journal.log, batch: &s.journal.batch})
	}
	for _, p := range r.written {
		p.batch.Round, p.batch.Peers = s.number, p.batch.Peers[:0]
		for _, peer := range r.written {
			if peer.log != p.log && peer.log.at().durable {
				p.batch.Peers = append(p.batch.Peers, peer.log.at().id)
			}
		}
	}
	return r
}

func (r *round) usesJournal() bool {
	return slices.ContainsFunc(r.logs, func(p part) bool { return p.journaled })
}

// detach replaces the filling round, and returns it. The caller holds mu.
func (s *Store) detach() *round {
	r := s.filling
	s.filling = newRound()
	for i := range r.logs {
		p := &r.logs[i]
		p.log.batch, p.bytes = nil, p.batch.size()
	}
	close(r.taken)
	return r
}

func (s *Store) commit(r *round) error {
	began := time.Now()
	usesJournal := r.usesJournal()
	var err error
	if usesJournal {
		err = s.journal.fillBatch(r, s.lastSettled())
	}
	if err == nil {
		err = s.write(r.written)
	}
	if err != nil {
		s.fail(r, fmt.Errorf("%w: %w", ErrFailed, err))
		return r.err
	}
	s.showing.Lock()
	for _, p := range r.logs {
		p.commit()
	}
	s.showing.Unlock()
	if usesJournal {
		s.journal.shard.Commit()
	}
	s.mu.Lock()
	firstInJournal := usesJournal && len(s.journal.sinceEmptied) == 0
	if usesJournal {
		s.journal.noteJournaled(r)
	}
	if len(r.logs) > 0 {
		s.stats.Rounds++
	}
	if r.durable {
		if s.failure == nil {
			s.settled = s.number
		}
		s.noteCommitted(r, time.Since(began))
	}
	s.mu.Unlock()
	s.finish(r)
	if r.checkpoint {
		s.emptyJournal()
	} else if firstInJournal {
		// This makes a spare of the last run's file. After an error the next checkpoint does.
		_ = s.journal.shard.Trim(s.journal.batch.First)
	}
	return nil
}

func (s *Store) write(parts []part) error {
	for _, p := range parts {
		if err := p.batch.writeTo(p.log.at().shard); err != nil {
			return err
		}
	}
	if len(parts) == 1 {
		return parts[0].log.at().shard.Sync()
	}
	// Syncs that overlap share one commit of the file system's journal.
	var syncs errgroup.Group
	syncs.SetLimit(s.options.Syncers)
	for _, p := range parts {
		syncs.Go(p.log.at().shard.Sync)
	}
	return syncs.Wait()
}

func (s *Store) fail(r *round, err error) {
	s.salvaging.Lock()
	s.mu.Lock()
	behind := s.detach()
	s.failure, s.stats.LastCause = err, err
	for _, failed := range []*round{behind, r} {
		failed.err = writerError{err}
		s.stats.Failed += uint64(failed.writes)
		s.stats.Refused += uint64(failed.refusable)
		s.stats.Lost += uint64(failed.losable)
		if s.options.OnFailed != nil && failed.writes > 0 {
			s.options.OnFailed(uint64(failed.refusable), uint64(failed.losable))
		}
		for _, p := range failed.logs {
			p.log.next = p.batch.First
		}
	}
	if r.usesJournal() {
		// Its file may be gone, and with it the only copy on flash of what the Shards hold.
		s.unsettled[s.journal.log], s.replayed = struct{}{}, slices.Clone(s.journal.holders)
	}
	for _, p := range r.logs {
		if p.log.at().durable {
			s.unsettled[p.log] = struct{}{}
		} else {
			_ = p.log.at().shard.Restart(p.batch.First, 0) // memory cannot fail, and goes on at once
		}
	}
	s.mu.Unlock()
	r.salvage()
	behind.salvage()
	s.salvaging.Unlock()
	s.failing.mark()
	s.finish(r)
	s.finish(behind)
}

// finish gives out a round's outcome and returns its buffers.
func (s *Store) finish(r *round) {
	// The Quotas come first, or a writer that is released would find its last Write counted twice.
	for _, p := range r.logs {
		p.log.account()
		p.log.unreserve(p.bytes)
	}
	close(r.done)
	s.volume.measure()
	for _, p := range r.logs {
		s.volume.space.promised.Add(-p.bytes)
		if r.err == nil {
			p.log.notify()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range r.logs {
		s.batches.put(p.batch, r.pacing.hurried)
	}
	// Tickets outlive their round, and must not keep its buffers alive.
	if r.written != nil {
		clear(r.written)
		s.written = r.written
	}
	r.logs, r.written, s.writing = nil, nil, nil
}

// seal writes an empty round to each Log that has had one. It vouches for the
// last real round, so that damage to that is not taken for a power cut.
func (s *Store) seal() error {
	s.settle()
	if failure := s.lastFailure(); failure != nil {
		return failure
	}
	if err := s.lastCheckpoint(); err != nil || len(s.journal.holders) > 0 {
		return err
	}
	s.mu.Lock()
	for _, l := range s.logs {
		if l.at().durable && l.lastWrite != 0 {
			s.join(s.filling, l)
		}
	}
	s.mu.Unlock()
	return s.commit(s.take())
}

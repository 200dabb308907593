package wal

import (
	"fmt"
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
	logs  []part
	bytes int64
	// writes counts Writes, and awaited those that are not lazy.
	writes, awaited int
	// These count the Messages that a failure would refuse, and would lose.
	refusable, losable int
	opened             time.Time
	durable, forced    bool
	pacing             roundPacing

	taken, done chan struct{}
	err         error // set under Store.mu, before done is closed
}

type part struct {
	log   *Log
	batch *Batch
	bytes int64 // as admitted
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
	r := s.detach()
	s.writing = r
	s.noteTaken(r)
	if r.durable {
		s.number++
	}
	for _, p := range r.logs {
		p.batch.Round = s.number
		for _, peer := range r.logs {
			if peer.log != p.log && peer.log.at().durable {
				p.batch.Peers = append(p.batch.Peers, peer.log.at().id)
			}
		}
	}
	return r
}

// detach replaces the filling round, and returns it. The caller holds mu.
func (s *Store) detach() *round {
	r := s.filling
	s.filling = newRound()
	for i := range r.logs {
		p := &r.logs[i]
		p.log.batch, p.bytes = nil, int64(len(p.batch.frames))+p.batch.laterBytes
	}
	close(r.taken)
	return r
}

func (s *Store) commit(r *round) error {
	began := time.Now()
	if err := s.write(r); err != nil {
		s.fail(r, fmt.Errorf("%w: %w", ErrFailed, err))
		return r.err
	}
	for _, p := range r.logs {
		p.log.at().shard.Commit()
	}
	s.mu.Lock()
	s.stats.Rounds++
	if r.durable {
		if s.failure == nil {
			s.settled = s.number
		}
		s.noteCommitted(r, time.Since(began))
	}
	s.mu.Unlock()
	s.finish(r)
	return nil
}

func (s *Store) write(r *round) error {
	for _, p := range r.logs {
		if err := p.batch.writeTo(p.log.at().shard); err != nil {
			return err
		}
	}
	if len(r.logs) == 1 {
		return r.logs[0].log.at().shard.Sync()
	}
	// Syncs that overlap share one commit of the file system's journal.
	var syncs errgroup.Group
	syncs.SetLimit(s.options.Syncers)
	for _, p := range r.logs {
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
		if s.options.OnFailed != nil {
			s.options.OnFailed(uint64(failed.refusable), uint64(failed.losable))
		}
		for _, p := range failed.logs {
			p.log.next = p.batch.First
		}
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
		s.batches.put(p.batch)
	}
	// Tickets outlive their round, and must not keep its buffers alive.
	r.logs, s.writing = nil, nil
}

// seal writes an empty round to each Log that has had one. It vouches for the
// last real round, so that damage to that is not taken for a power cut.
func (s *Store) seal() error {
	s.settle()
	s.mu.Lock()
	if s.failure != nil {
		defer s.mu.Unlock()
		return s.failure
	}
	for _, l := range s.logs {
		if l.at().durable && l.lastWrite != 0 {
			s.join(s.filling, l)
		}
	}
	s.mu.Unlock()
	return s.commit(s.take())
}

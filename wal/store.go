package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

// Errors of [Store.Append] and of Tickets. Each comes wrapped with its cause.
var (
	// ErrFull says that a Quota or the disk has no room.
	ErrFull = errors.New("no room to store")
	// ErrFailed says that the disk failed a write or a sync.
	ErrFailed = errors.New("storage failed")
	// ErrClosed says that the Store, or a Log, was closed.
	ErrClosed = errors.New("storage is closed")
)

// A CapError is an [ErrFull] that a size cap causes. It names no file, so a client may be told it.
type CapError string

func (e CapError) Error() string { return ErrFull.Error() + ": " + string(e) }
func (e CapError) Unwrap() error { return ErrFull }

// A SizeError is a CapError that waiting does not cure: the Write is too large for the cap.
type SizeError struct{ CapError }

func (e SizeError) Unwrap() error { return e.CapError }

// Options configure a Store.
type Options struct {
	Engines []Engine
	// Ends is what [Store.Ends] last returned, if that is known. It lets recovery
	// tell a round that was lost from one that was never finished.
	Ends map[string]uint64
	// Unclean says that the last run did not close the Store, so Logs may have grown past their Ends.
	Unclean bool
	// FullWait is how long writers are held back when there is no room.
	FullWait time.Duration
	// MaxDelay is the longest that a round waits for the Volume's write budget.
	MaxDelay time.Duration
	// Syncers is how many Shards sync at once (default 4).
	Syncers int
	// JournalBytes is the size of each of the journal's two files (default 512 KiB). NoJournal writes every round to its Shards.
	JournalBytes int64
	NoJournal    bool
	// OnPageRepair is told of each, on the goroutine of whichever reader met it. It must not wait for the Store.
	OnPageRepair func(PageRepair)
	// OnFailed is told what is added to the Stats' Refused and Lost. It must neither block nor use the Store.
	OnFailed func(refused, lost uint64)
}

// A Store commits to Shards in rounds. commit.go states its invariants.
type Store struct {
	showing sync.RWMutex // held while a round's records are shown to readers; it comes before a Shard's locks

	volume  *Volume
	options Options
	repairs []Repair
	journal journal
	// replayed has the Shards whose records settle must take from the journal, after a crash or a failure of that. It is the committer's.
	replayed []holder

	wake worker.Signal // to the committer
	// retries asks the committer to try a failed disk now. It closes each channel once it has.
	retries chan chan struct{}
	// roomWanted tells watchDisk that a Quota has been asked for room that it lacks.
	roomWanted worker.Signal
	stop       chan struct{}
	workers    sync.WaitGroup
	failing    stall
	turns      atomic.Uint64
	// salvaging orders what Overflows are given, and guards overflowing, the Logs that have one. It is taken before mu.
	salvaging   sync.Mutex
	overflowing []*Log
	// opening orders the making and deleting of Logs, and is taken before mu.
	opening sync.Mutex
	// Guarded by opening, as is options.Ends, and by the Log's name. move.go explains them.
	moving map[string]bool
	stale  map[string]Engine
	// unremoved has, by key, the deleted Logs whose files are still there. opening guards it.
	unremoved map[string]*Log

	mu      sync.Mutex // guards the rest, and the part of each Log that says so
	logs    map[string]*Log
	quotas  []*Quota
	filling *round
	writing *round
	batches batchPool
	// written is the room for a round's list of that name.
	written []part
	// number is the last round begun. Rounds up to settled are complete or undone.
	number, settled uint64
	// unsettled holds the Logs that await a Restart, and failure says why.
	unsettled map[*Log]struct{}
	failure   error
	pacing    pacing
	time      int64
	closed    bool
	stats     Stats
}

// Stats count from the Store's start.
type Stats struct {
	Rounds uint64
	// Failed counts the Writes that were accepted and then failed.
	Failed uint64
	// Refused counts their Messages whose sender is told. Lost counts the others, but for those that Overflows kept.
	Refused, Lost uint64
	// LastCause is why the last of them failed.
	LastCause error
}

// Open recovers every Shard of the engines, wanted or not, since each may have
// been in the last round. It succeeds on a disk that cannot be written.
func Open(v *Volume, o Options) (*Store, error) {
	o.Syncers = cmp.Or(o.Syncers, 4)
	o.Ends = maps.Collect(maps.All(o.Ends)) // a copy that is never nil
	s := &Store{
		volume:     v,
		options:    o,
		wake:       worker.NewSignal(),
		roomWanted: worker.NewSignal(),
		stop:       make(chan struct{}),
		moving:     map[string]bool{},
		stale:      map[string]Engine{},
		unremoved:  map[string]*Log{},
		retries:    make(chan chan struct{}),
		logs:       map[string]*Log{},
		unsettled:  map[*Log]struct{}{},
		filling:    newRound(),
		closed:     v.readOnly,
	}
	v.onPageRepair = o.OnPageRepair
	if !v.readOnly {
		v.maintainReserve()
	}
	if err := s.recover(); err != nil {
		return nil, errors.Join(err, s.closeLogs())
	}
	if !v.readOnly {
		s.workers.Go(s.commitLoop)
		s.workers.Go(s.watchDisk)
	}
	return s, nil
}

// Volume is the Store's data folder.
func (s *Store) Volume() *Volume { return s.volume }

// Repairs lists what Open mended.
func (s *Store) Repairs() []Repair { return s.repairs }

// Err says why messages cannot be stored, or is nil.
func (s *Store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && s.volume.isFull() {
		return s.errDiskFull()
	}
	return s.failure
}

// Stats returns the Store's counts.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// Turns wakes the committer, and returns how often it has looked for work. The
// count stands still only if the committer is stuck, not if the disk is full or failing.
func (s *Store) Turns() uint64 {
	defer s.wake.Send()
	return s.turns.Load()
}

// Time is the latest time that any record has.
func (s *Store) Time() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.time
}

// RaiseTime keeps any later Write from having an earlier time. After a Flush, all the records before that time can then be read.
func (s *Store) RaiseTime(floor int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.time = max(s.time, floor)
}

// AwaitShown returns once a round that has shown in any Log has shown in all its Logs.
func (s *Store) AwaitShown() {
	s.showing.RLock()
	defer s.showing.RUnlock()
}

// Ends gives the committed end of each Log, to be saved for [Options.Ends].
func (s *Store) Ends() map[string]uint64 {
	ends := map[string]uint64{}
	for _, l := range s.Logs() {
		ends[l.at().key] = l.Bounds().Next
	}
	if j := &s.journal; j.shard.lastEpoch() != 0 {
		ends[j.log.at().key] = 0 // all that matters is that it exists
	}
	return ends
}

// ForgetEnds drops the ends that are remembered for Logs that do not exist, but
// for those that a power cut could still bring back in [Options.Ends].
func (s *Store) ForgetEnds(saved func(key string) bool) {
	// The caller comes again, and need not wait for a disk that is slow to make a Log.
	if s.opening.TryLock() {
		defer s.opening.Unlock()
		maps.DeleteFunc(s.options.Ends, func(key string, _ uint64) bool { return !saved(key) })
	}
}

// Flush commits what is buffered at once, whatever the budget, and waits for it.
func (s *Store) Flush() error {
	s.mu.Lock()
	ticket := Ticket{s.writing}
	if len(s.filling.logs) > 0 {
		s.filling.forced = true
		ticket = Ticket{s.filling}
	}
	s.mu.Unlock()
	s.wake.Send()
	return ticket.Wait()
}

// PrepareToStop is for the last writes of a run, which cannot wait for the Store
// to notice that its disk has filled, or that a failed one works again.
func (s *Store) PrepareToStop() {
	if s.volume.readOnly {
		return
	}
	s.volume.UseReserve()
	if !errors.Is(s.Err(), ErrFailed) {
		return
	}
	s.awaitCommitter()
}

// awaitCommitter returns once that is between rounds, and has tried a failed disk again.
func (s *Store) awaitCommitter() {
	tried := make(chan struct{})
	select {
	case s.retries <- tried:
		<-tried
	case <-s.stop:
	}
}

// Close commits what is buffered and closes every Log. The Volume stays open.
func (s *Store) Close() error {
	s.mu.Lock()
	running := !s.closed
	s.closed = true
	s.mu.Unlock()
	var err error
	if running {
		s.volume.UseReserve()
		err = s.Flush()
		close(s.stop)
		s.workers.Wait()
		err = errors.Join(err, s.seal())
		// What was given up, and counted as lost, must not be back after a clean stop.
		s.opening.Lock()
		err = errors.Join(err, s.retryRemovals())
		s.opening.Unlock()
	}
	return errors.Join(err, s.closeLogs())
}

func (s *Store) closeLogs() (err error) {
	for _, e := range s.options.Engines {
		if c, ok := e.(io.Closer); ok {
			err = errors.Join(err, c.Close())
		}
	}
	for _, l := range s.Logs() {
		err = errors.Join(err, l.at().shard.Close())
	}
	if s.journal.shard != nil {
		err = errors.Join(err, s.journal.shard.Close())
	}
	return err
}

// Engines names the Store's engines.
func (s *Store) Engines() (names []string) {
	for _, e := range s.options.Engines {
		names = append(names, e.Name())
	}
	return names
}

// Traits are those of the named engine. One that does not exist has none.
func (s *Store) Traits(engine string) Traits {
	if e, err := s.engine(engine); err == nil {
		return e.Traits()
	}
	return Traits{}
}

// Check says why the named engine cannot take records now. It may wait for another machine.
func (s *Store) Check(ctx context.Context, engine string) error {
	e, err := s.engine(engine)
	if c, ok := e.(Checker); ok {
		return c.Check(ctx)
	}
	return err
}

func (s *Store) engine(name string) (Engine, error) {
	for _, e := range s.options.Engines {
		if e.Name() == name {
			return e, nil
		}
	}
	return nil, fmt.Errorf("there is no engine %q", name)
}

package wal

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// roomPoll is how often a writer that is held back looks for room.
const roomPoll = 20 * time.Millisecond

// A Shortage is why space is wanted back.
type Shortage int

const (
	// QuotaFull says that a Write does not fit in this Quota.
	QuotaFull Shortage = iota
	// DiskLow asks every Quota for what can go without any loss.
	DiskLow
	// DiskFull says that DiskLow was not enough for a Write to this Quota.
	DiskFull
)

// QuotaOptions configure a Quota.
type QuotaOptions struct {
	// Name goes into errors, as in "Stream telemetry".
	Name string
	// MaxBytes caps the space that the Logs take together.
	MaxBytes int64
	// Reclaim trims something, and reports whether it did. It runs on a writer's
	// goroutine, one call at a time. It may Append, to essential Logs or with
	// Overdraw, and wait.
	Reclaim func(Shortage) bool
	// ReclaimReads says that Reclaim reads the Logs. Where that may mean waiting for
	// another machine, it gets a goroutine of its own, which writers wait for only briefly.
	ReclaimReads bool
	// Essential Logs are small, and are written to a disk that is too full for others.
	Essential bool
}

// A Quota caps a group of Logs. A Log that is in none is uncapped and essential.
type Quota struct {
	name      string
	essential bool
	store     *Store
	logs      []*Log
	limits    atomic.Pointer[limits]

	// These two are 0 unless the owner has set them. See Allow and SizePiecesFor.
	allowed, piece atomic.Int64
	// written and allocated count from the Quota's start. See Intake.
	written, allocated atomic.Int64

	stored atomic.Int64
	used   atomic.Int64 // stored and admitted
	wanted atomic.Int64 // see Log.Room
	full   stall
	// reclaiming orders the calls to reclaim.
	reclaiming sync.Mutex
	reclaim    func(Shortage) bool
}

// The limits of a Quota follow from its cap.
type limits struct {
	// piece is small enough that trimming one loses little, and usable leaves room
	// for each Log to preallocate, and for the block that maps a fragmented segment.
	max, piece, usable int64
}

// NewQuota puts Logs, which must not have been written yet, under one cap.
func (s *Store) NewQuota(o QuotaOptions, logs ...*Log) *Quota {
	q := &Quota{name: o.Name, essential: o.Essential, store: s, logs: slices.Clone(logs), reclaim: o.Reclaim}
	if o.ReclaimReads {
		q.reclaim = (&readingReclaim{quota: q, reclaim: o.Reclaim}).call
	}
	q.SetMaxBytes(o.MaxBytes)
	for _, l := range logs {
		q.Join(l)
	}
	q.allocated.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quotas = append(slices.Clip(s.quotas), q)
	return q
}

// Join puts a Log under the Quota. One that joins later takes records that are moved out of the others.
func (q *Quota) Join(l *Log) {
	if l.quota.Load() != q {
		l.leaveQuota()
		l.quota.Store(q)
		l.account()
	}
}

// Leave undoes Join, for a Log that is no longer written.
func (q *Quota) Leave(l *Log) {
	if l.quota.Load() == q {
		l.leaveQuota()
	}
}

// SetMaxBytes changes the cap. It trims nothing itself: the next Write reclaims what is over.
func (q *Quota) SetMaxBytes(bytes int64) {
	q.limits.Store(&limits{max: bytes, piece: pieceWithin(bytes, len(q.logs)), usable: Usable(bytes, len(q.logs))})
}

// Usable is the space above which the cap makes a Write reclaim.
func (q *Quota) Usable() int64 { return q.limits.Load().usable }

// Allow replaces Usable with a figure that the owner works out, for example from the room on the disk.
// Reclaim may raise it instead of trimming. 0 goes back to Usable.
func (q *Quota) Allow(bytes int64) { q.allowed.Store(bytes) }

// Allowed is the space above which a Write reclaims.
func (q *Quota) Allowed() int64 {
	if bytes := q.allowed.Load(); bytes > 0 {
		return bytes
	}
	return q.Usable()
}

// SizePiecesFor makes new pieces as small as they would be under a lower cap.
func (q *Quota) SizePiecesFor(maxBytes int64) { q.piece.Store(pieceWithin(maxBytes, len(q.logs))) }

func pieceWithin(maxBytes int64, logs int) int64 {
	return min(max(maxBytes/(16*int64(logs))/BlockBytes*BlockBytes, 4*BlockBytes), maxSegmentBytes)
}

// Usable is the space above which a Quota of so many Logs reclaims.
func Usable(maxBytes int64, logs int) int64 {
	piece := pieceWithin(maxBytes, logs)
	extentMaps := min(maxBytes/piece*BlockBytes, maxBytes/64)
	return maxBytes - extentMaps - int64(logs)*(growthStep(piece)+2*BlockBytes)
}

// Close ends the calls to Reclaim that a low disk makes.
func (q *Quota) Close() {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	q.store.quotas = slices.DeleteFunc(slices.Clone(q.store.quotas), func(o *Quota) bool { return o == q })
}

// Used is the space that the Logs take, with what is about to be written.
// It can be above the cap while a writer waits to be told that there is no room.
func (q *Quota) Used() int64 { return q.used.Load() }

// Stored is the space that the Logs take.
func (q *Quota) Stored() int64 { return q.stored.Load() }

// Charge counts bytes against the Quota, such as those of an index, or with a negative
// number gives them back. It reclaims nothing: the next Write does.
func (q *Quota) Charge(bytes int64) {
	q.stored.Add(bytes)
	q.used.Add(bytes)
}

// PieceBytes is about how much one Trim frees.
func (q *Quota) PieceBytes() int64 {
	piece := q.limits.Load().piece
	return min(piece, cmp.Or(q.piece.Load(), piece))
}

// fits reports whether so many more bytes are within the cap.
func (q *Quota) fits(bytes int64) bool { return q.Used()+bytes <= q.Allowed() }

func (q *Quota) errFull() error {
	if q.Allowed() != q.Usable() {
		return CapError(q.name + " is full, as it has all its share of the disk; try again later, or make room on the disk")
	}
	return CapError(q.name + " is full; try again later, or raise its max_size")
}

func (q *Quota) errTooLarge(bytes int64) error {
	return SizeError{CapError(fmt.Sprintf("a publish of %d bytes is too large for %s; raise its max_size", bytes, q.name))}
}

func (q *Quota) isRemote() bool {
	return slices.ContainsFunc(q.logs, func(l *Log) bool { return l.at().remote != nil })
}

// reclaimUntil reclaims until enough holds, and reports whether it does.
func (q *Quota) reclaimUntil(why Shortage, enough func() bool) bool {
	if why != QuotaFull && q.isRemote() {
		return enough() // its oldest records take none of the disk
	}
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	for !enough() {
		if q.reclaim == nil || !q.reclaim(why) {
			return enough() // the owner's own compaction may have come first
		}
	}
	return true
}

func (l *Log) pieceBytes() int64 {
	if q := l.quota.Load(); q != nil {
		return q.PieceBytes()
	}
	return 256 << 10
}

// account brings the Quota up to date with the Shard's size.
func (l *Log) account() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q := l.quota.Load(); q != nil {
		bytes := l.at().shard.Bounds().Bytes
		q.Charge(bytes - l.bytes)
		q.allocated.Add(max(bytes-l.bytes, 0))
		l.bytes = bytes
	}
}

func (l *Log) leaveQuota() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q := l.quota.Swap(nil); q != nil {
		q.Charge(-l.bytes)
	}
	l.bytes = 0
}

// unreserve gives the Quota back the room for the Log's part of a round that has ended.
func (l *Log) unreserve(bytes int64) {
	if q := l.quota.Load(); q != nil {
		q.used.Add(-bytes)
		if l.at().journaled == nil { // or else many rounds share a frame, which their packing counts
			bytes += frameHeaderBytes + roundFixedBytes
		}
		q.written.Add(bytes)
	}
}

func (s *Store) release(entries []Entry) {
	for i := range entries {
		bytes := entries[i].Size()
		if q := entries[i].Log.quota.Load(); q != nil {
			q.used.Add(-bytes)
		}
		s.volume.space.promised.Add(-bytes)
	}
}

// admit reserves room for every entry or for none. With an error that may pass,
// it also returns when that began.
func (s *Store) admit(w *Write) (since time.Time, err error) {
	for i := range w.Entries {
		if since, err = reserve(w, &w.Entries[i]); err != nil {
			w.Refused = i
			s.release(w.Entries[:i+1])
			break
		}
	}
	return since, err
}

// bytesUnder adds up the entries that a Quota caps.
func (w *Write) bytesUnder(q *Quota) (bytes int64) {
	for i := range w.Entries {
		if e := &w.Entries[i]; !e.Overdraw && e.Log.quota.Load() == q {
			bytes += e.Size()
		}
	}
	return bytes
}

// reserve counts the bytes of one of the Write's entries, also when it fails.
func reserve(w *Write, e *Entry) (time.Time, error) {
	l, bytes := e.Log, e.Size()
	s, q := l.store, l.quota.Load()
	s.volume.space.promised.Add(bytes) // whatever the engine, which may be another by the time of the write
	if q == nil {
		return time.Time{}, nil
	}
	used := q.used.Add(bytes)
	if e.Overdraw {
		return time.Time{}, nil
	}
	h := l.at()
	if h.remote != nil {
		if err := h.remote.Room(); err != nil {
			return l.backedUp.mark(), fmt.Errorf("%w: %s: %w", ErrFull, q.name, err)
		}
		l.backedUp.clear()
	}
	if used > q.Allowed() {
		// Records would be dropped for a Write that the disk then refuses.
		if err := s.diskFault(); err != nil && h.durable {
			return s.failing.mark(), err
		}
		if since, err := q.makeRoom(w.bytesUnder(q)); err != nil {
			return since, err
		}
	}
	q.full.clear()
	if !h.durable || q.essential {
		return time.Time{}, nil
	}
	if !s.volume.fitsAsMeasured(0) && !s.freeDisk(s.fitsNow) && !q.reclaimUntil(DiskFull, s.fitsNow) {
		s.volume.space.refused.Store(bytes)
		return s.volume.space.short.mark(), s.errDiskFull()
	}
	s.volume.space.short.clear()
	s.volume.space.refused.Store(0)
	return time.Time{}, nil
}

// makeRoom reclaims for a Write that has so many bytes under the Quota, and counts in it already.
func (q *Quota) makeRoom(bytes int64) (time.Time, error) {
	if bytes > q.Usable()/2 {
		return time.Time{}, q.errTooLarge(bytes)
	}
	if !q.reclaimUntil(QuotaFull, func() bool { return q.fits(0) }) {
		return q.full.mark(), q.errFull()
	}
	return time.Time{}, nil
}

// RoomToMove reports, without waiting, why a record cannot be copied within the
// Quota by an Overdraw. The original is freed only with its whole piece, so a
// copy may pass the cap by an eighth, and may take most of the disk's floor.
func (q *Quota) RoomToMove(bytes int64) error {
	withinAnEighth := func() bool {
		limit := max(q.limits.Load().max, q.Allowed())
		return q.Used() <= limit+limit/8
	}
	if !q.reclaimUntil(QuotaFull, withinAnEighth) {
		return CapError(q.name + " is full")
	}
	s := q.store
	// What is sent is freed first, so that the floor is used only when it must be.
	if s.freeDisk(func() bool { return s.volume.Fits(bytes) }) {
		return nil
	}
	if !q.reclaimUntil(DiskFull, func() bool { return s.volume.Fits(bytes - FloorBytes*3/4) }) {
		return s.errDiskFull()
	}
	return nil
}

func (s *Store) errDiskFull() error {
	return fmt.Errorf("%w: the disk that holds %s is full", ErrFull, s.volume.dir)
}

func (s *Store) fitsNow() bool { return s.volume.Fits(0) }

// freeDisk takes back what can go without loss, until enough holds.
func (s *Store) freeDisk(enough func() bool) bool {
	return enough() || slices.ContainsFunc(s.openQuotas(), func(q *Quota) bool {
		return !q.essential && q.reclaimUntil(DiskLow, enough)
	})
}

// openQuotas gives a list that is never changed.
func (s *Store) openQuotas() []*Quota {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.quotas
}

// watchDisk notices a disk that fills or empties while nothing is being written.
func (s *Store) watchDisk() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.volume.maintainReserve()
			s.freeDisk(func() bool { return s.fitsNow() && !s.volume.isFull() })
		case <-s.roomWanted:
			for _, q := range s.openQuotas() {
				q.makeWantedRoom()
			}
		case <-s.stop:
			return
		}
	}
}

// A stall remembers when a kind of trouble began.
type stall struct{ since atomic.Pointer[time.Time] }

func (s *stall) mark() time.Time {
	if since := s.since.Load(); since != nil {
		return *since
	}
	now := time.Now()
	s.since.Store(&now)
	return now
}

func (s *stall) clear() {
	if s.since.Load() != nil {
		s.since.Store(nil)
	}
}

package table

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// sealEvery spaces out the index's syncs, and sweepEvery its scans.
	sealEvery  = 30 * time.Second
	sweepEvery = 10 * time.Second
	// A Shard of smallBytes is compacted often, and soon read again after a power cut. A seal
	// would cost about as much flash as its rows, so after smallSealBurst it gets one each smallSealEvery.
	smallBytes     = 1 << 20
	smallSealBurst = 4
	smallSealEvery = time.Hour
	// maintainEvery is the pace of all that no commit sets off, such as tries on a failing disk.
	maintainEvery = time.Second
	// delayedAfter is how long a step may keep readers waiting before they are told so.
	delayedAfter = 100 * time.Millisecond
	// spareBytes is what compaction leaves free on the disk.
	spareBytes = 1 << 20
)

// upkeep is what the Table's worker remembers between steps.
type upkeep struct {
	sealed, swept time.Time
	sealErr       error
	smallSeals    *rate.Limiter
	failed        failedRebuild
	// overdue fires when a step has taken delayedAfter.
	overdue *time.Timer
	// fault is what the Volume is told while the index fails.
	fault string
}

// maintain is the step of the Table's worker.
func (t *Table) maintain(ctx context.Context, _ bool) error {
	u := &t.upkeep
	u.overdue.Reset(delayedAfter)
	defer t.endStep()
	t.arrivals.settle(t.storage.Store)
	_ = t.overflow.Flush() // the disk's fault is reported by itself, and the next tick tries again
	err := t.openIndex(ctx)
	if err == nil {
		err = t.catchUp(ctx)
	}
	t.mu.Lock()
	t.failure = nil
	if u.failed.err != nil || !errors.Is(err, index.ErrDamaged) && !errors.Is(err, errIndexBusy) {
		t.failure = err
	}
	failure := t.failure
	t.failing.Store(err != nil)
	sweep := t.sweepAt <= t.storage.Clock.Now() && time.Since(u.swept) >= sweepEvery
	t.announceIndex()
	t.mu.Unlock()
	t.sealIfDue()
	if ctx.Err() == nil {
		t.storage.Store.Volume().NoteOutcome(u.fault, cmp.Or(failure, u.sealErr))
	}
	t.searchShard(ctx)
	t.wakeReaders()
	if err == nil && sweep {
		err, u.swept = t.sweep(ctx), time.Now()
	}
	if err == nil && t.compact(ctx, false) {
		t.worker.Wake()
	}
	if u.failed.err != nil {
		return nil // it has its own pause, and searches must not wait for the worker's
	}
	return err
}

func (t *Table) sealIfDue() {
	u := &t.upkeep
	if time.Since(u.sealed) < sealEvery {
		return
	}
	t.compacting.Lock()
	defer t.compacting.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.log.Bounds()
	if t.whole && (u.sealErr != nil || t.index.Unsealed() || t.sealed < b.First && (b.Bytes > smallBytes || u.smallSeals.Allow())) {
		u.sealed, u.sealErr = time.Now(), t.seal() // without it the next start rebuilds
		t.announceIndex()
	}
}

// Delayed reports whether a Feed that has nothing may be waiting for more than a moment: for the
// index, for a slow disk or for a publisher that is held back. Feeds are woken when that begins.
func (t *Table) Delayed() bool { return t.overdue.Load() || t.failing.Load() }

func (t *Table) noteOverdue() {
	t.overdue.Store(true)
	t.wakeReaders()
}

func (t *Table) endStep() {
	t.upkeep.overdue.Stop()
	t.overdue.Store(false)
}

// compact frees the oldest piece if enough of the Shard is dead, and reports
// whether it did. Unless urgent it waits for half, so that rows are copied
// at most once for each byte that is published.
func (t *Table) compact(ctx context.Context, urgent bool) bool {
	if !urgent && !t.worthCompacting(false) {
		return false
	}
	t.compacting.Lock()
	defer t.compacting.Unlock()
	if t.catchUp(ctx) != nil || !t.worthCompacting(urgent) {
		return false
	}
	b := t.log.Bounds()
	t.spared = 0
	// The index must lead to the copies before the originals go.
	if t.log.CopyForward(ctx, b.First, b.Cut, t.survivors) != nil || t.catchUp(ctx) != nil {
		return false
	}
	return t.log.Trim(b.Cut) == nil
}

// worthCompacting goes by the records' own sizes too. By space alone, compression would let dead
// records pile up many times over, and a rebuild or a search must read them all.
func (t *Table) worthCompacting(urgent bool) bool {
	b, live, piece := t.log.Bounds(), t.rowBytes.Load(), t.quota.PieceBytes()
	allowed := live + piece
	if urgent {
		allowed = min(live, b.Bytes)/8 + piece
	}
	dead := max(b.Bytes, t.recordBytes.Load()) - live
	return b.Cut != 0 && b.Cut < b.Next && dead > allowed+piece/2 &&
		t.storage.Store.Volume().Free() >= min(live, piece)+spareBytes
}

// survivors gives a copy of each record that must stay, and takes the others' rows out of the index.
func (t *Table) survivors(page *wal.Page) (copies []wal.Entry, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.indexFree() {
		return nil, errIndexBusy
	}
	if page.Damaged.Len() > 0 {
		t.noteDamage(page.Damaged)
		t.sweepAt = 0
		// Their sizes cannot be read, and left in the count they would be dead bytes that no compaction frees.
		t.recordBytes.Store(0)
	}
	now, wanted := t.storage.Clock.Now(), t.oldestWanted()
	for _, record := range page.Records {
		t.recordBytes.Store(max(t.recordBytes.Load()-sizeOf(record), 0))
		var m router.Message
		serial, stored := split(record)
		if m.Decode(stored) != nil {
			continue
		}
		place, r, err := t.find(t.keyOf(&m))
		if err = cmp.Or(err, t.index.MakeRoom()); err != nil {
			return nil, t.noteFault(err)
		}
		if !r.known() || r.offset != record.Offset {
			continue
		}
		deletion := len(m.Payload) == 0
		if r.live() && r.due() > now || r.flags&flagShadowed != 0 || deletion && serial >= wanted && t.spare(r.size) {
			copies = append(copies, wal.Entry{Log: t.log, Head: copyPrefix(serial), Body: stored, Overdraw: true})
			continue
		}
		t.replace(place, r, row{})
		if deletion {
			t.forgotten = max(t.forgotten, serial+1)
		}
	}
	return copies, nil
}

// oldestWanted is the first serial that some reader has yet to hear of.
func (t *Table) oldestWanted() uint64 {
	t.readersMu.Lock()
	defer t.readersMu.Unlock()
	wanted := uint64(math.MaxUint64)
	for r := range t.readers {
		wanted = min(wanted, r.wanted.Load())
	}
	return wanted
}

// spare reports whether one more deletion may be kept for a reader that is behind.
// They may take half a piece, so that compaction still gains. The caller holds compacting.
func (t *Table) spare(size uint32) bool {
	t.spared += int64(size)
	return t.spared <= t.quota.PieceBytes()/2
}

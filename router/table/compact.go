package table

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// sealEvery spaces out the index's syncs, and sweepEvery its scans.
	sealEvery  = 30 * time.Second
	sweepEvery = 10 * time.Second
	// tendEvery is the pace of all that no commit sets off, such as tries on a failing disk.
	tendEvery = time.Second
	// spareBytes is what compaction leaves free on the disk.
	spareBytes = 1 << 20
)

var errRebuilding = errors.New("the key index is being rebuilt")

func (t *Table) nudge() {
	select {
	case t.work <- struct{}{}:
	default:
	}
}

func (t *Table) tendLoop(ctx context.Context) {
	tick := time.NewTicker(tendEvery)
	defer tick.Stop()
	sealed, swept := time.Now(), time.Time{}
	var sealErr error
	volume, fault := t.storage.Store.Volume(), "the index of "+t.log.Name()+" cannot be kept up to date"
	defer volume.NoteOutcome(fault, nil)
	for {
		t.arrivals.settle(t.storage.Store)
		err := t.catchUp(ctx)
		t.mu.Lock()
		if t.failure = nil; !errors.Is(err, index.ErrDamaged) {
			t.failure = err
		}
		sweep := t.sweepAt <= t.storage.Clock.Now() && time.Since(swept) >= sweepEvery
		if t.whole && time.Since(sealed) >= sealEvery && (sealErr != nil || t.index.Unsealed() || t.sealed < t.log.Bounds().First) {
			sealed, sealErr = time.Now(), t.seal() // without it the next start rebuilds
		}
		if ctx.Err() == nil {
			volume.NoteOutcome(fault, cmp.Or(t.failure, sealErr))
		}
		t.mu.Unlock()
		t.ringReaders()
		if err == nil && sweep {
			err, swept = t.sweep(ctx), time.Now()
		}
		if err == nil && t.compact(ctx, false) {
			continue
		}
		work := t.work
		if err != nil {
			work = nil
		}
		select {
		case <-work:
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

func (t *Table) reclaim(wal.Shortage) bool { return t.compact(context.Background(), true) }

// compact frees the oldest piece if enough of the Shard is dead, and reports
// whether it did. Unless pressed it waits for half, so that rows are copied
// at most once for each byte that is published.
func (t *Table) compact(ctx context.Context, pressed bool) bool {
	if !pressed && !t.worthCompacting(false) {
		return false
	}
	t.compacting.Lock()
	defer t.compacting.Unlock()
	if t.catchUp(ctx) != nil || !t.worthCompacting(pressed) {
		return false
	}
	b := t.log.Bounds()
	t.spared = 0
	// The index must lead to the copies before the originals go.
	if t.copyForward(ctx, b.First, b.Cut) != nil || t.catchUp(ctx) != nil {
		return false
	}
	return t.log.Trim(b.Cut) == nil
}

func (t *Table) worthCompacting(pressed bool) bool {
	b, live, piece := t.log.Bounds(), t.rowBytes.Load(), t.quota.PieceBytes()
	allowed := live + piece
	if pressed {
		allowed = live/8 + piece
	}
	return b.Cut != 0 && b.Cut < b.Next && b.Bytes-live > allowed+piece/2 &&
		t.storage.Store.Volume().Free() >= min(live, piece)+spareBytes
}

// copyForward appends a copy of each record in a range that is still needed, and waits for the sync.
func (t *Table) copyForward(ctx context.Context, from, end uint64) (err error) {
	page := wal.Page{MaxBytes: pageBytes}
	write := wal.Write{Lazy: true}
	for ; from < end && err == nil; from = page.Next {
		if err = cmp.Or(ctx.Err(), t.log.Read(from, &page)); err != nil {
			break
		}
		if write.Entries, err = t.survivors(&page, end, write.Entries[:0]); err != nil || len(write.Entries) == 0 {
			continue
		}
		var ticket wal.Ticket
		if ticket, err = t.storage.Store.Append(ctx, &write); err == nil {
			write.After = ticket
		}
	}
	// Also after an error: the next compaction must find every copy in the index.
	if write.After != (wal.Ticket{}) {
		_ = t.storage.Store.Flush() // the Ticket has the outcome
	}
	return errors.Join(err, write.After.Wait())
}

// survivors adds a copy of each record before end that must stay, and takes the others' rows out of the index.
func (t *Table) survivors(page *wal.Page, end uint64, copies []wal.Entry) ([]wal.Entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.whole {
		return nil, errRebuilding
	}
	if page.Damaged.Len() > 0 {
		t.noteDamage(page.Damaged)
		t.sweepAt = 0
	}
	now, wanted := t.storage.Clock.Now(), t.oldestWanted()
	for _, record := range page.Records {
		var m router.Message
		serial, stored := split(record)
		if record.Offset >= end || m.Decode(stored) != nil {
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

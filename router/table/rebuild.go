package table

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Loading, rebuilding and sealing the index can take minutes on a card. The worker does
// them without mu, and meanwhile everyone else leaves the index alone: see indexFree.

var errIndexBusy = errors.New("the key index is being rebuilt or synced")

// A rebuild that failed is repeated after retryFactor times as long as it took, or as soon as the
// disk has retryBytes more room. Otherwise a disk that is nearly full would be worn by the tries.
const (
	retryFactor = 200
	retryBytes  = 8 << 20
)

// A failedRebuild says why the last rebuild failed, and when to try again.
type failedRebuild struct {
	err     error
	retryAt time.Time
	free    int64
}

// indexFree reports whether the index may be used. The caller holds mu.
func (t *Table) indexFree() bool { return t.whole && !t.sealing }

// announceIndex ends the waits of lockIndex. The caller holds mu.
func (t *Table) announceIndex() {
	if t.indexAwaited != nil {
		close(t.indexAwaited)
		t.indexAwaited = nil
	}
}

// lockIndex waits until the index has all that is committed now. Unless it fails, it returns with mu held.
func (t *Table) lockIndex(ctx context.Context) error {
	for {
		err := t.catchUp(ctx)
		if err != nil && !errors.Is(err, errIndexBusy) {
			return err
		}
		t.mu.Lock()
		switch {
		case t.indexFree() && err == nil:
			return nil
		case t.indexFree() || t.closed.Load():
			t.mu.Unlock()
			continue
		case !t.whole && t.failure != nil:
			defer t.mu.Unlock()
			return t.failure
		case t.indexAwaited == nil:
			t.indexAwaited = make(chan struct{})
		}
		awaited := t.indexAwaited
		t.mu.Unlock()
		if !worker.Wait(ctx, awaited) {
			return ctx.Err()
		}
	}
}

// A tally is what one look at every row finds.
type tally struct {
	rows, bytes, sweepAt int64
	// These are for the Table's fields of the same names.
	indexed, sealed uint64
	recordBytes     int64
}

func (n *tally) add(r row) {
	if r.live() {
		n.rows++
		n.bytes += int64(r.size)
	}
	n.sweepAt = min(n.sweepAt, r.due())
}

// openIndex loads or rebuilds the index, unless it is whole.
func (t *Table) openIndex(ctx context.Context) error {
	t.mu.Lock()
	whole := t.whole
	t.mu.Unlock()
	u, volume := &t.upkeep, t.storage.Store.Volume()
	if whole {
		return nil
	} else if time.Now().Before(u.failed.retryAt) && volume.Free() < u.failed.free+retryBytes {
		return u.failed.err
	}

	volume.Fits(0) // which measures the free space afresh
	began, free := time.Now(), volume.Free()
	n, ok := t.load()
	if !ok {
		var err error
		if n, err = t.rebuild(ctx); err != nil {
			t.index.Reset()
			u.failed = failedRebuild{err, time.Now().Add(min(retryFactor*time.Since(began), time.Hour)), free}
			return err
		}
	}
	u.failed = failedRebuild{}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.indexed, t.sealed, t.sweepAt, t.whole, t.failure, t.unchecked = n.indexed, n.sealed, n.sweepAt, true, nil, 0
	t.rows.Store(n.rows)
	t.rowBytes.Store(n.bytes)
	t.recordBytes.Store(n.recordBytes)
	if t.indexed >= t.log.Bounds().Next {
		t.unindexed.Store(0)
	}
	return nil
}

// load takes up the sealed index if the Shard still has all that follows it.
func (t *Table) load() (n tally, ok bool) {
	mark, err := t.index.Load()
	at, ok := wal.ParsePosition(mark)
	first := t.log.Bounds().First
	if ok = ok && err == nil && t.log.Resolve(at) == at.Offset && at.Offset >= first; ok {
		n = tally{indexed: at.Offset, sealed: at.Offset, sweepAt: math.MaxInt64}
		var held tally // the rows whose records are still there
		err = t.index.Scan(rowPrefix, "", func(_, value string) bool {
			r := decodeRow(value)
			n.add(r)
			if r.offset < first {
				n.sweepAt = 0 // compaction dropped it after the seal, or has moved it
			} else {
				held.add(r)
			}
			return true
		})
		n.recordBytes = held.bytes + max(int64(at.Offset-first)-held.rows, 0)*recordOverhead
	}
	if err != nil {
		t.logRepair(err)
	}
	return n, ok && err == nil
}

func (t *Table) logRepair(cause error) {
	t.storage.Logger.Warn("a key index is damaged, and is being rebuilt from its Shard", "event", "repair", "shard", t.log.Name(), "cause", cause)
}

// rebuild sorts the rows before it puts them in the index. In the order of
// the Shard, every few rows would change another page, and write it again.
func (t *Table) rebuild(ctx context.Context) (tally, error) {
	t.index.Reset()
	b := t.log.Bounds()
	n := tally{indexed: b.Next, sealed: b.First, sweepAt: math.MaxInt64}
	byKey := t.index.NewSorter(mergeEntries)
	defer byKey.Close()
	err := t.scanShard(ctx, b.Next, func(m *router.Message, r row) error {
		n.recordBytes += int64(r.size)
		topicName := index.Name(m.Topic)
		if t.retained {
			return byKey.Add(t.placeOf(topicName, ""), encodeEntry(r, ""))
		}
		return byKey.Add(keyPrefix+index.Name(t.keyOf(m)), encodeEntry(r, topicName))
	})
	if err != nil {
		return n, err
	}

	byPlace := t.index.NewSorter(nil) // no place comes twice
	defer byPlace.Close()
	err = byKey.Each(ctx, func(key, entry string) error {
		r, topicName := decodeEntry(entry)
		n.add(r)
		if t.retained {
			return t.index.Append(key, r.encode())
		}
		return errors.Join(t.index.Append(key, topicName), byPlace.Add(rowPrefix+topicName+"\x00"+key[len(keyPrefix):], r.encode()))
	})
	if err != nil {
		return n, err
	}
	byKey.Close()
	return n, byPlace.Each(ctx, t.index.Append)
}

// scanShard visits the Shard's records up to an offset. The Message lasts only for the visit.
func (t *Table) scanShard(ctx context.Context, end uint64, visit func(*router.Message, row) error) error {
	var m router.Message
	return t.log.Scan(ctx, t.log.Bounds().First, end, func(page *wal.Page) error {
		if page.Damaged.Len() > 0 {
			t.mu.Lock()
			t.noteDamage(page.Damaged)
			t.mu.Unlock()
		}
		for _, record := range page.Records {
			if r, ok := rowOf(record, &m); ok {
				if err := visit(&m, r); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// An entry, as a rebuild sorts it, is a row's length, the row and its Topic.
func encodeEntry(r row, topicName string) string {
	value := r.encode()
	return string([]byte{byte(len(value))}) + value + topicName
}

func decodeEntry(entry string) (r row, topicName string) {
	end := 1 + int(entry[0])
	return decodeRow(entry[1:end]), entry[end:]
}

func mergeEntries(older, newer string) string {
	old, topicName := decodeEntry(older)
	if r, _ := decodeEntry(newer); r.serial >= old.serial {
		return newer
	}
	return encodeEntry(old.shadowed(), topicName)
}

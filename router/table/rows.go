package table

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
)

// The index has a row at rowPrefix, Topic, NUL and key, so that a filter's
// literal start is a range. At keyPrefix and key it has the Topic. Retained
// Messages need neither the key in the first nor the second at all.
const (
	rowPrefix = "t"
	keyPrefix = "k"

	pageBytes = 16 << 10
	// keysPerTurn bounds how long a scan holds the lock.
	keysPerTurn = 1024
	maxReported = 64
)

func (t *Table) placeOf(topicName, key string) string {
	if t.retained {
		return rowPrefix + topicName + "\x00"
	}
	return rowPrefix + topicName + "\x00" + index.Name(key)
}

// parsePlace undoes placeOf. It reports whether the Topic is whole.
func parsePlace(place string) (topicName, keyName string, whole bool) {
	topicName, keyName, _ = strings.Cut(place[len(rowPrefix):], "\x00")
	return topicName, keyName, len(topicName) <= index.NameBytes
}

// find returns a key's row and its place in the index. The caller holds mu.
func (t *Table) find(key string) (place string, r row, err error) {
	topicName := index.Name(key)
	if !t.retained {
		if topicName, err = t.index.Get(keyPrefix + topicName); topicName == "" {
			return "", row{}, err
		}
	}
	place = t.placeOf(topicName, key)
	value, err := t.index.Get(place)
	return place, decodeRow(value), err
}

// recordOf reads a row's record, which lasts until the next read. The caller holds mu.
func (t *Table) recordOf(r row) (record wal.Record, ok bool, err error) {
	t.page.MaxRecords, t.page.Hint = 1, r.hint
	if err := t.log.Read(r.offset, &t.page); err != nil {
		return record, false, err
	}
	t.noteDamage(t.page.Damaged)
	if len(t.page.Records) == 0 || t.page.Records[0].Offset != r.offset {
		return record, false, nil
	}
	return t.page.Records[0], true, nil
}

// Get returns a key's row as of all that is committed, or nil if it has none.
func (t *Table) Get(ctx context.Context, key string) (*router.Message, error) {
	if err := t.lockIndex(ctx); err != nil {
		return nil, err
	}
	defer t.mu.Unlock()
	_, r, err := t.find(key)
	if t.noteFault(err) != nil || !r.live() {
		return nil, err
	}
	record, ok, err := t.recordOf(r)
	m := new(router.Message)
	if _, stored := split(record); !ok || m.Decode(slices.Clone(stored)) != nil || m.Expired(t.storage.Clock.Now()) {
		return nil, err
	}
	return m, nil
}

func (t *Table) count(r row, sign int64) {
	if r.live() {
		t.rows.Add(sign)
		t.rowBytes.Add(sign * int64(r.size))
	}
}

// replace changes a row in its place, or removes it if the new one is zero. The caller holds mu.
func (t *Table) replace(place string, old, r row) {
	t.count(old, -1)
	t.count(r, 1)
	t.sweepAt = min(t.sweepAt, r.due())
	if r.known() {
		t.index.Put(place, r.encode())
		return
	}
	t.index.Put(place, "")
	if !t.retained {
		_, keyName, _ := parsePlace(place)
		t.index.Put(keyPrefix+keyName, "")
	}
}

// apply brings one record into the index. The caller holds mu.
func (t *Table) apply(record wal.Record) error {
	var m router.Message
	r, ok := rowOf(record, &m)
	if !ok {
		return nil
	}
	if err := t.index.MakeRoom(); err != nil {
		return err
	}
	key := t.keyOf(&m)
	oldPlace, old, err := t.find(key)
	if err != nil {
		return err
	}
	if old.known() && r.serial < old.serial {
		t.replace(oldPlace, old, old.shadowed())
		return nil
	}
	topicName := index.Name(m.Topic)
	place := t.placeOf(topicName, key)
	if place != oldPlace {
		if old.known() {
			t.index.Put(oldPlace, "")
		}
		t.index.Put(keyPrefix+index.Name(key), topicName)
	}
	t.replace(place, old, r)
	return nil
}

// step reads one more page into the index, and reports whether that reached the
// end. The caller holds mu.
func (t *Table) step() (bool, error) {
	if t.closed.Load() {
		return false, wal.ErrClosed
	}
	if !t.indexFree() {
		return false, errIndexBusy
	}
	if t.indexed < t.log.Bounds().Next {
		t.page.MaxBytes, t.page.MaxRecords = pageBytes, 0
		if err := t.log.Read(t.indexed, &t.page); err != nil {
			return false, err
		}
		t.noteDamage(t.page.Damaged)
		for _, record := range t.page.Records {
			if err := t.apply(record); err != nil {
				return false, t.noteFault(err)
			}
			t.indexed = record.Offset + 1
			t.recordBytes.Add(sizeOf(record))
		}
		if t.indexed = t.page.Next; t.indexed < t.log.Bounds().Next {
			return false, nil
		}
		t.unindexed.Store(0)
	}
	return true, nil
}

// catchUp brings the index to at least what is committed now. It does not wait for one that is busy.
func (t *Table) catchUp(ctx context.Context) error {
	for end := t.log.Bounds().Next; ctx.Err() == nil; {
		t.mu.Lock()
		done, err := t.step()
		done = done || t.indexed >= end
		t.mu.Unlock()
		if done || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// noteDamage reports records that cannot be read, unless it has lately. The caller holds mu.
func (t *Table) noteDamage(s wal.Span) {
	if s.Len() == 0 || slices.ContainsFunc(t.reported, func(r wal.Span) bool { return r.First <= s.First && s.Next <= r.Next }) {
		return
	}
	t.reported = append(t.reported[max(0, len(t.reported)-maxReported+1):], s)
	t.damaged.Add(s.Len())
	t.storage.CountDamage(t.place, t.log, s)
	t.storage.Logger.Error("records of a Table are damaged; their values are lost",
		"event", "gap", "shard", t.log.Name(), "first", s.First, "next", s.Next, "cause", "damaged")
}

// noteFault starts a rebuild if the error says that the index is damaged. The caller holds mu.
func (t *Table) noteFault(err error) error {
	if errors.Is(err, index.ErrDamaged) {
		t.reset(err)
		t.worker.Wake()
	}
	return err
}

func (t *Table) reset(cause error) {
	t.logRepair(cause)
	t.index.Reset()
	t.whole = false
	t.unindexed.Store(max(t.log.Bounds().Bytes, t.rowBytes.Load()))
	t.rows.Store(0)
	t.rowBytes.Store(0)
	t.recordBytes.Store(0)
}

// seal makes the index durable. The caller holds compacting and mu, and seal lets go of mu meanwhile.
func (t *Table) seal() error {
	mark := t.log.Position(t.indexed).Append(nil)
	t.sealing = true
	t.mu.Unlock()
	err := t.index.Seal(mark)
	t.mu.Lock()
	t.sealing = false
	if err == nil {
		t.sealed = t.indexed
	}
	return t.noteFault(err)
}

// sweep marks the rows that have expired, and removes those whose records are gone.
func (t *Table) sweep(ctx context.Context) error {
	// With compaction held off and its copies indexed, no row before first has a record.
	t.compacting.Lock()
	defer t.compacting.Unlock()
	err := t.catchUp(ctx)
	t.mu.Lock()
	t.sweepAt = math.MaxInt64
	t.mu.Unlock()
	for after := rowPrefix; after != "" && err == nil; {
		if err = ctx.Err(); err == nil {
			after, err = t.sweepFrom(after)
		}
	}
	if err != nil {
		t.mu.Lock()
		t.sweepAt = 0
		t.mu.Unlock()
	}
	return err
}

func (t *Table) sweepFrom(after string) (last string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.indexFree() {
		return "", errIndexBusy
	}
	now, first := t.storage.Clock.Now(), t.log.Bounds().First
	stale, seen := map[string]row{}, 0
	err = t.index.Scan(rowPrefix, after, func(place, value string) bool {
		if r := decodeRow(value); r.offset < first || r.due() <= now {
			stale[place] = r
		} else {
			t.sweepAt = min(t.sweepAt, r.due())
		}
		if seen++; seen == keysPerTurn {
			last = place
		}
		return last == ""
	})
	for place, old := range stale {
		if err == nil {
			err = t.index.MakeRoom()
		}
		if err != nil {
			break
		}
		r := old
		r.flags |= flagGone
		if r.offset < first {
			r = row{}
		}
		t.replace(place, old, r)
	}
	return last, t.noteFault(err)
}

package table

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

const (
	maxOverflowBytes = 4 << 20
	// keptRowOverhead is about what a keptRow costs beyond its record and its Topic.
	keptRowOverhead = 128
)

// An overflow has the retained Messages that the disk could not take, the last for each
// Topic. They stand before the Table's rows until they are flushed. It is a [wal.Overflow].
type overflow struct {
	table *Table
	count atomic.Int64

	flushing sync.Mutex

	mu     sync.Mutex // guards the rest; nothing is taken under it
	rows   map[string]*keptRow
	bytes  int64
	serial uint64
}

// A keptRow never changes.
type keptRow struct {
	topic  string
	record []byte
	// offset counts down from the top, where no record has one, unless the row awaits its sync.
	offset uint64
}

func (r *keptRow) bytes() int64 { return int64(len(r.topic) + len(r.record) + keptRowOverhead) }

func (o *overflow) Empty() bool { return o.count.Load() == 0 }

func (o *overflow) Keep(record []byte) {
	var m router.Message
	if _, stored := split(wal.Record{Data: record}); m.Decode(stored) != nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.serial++
	row, memory := &keptRow{m.Topic, record, math.MaxUint64 - o.serial}, o.table.storage.Memory
	growth := row.bytes()
	if old := o.rows[row.topic]; old != nil {
		growth -= old.bytes()
	}
	if growth <= 0 {
		memory.Charge(budget.Messages, growth)
	} else if o.bytes+growth > maxOverflowBytes || !memory.Reserve(budget.Messages, growth) {
		o.countLost(loss.NoMemory, 1)
		return
	}
	if o.rows == nil {
		o.rows = map[string]*keptRow{}
	}
	o.rows[row.topic] = row
	o.bytes += growth
	o.count.Store(int64(len(o.rows)))
}

func (o *overflow) countLost(cause loss.Cause, rows int) {
	o.table.storage.Losses.Counter(o.table.Place(), loss.Lost, cause).Add(uint64(rows))
}

func (o *overflow) Flush() error {
	t := o.table
	o.flushing.Lock()
	defer o.flushing.Unlock()
	for !o.Empty() {
		if err := t.storage.Store.Err(); err != nil {
			return wal.ForWriter(err)
		}
		rows := o.some(t.quota.PieceBytes())
		w := wal.Write{Time: t.storage.Clock.Now(), NoWait: true}
		for _, row := range rows {
			w.Entries = append(w.Entries, wal.Entry{Log: t.log, Body: row.record})
		}
		err := wal.Await(t.storage.Store.Append(context.Background(), &w))
		if errors.As(err, new(wal.SizeError)) {
			o.countLost(loss.TooLarge, len(rows))
		} else if err != nil {
			return err
		}
		o.remove(rows)
	}
	return nil
}

// some picks rows that come to no more than so many bytes, or else one.
func (o *overflow) some(bytes int64) (rows []*keptRow) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, row := range o.rows {
		if bytes -= row.bytes(); bytes < 0 && len(rows) > 0 {
			break
		}
		rows = append(rows, row)
	}
	return rows
}

// remove spares those that have been replaced.
func (o *overflow) remove(rows []*keptRow) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, row := range rows {
		if o.rows[row.topic] == row {
			delete(o.rows, row.topic)
			o.bytes -= row.bytes()
			o.table.storage.Memory.Release(budget.Messages, row.bytes())
		}
	}
	o.count.Store(int64(len(o.rows)))
	if len(o.rows) == 0 {
		o.rows = nil
	}
}

// close stores what it can, and counts the rest as lost.
func (o *overflow) close() {
	_ = o.table.storage.Store.Flush() // a round that fails hands its records back
	o.table.log.SetOverflow(nil)
	if err := o.Flush(); err != nil {
		rows := o.some(math.MaxInt64)
		o.countLost(loss.CauseOf(err), len(rows))
		o.remove(rows)
	}
}

// An overflowView is the rows in memory that a reader's filter matched when its pass began.
type overflowView struct {
	byTopic map[string]*keptRow
	unread  []*keptRow
}

// view comes before the reader looks where the Shard ends, since a row leaves memory only once it is in the Shard.
// It adds to the older rows that it is given.
func (o *overflow) view(filter string, older map[string]*keptRow) (v overflowView) {
	if o.Empty() && len(older) == 0 {
		return v
	}
	v.byTopic = map[string]*keptRow{}
	maps.Copy(v.byTopic, older)
	o.mu.Lock()
	if filter == "" || strings.ContainsAny(filter, "+#") {
		for name, row := range o.rows {
			if filter == "" || topic.Match(filter, name) {
				v.byTopic[name] = row
			}
		}
	} else if row := o.rows[filter]; row != nil {
		v.byTopic[filter] = row
	}
	o.mu.Unlock()
	v.unread = slices.SortedFunc(maps.Values(v.byTopic), func(a, b *keptRow) int { return strings.Compare(a.topic, b.topic) })
	return v
}

// keptIsNext gives a row from memory its turn among those of the index, unless that would mean waiting. The caller holds the Table's mu.
func (r *reader) keptIsNext() bool {
	t := r.table
	if t.indexFree() && t.indexed < r.next {
		_, _ = t.step() // the Table meets the same error, and reports it
	}
	if t.closed.Load() || !t.indexFree() || t.indexed < r.next {
		return true
	}
	_, last, err := r.nextRow()
	return err != nil || last == "" || t.placeOf(index.Name(r.kept.unread[0].topic), "") <= last
}

// nextKept reads a row from memory.
func (r *reader) nextKept(d *feed.Delivery) turn {
	row := r.kept.unread[0]
	r.kept.unread = r.kept.unread[1:]
	if r.fill(d, wal.Record{Offset: row.offset, Data: row.record}) && len(d.Message.Payload) > 0 {
		return found
	}
	return goOn
}

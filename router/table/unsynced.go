package table

import (
	"bytes"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// maxUnsyncedBytes bounds what a new subscriber looks through under the Store's lock. It has
// a larger round committed instead, which costs little beside that round's data.
const maxUnsyncedBytes = 32 << 10

// viewMemory gives a reader the retained Messages that are not yet in the Shard, so that it neither waits
// for a paced commit nor forces one. It reports false if the reader must wait for the arrivals all the same.
func (r *reader) viewMemory() bool {
	t := r.table
	if t.arrivals.underWay() {
		return false
	}
	rows, ok := r.copyUnsynced()
	if ok {
		r.kept = t.overflow.view(r.filter, rows)
	}
	return ok
}

// copyUnsynced gives the last record of each matching Topic in the round that is filling. They are counted until Close.
func (r *reader) copyUnsynced() (rows map[string]*keptRow, ok bool) {
	rows = map[string]*keptRow{}
	var m router.Message
	ok = r.table.log.Unsynced(maxUnsyncedBytes, func(record wal.Record) {
		serial, stored := split(record)
		isCopy := serial != record.Offset
		if !isCopy && m.Decode(stored) == nil && (r.filter == "" || topic.Match(r.filter, m.Topic)) {
			rows[m.Topic] = &keptRow{m.Topic, bytes.Clone(record.Data), record.Offset}
		}
	})
	var size int64
	for _, row := range rows {
		size += row.bytes()
	}
	if !ok || size > 0 && !r.table.storage.Memory.Reserve(budget.Messages, size) {
		return nil, false
	}
	r.unsyncedBytes = size
	return rows, true
}

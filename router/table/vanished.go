package table

import (
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/uvarint"
)

// rowsKey holds, in the state, the Shard's end and the count of rows while the Table is closed.
func (t *Table) rowsKey() string { return "rows/" + t.log.Name() }

// noteRows is called with mu held.
func (t *Table) noteRows() {
	if t.whole && t.log.Bounds().Next > 0 {
		t.storage.State.Put(t.rowsKey(), uvarint.Append(nil, t.log.Bounds().Next, uint64(t.rows.Load())))
	}
}

// countVanished counts the rows of a Shard whose folder is gone. Without their number, it counts one.
func (t *Table) countVanished() {
	noted := uvarint.Reader{Rest: t.storage.State.Get(t.rowsKey())}
	t.storage.State.Put(t.rowsKey(), nil)
	gone, ok := t.storage.TakeVanished(t.log)
	if !ok || gone.InMemory {
		return
	}
	end, rows := noted.Next(), noted.Next()
	if end != gone.End {
		rows = max(rows, 1)
	}
	t.storage.Losses.Counter(t.place, loss.Lost, loss.Missing).Add(rows)
}

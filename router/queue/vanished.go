package queue

import (
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/uvarint"
)

// unreadKind keys, in the state, a last_value Queue's cursor, end and count of unread Messages when it last closed.
const unreadKind = "queue-unread"

// countVanished counts the Messages that were unfinished in a Shard that is gone, with its folder or with the memory.
// It saves the resumed progress, so that they count once.
func (q *Queue) countVanished(saved progress) {
	if gone, ok := q.storage.TakeVanished(q.log); ok {
		unread := gone.End - min(gone.End, saved.cursor+saved.copiesAhead)
		noted := uvarint.Reader{Rest: q.storage.State.Get(q.key(unreadKind))}
		if cursor, end, count := noted.Next(), noted.Next(), noted.Next(); !noted.Bad && cursor == saved.cursor && end <= gone.End {
			unread = min(unread, count+gone.End-end)
		}
		q.storage.Losses.Counter(q.Place(), loss.Lost, loss.Missing).Add(unread + uint64(len(saved.open)))
	} else if q.log.Bounds().Next == 0 { // the Shard went before any end of it was noted
		q.storage.Losses.Counter(q.Place(), loss.Lost, loss.Missing).Add(uint64(len(saved.open) - len(q.open)))
	}
	if saved.cursor != q.cursor || len(saved.open) > len(q.open) {
		q.changed = true
		q.save()
	}
}

// noteUnread keeps the count that the progress does not give, since it leaves out replaced Messages. The caller holds mu.
func (q *Queue) noteUnread() {
	var value []byte
	if q.latest != nil && !q.deleted.Load() {
		value = uvarint.Append(nil, q.cursor, q.log.Bounds().Next, q.unread())
	}
	q.storage.State.Put(q.key(unreadKind), value)
}

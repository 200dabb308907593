package queue

import (
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// expirySoon is how far ahead a shorter MaxAge is looked at. With "7m" typed for "7d",
// Messages that are still young would go long before anyone had looked.
const expirySoon = 30 * time.Minute

// Removals counts the unfinished Messages that new Options would delete from a Queue. It goes
// by the saved progress, so the Queue need not be open, and it changes nothing. Dead letters
// count too, unless they go to a Queue that keeps them all.
func Removals(st *storage.Storage, namespace string, was, o Options, keepsDeadLetters bool) ([]storage.Removal, error) {
	owner := storage.Owner{Namespace: namespace, Kind: kindName, Name: o.Name}
	var removals []storage.Removal
	for _, l := range st.LogsOf(owner) {
		q, err := inspect(st, owner, o, l)
		if err != nil {
			return nil, err
		}
		waiting := q.unread() + uint64(len(q.open))
		if waiting == 0 {
			continue
		}
		removals = append(removals, q.removedBySize(was))
		if !keepsDeadLetters {
			removals = append(removals, q.removedByAge(was))
		}
		if !keepsDeadLetters && storage.Shortened(o.MaxDeliveries, was.MaxDeliveries) {
			overLimit := q.countOpen(func(e *entry) bool { return e.reason == 0 && q.atDeliveryLimit(e) })
			removals = append(removals, storage.Removal{Setting: "max_deliveries", Messages: overLimit})
		}
		if o.DeadLetter == "" && was.DeadLetter != "" {
			removals = append(removals, storage.Removal{Setting: "dead_letter", Messages: q.countOpen(func(e *entry) bool { return e.reason != 0 })})
		}
		if o.LastValue && !was.LastValue {
			removals = append(removals, storage.Removal{Setting: "last_value", Messages: waiting - 1, AtMost: true})
		}
	}
	return slices.DeleteFunc(removals, func(r storage.Removal) bool { return r.Messages == 0 }), nil
}

// unreadWithin counts the records of a Span from the cursor on.
func (q *Queue) unreadWithin(span wal.Span) uint64 {
	return span.Next - min(span.Next, max(span.First, q.cursor))
}

func (q *Queue) removedBySize(was Options) storage.Removal {
	o, bytes := q.Options(), q.log.Bounds().Bytes
	removal := storage.Removal{Setting: "max_size", AtMost: o.LastValue}
	if o.MaxBytes >= was.MaxBytes {
		// An earlier config may have left the Queue too large, which did no harm while it refused.
		if was.DropOldest || bytes <= o.MaxBytes {
			return removal
		}
		removal.Setting = "when_full"
	}
	if !o.DropOldest {
		return removal
	}
	var cut uint64
	for _, p := range q.log.Pieces() {
		if bytes > wal.Usable(o.shardBytes(), 1) {
			bytes, cut = bytes-p.Bytes, p.Next
		}
	}
	removal.Messages = q.unreadWithin(wal.Span{Next: cut}) + q.countOpen(func(e *entry) bool { return e.offset < cut })
	return removal
}

func (q *Queue) removedByAge(was Options) storage.Removal {
	removal := storage.Removal{Setting: "max_age", AtMost: true}
	if was.DeadLetter != "" && q.current().DeadLetter == "" {
		was.MaxAge = 0 // what had expired was on its way to another Queue
	}
	if storage.Shortened(q.current().MaxAge, was.MaxAge) {
		age := q.current().MaxAge
		if was.MaxAge == 0 || was.MaxAge > expirySoon {
			age -= expirySoon
		}
		aged, _ := q.storage.Aged(q.log, age, was.MaxAge)
		removal.Messages = q.unreadWithin(aged) + q.countOpen(func(e *entry) bool { return e.reason == 0 && aged.First <= e.serial && e.serial < aged.Next })
	}
	return removal
}

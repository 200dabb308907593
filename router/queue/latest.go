package queue

import (
	"errors"
	"hash/maphash"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// latest knows, for a last-value Queue, each key's last unread record. Its index
// is never sealed: each start builds it from the cursor on, so the two agree.
// It is guarded by the Queue's mu.
type latest struct {
	queue   *Queue
	index   *index.Index
	indexed uint64
	// keys and bytes measure what the index names.
	keys  uint64
	bytes int64
	// unreadBytes measures all records from the cursor up to indexed, replaced ones too.
	unreadBytes int64
	// moving holds the cursor still, so that no Message is both opened and moved.
	moving bool
}

// A slot is a key's value in the index. The zero slot is none.
type slot struct {
	size, serial, offset uint64
	// stale is a later record, if any, with an older value that was being moved when this one came.
	stale uint64
}

func (l *latest) reset() {
	l.index.Reset()
	l.indexed, l.keys, l.bytes, l.unreadBytes = l.queue.cursor, 0, 0, 0
}

func slotKey(m *router.Message) string { return "k" + index.Name(keyOf(m)) }

func (l *latest) get(m *router.Message) (slot, error) {
	var value string
	err := l.index.MakeRoom()
	if err == nil {
		value, err = l.index.Get(slotKey(m))
	}
	if errors.Is(err, index.ErrDamaged) {
		l.reset()
	}
	n := uvarint.Reader{Rest: []byte(value)}
	return slot{n.Next(), n.Next(), n.Next(), n.Next()}, err
}

func (l *latest) put(m *router.Message, old, s slot) {
	var value []byte
	if s.size > 0 {
		value = uvarint.Append(nil, s.size, s.serial, s.offset, s.stale)
		l.keys++
	}
	if old.size > 0 {
		l.keys--
	}
	l.bytes += int64(s.size) - int64(old.size)
	l.index.Put(slotKey(m), string(value))
}

// step reads a few more pages into the index, and reports whether there is more.
func (l *latest) step() (more bool, err error) {
	q := l.queue
	for range 8 {
		if l.indexed >= q.log.Bounds().Next {
			return false, nil
		}
		if err := q.readPage(l.indexed, &q.behind); err != nil {
			return false, err
		}
		for _, stored := range q.behind.Records {
			r := parse(stored)
			if err := l.apply(r); err != nil {
				return false, err
			}
			l.indexed, l.unreadBytes = r.offset+1, l.unreadBytes+r.size()
		}
		l.indexed, q.headDue = q.behind.Next, 0
	}
	return true, nil
}

func (l *latest) apply(r record) error {
	q := l.queue
	var m router.Message
	if !q.isNew(r) || m.Decode(r.stored) != nil {
		return nil
	}
	old, err := l.get(&m)
	if err != nil {
		return err
	}
	s := slot{size: uint64(r.size()), serial: r.serial, offset: r.offset}
	if old.size > 0 && r.serial < old.serial {
		s = old
		s.stale = r.offset
	} else if old.size > 0 && r.serial > old.serial {
		q.counts.Replaced++
	}
	l.put(&m, old, s)

	key := maphash.String(q.seed, keyOf(&m))
	for i := len(q.open) - 1; i >= 0; i-- {
		switch e := q.open[i]; {
		case e.key != key || e.serial >= r.serial || e.state == dead:
		case e.state == unacked:
			e.replaced = true
		default:
			q.finish(e)
			q.counts.Replaced++
		}
	}
	return nil
}

func (l *latest) isCurrent(r record, m *router.Message) (bool, error) {
	s, err := l.get(m)
	return s.size == 0 || s.offset == r.offset, err
}

// pass forgets a key once the cursor is past its last value.
func (l *latest) pass(r record) error {
	var m router.Message
	if m.Decode(r.stored) != nil {
		return nil
	}
	s, err := l.get(&m)
	if err == nil && s.size > 0 && s.offset == r.offset {
		l.put(&m, s, slot{})
		if s.stale != 0 {
			l.queue.void = append(l.queue.void, s.stale)
		}
	}
	return err
}

// moveForward stores the current values before an offset again at the Shard's
// end, and moves the cursor there. The caller holds reclaiming, and not mu.
func (l *latest) moveForward(end uint64) error {
	q := l.queue
	q.mu.Lock()
	l.moving = true
	from := q.cursor
	q.mu.Unlock()

	err := q.log.CopyForward(q.ctx, from, end, l.current)

	defer q.worker.Wake()
	q.mu.Lock()
	defer q.mu.Unlock()
	// The cursor must not move on until the index has seen what was stored.
	err = errors.Join(err, q.catchUp())
	l.moving = false
	if err == nil {
		_, err = q.skipTo(end)
	}
	return err
}

// current gives an entry that moves each record that is its key's last.
func (l *latest) current(page *wal.Page) (moves []wal.Entry, err error) {
	q := l.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, stored := range page.Records {
		var m router.Message
		r := parse(stored)
		if !q.isNew(r) || q.find(r.serial) != nil || m.Decode(r.stored) != nil {
			continue
		}
		if current, err := l.isCurrent(r, &m); err != nil {
			return nil, err
		} else if current {
			moves = append(moves, r.repeat(q.log, kindMoved))
		}
	}
	return moves, nil
}

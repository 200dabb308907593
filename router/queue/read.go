package queue

import (
	"errors"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// maxPages caps the pages that are on their way, for the cursor and for open entries.
const maxPages = 4

func (q *Queue) wakeReaders() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arrived.Broadcast()
	q.worker.Wake()
	for _, c := range q.consumers {
		c.notifier.Notify()
	}
}

// readPage may give [wal.ErrNotYet]. The caller holds mu.
func (q *Queue) readPage(from uint64, p *wal.Page) error {
	err := q.reader.Read(q.log, from, p)
	if err != nil && !errors.Is(err, wal.ErrNotYet) {
		q.readFailure = err
		q.readFailures++
	}
	return err
}

func within(p *wal.Page, offset uint64) (record, bool) {
	if len(p.Records) == 0 || offset < p.Records[0].Offset || offset >= p.Next {
		return record{}, false
	}
	return parse(p.Records[offset-p.Records[0].Offset]), true
}

func (q *Queue) releasePages() {
	q.ahead = wal.Page{MaxBytes: pageBytes, Hint: q.ahead.Hint}
	q.behind = wal.Page{MaxBytes: pageBytes}
}

// releaseLargePages keeps a large Message that went to many Queues from staying in memory once for each.
func (q *Queue) releaseLargePages() {
	for _, p := range [...]*wal.Page{&q.ahead, &q.behind} {
		if len(p.Records) > 0 && len(p.Records[0].Data) > 4*pageBytes {
			*p = wal.Page{MaxBytes: pageBytes, Hint: p.Hint}
		}
	}
}

// read returns an entry's record, which lasts until the next read, and decodes
// its Message unless that is nil. If the record is damaged, it finishes the entry.
func (q *Queue) read(e *entry, m *router.Message) (r record, ok bool, err error) {
	if r, ok = within(&q.ahead, e.offset); !ok {
		r, ok = within(&q.behind, e.offset)
	}
	if !ok {
		q.behind.Hint = e.hint
		if err := q.readPage(e.offset, &q.behind); err != nil {
			return r, false, err
		}
		r, ok = within(&q.behind, e.offset)
	}
	if ok = ok && r.serial == e.serial && (m == nil || m.Decode(r.stored) == nil); !ok {
		q.finish(e)
		q.lose(1, e.offset+1)
	}
	return r, ok, nil
}

// awaitReads tries until the outcome is not [wal.ErrNotYet], or anyone's read fails.
// The caller holds mu, which it lets go of between tries.
func (q *Queue) awaitReads(try func() error) error {
	for failures := q.readFailures; ; q.arrived.Wait() {
		switch err := try(); {
		case !errors.Is(err, wal.ErrNotYet):
			return err
		case q.ctx.Err() != nil:
			return wal.ErrClosed
		case q.readFailures != failures:
			return q.readFailure
		}
	}
}

// awaitRecord is read within awaitReads. It gives nothing for an entry that is finished.
func (q *Queue) awaitRecord(e *entry, m *router.Message) (r record, ok bool, err error) {
	err = q.awaitReads(func() (err error) {
		if e.state != finished {
			r, ok, err = q.read(e, m)
		}
		return err
	})
	return r, ok, err
}

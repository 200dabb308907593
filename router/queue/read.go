package queue

import (
	"context"
	"errors"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// maxPages caps the pages that are on their way, for the cursor and for open entries.
const maxPages = 4

// reads let the Queue read while it holds mu, which guards them.
type reads struct {
	reader wal.Reader
	// arrived is signalled when a read that gave [wal.ErrNotYet] is worth repeating.
	arrived sync.Cond
	// failure is the last of the failures, which whoever comes first picks up.
	failure  error
	failures uint64
}

func (q *Queue) initReads() {
	q.reads.arrived.L = &q.mu
	q.reads.reader = wal.Reader{MaxPages: maxPages, Wake: q.wakeReaders}
	context.AfterFunc(q.ctx, q.wakeReaders)
}

func (q *Queue) wakeReaders() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reads.arrived.Broadcast()
	q.worker.Wake()
	for _, c := range q.consumers {
		c.notifier.Notify()
	}
}

// readPage may give [wal.ErrNotYet]. The caller holds mu.
func (q *Queue) readPage(from uint64, p *wal.Page) error {
	err := q.reads.reader.Read(q.log, from, p)
	if err != nil && !errors.Is(err, wal.ErrNotYet) {
		q.reads.failure = err
		q.reads.failures++
	}
	return err
}

// awaitReads tries until the outcome is not [wal.ErrNotYet], or anyone's read fails.
// The caller holds mu, which it lets go of between tries.
func (q *Queue) awaitReads(try func() error) error {
	for failures := q.reads.failures; ; q.reads.arrived.Wait() {
		switch err := try(); {
		case !errors.Is(err, wal.ErrNotYet):
			return err
		case q.ctx.Err() != nil:
			return wal.ErrClosed
		case q.reads.failures != failures:
			return q.reads.failure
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

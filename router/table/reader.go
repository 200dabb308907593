package table

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// turnsPerNext bounds the work of a Next whose filter matches little.
const turnsPerNext = 8

// A reader alternates between two ways of reading. A pass goes through the index
// for the rows whose serials lie in a range: first all up to the start, and later
// those that compaction took from under it. Between passes it follows the Shard.
// Either way a key's serials only rise, and its last one is never left out.
type reader struct {
	table    *Table
	filter   string
	prefix   string
	terms    feed.Options
	notifier *feed.Notifier
	finite   bool
	// wanted is the first serial whose deletion the consumer has yet to hear of.
	wanted atomic.Uint64

	mu sync.Mutex // taken before the Table's
	// arrivals is what must be settled before the first pass, or 0.
	arrivals uint64
	// A pass covers the serials from low up to next, and has got as far as after.
	// Following goes on from next.
	passing, first bool
	low, next      uint64
	after          string
	page           wal.Page
	unread         []wal.Record
	search         *search
	kept           overflowView
	// unsyncedBytes is what the Budget counts for the kept rows that are the reader's own.
	unsyncedBytes int64

	serial    uint64
	unsettled map[uint64]struct{}
	closed    bool
}

// A turn is how one bounded piece of reading ended.
type turn int

const (
	found turn = iota
	goOn
	idle
)

// Rows returns a Feed of the rows whose Topics match a filter, or of all if it is empty.
func (t *Table) Rows(filter string, o feed.Options) feed.Feed { return t.read(filter, o, true) }

// read is Rows, which goes on with their changes unless it is finite.
func (t *Table) read(filter string, o feed.Options, finite bool) feed.Feed {
	r := &reader{table: t, filter: strings.Clone(filter), prefix: rowPrefix + literalStart(filter), terms: o,
		notifier: feed.NewNotifier(o.Wake), finite: finite, passing: true, first: true}
	r.page.MaxBytes = pageBytes
	r.wanted.Store(math.MaxUint64)
	if t.retained && !r.viewMemory() {
		r.arrivals = t.arrivals.ask()
	}
	t.readersMu.Lock()
	defer t.readersMu.Unlock()
	t.readers[r] = struct{}{}
	r.next = t.log.Bounds().Next
	if !finite {
		r.wanted.Store(r.next)
	}
	return r
}

// literalStart is what the place of every row that a filter matches starts with.
func literalStart(filter string) string {
	wild := strings.IndexAny(filter, "+#")
	switch {
	case filter == "":
		return ""
	case wild < 0:
		return index.Name(filter) + "\x00"
	case filter[wild] == '#':
		wild = max(0, wild-1) // a/# matches a
	}
	return filter[:min(wild, index.NameBytes)]
}

func (t *Table) wakeReaders() {
	t.readersMu.Lock()
	defer t.readersMu.Unlock()
	for r := range t.readers {
		r.notifier.Notify()
	}
}

func (r *reader) Next(d *feed.Delivery) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false, feed.ErrEnded
	}
	r.notifier.Arm()
	if r.terms.Prefetch > 0 && len(r.unsettled) >= r.terms.Prefetch {
		return false, nil
	}
	for range turnsPerNext {
		read := r.follow
		if r.passing {
			read = r.pass
		}
		switch outcome, err := read(d); {
		case err != nil || outcome == idle:
			return false, err
		case outcome == found:
			r.issue(d)
			return true, nil
		}
	}
	r.notifier.Notify()
	return false, nil
}

func (r *reader) issue(d *feed.Delivery) {
	r.serial++
	d.Receipt = feed.Receipt{Serial: r.serial, Attempt: 1}
	if r.terms.Prefetch > 0 {
		if r.unsettled == nil {
			r.unsettled = map[uint64]struct{}{}
		}
		r.unsettled[r.serial] = struct{}{}
	}
}

// fill loads a record into the Delivery, and reports whether the consumer wants it.
func (r *reader) fill(d *feed.Delivery, record wal.Record) bool {
	serial, stored := split(record)
	if d.Load(stored) != nil {
		return false
	}
	d.Offset, d.Current = serial, r.first
	return !d.Message.Expired(r.table.storage.Clock.Now()) && (r.filter == "" || topic.Match(r.filter, d.Message.Topic)) &&
		r.terms.Allows(d.Message.Topic)
}

// advance finds the next row as nextRow does, in the index or else in the Shard. It
// reports false if it must wait for the worker. The caller holds the Table's mu.
func (r *reader) advance() (next row, last string, ready bool, err error) {
	t := r.table
	if t.closed.Load() {
		return row{}, "", true, fmt.Errorf("%w: %s was closed", feed.ErrEnded, t.title)
	}
	if r.arrivals != 0 {
		if t.arrivals.settled.Load() < r.arrivals {
			t.worker.Wake()
			return row{}, "", false, nil
		}
		r.kept = t.overflow.view(r.filter, nil)
		r.arrivals, r.next = 0, t.log.Bounds().Next
		if len(r.kept.unread) > 0 {
			r.notifier.Notify() // they may come first
			return row{}, "", false, nil
		}
	}
	// An index that is a page behind, as is usual, is not worth a wait.
	if t.indexFree() && t.indexed < r.next {
		_, _ = t.step() // the Table meets the same error, and reports it
	}
	switch {
	case t.indexFree() && t.indexed >= r.next:
		r.endSearch()
		next, last, err = r.nextRow()
		return next, last, true, err
	case t.failure == nil:
		t.worker.Wake()
		return row{}, "", false, nil
	case t.retained:
		return r.nextSearchedRow()
	}
	// Not wrapped, as a reader must not start the rebuild again.
	return row{}, "", true, fmt.Errorf("%s cannot be read: %s", t.title, t.failure.Error())
}

// covers reports whether the pass is for a row.
func (r *reader) covers(candidate row) bool {
	return r.low <= candidate.serial && candidate.serial < r.next && (candidate.live() || !r.first)
}

func (r *reader) pass(d *feed.Delivery) (turn, error) {
	t := r.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(r.kept.unread) > 0 && r.keptIsNext() {
		return r.nextKept(d), nil
	}
	next, last, ready, err := r.advance()
	if !ready {
		return idle, nil
	}
	if !r.first && t.forgotten > r.low {
		return idle, fmt.Errorf("%w: the consumer fell so far behind %s that deletions were lost; subscribe again for the current rows", feed.ErrEnded, t.title)
	}
	switch {
	case errors.Is(t.noteFault(err), index.ErrDamaged):
		return idle, nil
	case err != nil:
		return idle, err
	case last == "" && r.finite:
		return idle, io.EOF
	case last == "":
		r.passing, r.first, r.after = false, false, ""
		r.wanted.Store(r.next)
		return goOn, nil
	case next.known():
		record, ok, err := t.recordOf(next)
		if err != nil {
			return idle, err
		}
		if t.page.Damaged.Len() > 0 && r.search == nil {
			t.replace(last, next, row{})
			_ = t.noteFault(t.index.MakeRoom()) // the Table meets the same error, and reports it
		} else if ok && r.fill(d, record) && r.kept.byTopic[d.Message.Topic] == nil {
			r.after = last
			return found, nil
		}
	}
	r.after = last
	return goOn, nil
}

// nextRow looks a bounded way for a row of the pass. It returns the last place
// that it looked at, or "" at the end. The caller holds the Table's mu.
func (r *reader) nextRow() (next row, last string, err error) {
	seen := 0
	err = r.table.index.Scan(r.prefix, r.after, func(place, value string) bool {
		candidate := decodeRow(value)
		topicName, _, whole := parsePlace(place)
		seen++
		if r.covers(candidate) && (r.filter == "" || !whole || topic.Match(r.filter, topicName)) {
			next, last = candidate, place
		} else if seen == keysPerTurn {
			last = place
		}
		return last == ""
	})
	return next, last, err
}

func (r *reader) follow(d *feed.Delivery) (turn, error) {
	for len(r.unread) > 0 {
		record := r.unread[0]
		r.unread = r.unread[1:]
		if serial, _ := split(record); serial == record.Offset && r.fill(d, record) {
			return found, nil
		}
	}
	t := r.table
	r.wanted.Store(r.next)
	if r.next >= t.log.Bounds().Next {
		r.page, r.unread = wal.Page{MaxBytes: pageBytes, Hint: r.page.Hint}, nil
		if t.closed.Load() {
			return idle, fmt.Errorf("%w: %s was closed", feed.ErrEnded, t.title)
		}
		return idle, nil
	}
	if err := t.log.Read(r.next, &r.page); err != nil {
		return idle, err
	}
	if start := r.page.Next - uint64(len(r.page.Records)) - r.page.Damaged.Len(); start > r.next {
		r.passing, r.low, r.next = true, r.next, t.log.Bounds().Next
		return goOn, nil
	}
	r.unread, r.next = r.page.Records, r.page.Next
	return goOn, nil
}

func (r *reader) Settle(receipt feed.Receipt, _ feed.Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.unsettled[receipt.Serial]; !ok {
		return feed.ErrReceipt
	}
	if len(r.unsettled) == r.terms.Prefetch {
		r.notifier.Notify()
	}
	delete(r.unsettled, receipt.Serial)
	if len(r.unsettled) == 0 {
		r.unsettled = nil
	}
	return nil
}

func (r *reader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed, r.unsettled, r.unread, r.page = true, nil, nil, wal.Page{}
	r.table.storage.Memory.Release(budget.Messages, r.unsyncedBytes)
	r.kept, r.unsyncedBytes = overflowView{}, 0
	r.endSearch()
	r.notifier.Stop()
	r.table.readersMu.Lock()
	defer r.table.readersMu.Unlock()
	delete(r.table.readers, r)
}

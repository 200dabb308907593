package wal

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// ErrNotYet says that the records are on another machine, for which the read did not wait.
var ErrNotYet = errors.New("the records have yet to come from their engine")

// NoWait is the context of a read that takes only what is on this machine. For the rest it gets [ErrNotYet].
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(ErrNotYet)
	return ctx
}()

// A Reader reads for a goroutine that has other work, or holds a lock. It may
// wait for the disk, but never for a network. It is not safe for concurrent use.
type Reader struct {
	// Wake says that a Read which gave ErrNotYet is worth repeating. It is called
	// on a goroutine of its own, and may come just after Close.
	Wake func()
	// MaxPages caps the Pages that are on their way or unclaimed (default 1).
	MaxPages int

	fetches []*fetch // oldest first
}

// A fetch is a read from another machine, on a goroutine of its own.
type fetch struct {
	log    *Log
	from   uint64
	cancel context.CancelFunc

	done atomic.Bool // set after the rest
	page Page
	err  error
	came time.Time
}

func (f *fetch) pending() bool { return !f.done.Load() }

// Read is [Log.Read], but it gives ErrNotYet instead of waiting for another
// machine. After the next Wake, the same Read has the outcome.
func (r *Reader) Read(l *Log, from uint64, p *Page) error {
	i := slices.IndexFunc(r.fetches, func(f *fetch) bool { return f.log == l && f.from == from })
	if i < 0 {
		err := l.ReadContext(NoWait, from, p)
		if errors.Is(err, ErrNotYet) {
			r.start(l, from, p)
		}
		return err
	}
	f := r.fetches[i]
	if f.pending() {
		p.Reset(from)
		return ErrNotYet
	}
	// Nobody may come back for a Page that this one overlaps.
	r.fetches = slices.DeleteFunc(r.fetches, func(o *fetch) bool {
		return o == f || o.log == l && o.from > from && o.from < f.page.Next && !o.pending()
	})
	f.page.MaxBytes, f.page.MaxRecords = p.MaxBytes, p.MaxRecords
	*p = f.page
	if n := p.MaxRecords; n > 0 && len(p.Records) > n { // the limit has fallen meanwhile
		p.Records, p.Next, p.Hint = p.Records[:n], p.Records[n].Offset, p.Records[n].Hint
	}
	return f.err
}

// start begins a fetch, unless it must await the Wake of an earlier one.
func (r *Reader) start(l *Log, from uint64, limits *Page) {
	if len(r.fetches) >= max(r.MaxPages, 1) {
		// Whoever waits for a Page that has just come gets time to claim it.
		if r.Waiting() {
			return
		}
		r.fetches = slices.Delete(r.fetches, 0, 1)
	}
	ctx, cancel := context.WithCancel(context.Background())
	f := &fetch{log: l, from: from, cancel: cancel}
	f.page = Page{MaxBytes: limits.MaxBytes, MaxRecords: limits.MaxRecords, Hint: limits.Hint}
	r.fetches = append(r.fetches, f)
	go func(wake func()) {
		defer cancel()
		f.err = l.ReadContext(ctx, from, &f.page)
		f.came = time.Now()
		f.done.Store(true)
		if ctx.Err() == nil {
			wake()
		}
	}(r.Wake)
}

// Waiting reports whether a Page is on its way, so that a Wake is to come.
func (r *Reader) Waiting() bool { return slices.ContainsFunc(r.fetches, (*fetch).pending) }

// DropUnclaimed frees the Pages that came longer ago than age.
func (r *Reader) DropUnclaimed(age time.Duration) {
	r.fetches = slices.DeleteFunc(r.fetches, func(f *fetch) bool { return !f.pending() && time.Since(f.came) >= age })
}

// Close gives up what is on its way or unclaimed. The Reader may be used again.
func (r *Reader) Close() {
	for _, f := range r.fetches {
		f.cancel()
	}
	r.fetches = nil
}

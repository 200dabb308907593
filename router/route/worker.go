package route

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// One commit ends at either cap.
	commitCount = 512
	commitBytes = 64 << 10
	retryEvery  = time.Second
)

// A source is a Shard that a worker reads.
type source interface {
	// next returns nil if there is nothing for now, and then wakes the worker when there is.
	next(ctx context.Context) (*item, error)
	// ran says that all that next has given is through the pipeline. The rest go by the last call.
	ran()
	// place gives what records that all so far is handled, if the source keeps that with the state.
	place() []control.Change
	// done says that all so far is stored.
	done()
	close()
}

// A worker runs a Route from its last commit. Whatever it has done since exists
// only in memory, so after a fault it is thrown away, as a power cut would.
type worker struct {
	*Route
	pipeline *pipeline
	source   source
	wake     chan struct{}
	parts    parts

	// Since the last commit:
	output          output
	received, steps uint64
	readBytes       int
	changes         []control.Change
}

func (r *Route) runWorker(ctx context.Context) {
	for {
		err := r.work(ctx)
		if ctx.Err() != nil || !r.backOff(ctx, err) {
			return
		}
	}
}

// backOff reports a fault and waits, unless the Route is stopped.
func (r *Route) backOff(ctx context.Context, fault error) bool {
	if r.err.Swap(&fault) == nil {
		r.storage.Logger.Warn("a route is held up, and will try again", "route", r.options.Name, "cause", fault)
	}
	select {
	case <-time.After(retryEvery):
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *Route) work(ctx context.Context) (err error) {
	w := &worker{Route: r, wake: make(chan struct{}, 1), parts: newParts(r.options.Name)}
	if w.pipeline, err = newPipeline(&r.options, r.home.Limits(), r); err != nil {
		return err
	}
	if err := w.loadState(); err != nil {
		return err
	}
	if w.source, err = r.openSource(w.notify); err != nil {
		return err
	}
	defer w.source.close()
	for ctx.Err() == nil {
		if err := w.catchUpAndWait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) notify() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// catchUpAndWait handles all that is stored, and then waits for more or for a window to end.
func (w *worker) catchUpAndWait(ctx context.Context) error {
	// A window may end only once all that arrived within it has been read.
	now := w.storage.Clock.Now()
	ending := w.pipeline.due() <= now
	if ending {
		_ = w.storage.Store.Flush() // what fails did not arrive
	}
	// A Queue holds back the rest until what it has dealt is acked, so only a drain that follows a commit can tell.
	for more := true; more; {
		read, err := w.drain(ctx)
		more = ending && read
		if err == nil && ending && !read {
			err = w.expire(ctx, now)
		}
		if err == nil {
			err = w.commit(ctx)
		}
		if err != nil {
			return err
		}
	}
	var alarm <-chan time.Time
	if due := w.pipeline.due(); due != never {
		alarm = time.After(time.Duration(due-w.storage.Clock.Now()) * time.Microsecond)
	}
	select {
	case <-w.wake:
	case <-alarm:
	case <-ctx.Done():
	}
	return nil
}

// drain runs what the source has, and reports whether that was anything.
func (w *worker) drain(ctx context.Context) (read bool, err error) {
	for ctx.Err() == nil {
		var items []*item
		for len(items) < w.pipeline.width && (len(items) == 0 || w.readBytes < commitBytes) {
			it, err := w.source.next(ctx)
			if err != nil {
				return read, err
			} else if it == nil {
				break
			}
			items, w.readBytes = append(items, it), w.readBytes+sizeOf(&it.Message)
		}
		if len(items) == 0 {
			w.source.ran() // it may have passed over records
			return read, nil
		}
		if err := w.expire(ctx, items[0].time); err != nil {
			return read, err
		}
		if err := w.pipeline.run(ctx, 0, items, &w.output); err != nil {
			return read, err
		}
		w.source.ran()
		w.received, w.steps, read = w.received+uint64(len(items)), w.steps+1, true
		if err := w.commitIfDue(ctx); err != nil {
			return read, err
		}
	}
	return read, ctx.Err()
}

func (w *worker) expire(ctx context.Context, now int64) error {
	for {
		if more, err := w.pipeline.expire(ctx, now, &w.output); !more || err != nil {
			return err
		}
		w.steps++
		if err := w.commitIfDue(ctx); err != nil {
			return err
		}
	}
}

// commitIfDue does not let answers wait behind further requests.
func (w *worker) commitIfDue(ctx context.Context) error {
	if w.pipeline.calls && w.output.bytes > 0 || w.steps >= commitCount || max(w.readBytes, w.output.bytes) >= commitBytes {
		return w.commit(ctx)
	}
	return nil
}

// commit stores the output, the state and the source's place together. It waits
// for as long as the target has no room.
func (w *worker) commit(ctx context.Context) error {
	y, changes := &w.output, w.stateChanges()
	// What only dropped Messages would drop them again, and is not worth a write.
	if len(y.sent)+len(y.dead)+len(changes) > 0 {
		changes = append(changes, w.source.place()...)
		w.parts.leaveOut(y)
		for err := w.store(ctx, changes); err != nil; err = w.store(ctx, changes) {
			if ctx.Err() != nil || errors.Is(err, wal.ErrClosed) || !w.backOff(ctx, err) {
				return err
			}
		}
	}
	w.counters.received.Add(w.received)
	w.counters.dropped.Add(y.dropped)
	if y.failure != "" {
		w.counters.failure.Store(new(y.failure))
	}
	w.noteState()
	w.err.Store(nil)
	w.source.done()
	w.output, w.received, w.steps, w.readBytes = output{}, 0, 0, 0
	return nil
}

// store takes from the output what it has stored. That is all or none, unless a
// Destination is too small for it. It then goes in parts, with the changes in the last.
func (w *worker) store(ctx context.Context, changes []control.Change) error {
	y := &w.output
	for most := len(y.sent) + len(y.dead); ; {
		part := output{sent: y.sent[:min(most, len(y.sent))]}
		part.dead = y.dead[:min(most-len(part.sent), len(y.dead))]
		count := len(part.sent) + len(part.dead)
		last := count == len(y.sent)+len(y.dead)
		with, done := []control.Change(nil), func() {}
		if last {
			with, done = w.parts.finish(changes)
		} else if w.options.FromQueue == "" { // a Queue may deal the Message elsewhere, and its note would stay
			with, done = w.parts.note(&part)
		}
		switch err := w.write(ctx, &part, with); {
		case err == nil:
			done()
			w.counters.sent.Add(uint64(len(part.sent)))
			w.counters.dead.Add(uint64(len(part.dead)))
			y.sent, y.dead = y.sent[len(part.sent):], y.dead[len(part.dead):]
			if last {
				return nil
			}
		case tooLarge(err) && count > 1:
			most = count / 2
		case tooLarge(err) && len(part.sent) == 1:
			y.sent = y.sent[1:]
			y.addDeadLetter(&w.options, "to", part.sent[0].Message, part.sent[0].origin, err)
		default:
			return err
		}
	}
}

func tooLarge(err error) bool {
	_, is := errors.AsType[wal.SizeError](err)
	return is
}

func (w *worker) write(ctx context.Context, y *output, changes []control.Change) error {
	p := router.Publish{Own: true}
	if len(changes) > 0 {
		p.Also = []wal.Entry{w.storage.Control.Entry(changes...)}
	}
	if err := w.forward(&p, y); err != nil {
		return err
	}
	ticket, err := w.away.Router().Publish(ctx, &p)
	if err != nil {
		return err
	}
	return ticket.Wait()
}

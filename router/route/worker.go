package route

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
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
	// behind reports whether there is more to read now.
	behind() bool
	// place gives what records that all so far is handled, if the source keeps that with the state.
	place() []control.Change
	// done says that all so far is stored.
	done()
	close()
}

// An attempt is the worker's run of a Route from its last commit. Whatever it has done since
// exists only in memory, so after a fault it is thrown away, as a power cut would.
type attempt struct {
	*Route
	pipeline *pipeline
	source   source
	wake     worker.Signal
	parts    parts
	sender   *pace.Sender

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
	return worker.Sleep(ctx, retryEvery)
}

func (r *Route) work(ctx context.Context) (err error) {
	a := &attempt{Route: r, wake: worker.NewSignal(), sender: r.newSender()}
	a.parts = parts{prefix: statePrefix + r.options.Name + "/" + partsTitle + "/", earlier: map[string]uint64{}, stored: map[string]uint64{}}
	if a.pipeline, err = newPipeline(&r.options, r.home.Limits(), r); err != nil {
		return err
	}
	if err := a.loadState(); err != nil {
		return err
	}
	if a.source, err = r.openSource(a.wake.Send); err != nil {
		return err
	}
	defer a.source.close()
	for ctx.Err() == nil {
		if err := a.catchUpAndWait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// catchUpAndWait handles all that is stored, and then waits for more or for a window to end.
func (a *attempt) catchUpAndWait(ctx context.Context) error {
	// A window may end only once all that arrived within it has been read.
	now := a.storage.Clock.Now()
	ending := a.pipeline.due() <= now
	if ending {
		_ = a.storage.Store.FlushPaced(ctx) // what fails did not arrive
	}
	// A Queue holds back the rest until what it has dealt is acked, so only a drain that follows a commit can tell.
	for more := true; more; {
		read, err := a.drain(ctx)
		more = ending && read
		if err == nil && ending && !read {
			err = a.expire(ctx, now)
		}
		if err == nil {
			err = a.commit(ctx)
		}
		if err != nil {
			return err
		}
	}
	var alarm <-chan time.Time
	if due := a.pipeline.due(); due != never {
		alarm = time.After(time.Duration(due-a.storage.Clock.Now()) * time.Microsecond)
	}
	select {
	case <-a.wake:
	case <-alarm:
	case <-ctx.Done():
	}
	return nil
}

// drain runs what the source has, and reports whether that was anything.
func (a *attempt) drain(ctx context.Context) (read bool, err error) {
	for ctx.Err() == nil {
		var items []*item
		for len(items) < a.pipeline.width && (len(items) == 0 || a.readBytes < commitBytes) {
			it, err := a.source.next(ctx)
			if err != nil {
				return read, err
			} else if it == nil {
				break
			}
			items, a.readBytes = append(items, it), a.readBytes+sizeOf(&it.Message)
		}
		if len(items) == 0 {
			a.source.ran() // it may have passed over records
			return read, nil
		}
		if err := a.expire(ctx, items[0].time); err != nil {
			return read, err
		}
		if err := a.pipeline.run(ctx, 0, items, &a.output); err != nil {
			return read, err
		}
		a.source.ran()
		a.received, a.steps, read = a.received+uint64(len(items)), a.steps+1, true
		if err := a.commitIfDue(ctx); err != nil {
			return read, err
		}
	}
	return read, ctx.Err()
}

func (a *attempt) expire(ctx context.Context, now int64) error {
	for {
		if more, err := a.pipeline.expire(ctx, now, &a.output); !more || err != nil {
			return err
		}
		a.steps++
		if err := a.commitIfDue(ctx); err != nil {
			return err
		}
	}
}

// commitIfDue does not let answers wait behind further requests.
func (a *attempt) commitIfDue(ctx context.Context) error {
	if a.pipeline.calls && a.output.bytes > 0 || a.steps >= commitCount || max(a.readBytes, a.output.bytes) >= commitBytes {
		return a.commit(ctx)
	}
	return nil
}

// commit stores the output, the state and the source's place together. It waits
// for as long as the target has no room.
func (a *attempt) commit(ctx context.Context) error {
	y, changes := &a.output, a.stateChanges()
	// What only dropped Messages would drop them again, and is not worth a write.
	if len(y.sent)+len(y.dead)+len(changes) > 0 {
		changes = append(changes, a.source.place()...)
		a.parts.leaveOut(y)
		for err := a.store(ctx, changes); err != nil; err = a.store(ctx, changes) {
			if ctx.Err() != nil || errors.Is(err, wal.ErrClosed) || !a.backOff(ctx, err) {
				return err
			}
		}
	}
	a.counters.received.Add(a.received)
	a.counters.dropped.Add(y.dropped)
	if y.failure != "" {
		a.counters.failure.Store(new(y.failure))
	}
	a.noteState()
	a.err.Store(nil)
	a.source.done()
	a.output, a.received, a.steps, a.readBytes = output{}, 0, 0, 0
	return nil
}

// store takes from the output what it has stored. That is all or none, unless a
// Destination is too small for it. It then goes in parts, with the changes in the last.
func (a *attempt) store(ctx context.Context, changes []control.Change) error {
	y := &a.output
	for most := len(y.sent) + len(y.dead); ; {
		part := output{sent: y.sent[:min(most, len(y.sent))]}
		part.dead = y.dead[:min(most-len(part.sent), len(y.dead))]
		count := len(part.sent) + len(part.dead)
		last := count == len(y.sent)+len(y.dead)
		with, done := []control.Change(nil), func() {}
		if last {
			with, done = a.parts.finish(changes)
		} else if a.options.FromQueue == "" { // a Queue may deal the Message elsewhere, and its note would stay
			with, done = a.parts.note(&part)
		}
		switch err := a.write(ctx, &part, with); {
		case err == nil:
			done()
			a.counters.sent.Add(uint64(len(part.sent)))
			a.counters.dead.Add(uint64(len(part.dead)))
			y.sent, y.dead = y.sent[len(part.sent):], y.dead[len(part.dead):]
			if last {
				return nil
			}
		case tooLarge(err) && count > 1:
			most = count / 2
		case tooLarge(err) && len(part.sent) == 1:
			y.sent = y.sent[1:]
			y.addDeadLetter(&a.options, "to", part.sent[0].Message, part.sent[0].origin, err)
		default:
			return err
		}
	}
}

func tooLarge(err error) bool {
	_, is := errors.AsType[wal.SizeError](err)
	return is
}

func (a *attempt) write(ctx context.Context, y *output, changes []control.Change) error {
	p := router.Publish{Own: true, AllOrNothing: true, Retried: true, Sender: a.sender, Pace: pace.AtOnce}
	// More can be read only after a commit, which would store this too. So a Route that has caught up loses nothing by waiting.
	if !a.source.behind() {
		p.Pace = pace.Patient
	}
	if len(changes) > 0 {
		p.Also = []wal.Entry{a.storage.Control.Entry(changes...)}
	}
	if err := a.forward(&p, y); err != nil {
		return err
	}
	ticket, err := a.away.Router().Publish(ctx, &p)
	if err != nil {
		return err
	}
	if p.Pace == pace.Patient && a.hurryOnceBehind(ctx, ticket) {
		a.wake.Send()
	}
	return a.storage.Store.AwaitPaced(ctx, ticket)
}

// hurryOnceBehind watches the source while a Ticket waits, since a round that was already syncing may bring more to read.
// It reports whether it took a wake that was meant for the worker.
func (a *attempt) hurryOnceBehind(ctx context.Context, t wal.Ticket) (woken bool) {
	for !a.source.behind() {
		select {
		case <-a.wake:
			woken = true
		case <-t.Done():
			return woken
		case <-ctx.Done():
			return woken
		}
	}
	a.storage.Store.Hurry(t, a.sender, pace.Gateway)
	return woken
}

// newSender names the Route among those that force commits.
func (r *Route) newSender() *pace.Sender {
	return &pace.Sender{Who: pace.Who{Name: "route " + r.options.Name, Namespace: r.home.Name()}}
}

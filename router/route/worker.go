package route

import (
	"context"
	"errors"
	"slices"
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
	// What holders let out may go so many times further, since a commit in the middle of it has to store the rest.
	releaseFactor = 4
	// stepPoll is how often the wall clock is looked at for a step, while an aggregate has a window open.
	stepPoll = time.Second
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
	// canKeep reports whether what was read since done is under so many bytes, and may be left to be read again.
	canKeep(bytes int64) bool
	// keep says that all so far is handled, but not stored.
	keep()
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
	parts    parts
	sender   *pace.Sender

	// Since the last call of commit:
	output                     output
	steps, releases, readBytes int

	// Since the state was last stored:
	received, dropped uint64
	changes           []control.Change
	// saveBy is the steady time by which it must be stored, or never unless that was put off.
	saveBy int64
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
	a := &attempt{Route: r, sender: r.newSender(), saveBy: never}
	a.parts = parts{prefix: statePrefix + r.options.Name + "/" + partsTitle + "/", earlier: map[string]uint64{}, stored: map[string]uint64{}}
	if a.pipeline, err = newPipeline(&r.options, r.home.Limits(), r); err != nil {
		return err
	}
	a.pipeline.takeStored = a.parts.take
	if err := a.loadState(); err != nil {
		return err
	}
	if a.source, err = r.openSource(a.wake.Send); err != nil {
		return err
	}
	defer a.source.close()
	a.noteReleasing()
	defer a.releasing.Store(false)
	for err == nil && ctx.Err() == nil {
		err = a.catchUpAndWait(ctx)
	}
	if ctx.Err() != nil {
		a.saveAtStop(ctx)
	}
	return err
}

// catchUpAndWait handles all that is stored, and then waits for more or for a window to end.
func (a *attempt) catchUpAndWait(ctx context.Context) error {
	// A window may end only once all that arrived within it has been read.
	now, _ := a.storage.Clock.Stamp() // which notices a step
	ending := a.pipeline.due() <= now
	if ending {
		a.storage.Store.RaiseTime(now)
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
	if due := min(a.pipeline.due(), a.saveBy); due != never {
		if a.pipeline.maxUnsaved > 0 {
			due = min(due, a.storage.Clock.Now()+stepPoll.Microseconds())
		}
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
		if err := a.release(ctx); err != nil {
			return read, err
		}
		var items []*item
		var readBytes int
		for len(items) < a.pipeline.width && (len(items) == 0 || a.readBytes+readBytes < commitBytes) {
			it, err := a.source.next(ctx)
			if err != nil {
				return read, err
			} else if it == nil {
				break
			}
			items, readBytes = append(items, it), readBytes+sizeOf(&it.Message)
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
		// A list whose elements fit one commit then needs no storing.
		if err := a.release(ctx); err != nil {
			return read, err
		}
		a.readBytes += readBytes
		if err := a.commitIfDue(ctx); err != nil {
			return read, err
		}
	}
	return read, ctx.Err()
}

// release runs all that the holders have ready.
func (a *attempt) release(ctx context.Context) error {
	for ctx.Err() == nil {
		if more, err := a.pipeline.release(ctx, &a.output); !more || err != nil {
			return err
		}
		a.releases++
		if err := a.commitIfDue(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (a *attempt) expire(ctx context.Context, now int64) error {
	for {
		if err := a.release(ctx); err != nil {
			return err
		}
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
	outputBytes := a.output.bytes
	if a.pipeline.lastReady() >= 0 {
		outputBytes /= releaseFactor
	}
	if a.pipeline.calls && a.output.bytes > 0 || a.steps+a.releases/releaseFactor >= commitCount || max(a.readBytes, outputBytes) >= commitBytes {
		return a.commit(ctx)
	}
	return nil
}

// commit stores the output, the state and the source's place together, unless the last two may be put off.
// It waits for as long as the target has no room.
func (a *attempt) commit(ctx context.Context) error {
	y, putOff := &a.output, a.mayPutOff()
	var changes []control.Change
	if !putOff {
		changes = a.stateChanges()
	}
	// What only dropped Messages would drop them again, and is not worth a write.
	if len(y.sent)+len(y.dead)+len(changes) > 0 || !putOff && len(a.parts.stored) > 0 {
		if !putOff {
			changes = append(changes, a.source.place()...)
		}
		y.sent, y.dead = slices.DeleteFunc(y.sent, a.parts.take), slices.DeleteFunc(y.dead, a.parts.take)
		for err := a.store(ctx, changes, !putOff); err != nil; err = a.store(ctx, changes, !putOff) {
			if ctx.Err() != nil || errors.Is(err, wal.ErrClosed) || !a.backOff(ctx, err) {
				a.pipeline.unfinished = true
				return err
			}
		}
	}
	if y.failure != "" {
		a.counters.failure.Store(new(y.failure))
	}
	a.dropped += y.dropped
	a.output, a.steps, a.releases, a.readBytes = output{}, 0, 0, 0
	a.noteState()
	a.err.Store(nil)
	a.counters.received.reach(a.received)
	a.counters.dropped.reach(a.dropped)
	a.noteReleasing()
	if putOff {
		a.source.keep()
	} else {
		a.committed()
	}
	return nil
}

// committed follows the storing of the state and the place.
func (a *attempt) committed() {
	a.counters.received.commit(a.received)
	a.counters.dropped.commit(a.dropped + a.output.dropped)
	a.received, a.dropped, a.saveBy = 0, 0, never
	a.source.done()
}

func (a *attempt) noteReleasing() { a.releasing.Store(a.pipeline.lastReady() >= 0) }

// store takes from the output what it has stored. That is all or none, unless a
// Destination is too small for it. It then goes in parts, with the changes in the last.
// Unless final, the last is yet to come.
func (a *attempt) store(ctx context.Context, changes []control.Change, final bool) error {
	y := &a.output
	for most := len(y.sent) + len(y.dead); ; {
		part := output{sent: y.sent[:min(most, len(y.sent))]}
		part.dead = y.dead[:min(most-len(part.sent), len(y.dead))]
		count := len(part.sent) + len(part.dead)
		last := count == len(y.sent)+len(y.dead)
		with, done := []control.Change(nil), func() {}
		if last && final {
			with, done = a.parts.finish(changes)
		} else if a.options.FromQueue == "" { // a Queue may deal the Message elsewhere, and its note would stay
			with, done = a.parts.note(&part)
		}
		switch err := a.writePart(ctx, &part, with, last); {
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

// writePart puts a Queue's acks in the last part if the Route has a split or an
// aggregate, where a Message that came again would make a wrong result.
func (a *attempt) writePart(ctx context.Context, part *output, changes []control.Change, last bool) error {
	s, ok := a.source.(*queueSource)
	if !ok || !last || s.handled == 0 || !a.pipeline.splits && a.pipeline.maxUnsaved == 0 {
		return a.write(ctx, part, changes)
	}
	return s.feed.AckWith(s.receipts[:s.handled], func(acks control.Change) error { return a.write(ctx, part, append(changes, acks)) })
}

func tooLarge(err error) bool {
	_, is := errors.AsType[wal.SizeError](err)
	return is
}

func (a *attempt) write(ctx context.Context, y *output, changes []control.Change) error {
	if len(y.sent)+len(y.dead)+len(changes) == 0 {
		return nil
	}
	p := router.Publish{Own: true, AllOrNothing: true, Retried: true, Sender: a.sender, Pace: pace.AtOnce}
	// More can be read only after a commit, which would store this too. So a Route that has caught up loses nothing by waiting.
	if !a.source.behind() && a.pipeline.lastReady() < 0 {
		p.Pace = pace.Patient
	}
	p.Also = a.entriesOf(changes)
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

// entriesOf makes records of about commitBytes, as much larger ones would not be compressed.
func (a *attempt) entriesOf(changes []control.Change) (entries []wal.Entry) {
	first, size := 0, 0
	for i, c := range changes {
		size += len(c.Key) + len(c.Value)
		if size >= commitBytes || i == len(changes)-1 {
			entries = append(entries, a.storage.Control.Entry(changes[first:i+1]...))
			first, size = i+1, 0
		}
	}
	return entries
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

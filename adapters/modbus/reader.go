package modbus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// A refused block is tried again after a wait that doubles between these.
	firstRetry, lastRetry = time.Second, 30 * time.Second
	// rejoinEvery is how often a block whose halves both work is tried whole.
	rejoinEvery = 10 * time.Minute
	// ignoredPerPoll caps the splits of ignored blocks, each of which has cost two timeouts.
	ignoredPerPoll = 2
	// unluckyTries is how often a block that had values may fail in a row, before that is put down to the block itself.
	unluckyTries = 4
)

// A reader reads all of a source's Points, and learns which reads the unit refuses.
type reader struct {
	client *Client
	points []Point
	blocks []*block
	// publish takes each Reading, and noteUp comes before those of each answer.
	publish func(point int, r source.Reading)
	noteUp  func()

	// first is the block with which a poll starts. It moves past one that failed, so that no block keeps the others from being read.
	first int
	// isUp says that the last read was answered.
	isUp bool
	// bad counts the blocks that have a reason, and ignored those that were ignored in this poll.
	bad, ignored int
	// When a machine that refused everything works again, one block shows it for all. So the poll's first
	// that is refused is tried as if it were the only one, and those refused before recoveredAt are due.
	metRefused  bool
	recoveredAt time.Time
}

// poll returns an error only if the unit does not answer.
func (r *reader) poll(ctx context.Context) error {
	r.ignored, r.metRefused = 0, false
	for range r.blocks {
		b := r.blocks[r.first]
		r.first = (r.first + 1) % len(r.blocks)
		if err := r.read(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) read(ctx context.Context, b *block) error {
	isDue := !time.Now().Before(b.retryAt)
	isFirstRefused := !r.metRefused
	if b.reason != "" && !b.refusedAt.IsZero() {
		r.metRefused, isDue = true, isDue || b.refusedAt.Before(r.recoveredAt)
	}
	switch {
	case b.halves != nil && (!isDue || b.hasBadPoints()):
		return r.readHalves(ctx, b)
	case b.reason != "" && !isDue:
		if r.isUp { // or else its Points have the outage's bad Reading
			r.publishBad(b)
		}
		return nil
	}
	began := time.Now()
	values, err := r.client.Read(ctx, b.request)
	exception, refused := errors.AsType[Exception](err)
	ignored := errors.Is(err, ErrIgnored)
	if err != nil && !refused && !ignored {
		r.noteOutage(b)
		return err
	}
	r.isUp, b.outages = true, 0
	r.noteUp()
	if err == nil {
		if b.reason != "" {
			r.recoveredAt = time.Now()
		}
		r.setReason(b, "")
		b.halves, b.failures, b.hadValues = nil, 0, true
		r.publishValues(b, values)
		return nil
	}
	if ignored {
		r.ignored++
	}
	maySplit := refused && exception != IllegalFunction || ignored && r.ignored <= ignoredPerPoll
	if b.halves != nil || maySplit && b.split(r.points) {
		r.setReason(b, "")
		b.retryAt = time.Now().Add(rejoinEvery)
		return r.readHalves(ctx, b)
	}
	r.setReason(b, refusal(b.request, err))
	r.putOff(b, time.Since(began), refused, isFirstRefused)
	r.publishBad(b)
	return nil
}

// putOff sets when a block that has a reason is tried again.
func (r *reader) putOff(b *block, cost time.Duration, refused, isFirstRefused bool) {
	sharing := r.bad
	if refused {
		b.refusedAt, r.metRefused = time.Now(), true
	}
	if refused && isFirstRefused {
		sharing = 1
	} else if !refused && b.hadValues && b.failures < unluckyTries {
		sharing = 0
	}
	b.retryAt = time.Now().Add(max(min(firstRetry<<min(b.failures, 8), lastRetry), backOff(cost, sharing)))
	b.failures++
}

// readHalves has the block tried whole in the next poll, once its last bad Point has recovered.
func (r *reader) readHalves(ctx context.Context, b *block) error {
	for _, half := range b.halves {
		if err := r.read(ctx, half); err != nil {
			return err
		}
	}
	if b.hasBadPoints() {
		b.retryAt = time.Time{}
	}
	return nil
}

// noteOutage sets a block aside if it keeps silencing a unit that answers the others.
func (r *reader) noteOutage(b *block) {
	if r.isUp {
		b.outages++
	}
	if r.isUp && b.outages > 1 && (!b.hadValues || b.outages > unluckyTries) {
		b.retryAt = time.Now().Add(rejoinEvery)
		if b.halves == nil && !b.split(r.points) {
			r.setReason(b, fmt.Sprintf("%v: the unit stops answering when it is read; check the address, or raise timeout", b.request))
			b.retryAt = time.Now().Add(min(lastRetry<<min(b.failures, 8), maxWait))
			b.failures++
		} else {
			r.setReason(b, "")
		}
	}
	r.isUp = false
}

func (r *reader) setReason(b *block, reason string) {
	if b.reason != "" {
		r.bad--
	}
	b.reason, b.refusedAt = reason, time.Time{}
	if reason != "" {
		r.bad++
	}
}

func (r *reader) publishValues(b *block, values []uint16) {
	for _, i := range b.points {
		p := &r.points[i]
		r.publish(i, p.reading(values[p.Address-b.request.Address:][:p.Size()], r.client.answeredAt))
	}
}

func (r *reader) publishBad(b *block) {
	for _, i := range b.points {
		r.publish(i, source.Reading{Quality: source.Bad, Reason: b.reason})
	}
}

func refusal(r Request, err error) string {
	exception, refused := errors.AsType[Exception](err)
	if !refused {
		return fmt.Sprintf("%v: %v", r, err)
	}
	remedy := "see what the machine's manual says of it"
	switch address, inManualStyle := AddressOnWire(r.Table, int(r.Address)); {
	case exception == IllegalFunction:
		remedy = "the unit has no such table, so see whether its manual means another of holding, input, coil and discrete"
	case exception != IllegalAddress && exception != IllegalValue:
	case inManualStyle:
		remedy = fmt.Sprintf("what a manual calls %d is %v = %d here", r.Address, r.Table, address)
	default:
		remedy = "check the address and the type: addresses count from 0, and many manuals count from 1"
	}
	return fmt.Sprintf("the unit refuses %v with %v; %s", r, exception, remedy)
}

package modbus

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// A unit that is down is tried at its source's interval, kept between these.
	minDownInterval, maxDownInterval = 250 * time.Millisecond, 10 * time.Second
	// slowPolls is by how many the polls that overran must outnumber the others, for the line to be too slow.
	slowPolls = 5
)

// Options define a source.
type Options struct {
	Endpoint          Endpoint
	Unit              uint8
	Timeout, Interval time.Duration
	// MaxGap is how many addresses that no Point has may be read, to join two that do.
	MaxGap int
	Points []Point
}

// A Sink takes what a source finds. It is a [source.Source].
type Sink interface {
	Publish(point int, r source.Reading)
	SetUp()
	Fail(cause string)
	Warn(text string)
}

// Start polls a unit until stop returns.
func Start(o Options, to Sink) (stop func()) {
	return worker.Go(func(ctx context.Context) { run(ctx, NewClient(o.Endpoint, o.Unit, o.Timeout), o, to) })
}

func run(ctx context.Context, c *Client, o Options, to Sink) {
	defer c.Close()
	c.backsOff = true
	r := reader{client: c, points: o.Points, blocks: plan(o.Points, o.MaxGap), publish: to.Publish, noteUp: to.SetUp}
	// A Ticker keeps the period, and drops the ticks that a slow poll has missed.
	ticker := time.NewTicker(o.Interval)
	defer ticker.Stop()
	overruns := 0
	for ctx.Err() == nil {
		began := time.Now()
		if err := r.poll(ctx); err != nil {
			if ctx.Err() == nil {
				to.Fail(err.Error())
			}
			worker.Sleep(ctx, min(max(o.Interval, minDownInterval), maxDownInterval)-time.Since(began))
			select {
			case <-ticker.C: // the next try stands for it
			default:
			}
			continue
		}
		if time.Since(began) > o.Interval {
			overruns = min(overruns+1, 2*slowPolls)
		} else {
			overruns = max(overruns-1, 0)
		}
		switch overruns {
		case slowPolls:
			to.Warn(tooSlow(o, len(r.blocks)))
		case 0:
			to.Warn("")
		}
		worker.Wait(ctx, ticker.C)
	}
}

func tooSlow(o Options, reads int) string {
	text := fmt.Sprintf("a poll takes longer than the interval of %v, so readings come less often; raise interval, or read fewer points on this line", o.Interval)
	if o.Endpoint.Scheme != TCP {
		text += ", or raise its baud"
	}
	if len(plan(o.Points, 2*Holding.MaxCount())) < reads {
		text += fmt.Sprintf(". A poll takes %d reads, which max_gap can join", reads)
	}
	return text
}

// ReadOnce gives a Reading for each Point, or the reason why the unit does not answer.
func ReadOnce(ctx context.Context, o Options) ([]source.Reading, error) {
	c := NewClient(o.Endpoint, o.Unit, o.Timeout)
	defer c.Close()
	return readOnce(ctx, c, o)
}

func readOnce(ctx context.Context, c *Client, o Options) ([]source.Reading, error) {
	readings := make([]source.Reading, len(o.Points))
	r := reader{client: c, points: o.Points, blocks: plan(o.Points, o.MaxGap), noteUp: func() {}}
	r.publish = func(point int, reading source.Reading) { readings[point] = reading }
	return readings, r.poll(ctx)
}

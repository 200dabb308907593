package hw

import (
	"context"
	"fmt"
	"time"

	"periph.io/x/conn/v3/gpio"
)

const (
	// lookEvery bounds each wait for an edge, since periph's Halt can miss one that is about to begin.
	lookEvery = 250 * time.Millisecond
	// pollEvery is for chips that have no interrupt, as many port expanders do not.
	pollEvery = 5 * time.Millisecond
)

// InputOptions say how an Input is wired.
type InputOptions struct {
	ActiveLow bool
	// Pull is "up", "down", or anything else to leave the bias as it is.
	Pull string
	// Debounce is how long a new level must hold. Zero takes each change at once.
	Debounce time.Duration
}

// An Input is a GPIO line that is watched. It is for one goroutine.
type Input struct {
	line    Line
	options InputOptions
	polled  bool
	level   gpio.Level // as last polled
}

// Input claims a line.
func (b Board) Input(name string, o InputOptions) (*Input, error) {
	if !isGPIO(name) {
		return nil, fmt.Errorf("%q is a kernel LED, which cannot be an input; name a GPIO line", name)
	}
	pull := map[string]gpio.Pull{"up": gpio.PullUp, "down": gpio.PullDown}[o.Pull] // or else PullNoChange
	in := &Input{options: o}
	var err error
	in.line, err = b.claim(name, func(pin gpio.PinIO) error {
		in.polled = pin.In(pull, gpio.BothEdges) != nil
		if in.polled {
			return pin.In(pull, gpio.NoEdge)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

// Close lets the line go, once Watch has returned.
func (in *Input) Close() { in.line.release() }

// Watch reports the Input's state, and then each change, until the context ends
// or the chip goes away. Changes can be missed while report runs.
func (in *Input) Watch(ctx context.Context, report func(on bool)) error {
	state, err := in.read()
	if err != nil {
		return err
	}
	in.level = state
	report(bool(state) != in.options.ActiveLow)
	flip := func() {
		state = !state
		report(bool(state) != in.options.ActiveLow)
	}
	if in.options.Debounce > 0 {
		return in.debounce(ctx, &state, flip)
	}
	return in.follow(ctx, &state, flip)
}

// debounce takes a level once no edge has come for a while.
func (in *Input) debounce(ctx context.Context, state *gpio.Level, flip func()) error {
	for settling := false; ; {
		wait := lookEvery
		if settling {
			wait = in.options.Debounce
		}
		moved, level, err := in.next(ctx, wait)
		if err != nil || ctx.Err() != nil {
			return err
		}
		if settling && !moved && level != *state {
			flip()
		}
		settling = moved || level != *state // a new level's edge may have yet to arrive, or be lost
	}
}

// follow takes every edge. The kernel queues them, so a pulse counts even if it
// is over by the time the line is read.
func (in *Input) follow(ctx context.Context, state *gpio.Level, flip func()) error {
	for unreported := 0; ; { // edges
		moved, level, err := in.next(ctx, lookEvery)
		if err != nil || ctx.Err() != nil {
			return err
		}
		unreported++
		if !moved {
			unreported = 0
		}
		for ; unreported > 0 || level != *state; unreported-- {
			flip()
		}
	}
}

// next waits for the line to move, for so long at most, and reads it.
func (in *Input) next(ctx context.Context, within time.Duration) (moved bool, level gpio.Level, err error) {
	if moved, err = in.await(ctx, within); err == nil {
		level, err = in.read()
	}
	return moved, level, err
}

// read tells a low line from a chip that was unplugged, which periph does not.
func (in *Input) read() (gpio.Level, error) {
	level := in.line.Pin.Read()
	if pin, ok := in.line.Pin.(interface{ Gone() bool }); ok && level == gpio.Low && pin.Gone() {
		return level, in.errGone()
	}
	return level, nil
}

func (in *Input) errGone() error {
	return fmt.Errorf("line %s can no longer be read; reconnect its chip, and restart Sluice", in.line.Address())
}

// await reports whether the line moves within the time.
func (in *Input) await(ctx context.Context, within time.Duration) (bool, error) {
	end := time.Now().Add(within)
	for left := within; left > 0 && ctx.Err() == nil; left = time.Until(end) {
		if in.polled {
			time.Sleep(min(left, pollEvery))
			if level := in.line.Pin.Read(); level != in.level {
				in.level = level
				return true, nil
			}
			continue
		}
		began, step := time.Now(), min(left, lookEvery)
		if in.line.Pin.WaitForEdge(step) {
			return true, nil
		}
		// periph gives the same answer for an error as for a timeout, only sooner.
		if time.Since(began) < step {
			return false, in.errGone()
		}
	}
	return false, nil
}

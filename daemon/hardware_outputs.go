package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// maxCommands caps the commands that wait for a slow line. The oldest give way.
	maxCommands     = 16
	maxCommandBytes = 1 << 10
	// staleAfter is how long the condition may go unread before the LEDs show a fault.
	staleAfter = 10 * time.Second
)

// An OutputStatus is a digital output's condition.
type OutputStatus struct {
	Name string `json:"name"`
	On   bool   `json:"on"`
	// Ignored counts the messages that were no command, or gave way to later ones.
	Ignored uint64 `json:"ignored"`
}

// An output is the Destination of one line's commands.
type output struct {
	hardware *hardware
	status   OutputStatus // under hardware.mu
	commands chan bool
	invalid  worker.Signal
}

// Stage implements [router.Destination]. Commands are not stored.
func (*output) Stage(*router.Publish, *router.Message, []*router.Binding) error { return nil }

// Deliver implements [router.Destination].
func (o *output) Deliver(m *router.Message, _ []*router.Binding) {
	if m.Retain && len(m.Payload) == 0 { // it only clears a retained message
		return
	}
	if on, ok := parseCommand(m.Payload); ok {
		o.ignore(loss.NoRoom, pushNewest(o.commands, on))
	} else {
		o.invalid.Send()
		o.ignore(loss.Invalid, 1)
	}
}

func (o *output) ignore(cause loss.Cause, messages uint64) {
	if messages > 0 {
		o.hardware.d.storage.Losses.Counter("output "+o.status.Name, loss.Lost, cause).Add(messages)
		o.hardware.update(func() { o.status.Ignored += messages })
	}
}

// parseCommand also takes what an input publishes, so that one can drive an output.
func parseCommand(payload []byte) (on, ok bool) {
	if len(payload) > maxCommandBytes {
		return false, false
	}
	payload = bytes.TrimPrefix(payload, []byte("\ufeff"))
	var object struct{ On json.RawMessage }
	if json.Unmarshal(payload, &object) == nil {
		payload = object.On
	}
	switch strings.ToLower(strings.Trim(string(payload), "\" \t\r\n\x00")) {
	case "on", "true", "1":
		return true, true
	case "off", "false", "0":
		return false, true
	}
	return false, false
}

func (h *hardware) startOutput(c config.Output) {
	table, safe := "outputs."+c.Name, c.Safe == "on"
	line, err := h.board.Output(c.Line, c.ActiveLow, safe)
	if h.failed(table, err) {
		return
	}
	o := &output{
		hardware: h, status: OutputStatus{Name: c.Name, On: safe},
		commands: make(chan bool, maxCommands), invalid: worker.NewSignal(),
	}
	binding, err := h.d.system(c.Namespace).Bind(o, c.Topic, nil)
	if err != nil {
		h.failed(table, errors.Join(err, line.Close()))
		return
	}
	h.update(func() { h.outputs = append(h.outputs, &o.status) })
	h.run(func(ctx context.Context) {
		defer binding.Remove()
		o.drive(ctx, c, line)
		h.failed(table, line.Close())
	})
}

// drive carries on after a failed write, as an expander on a noisy bus has now and then.
func (o *output) drive(ctx context.Context, c config.Output, line *hw.Output) {
	h, safe := o.hardware, c.Safe == "on"
	warning := rate.Sometimes{Interval: time.Minute}
	want, broken := safe, false
	var expired, retry <-chan time.Time
	for {
		select {
		case want = <-o.commands:
			expired = nil
			if c.Timeout > 0 && want != safe {
				expired = time.After(c.Timeout)
			}
		case <-expired:
			want = safe
		case <-retry:
		case <-o.invalid:
			warning.Do(func() {
				h.d.log.Warn("ignored a message that is no command; send on or off", "event", "hardware", "output", c.Name, "topic", c.Topic)
			})
		case <-ctx.Done():
			return
		}
		err := line.Set(want)
		retry = nil
		if err == nil {
			h.update(func() { o.status.On = want })
		} else {
			retry = time.After(time.Second)
		}
		if (err != nil) != broken {
			broken = err != nil
			h.note("outputs."+c.Name, err)
		}
	}
}

func (h *hardware) startLEDs(leds []config.LED) {
	type reading struct {
		hw.Condition
		at time.Time
	}
	var last atomic.Pointer[reading]
	last.Store(&reading{hw.Condition{Offline: true}, time.Now()})
	condition := func() hw.Condition {
		r := *last.Load()
		r.Fault = r.Fault || time.Since(r.at) > staleAfter
		return r.Condition
	}
	for _, c := range leds {
		if led, err := h.board.Output(c.Line, c.ActiveLow, false); !h.failed("leds."+c.Name, err) {
			h.run(func(ctx context.Context) {
				h.failed("leds."+c.Name, errors.Join(led.Show(ctx, c.Shows, condition), led.Close()))
			})
		}
	}
	if len(leds) == 0 {
		return
	}
	// Apart from the LEDs, which must go on blinking if this is stuck.
	h.run(func(ctx context.Context) {
		for going := true; going; going = worker.Sleep(ctx, conditionEvery) {
			if h.d.awaitCommitter(ctx, new(h.d.storage.Store.Turns())) == nil {
				s := h.d.Status()
				now := hw.Condition{Offline: len(linksDown(s)) > 0, NearlyFull: len(s.problems[urgent]) > 0, Fault: fault(s) != ""}
				last.Store(&reading{now, time.Now()})
			}
		}
	})
}

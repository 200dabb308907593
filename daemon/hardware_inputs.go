package daemon

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// maxChanges caps the changes of one input that wait to be stored. The oldest give way.
	maxChanges = 256
	// storeAgainAfter is the wait when an input's message was refused.
	storeAgainAfter = time.Second
	// failingCommitEvery is the longest that anything is buffered while the power fails.
	failingCommitEvery = 20 * time.Millisecond
	// powerSteadyAfter makes one event of a signal that flickers.
	powerSteadyAfter = 5 * time.Second
	millisecondsUTC  = "2006-01-02T15:04:05.000Z"
)

// An InputStatus is a digital input's condition.
type InputStatus struct {
	Name string `json:"name"`
	On   bool   `json:"on"`
	// Count is how often it has turned on.
	Count uint64 `json:"count"`
	// Dropped counts the changes that gave way to later ones before they could be stored.
	Dropped uint64 `json:"dropped"`
}

type statePayload struct {
	On   bool   `json:"on"`
	Time string `json:"time"`
}

type countPayload struct {
	Count uint64 `json:"count"`
	Added uint64 `json:"added"`
	Time  string `json:"time"`
}

func payloadTime() string { return time.Now().UTC().Format(millisecondsUTC) }

// startInput watches on one goroutine and publishes on another, so that a slow disk costs no edge.
func (h *hardware) startInput(c config.Input) {
	table := "inputs." + c.Name
	in, err := h.board.Input(c.Line, hw.InputOptions{ActiveLow: c.ActiveLow, Pull: c.Pull, Debounce: c.Debounce})
	if h.failed(table, err) {
		return
	}
	status := &InputStatus{Name: c.Name}
	h.update(func() { h.inputs = append(h.inputs, status) })
	dropped := h.d.storage.Losses.Counter("input "+c.Name, loss.Lost, loss.NoRoom)
	watched, done := context.WithCancel(context.Background())

	var changes chan statePayload
	if c.Mode == "count" {
		publishNow := worker.NewSignal()
		h.powerFails = append(h.powerFails, publishNow)
		h.running.Go(func() { h.publishCounts(watched, c, status, publishNow) })
	} else {
		changes = make(chan statePayload, maxChanges)
		h.running.Go(func() { h.publishStates(watched, c, status, changes) })
	}
	h.run(func(ctx context.Context) {
		defer done()
		defer in.Close()
		first := true
		h.failed(table, in.Watch(ctx, func(on bool) {
			h.update(func() {
				status.On = on
				if on && !first {
					status.Count++
				}
				if changes != nil {
					pushedOut := pushNewest(changes, statePayload{on, payloadTime()})
					dropped.Add(pushedOut)
					status.Dropped += pushedOut
				}
			})
			first = false
		}))
	})
}

// pushNewest queues a value without waiting, and returns how many of the oldest made room for it.
func pushNewest[T any](queue chan T, value T) (dropped uint64) {
	for {
		select {
		case queue <- value:
			return dropped
		default:
		}
		select {
		case <-queue:
			dropped++
		default:
		}
	}
}

// publishCounts reports each pulse in the "added" of one stored message, however long that takes.
func (h *hardware) publishCounts(ctx context.Context, c config.Input, status *InputStatus, publishNow <-chan struct{}) {
	tick := time.NewTicker(c.Interval)
	defer tick.Stop()
	sender := &pace.Sender{Who: pace.Who{Name: "input " + c.Name, Namespace: c.Namespace}}
	// It outlasts the hardware's context, since the last pulses come as that ends.
	publish := func(p *router.Publish) (wal.Ticket, error) {
		p.Sender, p.Pace = sender, pace.AtOnce // or a power cut could lose more than one interval's pulses
		return h.d.system(c.Namespace).Publish(context.Background(), p)
	}
	var count, stored uint64
	for told, going := false, true; ; {
		h.update(func() { count = status.Count })
		if count != stored || !told {
			m := inputMessage(c, countPayload{count, count - stored, payloadTime()})
			if err := wal.Await(publish(&router.Publish{Messages: []*router.Message{m}, AllOrNothing: true})); err == nil {
				stored, told = count, true
			} else if going { // subscribers get the count all the same, with nothing to add twice
				m = inputMessage(c, countPayload{count, 0, payloadTime()})
				m.QoS = router.AtMostOnce
				_, _ = publish(&router.Publish{Messages: []*router.Message{m}, Retried: true})
			} else {
				h.d.storage.Losses.Counter("input "+c.Name, loss.Lost, loss.CauseOf(err)).Add(min(count-stored, 1)) // one message would have had them all
				h.d.log.Warn("an input's last pulses were not stored", "event", "hardware", "input", c.Name, "pulses", count-stored, "cause", err)
			}
		}
		if !going {
			return
		}
		select {
		case <-tick.C:
		case <-publishNow:
		case <-ctx.Done():
			going = false
		}
	}
}

func inputMessage(c config.Input, payload any) *router.Message {
	m := jsonMessage(c.Topic, payload)
	m.QoS, m.Retain = router.AtLeastOnce, true
	return m
}

// startPowerFail takes no time to debounce: a false alarm costs only a few commits.
func (h *hardware) startPowerFail(c config.PowerFail) {
	in, err := h.board.Input(c.Line, hw.InputOptions{ActiveLow: c.ActiveLow, Pull: c.Pull})
	if h.failed("power_fail", err) {
		return
	}
	alarms := worker.NewSignal()
	h.run(func(ctx context.Context) {
		defer in.Close()
		defer h.update(func() { h.status.PowerFailing = false })
		h.failed("power_fail", in.Watch(ctx, func(on bool) {
			h.update(func() { h.status.PowerFailing = on })
			if on {
				alarms.Send()
			}
		}))
	})
	h.run(func(ctx context.Context) {
		for worker.Wait(ctx, alarms) {
			h.commitWhilePowerFails(ctx, alarms)
		}
	})
}

// commitWhilePowerFails saves what matters most first. The Store reports a disk that fails.
func (h *hardware) commitWhilePowerFails(ctx context.Context, alarms <-chan struct{}) {
	resume := h.d.storage.Store.SuspendPacing() // counts reach the Store after the Flush that asks for them
	defer resume()
	commit := func() {
		for _, publishNow := range h.powerFails {
			publishNow.Send()
		}
		_ = h.d.storage.Store.Flush()
	}
	commit()
	h.d.log.Warn("the power is failing, so messages are committed at once", "event", "power", "state", "failing")
	_ = h.d.storage.State.Save()
	for alarmed := time.Now(); time.Since(alarmed) < powerSteadyAfter; {
		commit()
		select {
		case <-alarms:
			alarmed = time.Now()
		case <-time.After(failingCommitEvery):
		case <-ctx.Done():
			return
		}
		h.update(func() {
			if h.status.PowerFailing {
				alarmed = time.Now()
			}
		})
	}
	h.d.log.Info("the power is steady again", "event", "power", "state", "steady")
}

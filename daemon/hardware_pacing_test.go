package daemon

import (
	"sync"
	"testing"
	"time"
)

func TestPulsesDoNotWaitForStateDBAtAPowerFail(t *testing.T) {
	for _, pacing := range []time.Duration{0, time.Second} {
		inPacedCabinet(t, pacing, func(_ *testing.T, c *cabinet) {
			c.start(`power_fail.line = "B"`, `inputs.parts = {line = "A", topic = "in/parts", mode = "count"}`)
			c.pass(3 * time.Second)
			c.pulse("A", 2)
			c.d.storage.State.Put("cursor", []byte("7"))
			// The save of state.db takes 50 ms, as on an SD card.
			c.d.storage.State.BeforeSave(sync.OnceFunc(func() { time.Sleep(50 * time.Millisecond) }))
			c.board.Pins["B"].Move(true)
			c.pass(40 * time.Millisecond)
			c.want("pulses 40 ms after the alarm, with pacing "+pacing.String(), c.stored("in/parts", "count"), "0 2")
			c.pass(time.Second)
		})
	}
}

func TestThePulsesOfOneIntervalAtMostAreNotOnFlash(t *testing.T) {
	for _, pacing := range []time.Duration{0, time.Second} {
		inPacedCabinet(t, pacing, func(_ *testing.T, c *cabinet) {
			c.start(`inputs.parts = {line = "A", topic = "in/parts", mode = "count", interval = "1s"}`)
			c.pulse("A", 34) // 1.7 s
			if got := c.stored("in/parts", "count"); got == "0" {
				t.Errorf("with pacing %v, none of 1.7 s of pulses is on flash", pacing)
			}
		})
	}
}

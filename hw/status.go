package hw

import (
	"context"
	"time"
)

// A Condition is what status LEDs have to tell.
type Condition struct {
	Offline, NearlyFull, Fault bool
}

// String names the worst that holds, in the words that Show takes.
func (c Condition) String() string {
	switch {
	case c.Fault:
		return "fault"
	case c.NearlyFull:
		return "nearly_full"
	case c.Offline:
		return "offline"
	}
	return "running"
}

// beat is the time of one character of a pattern.
const beat = 125 * time.Millisecond

// Every pattern moves, so that an LED left lit by a dead daemon is none of them.
var patterns = map[string]string{
	"running":     "###############.",
	"offline":     "########........",
	"nearly_full": "#.#.............",
	"fault":       "#.#.#.#.#.#.#.#.",
}

func (c Condition) lights(shows string, beats int) bool {
	pattern := patterns[c.String()]
	switch shows {
	case "running":
		pattern = patterns[shows]
	case "online":
		return !c.Offline
	case "offline":
		return c.Offline
	case "nearly_full":
		return c.NearlyFull
	case "fault":
		return c.Fault
	}
	return pattern[beats%len(pattern)] == '#'
}

// Show makes the Output a status LED until the context ends or it fails. With
// shows "all" it blinks the pattern of the worst that holds. With "online",
// "offline", "nearly_full" or "fault" it is lit while that holds, and with
// "running" it always has that pattern.
func (o *Output) Show(ctx context.Context, shows string, condition func() Condition) error {
	tick := time.Tick(beat)
	for beats := 0; ; beats = (beats + 1) % len(patterns["running"]) {
		if err := o.Set(condition().lights(shows, beats)); err != nil {
			return err
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

package link

import (
	"log/slog"
	"sync"
	"time"
)

const (
	// sameCauseEvery keeps causes that take turns, as those of several brokers do, from filling the ledger.
	sameCauseEvery = 10 * time.Minute
	maxCauses      = 16
)

// A Fault holds the reason why a link, or a part of one, does not work, and logs when that
// begins and ends. It is safe for concurrent use.
type Fault struct {
	Log *slog.Logger
	// Event is the kind of its events in the ledger, and Begins and Ends are their messages. Ends may be empty.
	Event, Begins, Ends string
	// EachCause also logs a change from one cause to another.
	EachCause bool
	// withState adds Up or Down to each event.
	withState bool

	// mu guards the rest. It is held while logging, so that the events are in order.
	mu    sync.Mutex
	cause string
	since time.Time
	// logged holds when each cause was logged, since the Fault began.
	logged map[string]time.Time
}

// Cause is empty while all is well.
func (f *Fault) Cause() string {
	cause, _ := f.state()
	return cause
}

func (f *Fault) state() (cause string, since time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cause, f.since
}

// Set gives the cause, or ends the Fault if that is empty.
func (f *Fault) Set(cause string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if cause == f.cause {
		return
	}
	beginsOrEnds := f.cause == "" || cause == ""
	f.cause = cause
	if beginsOrEnds {
		f.since, f.logged = time.Now(), nil
	}
	attrs := []any{"event", f.Event}
	if f.withState {
		attrs = append(attrs, "state", stateOf(cause))
	}
	switch {
	case cause == "":
		if f.Ends != "" {
			f.Log.Info(f.Ends, attrs...)
		}
	case beginsOrEnds || f.EachCause && time.Since(f.logged[cause]) > sameCauseEvery:
		if f.logged == nil || len(f.logged) >= maxCauses {
			f.logged = map[string]time.Time{}
		}
		f.logged[cause] = time.Now()
		f.Log.Warn(f.Begins, append(attrs, "cause", cause)...)
	}
}

func stateOf(cause string) string {
	if cause == "" {
		return Up
	}
	return Down
}

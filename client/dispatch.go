package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// ErrUnhandled says that none of a [Dispatcher]'s handlers took a message.
var ErrUnhandled = errors.New("no handler takes the message")

// A Dispatcher gives each message to the handlers that can handle it. The zero value is ready for
// use, and handlers may come and go while it runs.
type Dispatcher struct {
	mu       sync.Mutex
	handlers []*registration // replaced and never changed, so that Dispatch may range without mu
	lastID   HandlerID
}

// A HandlerID names one of a [Dispatcher]'s handlers. None is used twice.
type HandlerID uint64

// Counts are the outcomes of a handler's calls.
type Counts struct {
	// Handled counts those that returned nil, and Failed the errors and panics.
	Handled, Failed uint64
}

type registration struct {
	id        HandlerID
	canHandle func(*Delivery) bool
	handler   Handler
	counts    Counts // guarded by the Dispatcher's mu
}

// Add registers a handler for the messages that pass a test.
func (r *Dispatcher) Add(canHandle func(*Delivery) bool, h Handler) HandlerID {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastID++
	r.handlers = append(slices.Clip(r.handlers), &registration{id: r.lastID, canHandle: canHandle, handler: h})
	return r.lastID
}

// AddType registers a handler for the messages of one Type.
func (r *Dispatcher) AddType(messageType string, h Handler) HandlerID {
	return r.Add(func(d *Delivery) bool { return d.Type == messageType }, h)
}

// Remove reports whether there was such a handler. A message that is being dispatched may still reach it.
func (r *Dispatcher) Remove(id HandlerID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.handlers)
	r.handlers = slices.DeleteFunc(slices.Clone(r.handlers), func(one *registration) bool { return one.id == id })
	return len(r.handlers) < before
}

// Counts returns those of each registered handler.
func (r *Dispatcher) Counts() map[HandlerID]Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := make(map[HandlerID]Counts, len(r.handlers))
	for _, one := range r.handlers {
		counts[one.id] = one.counts
	}
	return counts
}

// Dispatch is a [Handler]. It calls each handler that can handle the message, in the order of
// their adding, and returns their errors, or [ErrUnhandled] if there is none. A message that
// comes again goes to all of them again.
func (r *Dispatcher) Dispatch(ctx context.Context, d *Delivery) error {
	r.mu.Lock()
	handlers := r.handlers
	r.mu.Unlock()
	var outcomes []error
	for _, one := range handlers {
		skipped := false
		err := guarded(func() error {
			if skipped = !one.canHandle(d); skipped {
				return nil
			}
			return one.handler(ctx, d)
		})
		if skipped {
			continue
		}
		outcomes = append(outcomes, err)
		r.mu.Lock()
		if err == nil {
			one.counts.Handled++
		} else {
			one.counts.Failed++
		}
		r.mu.Unlock()
	}
	if len(outcomes) == 0 {
		return fmt.Errorf("%w, whose Type is %.200q", ErrUnhandled, d.Type)
	}
	if errors.Join(outcomes...) == nil {
		return nil
	}
	return failuresError{outcomes}
}

package table

import (
	"context"

	"github.com/sluice-mq/sluice/router"
)

// Role implements [router.HasRole]. What is current must not wait for room in a Stream.
func (t *Table) Role(*router.Message) router.Role {
	if t.retained {
		return router.Subscriber
	}
	return router.Independent
}

// Place implements [router.HasPlace].
func (t *Table) Place() string { return t.place }

// asResent gives a resent Message the time at which it first arrived, or is nil if its key has changed since.
func (t *Table) asResent(m *router.Message, arrived int64) *router.Message {
	if t.arrivalOf(t.keyOf(m)) > arrived {
		return nil
	}
	first := *m
	first.Arrived = arrived
	return &first
}

// arrivalOf says when a key was last set or deleted, or is 0 if that cannot be told.
func (t *Table) arrivalOf(key string) int64 {
	if t.lockIndex(context.Background()) != nil {
		return 0
	}
	defer t.mu.Unlock()
	_, r, err := t.find(key)
	if t.noteFault(err) != nil || !r.known() {
		return 0
	}
	var m router.Message
	record, ok, _ := t.recordOf(r)
	if _, stored := split(record); !ok || m.Decode(stored) != nil {
		return 0
	}
	return m.Arrived
}

package source

import (
	"sync"

	"github.com/sluice-mq/sluice/adapters/internal/link"
)

// Connecting is the state of a Source until its first try has ended.
const Connecting = "connecting"

// A Status is a Source's condition.
type Status struct {
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// State is "connecting", "up" or "down", and Error says why it is down.
	State   string `json:"state"`
	Error   string `json:"error"`
	Warning string `json:"warning,omitempty"`
	Points  int    `json:"points"`
	// BadPoints counts those whose last Reading was bad. FirstBad has the first one's name and reason.
	BadPoints int    `json:"bad_points"`
	FirstBad  string `json:"first_bad,omitempty"`
	// Published counts the Readings that were not left out as unchanged, and NotStored those of them that found no room.
	Published uint64 `json:"published"`
	NotStored uint64 `json:"not_stored"`
}

// Status never waits for a Reading that is being published.
func (s *Source) Status() Status {
	o := &s.options
	status := Status{
		Kind: o.Kind, Name: o.Name, Namespace: o.Handle.Namespace().Name(), State: link.Up, Error: s.down.Cause(),
		Points: len(o.Points), Published: s.published.Load(), NotStored: s.lost.Load(),
	}
	if status.Error != "" {
		status.State = link.Down
	} else if !s.tried.Load() {
		status.State = Connecting
	}
	if warning := s.warning.Load(); warning != nil {
		status.Warning = *warning
	}
	count, first, reason := s.bad.first()
	if count > 0 {
		status.BadPoints, status.FirstBad = count, o.Points[first].Name+": "+reason
	}
	return status
}

// badPoints has the reason of each Point whose last Reading was Bad.
type badPoints struct {
	mu      sync.Mutex
	reasons map[int]string
}

func (b *badPoints) note(point int, e *encoded) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reasons == nil {
		b.reasons = map[int]string{}
	}
	if e.quality == Bad {
		b.reasons[point] = e.reason
	} else {
		delete(b.reasons, point)
	}
}

func (b *badPoints) first() (count, point int, reason string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	point = -1
	for p := range b.reasons {
		if point < 0 || p < point {
			point = p
		}
	}
	return len(b.reasons), point, b.reasons[point]
}

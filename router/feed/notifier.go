package feed

import "sync"

// A Notifier wakes a Feed's reader, once for each time that Next found nothing.
type Notifier struct {
	mu    sync.Mutex
	wake  func()
	armed bool
}

// NewNotifier returns a Notifier that is not armed.
func NewNotifier(wake func()) *Notifier { return &Notifier{wake: wake} }

// Arm comes before the look for work, so that no Notify can fall between the two.
func (n *Notifier) Arm() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.armed = true
}

// Notify calls Wake if the Notifier is armed, and disarms it.
func (n *Notifier) Notify() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.armed && n.wake != nil {
		n.armed = false
		n.wake()
	}
}

// Stop ends the calls for good.
func (n *Notifier) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.wake = nil
}

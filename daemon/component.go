package daemon

import (
	"context"
	"iter"
	"sync"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
)

// A component is one part of the gateway. Its constructor only fills in fields and adds API
// routes, so commands that run without a daemon can also ask it about a config.
//
// What only some components offer is a small interface, declared by the file that uses it
// and found with [each]: metricsSource is one.
type component interface {
	// prepare does all that can fail in bringing the component in line with a config. It starts no
	// goroutine that acts, and changes nothing that a client, a remote or the data folder would show.
	prepare(*reload) (change, error)
	// report adds the component's part of the Status, and its problems. It may run during a commit.
	report(*Status)
	// close is also called after a start that failed, even if prepare never ran.
	close() error
}

// A change is what a component has prepared. Any of its steps may be nil, and none can fail.
type change struct {
	// retire stops what is leaving. Changes retire in reverse order, before any is committed.
	retire func()
	// commit puts the change in force. Changes are committed in order.
	commit func()
	// abandon undoes prepare, and is called in place of the other two.
	abandon func()
}

// A reload is one try at putting a config in force. A start is a reload from nothing.
type reload struct {
	config *config.Config
	// running is the config in force, or nil at a start.
	running *config.Config
	// namespaces are all that will be open once the reload is committed.
	namespaces []*namespace.Namespace
}

func (r *reload) isStart() bool { return r.running == nil }

// atStart is the change of a component whose settings only a restart changes.
func (r *reload) atStart(commit func()) (change, error) {
	if !r.isStart() {
		return change{}, nil
	}
	return change{commit: commit}, nil
}

// each gives the components that implement an interface, in order.
func each[T any](d *Daemon) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, c := range d.components {
			if t, ok := c.(T); ok && !yield(t) {
				return
			}
		}
	}
}

// only gives the one component of a type.
func only[T component](d *Daemon) (found T) {
	for found = range each[T](d) {
		break
	}
	return found
}

// A base is embedded by a component, which then has nothing to report and closes by undoing what it has started.
type base struct {
	d *Daemon

	stops   []func()
	running sync.WaitGroup
}

// onClose has close call a function. Only prepare and a commit call it.
func (b *base) onClose(stop func()) { b.stops = append(b.stops, stop) }

// run runs a function until close, which ends its context and waits for it. Only a commit calls it.
func (b *base) run(f func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	b.onClose(cancel)
	b.running.Go(func() { f(ctx) })
}

func (*base) report(*Status) {}

func (b *base) close() error {
	for _, stop := range b.stops {
		stop()
	}
	b.running.Wait()
	return nil
}

package httppub

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	maxDevices = 1024
	// deviceBytes is about what one takes, with its Handle and Sender.
	deviceBytes = 2 << 10
	// A device that has been silent for forgetAfter has nothing to gain from pacing, and is within any rate.
	forgetAfter = 10 * time.Minute
)

// A device is the connections of one account from one host. Many devices connect anew
// for each Message. If nothing outlasted a connection, they would escape max_rate, and
// each Message would force a commit, since a new Sender is never made to wait.
type device struct {
	// throttle is only asked for the account's rate, which it follows even once its login is revoked.
	throttle *access.Handle
	sender   *pace.Sender
}

// awaitTurn holds back a device that is over its rate, before it publishes unthrottled through a Handle.
func (d device) awaitTurn(ctx context.Context, h *access.Handle) error {
	if h != d.throttle {
		return d.throttle.Throttle(ctx)
	}
	if pause := h.ThrottleTime(); pause > 0 { // the publish itself is counted
		worker.Sleep(ctx, pause)
	}
	return ctx.Err()
}

type deviceKey struct{ host, namespace, account string }

type deviceEntry struct {
	device
	seen time.Time
}

// devices remembers those that have published lately.
type devices struct {
	memory *budget.Budget

	mu    sync.Mutex // only the Budget's is taken under it
	known map[deviceKey]deviceEntry
}

// find returns the device behind a login. One that is new takes the Handle and the Sender as its own.
func (d *devices) find(host string, h *access.Handle, sender *pace.Sender, now time.Time) device {
	key := deviceKey{host, h.Namespace().Name(), h.Account()}
	d.mu.Lock()
	defer d.mu.Unlock()
	entry, found := d.known[key]
	if !found {
		d.makeRoom(now)
		d.memory.Charge(budget.Clients, deviceBytes)
		entry.device = device{h, sender}
	}
	entry.seen = now
	d.known[key] = entry
	return entry.device
}

// makeRoom forgets those that have long been silent, or else at the cap the one that was heard from first.
func (d *devices) makeRoom(now time.Time) {
	if d.known == nil {
		d.known = map[deviceKey]deviceEntry{}
	}
	before := len(d.known)
	var oldest deviceKey
	oldestSeen := now
	for key, entry := range d.known {
		if now.Sub(entry.seen) > forgetAfter {
			delete(d.known, key)
		} else if !entry.seen.After(oldestSeen) {
			oldest, oldestSeen = key, entry.seen
		}
	}
	if len(d.known) >= maxDevices {
		delete(d.known, oldest)
	}
	d.memory.Release(budget.Clients, int64(before-len(d.known))*deviceBytes)
}

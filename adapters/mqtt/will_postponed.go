package mqtt

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/resend"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/session"
)

// minReturnTime is the least time that a client has to come back, after it was disconnected for its resends.
const minReturnTime = 30 * time.Second

// postponedWills are those of clean sessions that were disconnected for their resends. Such
// a client may have been dead already, so its will is published unless it comes back in time.
type postponedWills struct {
	memory *budget.Budget
	// publishing counts those whose time is running, or that are being published.
	publishing sync.WaitGroup

	mu    sync.Mutex
	wills map[willKey][]*postponedWill
}

// A willKey has the Topic, by which clients that give no id are told apart.
type willKey struct {
	client resend.Client
	topic  string
}

type postponedWill struct {
	timer   *time.Timer
	publish session.Will
	bytes   int64
}

func (c *conn) willKey() willKey {
	key := willKey{client: c.resendKey()}
	if c.assignedID && c.will != nil {
		key.topic = c.will.topic()
	}
	return key
}

// postponeWill holds back the will of a client that is being disconnected for its resends.
func (c *conn) postponeWill(d *session.Disconnect) {
	d.WillDelay = max(c.silence, cmp.Or(c.server.options.returnTime, minReturnTime))
	if !c.session.Persistent() {
		c.tenant.wills.add(c.willKey(), &postponedWill{publish: d.Will, bytes: int64(d.WillBytes)}, d.WillDelay)
		d.Will = nil
	}
}

func (p *postponedWills) add(key willKey, w *postponedWill, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wills == nil {
		p.wills = map[willKey][]*postponedWill{}
	}
	p.wills[key] = append(p.wills[key], w)
	p.memory.Charge(budget.Clients, w.bytes)
	p.publishing.Add(1)
	w.timer = time.AfterFunc(delay, func() {
		defer p.publishing.Done()
		p.mu.Lock()
		p.remove(key, w)
		p.mu.Unlock()
		w.publish()
	})
}

// remove needs mu.
func (p *postponedWills) remove(key willKey, w *postponedWill) {
	p.wills[key] = slices.DeleteFunc(p.wills[key], func(other *postponedWill) bool { return other == w })
	if len(p.wills[key]) == 0 {
		delete(p.wills, key)
	}
	p.memory.Release(budget.Clients, w.bytes)
}

// cancel is for a client that has come back.
func (p *postponedWills) cancel(key willKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.wills[key] {
		if w.timer.Stop() {
			p.remove(key, w)
			p.publishing.Done()
			return
		}
	}
}

// publishAll is for a clean stop, which publishes every will.
func (p *postponedWills) publishAll() {
	p.mu.Lock()
	for _, wills := range p.wills {
		for _, w := range wills {
			if w.timer.Stop() {
				w.timer.Reset(0)
			}
		}
	}
	p.mu.Unlock()
	p.publishing.Wait()
}

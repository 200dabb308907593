package daemon

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

const maxUnstoredChanges = 2 * maxChanges

// unstoredChanges are those of one input that wait for room, oldest first. Subscribers have had them.
type unstoredChanges struct {
	hardware *hardware
	input    config.Input
	status   *InputStatus
	batches  []*router.Publish
	count    int
	// sequence is that of the last try, which keeps newer changes behind these.
	sequence *router.Sequence
	cause    error
	// syncing are those that were accepted and wait for their commit, while batches is empty.
	// They are not waited for, or subscribers would get the next change only after a paced commit.
	syncing []syncingChanges
}

type syncingChanges struct {
	publish *router.Publish
	ticket  wal.Ticket
}

func (h *hardware) publishStates(ctx context.Context, c config.Input, status *InputStatus, changes chan statePayload) {
	u := unstoredChanges{hardware: h, input: c, status: status}
	for going := true; going; {
		var again <-chan time.Time
		if len(u.batches) > 0 {
			again = time.After(storeAgainAfter)
		}
		var synced <-chan struct{}
		if len(u.syncing) > 0 {
			synced = u.syncing[0].ticket.Done()
		}
		var batch []*router.Message
		select {
		case change := <-changes:
			batch = append(batch, inputMessage(c, change))
		case <-again:
		case <-synced:
		case <-ctx.Done():
			going = false
		}
		for range len(changes) {
			select {
			case change := <-changes:
				batch = append(batch, inputMessage(c, change))
			default: // a newer one has pushed it out
			}
		}
		u.storeAgain()
		if len(batch) > 0 {
			u.add(&router.Publish{Messages: batch})
		}
		u.settle(!going || len(u.syncing) >= maxChanges)
	}
	if u.count > 0 {
		h.d.log.Warn("an input's last changes were not stored", "event", "hardware", "input", c.Name, "changes", u.count, "cause", u.cause)
		u.loseOldest(0)
	}
}

func (u *unstoredChanges) storeAgain() {
	u.sequence = new(router.Sequence)
	for len(u.batches) > 0 && u.store(u.batches[0]) {
		u.removeOldest()
	}
}

func (u *unstoredChanges) add(p *router.Publish) {
	if len(u.batches) > 0 {
		if !u.store(p) {
			u.keep(p)
		}
		return
	}
	p.Pace = pace.Patient
	if n := len(u.syncing); n > 0 {
		p.After = u.syncing[n-1].ticket
	}
	ticket, err := u.publish(p)
	p.Pace, p.After = pace.AtOnce, wal.Ticket{}
	if err != nil {
		u.settle(true)
		u.keep(p)
		return
	}
	u.syncing = append(u.syncing, syncingChanges{p, ticket})
}

// settle takes in the outcomes of commits that are known, or of all if told to wait.
// One that has failed fails those after it.
func (u *unstoredChanges) settle(wait bool) {
	for ; len(u.syncing) > 0; u.syncing = slices.Delete(u.syncing, 0, 1) {
		s := u.syncing[0]
		if !wait && len(u.batches) == 0 && !s.ticket.Resolved() {
			return
		}
		u.hardware.d.storage.Store.Hurry(s.ticket, nil, pace.Gateway)
		if !u.await(s.publish, s.ticket) {
			u.keep(s.publish)
		}
	}
}

func (u *unstoredChanges) keep(p *router.Publish) {
	u.batches, u.count = append(u.batches, p), u.count+len(p.Messages)
	u.loseOldest(maxUnstoredChanges)
}

// store reports whether it did. If not, the publish is ready to go to only those that lack it.
func (u *unstoredChanges) store(p *router.Publish) bool {
	ticket, err := u.publish(p)
	return err == nil && u.await(p, ticket)
}

func (u *unstoredChanges) publish(p *router.Publish) (wal.Ticket, error) {
	p.Sequence = u.sequence
	ticket, err := u.hardware.d.system(u.input.Namespace).Publish(context.Background(), p)
	if served := p.TakeServed(); served != nil {
		p.Resend = served
	}
	if err != nil {
		u.cause = err
	}
	return ticket, err
}

// await reports whether a publish that was accepted is stored.
func (u *unstoredChanges) await(p *router.Publish, ticket wal.Ticket) bool {
	err := ticket.Wait()
	if err != nil {
		p.Resend = cmp.Or(p.Resend, &router.Served{Arrived: p.Messages[0].Arrived})
		p.Resend.Accepted, u.cause = true, err
	}
	return err == nil
}

func (u *unstoredChanges) removeOldest() {
	u.count -= len(u.batches[0].Messages)
	u.batches[0], u.batches = nil, u.batches[1:]
}

// loseOldest leaves no more than so many changes.
func (u *unstoredChanges) loseOldest(keep int) {
	for u.count > keep {
		lost := uint64(len(u.batches[0].Messages))
		u.hardware.d.storage.Losses.Counter("input "+u.input.Name, loss.Lost, loss.CauseOf(u.cause)).Add(lost)
		u.hardware.update(func() { u.status.Dropped += lost })
		u.removeOldest()
	}
}

package daemon

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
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
}

func (h *hardware) publishStates(ctx context.Context, c config.Input, status *InputStatus, changes chan statePayload) {
	u := unstoredChanges{hardware: h, input: c, status: status}
	for going := true; going; {
		var again <-chan time.Time
		if len(u.batches) > 0 {
			again = time.After(storeAgainAfter)
		}
		var batch []*router.Message
		select {
		case change := <-changes:
			batch = append(batch, inputMessage(c, change))
		case <-again:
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
	if !u.store(p) {
		u.batches, u.count = append(u.batches, p), u.count+len(p.Messages)
		u.loseOldest(maxUnstoredChanges)
	}
}

// store reports whether it did. If not, the publish is ready to go to only those that lack it.
func (u *unstoredChanges) store(p *router.Publish) bool {
	p.Sequence = u.sequence
	ticket, err := u.hardware.d.system(u.input.Namespace).Publish(context.Background(), p)
	if served := p.TakeServed(); served != nil {
		p.Resend = served
	}
	if err == nil {
		err = ticket.Wait()
		p.Resend = cmp.Or(p.Resend, &router.Served{Arrived: p.Messages[0].Arrived})
		p.Resend.Accepted = true
	}
	if err != nil {
		u.cause = err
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

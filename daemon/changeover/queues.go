package changeover

import (
	"cmp"
	"container/heap"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
)

// byNextMessage is a heap of the clients whose queues have more.
type byNextMessage []*client

func (h byNextMessage) Len() int           { return len(h) }
func (h byNextMessage) Less(i, j int) bool { return h[i].next.Message < h[j].next.Message }
func (h byNextMessage) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byNextMessage) Push(c any)        { *h = append(*h, c.(*client)) }

func (h *byNextMessage) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// takeQueues merges the clients' queues, so that each keeps its order and a message that many wait for is stored once.
// Clients that are omitted take part too: the steps must be the same under any config.
func (w *walk) takeQueues() error {
	var waiting byNextMessage
	for group := w.clients; ; {
		for _, c := range group {
			if more, err := w.advance(c); err != nil {
				return err
			} else if more {
				heap.Push(&waiting, c)
			}
		}
		if len(waiting) == 0 {
			return nil
		}
		id := waiting[0].next.Message
		for group = nil; len(waiting) > 0 && waiting[0].next.Message == id; {
			group = append(group, heap.Pop(&waiting).(*client))
		}
		m, err := w.db.Message(id)
		if err == nil {
			err = w.takeOwed(m, group)
		}
		if err != nil {
			return err
		}
	}
}

// advance moves on to a client's next outgoing delivery, and reports whether it has one.
func (w *walk) advance(c *client) (more bool, err error) {
	for {
		if c.next, more, err = w.db.Next(&c.Queue); !more || !c.next.Incoming {
			return more, err
		}
	}
}

// takeOwed takes the message that is next for each of a group.
func (w *walk) takeOwed(m *mosquittodb.Message, group []*client) error {
	w.into.beginStep()
	var owed []*client
	var stored int64
	for _, c := range group {
		if w.into.cameEarlier(c, m) {
			continue
		}
		// A bridge has no QoS 2 to go on with, so it sends such a message again: the remote may never have had the release.
		if c.next.Released && !c.isBridge {
			if err := w.into.release(c); err != nil {
				return err
			}
			continue
		}
		if isFigure(m) {
			continue
		}
		why := expired
		if c.next.Sent || !w.hasExpired(m) {
			why = w.unfit(m)
		}
		switch why = cmp.Or(c.omitted, why); {
		case why != nil:
			w.omit(c.ID, why, m.Topic).messages++
			continue
		case c.isBridge:
			w.Forwarded++
		default:
			w.Owed++
			c.waiting += sizeOf(m)
			w.Needs.bytesOfOne = max(w.Needs.bytesOfOne, c.waiting)
			stored = max(stored, sizeOf(m)) + int64(4+4*len(c.next.SubscriptionIDs))
		}
		owed = append(owed, c)
	}
	w.Needs.sessionBytes += stored
	if w.into == nil || len(owed) == 0 {
		return nil
	}
	w.senderOf(m)
	return w.into.keep(m, owed)
}

// takeUnreleased publishes what Mosquitto had acknowledged at QoS 2 and was yet to pass on. Sluice
// passes a message on before that ack, so the sender's release would find nothing to publish.
func (w *walk) takeUnreleased() error {
	return w.db.Clients(func(stored mosquittodb.Client) error {
		for {
			d, more, err := w.db.Next(&stored.Queue)
			if !more {
				return err
			} else if !d.Incoming {
				continue
			}
			m, err := w.db.Message(d.Message)
			if err == nil {
				err = w.takeIncoming(w.byID[stored.ID], d, m)
			}
			if err != nil {
				return err
			}
		}
	})
}

func (w *walk) takeIncoming(c *client, d mosquittodb.Delivery, m *mosquittodb.Message) error {
	w.into.beginStep()
	if isFigure(m) || w.into.cameEarlier(c, m) {
		return nil
	}
	why := cmp.Or(c.omitted, w.unfit(m))
	if why == nil && w.hasExpired(m) {
		why = expired
	}
	if why != nil {
		w.omit(c.ID, why, m.Topic).messages++
		return nil
	}
	w.Unreleased++
	if w.into == nil {
		return nil
	}
	w.senderOf(m)
	return w.into.publish(c, d.PacketID, m)
}

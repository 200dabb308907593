package changeover

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
)

// batchBytes is how much is written at a time.
const batchBytes = 64 << 10

// importedMark is the Native of a retained message that an import stored, which a later import may replace.
var importedMark = []byte{'M'}

// An intake stores what a walk carries over, exactly once.
//
// A walk's steps depend on the file alone. Each write has the number of its last step with it, in the same
// round, and follows the write before. After a power cut the walk begins again, and writes nothing for the
// steps up to that number. Sessions, subscriptions and released ids are written apart from it, ahead of it;
// to write those again changes nothing.
type intake struct {
	Gateway
	db       *mosquittodb.DB
	saved    time.Time
	progress progress
	// stored is the last step that an earlier start stored.
	step, stored uint64

	batch      router.Publish
	batchBytes int64
	// released says that there are ids to be synced ahead of the batch.
	released bool
	last     wal.Ticket
	// hadRetained says, by namespace, whether there were any before this start.
	hadRetained map[string]bool
}

func (in *intake) beginStep() {
	if in != nil {
		in.step++
	}
}

func (in *intake) isStored() bool { return in.step <= in.stored }

func (in *intake) sessions(c *client) *session.Store {
	return session.In(in.Gate.Namespace(c.namespace))
}

// cameEarlier reports whether an earlier import has dealt with a client's message.
func (in *intake) cameEarlier(c *client, m *mosquittodb.Message) bool {
	if in == nil || m.ID > in.progress.After {
		return false
	}
	hadSession := c.omitted == otherAccount || c.imported != nil && c.imported.By != in.progress.Number
	return hadSession || slices.Contains(in.progress.EarlierBridges, c.ID)
}

// load returns a whole Message.
func (in *intake) load(stored *mosquittodb.Message) (_ *router.Message, err error) {
	m := stored.Message
	steady, wall := in.Storage.Clock.Stamp()
	m.Arrived = wall
	if stored.ExpiresAt != 0 {
		m.Expires = max(steady+stored.ExpiresAt*1e6-max(wall, in.saved.UnixMicro()), 1)
	}
	m.Payload, err = in.db.Payload(stored, nil)
	return &m, err
}

func (in *intake) retain(home string, stored *mosquittodb.Message) (*reason, error) {
	n := in.Gate.Namespace(home)
	t := table.Retained(n)
	if _, known := in.hadRetained[home]; !known {
		in.hadRetained[home] = t.Shards()[0].Bounds().Len() > 0
	}
	if in.hadRetained[home] {
		if own, err := t.Latest(context.Background(), stored.Topic); err != nil {
			return nil, err
		} else if own != nil && !bytes.Equal(own.Native, importedMark) {
			if why := in.outranks(own, stored); why != nil {
				return why, nil
			}
		}
	}
	if in.isStored() {
		return nil, nil
	}
	m, err := in.load(stored)
	if err != nil {
		return nil, err
	}
	m.Retain, m.Native = true, importedMark
	n.Router().Forward(&in.batch, router.Hop{Message: m, Target: t})
	return nil, in.added(sizeOf(stored))
}

// outranks says why a retained value that a client gave Sluice is newer than Mosquitto's, if it is.
func (in *intake) outranks(own *router.Message, stored *mosquittodb.Message) *reason {
	switch {
	case stored.ID <= in.progress.After:
		return newerInSluice
	case own.Arrived > in.saved.UnixMicro():
		return setAfterSave
	}
	return nil
}

// asReason tells a refusal that concerns one client from a fault that stops the import.
func asReason(err error) (*reason, error) {
	switch {
	case errors.Is(err, session.ErrOwned):
		return otherAccount, nil
	case errors.Is(err, session.ErrLimit), errors.Is(err, budget.ErrNoMemory):
		return noRoom, nil
	}
	return nil, err
}

func (in *intake) beginSession(c *client, timeLeft time.Duration) (_ *reason, err error) {
	sessions := in.sessions(c)
	timeLeft = min(timeLeft, in.Config.MQTT.Sessions.Expiry)
	c.imported, err = sessions.Join(c.ID, c.Owner, timeLeft, in.Storage.Clock.Steady(in.saved.UnixMicro()))
	switch {
	case err != nil:
	case c.imported != nil:
		if c.imported.By != in.progress.Number && !in.isStored() {
			err = in.dropStaleReceipts(c)
		}
	case in.isStored(): // it was refused then, or a client has ended it since
		return gone, nil
	default:
		c.imported, err = sessions.Import(c.ID, c.Owner, timeLeft, in.progress.Number)
	}
	return asReason(err)
}

// dropStaleReceipts frees the packet ids that a client may have released at Mosquitto. Its next
// message under such an id would be taken for a repeat, and acknowledged without being stored.
func (in *intake) dropStaleReceipts(c *client) error {
	held := map[uint16]bool{}
	for queue := c.Queue; ; {
		d, more, err := in.db.Next(&queue)
		if err != nil {
			return err
		} else if !more {
			return c.imported.KeepReceipts(held)
		}
		if d.Incoming && d.Message <= in.progress.After {
			held[d.PacketID] = true
		}
	}
}

func (in *intake) subscribe(c *client, sub session.Subscription) (*reason, error) {
	return asReason(c.imported.Subscribe(sub))
}

// isNew reports whether this import made a client's session, and has kept no message for it yet.
func (in *intake) isNew(c *client) bool { return c.imported.By == in.progress.Number && !in.isStored() }

func (in *intake) syncSessions() error {
	for _, n := range in.Gate.Namespaces() {
		if err := session.In(n).SyncImported(); err != nil {
			return err
		}
	}
	return nil
}

func (in *intake) release(c *client) error {
	if in == nil || c.omitted != nil || in.isStored() {
		return nil
	}
	in.released = true
	return c.imported.Release(c.next.PacketID)
}

// keep stores a message for the clients that are owed it, and for nobody else.
func (in *intake) keep(stored *mosquittodb.Message, owed []*client) error {
	if in.isStored() {
		return nil
	}
	m, err := in.load(stored)
	if err != nil {
		return err
	}
	size := int64(0)
	recipients := map[*session.Store][]session.Recipient{}
	for _, c := range owed {
		d := c.next
		if c.isBridge {
			n, forwarded := in.Gate.Namespace(c.namespace), *m
			forwarded.QoS, forwarded.Retain = d.QoS, d.Retain
			n.Router().Forward(&in.batch, router.Hop{Message: &forwarded, Target: stream.Kind.In(n).Get(c.stream)})
			size += sizeOf(stored)
			continue
		}
		r := session.Recipient{Session: c.imported, Grant: subscription.Grant{QoS: d.QoS, Retain: d.Retain, IDs: d.SubscriptionIDs}}
		if d.Sent {
			r.SentAs = d.PacketID
		}
		recipients[in.sessions(c)] = append(recipients[in.sessions(c)], r)
	}
	for sessions, to := range recipients {
		e := sessions.Entry(m, to)
		in.batch.Also = append(in.batch.Also, e)
		size += e.Size()
	}
	return in.added(size)
}

// publish routes a message as if its client had just sent it.
func (in *intake) publish(c *client, id uint16, stored *mosquittodb.Message) error {
	if in.isStored() {
		return nil
	}
	m, err := in.load(stored)
	if err != nil {
		return err
	}
	if err := in.flush(in.step - 1); err != nil {
		return err
	}
	in.batch.Messages = []*router.Message{m}
	defer func() { in.batch = router.Publish{} }()
	write := func() (wal.Ticket, error) { return in.write(c.namespace, in.step) }
	if c.isBridge {
		_, err = write()
		return err
	}
	return c.imported.PublishOnce(id, &in.batch, write)
}

// added ends a step that has put something in the batch.
func (in *intake) added(size int64) error {
	in.batchBytes += size
	if in.batchBytes < batchBytes {
		return nil
	}
	return in.flush(in.step)
}

// flush writes the batch, which completes the steps up to one.
func (in *intake) flush(step uint64) error {
	if in.released {
		if err := in.syncSessions(); err != nil {
			return err
		}
	}
	_, err := in.write(namespace.Default, step)
	in.batch, in.batchBytes, in.released = router.Publish{}, 0, false
	return err
}

func (in *intake) write(home string, step uint64) (_ wal.Ticket, err error) {
	p := &in.batch
	in.progress.Step = max(step, in.stored)
	p.Also = append(p.Also, in.Storage.Control.Entry(control.SetJSON(progressKey, in.progress)))
	p.After, p.AllOrNothing, p.Retried, p.Own = in.last, true, true, len(p.Messages) == 0
	in.last, err = in.Gate.Namespace(home).Router().Publish(context.Background(), p)
	return in.last, err
}

package sparkplug

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// Data may fill the queue up to maxQueuedData. Births and deaths have more room, since more depends on them.
	maxQueuedData  = 6 << 20
	maxQueuedBytes = 8 << 20
	// maxQueuedNotes is further room for the Topics of births and deaths that did not fit.
	maxQueuedNotes = 256 << 10
	itemBytes      = 160

	// Births are stored with their own publish up to so many bytes at once, and then so many a second.
	ackedBurst, ackedRate = 8 << 20, 1 << 10
	ackedOverhead         = 1 << 10
	// maxStaged caps the births between Stage and Deliver. One whose publish was refused is given up after stagedFor.
	maxStaged = 1024
	stagedFor = 10 * time.Minute
)

// An item is a Message that waits to be decoded.
type item struct {
	next                   *item
	topic, account, sender string
	payload                []byte
	arrived                int64
	// key is that of its copy in the control Shard, if it has one.
	key string
	// dropped says that there was no room for the payload.
	dropped bool
	// restored says that it is a birth from before the start.
	restored bool
	// before is what found no room at all since the last item.
	before missed
}

type missed struct {
	data, birthOrDeath bool
	// keys are those of such births' copies.
	keys []string
}

func (it *item) size() int64 {
	return int64(itemBytes + len(it.topic) + len(it.account) + len(it.sender) + len(it.payload))
}

// An intake is the Destination that takes the originals. It never refuses one, and only copies it.
type intake struct {
	storage *storage.Storage
	wake    worker.Signal
	lost    *loss.Counter
	acked   *rate.Limiter

	mu          sync.Mutex // guards the rest; nothing is taken under it
	first, last *item
	bytes       int64
	count       int
	missed      missed
	// staged has the serial of each birth's copy, which is a steady time.
	staged map[stagedBirth]int64
	serial int64
}

type stagedBirth struct {
	topic   string
	arrived int64
}

func newIntake(st *storage.Storage, lost *loss.Counter) *intake {
	return &intake{storage: st, wake: worker.NewSignal(), lost: lost, acked: rate.NewLimiter(ackedRate, ackedBurst), staged: map[stagedBirth]int64{}}
}

// Role implements [router.HasRole]. Readings do not depend on the room for their originals.
func (*intake) Role(*router.Message) router.Role { return router.Subscriber }

func ackedKey(serial int64) string { return fmt.Sprintf("%s%016x", ackedPrefix, serial) }

// Stage implements [router.Destination]. A birth that will be acknowledged is stored with its
// publish, since a power cut after the ack must not bring back the aliases from before it.
func (in *intake) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	if m.QoS == router.AtMostOnce {
		return nil
	}
	if _, k, _ := parseTopic(m.Topic); k != birth || !in.acked.AllowN(time.Now(), ackedOverhead+len(m.Topic)+len(m.Payload)) {
		return nil
	}
	if serial, ok := in.noteStaged(m); ok {
		copied := router.Message{Topic: m.Topic, Arrived: m.Arrived, Account: m.Account, Sender: m.Sender}
		p.StoreIfRoom(in.storage.Control.Entry(control.Change{Key: ackedKey(serial), Value: append(copied.AppendHead(nil), m.Payload...)}))
	}
	return nil
}

func (in *intake) noteStaged(m *router.Message) (serial int64, ok bool) {
	now := in.storage.Clock.Now()
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.staged) >= maxStaged {
		maps.DeleteFunc(in.staged, func(_ stagedBirth, at int64) bool { return now-at > stagedFor.Microseconds() })
	}
	id := stagedBirth{strings.Clone(m.Topic), m.Arrived}
	if serial, ok = in.staged[id]; ok || len(in.staged) >= maxStaged {
		return serial, ok
	}
	in.serial = max(in.serial+1, now)
	in.staged[id] = in.serial
	return in.serial, true
}

// Deliver implements [router.Destination].
func (in *intake) Deliver(m *router.Message, _ []*router.Binding) {
	_, k, _ := parseTopic(m.Topic)
	if len(m.Payload) == 0 && m.Retain { // which only clears a retained Message
		k = ""
	}
	it := &item{topic: strings.Clone(m.Topic), account: strings.Clone(m.Account), sender: strings.Clone(m.Sender), payload: m.Payload, arrived: m.Arrived}
	defer in.wake.Send()
	in.mu.Lock()
	defer in.mu.Unlock()
	id := stagedBirth{m.Topic, m.Arrived}
	if serial, ok := in.staged[id]; ok {
		delete(in.staged, id)
		it.key = ackedKey(serial)
	}
	limit := min(maxQueuedBytes, in.storage.Memory.Ceiling(budget.Messages))
	if k == data {
		limit = limit / (maxQueuedBytes >> 20) * (maxQueuedData >> 20)
	}
	switch {
	case k == "":
	case in.first == nil || in.bytes+it.size() <= limit:
		it.payload = bytes.Clone(m.Payload)
		in.add(it)
		return
	case k == data:
		in.lost.Add(1)
		in.missed.data = true
	case in.bytes < limit+maxQueuedNotes:
		in.lost.Add(1)
		it.payload, it.dropped = nil, true
		in.add(it)
		return
	default:
		in.lost.Add(1)
		in.missed.birthOrDeath = true
	}
	if it.key != "" {
		in.missed.keys = append(in.missed.keys, it.key)
	}
}

// add needs mu.
func (in *intake) add(it *item) {
	it.before, in.missed = in.missed, missed{}
	if in.first == nil {
		in.first = it
	} else {
		in.last.next = it
	}
	in.last = it
	in.count++
	in.bytes += it.size()
	in.storage.Memory.Charge(budget.Messages, it.size())
}

// take returns the oldest item, or nil, and what was missed before that.
func (in *intake) take() (it *item, before missed) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if it = in.first; it == nil {
		before, in.missed = in.missed, missed{}
		return nil, before
	}
	if in.first = it.next; in.first == nil {
		in.last = nil
	}
	in.count--
	in.bytes -= it.size()
	in.storage.Memory.Release(budget.Messages, it.size())
	return it, it.before
}

func (in *intake) backlog() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count
}

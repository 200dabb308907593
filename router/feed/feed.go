// Package feed owns the interface by which an adapter consumes what is stored:
// a Queue, a Stream, a Table or the retained Messages.
package feed

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// Errors of opening, reading and settling. Each comes wrapped with its cause.
var (
	// ErrNotFound says that there is no such Destination.
	ErrNotFound = errors.New("not found")
	// ErrConflict says that the request disagrees with the Destination's definition.
	ErrConflict = errors.New("conflict")
	// ErrLimit says that no more Queues or groups may be made.
	ErrLimit = errors.New("limit reached")
	// ErrEnded says that the Feed, or its Destination, was closed, or that its
	// consumer fell too far behind.
	ErrEnded = errors.New("the feed has ended")
	// ErrReceipt says that a Receipt is malformed, settled already or too late.
	ErrReceipt = errors.New("unknown receipt")
)

// A Feed is one consumer's view of a Destination. It is safe for concurrent use.
// An idle one holds no goroutine and no buffer.
type Feed interface {
	// Next fills the Delivery, or reports false if there is nothing for now, after
	// which [Options.Wake] says when to ask again. It may read the disk, but waits
	// for nothing. An error is final, and is io.EOF at the end of a finite Feed.
	Next(d *Delivery) (bool, error)
	// Settle ends a delivery. Deliveries may be settled in any order.
	Settle(r Receipt, o Outcome) error
	// Close gives back what is not settled. Wake is not called once it returns.
	Close()
}

// Options are a consumer's terms.
type Options struct {
	// Wake says that Next may have something. It is called from any goroutine,
	// also from within the Feed's methods, so it must neither block nor use the Feed.
	Wake func()
	// Prefetch caps the unsettled deliveries. With 0, each is acked as Next returns it.
	Prefetch int
	// Allow, if set, says which Topics the consumer may have. It is called as Wake is.
	Allow func(topic string) bool
	// Room, if set, is asked by a Queue before it loads a Message of that size. After a
	// refusal Next has nothing, and no Wake follows. It is called as Wake is.
	Room func(bytes int) bool
}

// Allows reports whether the consumer may have a Message on a Topic.
func (o *Options) Allows(topic string) bool { return o.Allow == nil || o.Allow(topic) }

// An Outcome is a consumer's answer to a delivery.
type Outcome uint8

const (
	// Ack says that the Message was handled.
	Ack Outcome = iota
	// Nack asks for it again. A Table, whose order it would break, takes this as Ack.
	Nack
	// Reject gives up on it. A Queue treats it as a dead letter.
	Reject
)

// keptBytes caps what a Delivery holds on to after a large Message.
const keptBytes = 4 << 10

// A Delivery is a Message and where it came from. It owns its bytes, which stay
// valid until it is filled again.
type Delivery struct {
	Message router.Message
	Receipt Receipt
	// Shard and Offset are where the Message was first stored. Its time is Message.Arrived.
	Shard  int
	Offset uint64
	// Stored is the steady time at which a Queue took it in.
	Stored int64
	// Epoch is that of a Stream's record.
	Epoch wal.Epoch
	// Missed counts the records of a Stream's Shard that were gone when the Feed came to
	// them, since its last delivery from there.
	Missed uint64
	// Attempt counts from 1.
	Attempt int
	// Current marks a Table's row, as opposed to a change that came after the Feed began.
	Current bool

	buf []byte
}

// Load is for Feeds. It resets the Delivery to a copy of a stored Message.
func (d *Delivery) Load(stored []byte) error {
	if cap(d.buf) > max(keptBytes, 2*len(stored)) {
		d.buf = nil
	}
	*d = Delivery{Attempt: 1, buf: append(d.buf[:0], stored...)}
	return d.Message.Decode(d.buf)
}

// An Origin is a kind of place in a Stream.
type Origin uint8

// The Origins.
const (
	Latest Origin = iota
	Earliest
	AtTime
	AtOffset
)

// A Start says where to read a Stream from. The zero Start is the end of every Shard.
type Start struct {
	Origin Origin
	// Time is in Unix microseconds, for AtTime.
	Time int64
	// Offset is for AtOffset, which needs OneShard unless the Stream has only one.
	Offset uint64
	// Epoch, unless it is 0, is that of the record before Offset. Only a commit heeds it.
	Epoch wal.Epoch
	// OneShard reads only the given Shard.
	OneShard bool
	Shard    int
	// Group names a position that acks advance and that outlives the Feed. The
	// Origin then counts only when the group is new.
	Group string
	// ManualCommit keeps acks from advancing the Group.
	ManualCommit bool
}

// A Receipt names one delivery. Only the Feed that gave it knows what it means.
type Receipt struct {
	Feed    uint64
	Serial  uint64
	Attempt uint32
}

// String gives a form that is safe as one level of a Topic.
func (r Receipt) String() string {
	return strconv.FormatUint(r.Feed, 36) + "-" + strconv.FormatUint(r.Serial, 36) + "-" + strconv.FormatUint(uint64(r.Attempt), 36)
}

// ParseReceipt undoes String.
func ParseReceipt(text string) (Receipt, error) {
	first, rest, _ := strings.Cut(text, "-")
	second, third, _ := strings.Cut(rest, "-")
	id, err1 := strconv.ParseUint(first, 36, 64)
	serial, err2 := strconv.ParseUint(second, 36, 64)
	attempt, err3 := strconv.ParseUint(third, 36, 32)
	if err1 != nil || err2 != nil || err3 != nil {
		return Receipt{}, fmt.Errorf("%w: it is malformed; send it back exactly as it was delivered", ErrReceipt)
	}
	return Receipt{id, serial, uint32(attempt)}, nil
}

// Package mosquittodb reads mosquitto.db, in which Mosquitto 1.6 to 2.1 saves its retained messages and
// persistent sessions. Open checks the whole file first. Memory does not grow with the file.
//
// After its header, the file is chunks, in this order:
//
//	one of settings | every message | every client, each followed by its deliveries | subscriptions | retained
//
// A chunk is a C struct as it lay in memory, and then its strings. So its padding depends on the machine, and
// so does the byte order of its 64-bit numbers. All other numbers are big-endian. There is no checksum.
package mosquittodb

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/sluice-mq/sluice/router"
)

// Never is the Interval of a session that has no end of its own.
const Never = math.MaxUint32

// A DB is a file that has passed every check. It is not safe for concurrent use.
type DB struct {
	// LastID is that of the newest message that Mosquitto ever stored. Later ones get higher ids.
	LastID uint64
	// SavedAtStop is false if Mosquitto went on running after it wrote the file.
	SavedAtStop bool
	// Unowed counts the stored messages that are neither retained nor owed to a client in the file.
	Unowed int

	size    int64
	version uint32
	order   binary.ByteOrder
	// packed says that structs have no padding past a multiple of 4 bytes, as on 32-bit x86.
	packed bool
	// sections has the offset at which each begins, and then the file's size.
	sections [sectionCount + 1]int64
	// A window for each way of reading, so that none evicts another's bytes.
	scanning, queues, lookups window
	index                     *index
}

// A Message is stored once, however many refer to it.
type Message struct {
	ID uint64
	// Message has its Topic, QoS, Retain flag, Sender and properties. See [DB.Payload].
	router.Message
	// User and Port are the name and the listener of its sender. Port is 0 if it is not known.
	User string
	Port int
	// ExpiresAt is in Unix seconds, or 0.
	ExpiresAt int64
	// Bytes is the size of its payload and properties.
	Bytes int64
	// Partial says that its properties were too large to be read.
	Partial bool

	payloadAt, payloadBytes int64
}

// A Client is a persistent session.
type Client struct {
	ID string
	// User is the name that it logged in with, and Port that of its listener, or 0.
	User string
	Port int
	// Up to 2.0.11 at least, Mosquitto writes the last client's name and port for one that has none.
	// These say that the value may be such a copy.
	UserInDoubt, PortInDoubt bool
	// Interval is how many seconds it outlasts its connection. ExpiresAt, in Unix seconds, is 0 if that had not begun.
	Interval  uint32
	ExpiresAt int64
	Queue     Queue
}

// A Queue is a place among a Client's Deliveries.
type Queue struct{ at int64 }

// A Delivery is a Message on its way to or from a Client.
type Delivery struct {
	Message  uint64
	PacketID uint16
	QoS      router.QoS
	Retain   bool
	// Incoming says that the Client sent it at QoS 2. Mosquitto passes it on only once the Client releases it.
	Incoming bool
	// Sent says that the Client may have it, and Released that it has, and that only PUBCOMP is missing.
	Sent, Released  bool
	SubscriptionIDs []uint32
}

// A Subscription is one of a Client's. Its Filter includes any mount point.
type Subscription struct {
	Client, Filter      string
	QoS                 router.QoS
	ID                  uint32
	NoLocal, KeepRetain bool
	// At is for [DB.Subscription].
	At int64
}

// LikeBridge reports whether the Subscription has the options that all of a bridge's have.
func (s Subscription) LikeBridge() bool { return s.NoLocal && s.KeepRetain && s.ID == 0 }

// Open checks a file. For one of very many messages it keeps an index in a nameless file in the folder scratch.
func Open(file io.ReaderAt, size int64, scratch string) (*DB, error) {
	db := &DB{size: size}
	db.scanning = window{file: file, size: size, ahead: 32 << 10}
	db.queues = window{file: file, size: size, ahead: 512}
	db.lookups = db.queues
	if err := db.check(scratch); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Close frees the index. It leaves the file open.
func (db *DB) Close() error { return db.index.close() }

// Clients visits each Client.
func (db *DB) Clients(visit func(Client) error) error {
	var last clientChunk
	return db.each(clients, func(c chunk) (err error) {
		if c.kind != kindClient {
			return nil
		}
		if last, err = db.client(c, last); err != nil {
			return err
		}
		return visit(last.Client)
	})
}

// Next takes the first Delivery from a Queue, unless it has ended.
func (db *DB) Next(q *Queue) (d Delivery, ok bool, err error) {
	if q.at >= db.sections[clients+1] {
		return d, false, nil
	}
	c, err := db.queues.chunkAt(q.at)
	if err != nil || c.kind != kindDelivery {
		return d, false, err
	}
	q.at = c.end
	d, _, err = db.delivery(c)
	return d, err == nil, err
}

// Subscriptions visits each Subscription. Those of a bridge may name no Client.
func (db *DB) Subscriptions(visit func(Subscription) error) error {
	return db.each(subscriptions, func(c chunk) error {
		s, err := db.subscription(c)
		if err != nil {
			return err
		}
		return visit(s)
	})
}

// Subscription reads again one that Subscriptions has visited.
func (db *DB) Subscription(at int64) (Subscription, error) {
	c, err := db.lookups.chunkAt(at)
	if err != nil {
		return Subscription{}, err
	}
	return db.subscription(c)
}

// Retained visits each retained Message.
func (db *DB) Retained(visit func(*Message) error) error {
	return db.each(retained, func(c chunk) error {
		m, err := db.retained(c)
		if err != nil {
			return err
		}
		return visit(m)
	})
}

// Messages visits each Message.
func (db *DB) Messages(visit func(*Message) error) error {
	return db.each(messages, func(c chunk) error {
		m, err := db.message(c)
		if err != nil {
			return err
		}
		return visit(m)
	})
}

// Message returns the one that a Delivery names.
func (db *DB) Message(id uint64) (*Message, error) { return db.referredTo(id, 0) }

func (db *DB) referredTo(id uint64, from int64) (*Message, error) {
	at, err := db.index.get(messageKey(id))
	if err != nil {
		return nil, err
	} else if at == 0 {
		return nil, damage(from, "it refers to a message that is not in the file")
	}
	c, err := db.lookups.chunkAt(at &^ referred)
	if err != nil {
		return nil, err
	}
	return db.message(c)
}

// Payload reads a Message's payload, into a buffer if that is large enough. It may have up to 256 MiB: see Bytes.
func (db *DB) Payload(m *Message, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], int(m.payloadBytes))[:m.payloadBytes]
	return buffer, db.lookups.readFull(buffer, m.payloadAt)
}

// each visits the chunks of a section.
func (db *DB) each(s section, visit func(chunk) error) error {
	return db.scan(db.sections[s], db.sections[s+1], visit)
}

func (db *DB) scan(at, end int64, visit func(chunk) error) error {
	for at < end {
		c, err := db.scanning.chunkAt(at)
		if err == nil {
			err = visit(c)
		}
		if err != nil {
			return err
		}
		at = c.end
	}
	return nil
}

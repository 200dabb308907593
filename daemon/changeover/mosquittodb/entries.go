package mosquittodb

import (
	"bytes"
	"math/bits"
	"strings"

	"github.com/sluice-mq/sluice/router"
)

const (
	// maxVarint caps a payload's size and a Subscription Identifier.
	maxVarint = 1<<28 - 1
	// maxPropertyBytes caps those of one message that are read.
	maxPropertyBytes = 1 << 20
	// maxSeconds is beyond any clock's time plus any expiry interval.
	maxSeconds = 1 << 35
)

// Mosquitto's states of a delivery, as far as they matter here.
const (
	awaitsPuback  = 3
	awaitsPubrec  = 5
	resendsPubrel = 6
	awaitsPubcomp = 9
	queued        = 11
)

// The MQTT 5 properties that a message or a delivery can have.
const (
	payloadFormat  = 1
	messageExpiry  = 2
	contentType    = 3
	responseTopic  = 8
	correlation    = 9
	subscriptionID = 11
	willDelay      = 24
	topicAlias     = 35
	userProperty   = 38
)

func (db *DB) id(c *chunk) uint64 {
	id := db.order.Uint64(c.take(8))
	c.require(0 < id && id <= db.LastID, "a message's number is out of range")
	return id
}

// time gives 0 for one before 1970, as which a 32-bit Mosquitto writes one after 2038.
func (db *DB) time(c *chunk) int64 {
	seconds := int64(db.order.Uint64(c.take(8)))
	c.require(-maxSeconds < seconds && seconds < maxSeconds, "a time of expiry is out of range")
	return max(seconds, 0)
}

func (c *chunk) qos() router.QoS {
	qos := router.QoS(c.uint8())
	c.require(qos <= router.ExactlyOnce, "a QoS is above 2")
	return qos
}

func (c *chunk) flag(value uint8) bool {
	c.require(value <= 1, "a flag is neither 0 nor 1")
	return value == 1
}

func (c *chunk) clientID(n int) string {
	c.require(n > 0, "a client id is empty")
	return c.text(n, "a client id")
}

func (db *DB) message(c chunk) (*Message, error) {
	m := &Message{ID: db.id(&c), ExpiresAt: db.time(&c), payloadBytes: int64(c.uint32())}
	c.skip(2) // its sender's packet identifier
	senderBytes, userBytes, topicBytes := c.uint16(), c.uint16(), c.uint16()
	m.Port, m.QoS, m.Retain = c.uint16(), c.qos(), c.flag(c.uint8())
	m.Sender = c.text(senderBytes, "a client id")
	m.User = string(c.take(userBytes)) // which may be a certificate's, in any encoding
	m.Topic = c.text(topicBytes, "a Topic")
	c.require(m.Topic != "" && !strings.ContainsAny(m.Topic, "+#"), "a Topic is empty or has a wildcard")
	c.require(m.payloadBytes <= maxVarint, "a payload is larger than MQTT allows")
	m.payloadAt, m.Bytes = c.next, c.left()
	c.skip(m.payloadBytes)
	m.Partial = c.left() > maxPropertyBytes
	c.properties(&m.Message)
	return m, c.finish()
}

// properties reads the rest of a chunk, and returns its Subscription Identifiers.
func (c *chunk) properties(m *router.Message) (ids []uint32) {
	if c.left() == 0 {
		return nil
	}
	tooLarge := c.left() > maxPropertyBytes
	length := int64(c.varint())
	c.require(length == c.left(), badLengths)
	if tooLarge {
		c.skip(length)
	}
	text := func() string { return c.text(c.uint16(), "a property") }
	for c.left() > 0 && c.err == nil {
		switch c.varint() {
		case payloadFormat:
			m.Text = c.uint8() == 1
		case contentType:
			m.ContentType = text()
		case responseTopic:
			m.ReplyTo = text()
		case correlation:
			m.Correlation = bytes.Clone(c.take(c.uint16()))
		case userProperty:
			m.AddHeader(text(), text())
		case subscriptionID:
			ids = append(ids, c.varint())
		case messageExpiry, willDelay:
			c.skip(4)
		case topicAlias:
			c.skip(2)
		default:
			c.require(false, "a property is of no known kind")
		}
	}
	return ids
}

// A clientChunk has what is needed to tell whether the next one copies from it.
type clientChunk struct {
	Client
	lastUser  string
	userBytes int
}

// swapped is what Mosquitto 2.0.11 makes of a number that it leaves in place from one client to the next.
func swapped(n int) int { return int(bits.ReverseBytes16(uint16(n))) }

func (db *DB) client(c chunk, last clientChunk) (clientChunk, error) {
	k := clientChunk{Client: Client{ExpiresAt: db.time(&c), Interval: c.uint32(), Queue: Queue{c.end}}, lastUser: last.lastUser}
	c.skip(2) // the last packet identifier
	idBytes := c.uint16()
	if db.version > 5 {
		k.Port, k.userBytes = c.uint16(), c.uint16()
		if !db.packed {
			c.skip(4)
		}
	}
	k.ID = c.clientID(idBytes)
	k.PortInDoubt = k.Port != 0 && k.Port == swapped(last.Port)
	// With the last name's length swapped, it writes that name and whatever followed it in its memory.
	user, _, overran := strings.Cut(string(c.take(k.userBytes)), "\x00")
	if overran {
		c.require(user == last.lastUser && k.userBytes == swapped(last.userBytes), "a user name has a zero byte")
	} else if user != "" {
		k.User, k.lastUser = user, user
		k.UserInDoubt = user == last.lastUser && k.userBytes == swapped(last.userBytes)
	}
	return k, c.finish()
}

func (db *DB) delivery(c chunk) (d Delivery, client string, err error) {
	d.Message, d.PacketID = db.id(&c), uint16(c.uint16())
	idBytes := c.uint16()
	d.QoS = c.qos()
	state, flags := c.uint8(), c.uint8()
	d.Retain, d.Incoming = c.flag(flags>>4), !c.flag(c.uint8())
	c.require(0 < state && state <= queued, "a delivery is in no known state")
	c.require(d.PacketID != 0 || d.QoS == router.AtMostOnce, "a packet identifier is 0")
	if !d.Incoming && d.QoS > router.AtMostOnce {
		d.Released = d.QoS == router.ExactlyOnce && (state == awaitsPubcomp || state == resendsPubrel)
		d.Sent = d.Released || state == awaitsPuback || state == awaitsPubrec || flags&0x0f != 0
	}
	client = c.clientID(idBytes)
	c.require(c.left() <= maxPropertyBytes, badLengths)
	d.SubscriptionIDs = c.properties(new(router.Message))
	return d, client, c.finish()
}

func (db *DB) subscription(c chunk) (s Subscription, err error) {
	s.At = c.start
	s.ID = c.uint32()
	c.require(s.ID <= maxVarint, "a Subscription Identifier is out of range")
	idBytes, filterBytes := c.uint16(), c.uint16()
	s.QoS = c.qos()
	options := c.uint8()
	s.NoLocal, s.KeepRetain = options&(1<<2) != 0, options&(1<<3) != 0
	c.skip(2)
	s.Client, s.Filter = c.clientID(idBytes), c.text(filterBytes, "a filter")
	c.require(s.Filter != "", "a filter is empty")
	return s, c.finish()
}

func (db *DB) retained(c chunk) (*Message, error) {
	id := db.id(&c)
	if err := c.finish(); err != nil {
		return nil, err
	}
	return db.referredTo(id, c.start)
}

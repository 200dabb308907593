package mosquittodb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

const (
	magic       = "\x00\xb5\x00mosquitto db"
	headerBytes = 15 + 4 + 4 // the magic, a checksum that is never set, and the version
)

// A section is the chunks of one kind. That of the clients also has their deliveries.
type section int

const (
	messages section = iota
	clients
	subscriptions
	retained
	sectionCount
)

var sectionOf = [...]section{kindSettings: -1, kindMessage: messages, kindClient: clients, kindDelivery: clients, kindSubscription: subscriptions, kindRetained: retained}

func (db *DB) check(scratch string) error {
	if err := db.readHeader(); err != nil {
		return err
	}
	if err := db.readSettings(); err != nil {
		return err
	}
	keys, err := db.findSections()
	if err != nil {
		return err
	}
	if db.index, err = newIndex(keys, scratch); err != nil {
		return fmt.Errorf("it is too large to check without a temporary file: %w", err)
	}
	for _, step := range []func() error{db.indexMessages, db.checkClients, db.checkSubscriptions, db.checkRetained, db.checkEnd} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) readHeader() error {
	header, err := db.scanning.read(0, min(headerBytes, db.size))
	switch {
	case err != nil:
		return err
	case len(header) == 0:
		return fmt.Errorf("%w: the file is empty, as a power cut can leave it", ErrDamaged)
	case len(bytes.Trim(header, "\x00")) == 0:
		return damage(0, "there are zeros in place of its header, as a power cut leaves them")
	case bytes.HasPrefix(header, []byte("SQLite format 3")):
		return errors.New("it is the database of Mosquitto's SQLite plugin, which Sluice cannot read")
	case !bytes.HasPrefix([]byte(magic), header[:min(len(header), len(magic))]):
		return fmt.Errorf("%w, or it is no mosquitto.db: it does not begin as one does", ErrDamaged)
	case len(header) < headerBytes:
		return damage(0, cutShort)
	}
	switch db.version = binary.BigEndian.Uint32(header[headerBytes-4:]); db.version {
	case 5, 6:
		return nil
	case 2, 3, 4:
		return fmt.Errorf("it has format %d, of Mosquitto 1.5 or older; start and stop a newer Mosquitto on it, which saves it anew", db.version)
	}
	return fmt.Errorf("%w, or of a Mosquitto after 2.1: it has format %d, and Sluice reads 5 and 6", ErrDamaged, db.version)
}

func (db *DB) readSettings() error {
	c, err := db.scanning.chunkAt(headerBytes)
	if err != nil {
		return err
	}
	c.require(c.kind == kindSettings, "the first entry is not the settings")
	db.packed = c.left() == 12
	db.LastID, db.SavedAtStop = binary.LittleEndian.Uint64(c.take(8)), c.flag(c.uint8())
	c.require(c.uint8() == 8, "its messages' numbers are not of 8 bytes")
	c.skip(2)
	if !db.packed {
		c.skip(4)
	}
	db.sections[messages] = c.end
	return c.finish()
}

// findSections also settles the byte order, and counts the keys that the index will have.
func (db *DB) findSections() (keys int64, err error) {
	// The file does not state its byte order. Read in the wrong one, numbers are mostly out of range, and LastID is the larger.
	orders := []*DB{{order: binary.LittleEndian, LastID: db.LastID}, {order: binary.BigEndian, LastID: bits.ReverseBytes64(db.LastID)}}
	if orders[1].LastID < orders[0].LastID {
		orders[0], orders[1] = orders[1], orders[0]
	}
	var misfits [2]int64
	for s := clients; s <= sectionCount; s++ {
		db.sections[s] = db.size
	}
	current := messages
	err = db.scan(db.sections[messages], db.size, func(c chunk) error {
		c.require(sectionOf[c.kind] >= current, "the entry is out of order")
		for ; current < sectionOf[c.kind]; current++ {
			db.sections[current+1] = c.start
		}
		if c.kind != kindMessage && c.kind != kindClient {
			return c.err
		}
		keys += 2 // a message may have one for its Topic too
		for i, tried := range orders {
			again := c
			if c.kind == kindMessage {
				tried.id(&again)
			}
			tried.time(&again)
			if again.err != nil {
				misfits[i]++
			}
		}
		return c.err
	})
	chosen := orders[0]
	if misfits[1] < misfits[0] {
		chosen = orders[1]
	}
	db.order, db.LastID = chosen.order, chosen.LastID
	return keys, err
}

func (db *DB) indexMessages() error {
	return db.each(messages, func(c chunk) error {
		m, err := db.message(c)
		if err != nil {
			return err
		}
		return db.addKey(messageKey(m.ID), c, "two messages have one number")
	})
}

func (db *DB) addKey(key string, c chunk, repeated string) error {
	old, err := db.index.swap(key, c.start)
	if old != 0 {
		return damage(c.start, repeated)
	}
	return err
}

// noteReference checks that the file has a message.
func (db *DB) noteReference(id uint64, c chunk) error {
	at, err := db.index.get(messageKey(id))
	switch {
	case err != nil || at&referred != 0:
	case at == 0:
		err = damage(c.start, "it refers to a message that is not in the file")
	default:
		_, err = db.index.swap(messageKey(id), at|referred)
	}
	return err
}

func (db *DB) checkClients() error {
	var last clientChunk
	return db.each(clients, func(c chunk) (err error) {
		if c.kind == kindClient {
			if last, err = db.client(c, last); err != nil {
				return err
			}
			return db.addKey(clientKey(last.ID), c, "two sessions have one client id")
		}
		d, client, err := db.delivery(c)
		if err != nil {
			return err
		} else if client != last.ID {
			return damage(c.start, "a delivery does not follow its client")
		}
		return db.noteReference(d.Message, c)
	})
}

func (db *DB) checkSubscriptions() error {
	return db.each(subscriptions, func(c chunk) error {
		s, err := db.subscription(c)
		if err != nil || s.LikeBridge() { // a bridge's are saved even if its session is not
			return err
		}
		at, err := db.index.get(clientKey(s.Client))
		if err == nil && at == 0 {
			return damage(c.start, "it is a subscription of a client that is not in the file")
		}
		return err
	})
}

func (db *DB) checkRetained() error {
	return db.each(retained, func(c chunk) error {
		m, err := db.retained(c)
		if err != nil {
			return err
		}
		if err := db.addKey(topicKey(m.Topic), c, "a Topic has two retained messages"); err != nil {
			return err
		}
		return db.noteReference(m.ID, c)
	})
}

// checkEnd looks for a cut between two chunks. Nothing marks the file's end, but the list of retained messages
// comes last, so such a cut leaves a message that should be in it. So does, rarely, a sound file: when a message
// waits for a session that is not saved, and its deletion does not. The two cannot be told apart.
func (db *DB) checkEnd() error {
	eachMessage := func(visit func(m *Message, c chunk, unowed bool) error) error {
		return db.each(messages, func(c chunk) error {
			m, err := db.message(c)
			if err != nil {
				return err
			}
			at, err := db.index.get(messageKey(m.ID))
			if err != nil {
				return err
			}
			return visit(m, c, at&referred == 0)
		})
	}
	err := eachMessage(func(m *Message, c chunk, unowed bool) (err error) {
		if unowed {
			db.Unowed++
		}
		if m.Retain && m.payloadBytes == 0 { // a deletion explains why its Topic is not in the list
			_, err = db.index.swap(topicKey(m.Topic), c.start)
		}
		return err
	})
	if err != nil || db.Unowed == 0 {
		return err
	}
	return eachMessage(func(m *Message, _ chunk, unowed bool) error {
		if !unowed || !m.Retain || m.ExpiresAt != 0 {
			return nil
		}
		if at, err := db.index.get(topicKey(m.Topic)); err != nil || at != 0 {
			return err
		}
		return damage(db.size, fmt.Sprintf("the file ends with no entry that retains %.256q, so it was cut short, unless that message was deleted "+
			"while a client had yet to take it; in either case start Mosquitto and stop it again, which saves a file that passes", m.Topic))
	})
}

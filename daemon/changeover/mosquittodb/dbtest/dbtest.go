// Package dbtest writes a mosquitto.db for tests, as any kind of machine would.
package dbtest

import (
	"encoding/binary"
	"math"
)

// Mosquitto's states of a delivery.
const (
	AwaitsPuback  = 3
	AwaitsPubrec  = 5
	AwaitsPubrel  = 7
	AwaitsPubcomp = 9
	Queued        = 11
)

// A File is what is to be written. Its zero value is an empty one of 2.0 or 2.1 on ARM or x86-64, saved at a stop.
type File struct {
	// Packed is for 32-bit x86, and Version5 for Mosquitto 1.6.
	BigEndian, Packed, Version5 bool
	Autosaved                   bool
	Messages                    []Message
	Clients                     []Client
	Retained                    []uint64
}

// A Message is a stored one. Properties are as on the wire, without their length.
type Message struct {
	ID                           uint64
	Topic, Payload, Sender, User string
	Port                         int
	QoS                          byte
	Retain                       bool
	ExpiresAt                    int64
	Properties                   string
}

// A Client is a session. It never expires unless Interval is set, or Transient, which makes that 0.
type Client struct {
	ID, User      string
	Port          int
	Interval      uint32
	Transient     bool
	ExpiresAt     int64
	Deliveries    []Delivery
	Subscriptions []Subscription
}

// A Delivery is Queued unless it has a State.
type Delivery struct {
	Message          uint64
	PacketID         int
	QoS, State       byte
	Retain, Incoming bool
	SubscriptionID   uint64
}

// A Subscription has its Options as in a SUBSCRIBE, less the QoS.
type Subscription struct {
	Filter       string
	QoS, Options byte
	ID           uint32
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Bytes returns the file.
func (f File) Bytes() []byte {
	out := append([]byte("\x00\xb5\x00mosquitto db\x00\x00\x00\x00\x00\x00\x00"), 6-flag(f.Version5))
	var native binary.AppendByteOrder = binary.LittleEndian
	if f.BigEndian {
		native = binary.BigEndian
	}
	// An int stands for 16 bits, and a uint64 is in the machine's order.
	chunk := func(kind uint32, fields ...any) {
		out = append(binary.BigEndian.AppendUint32(out, kind), 0, 0, 0, 0)
		start := len(out)
		for _, field := range fields {
			switch v := field.(type) {
			case byte:
				out = append(out, v)
			case int:
				out = binary.BigEndian.AppendUint16(out, uint16(v))
			case uint32:
				out = binary.BigEndian.AppendUint32(out, v)
			case uint64:
				out = native.AppendUint64(out, v)
			case string:
				out = append(out, v...)
			}
		}
		binary.BigEndian.PutUint32(out[start-4:], uint32(len(out)-start))
	}
	sized := func(properties string) string {
		if properties == "" {
			return ""
		}
		return string(binary.AppendUvarint(nil, uint64(len(properties)))) + properties
	}
	padding, last := "\x00\x00\x00\x00", uint64(0)
	if f.Packed {
		padding = ""
	}
	for _, m := range f.Messages {
		last = max(last, m.ID)
	}
	chunk(1, last, flag(!f.Autosaved), byte(8), 0, padding)
	for _, m := range f.Messages {
		chunk(2, m.ID, uint64(m.ExpiresAt), uint32(len(m.Payload)), 1, len(m.Sender), len(m.User), len(m.Topic), m.Port, m.QoS, flag(m.Retain),
			m.Sender, m.User, m.Topic, m.Payload, sized(m.Properties))
	}
	for _, c := range f.Clients {
		if c.Interval == 0 && !c.Transient {
			c.Interval = math.MaxUint32
		}
		if f.Version5 {
			chunk(6, uint64(c.ExpiresAt), c.Interval, 1, len(c.ID), c.ID)
		} else {
			chunk(6, uint64(c.ExpiresAt), c.Interval, 1, len(c.ID), c.Port, len(c.User), padding, c.ID, c.User)
		}
		for _, d := range c.Deliveries {
			properties := ""
			if d.SubscriptionID != 0 {
				properties = string(binary.AppendUvarint([]byte{11}, d.SubscriptionID))
			}
			if d.State == 0 {
				d.State = Queued
			}
			chunk(3, d.Message, max(d.PacketID, 1), len(c.ID), d.QoS, d.State, flag(d.Retain)<<4, flag(!d.Incoming), c.ID, sized(properties))
		}
	}
	for _, c := range f.Clients {
		for _, s := range c.Subscriptions {
			chunk(5, s.ID, len(c.ID), len(s.Filter), s.QoS, s.Options, 0, c.ID, s.Filter)
		}
	}
	for _, id := range f.Retained {
		chunk(4, id)
	}
	return out
}

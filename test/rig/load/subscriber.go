package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
)

// Subscriber is an MQTT 3.1.1 client that takes messages published at QoS 1.
type Subscriber struct {
	*conn
	cancel   context.CancelFunc
	qos      byte
	received atomic.Int64
}

func newSubscriber(addr, kind, clientID string, qos byte) (*Subscriber, error) {
	ctx, cancel := context.WithCancel(context.Background())
	c, err := connect(ctx, addr, kind, clientID)
	if err != nil {
		cancel()
		return nil, err
	}
	return &Subscriber{conn: c, cancel: cancel, qos: qos}, nil
}

// Subscribe connects with a clean session and subscribes at QoS 0 or 1.
func Subscribe(addr, clientID, filter string, qos byte) (*Subscriber, error) {
	return subscribe(addr, cleanV311, clientID, filter, qos)
}

// SubscribePersistent connects with a persistent session and subscribes at QoS 1.
func SubscribePersistent(addr, clientID, filter string) (*Subscriber, error) {
	return subscribe(addr, persistentV311, clientID, filter, 1)
}

func subscribe(addr, kind, clientID, filter string, qos byte) (*Subscriber, error) {
	s, err := newSubscriber(addr, kind, clientID, qos)
	if err != nil {
		return nil, err
	}
	if err := s.Add(filter); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Add subscribes to one more filter. No message may arrive meanwhile.
func (s *Subscriber) Add(filter string) error {
	body := append(appendString([]byte{0, 1}, filter), s.qos)
	if err := s.write(append(appendHeader(nil, subscribePacket, len(body)), body...)); err != nil {
		return err
	}
	suback, err := s.read(subackPacket)
	if err != nil {
		return err
	}
	if granted := suback[len(suback)-1]; granted != s.qos {
		return fmt.Errorf("subscribing to %s: granted %#x", filter, granted)
	}
	return nil
}

// Receive takes and acknowledges count messages. A payload is valid only during its visit.
func (s *Subscriber) Receive(count int, visit func(payload []byte)) error {
	var acks []byte
	for n := range count {
		publish, err := s.read(publishPacket | s.qos*qos1Flag)
		if err != nil {
			return fmt.Errorf("after %d messages: %w", n, err)
		}
		rest := publish[2+int(binary.BigEndian.Uint16(publish)):]
		if s.qos == 1 {
			acks, rest = append(acks, pubackPacket, 2, rest[0], rest[1]), rest[2:]
		}
		visit(rest)
		s.received.Add(1)
		// What has been read is acknowledged in one write, before waiting for more.
		if len(acks) > 0 && (s.in.Buffered() < len(publish) || n == count-1) {
			if err := s.write(acks); err != nil {
				return err
			}
			acks = acks[:0]
		}
	}
	return nil
}

// Received counts the messages taken so far. It may be called during Receive.
func (s *Subscriber) Received() int { return int(s.received.Load()) }

// Close drops the connection, which ends a Receive.
func (s *Subscriber) Close() { s.cancel() }

// Take subscribes at QoS 1 with a clean session, receives count messages, and leaves.
func Take(addr, clientID, filter string, count int, visit func(payload []byte)) error {
	s, err := Subscribe(addr, clientID, filter, 1)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Receive(count, visit)
}

// LeaveSession subscribes a persistent session to filter at QoS 1 and goes offline, which makes
// any MQTT broker keep what matches.
func LeaveSession(addr, clientID, filter string) error {
	s, err := SubscribePersistent(addr, clientID, filter)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.write([]byte{disconnectPacket, 0}); err != nil {
		return err
	}
	_, _ = s.in.ReadByte() // returns once the broker has hung up, and so holds the session to be offline
	return nil
}

// ResumeSession takes count messages from a session that LeaveSession made.
func ResumeSession(addr, clientID string, count int, visit func(payload []byte)) error {
	s, err := newSubscriber(addr, persistentV311, clientID, 1)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Receive(count, visit)
}

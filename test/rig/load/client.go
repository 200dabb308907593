package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"
)

// A client is one device during a Run. One goroutine both writes and reads.
type client struct {
	*conn
	run    *Run
	device int
	err    error

	topic, payload []byte // of the message being made
}

// publish keeps the window full: it refills in one write after reading the answers that have come.
func (c *client) publish() error {
	options, outcomes := c.run.options, c.run.fleet.outcomes[c.device]
	defer func() { c.run.fleet.outcomes[c.device] = outcomes }()
	topic := appendString(nil, c.run.fleet.Topic(c.device))
	first, answered := len(outcomes), len(outcomes)
	var out []byte
	var written time.Time
	due := time.Now().Add(c.phase())
	for {
		if options.NoCatchUp && time.Since(due) > 0 {
			due = time.Now()
		}
		time.Sleep(time.Until(due))
		due, out = due.Add(options.Every), out[:0]
		for len(outcomes)-answered < options.InFlight && (options.Each == 0 || len(outcomes)-first < options.Each) && !c.run.finishing.Load() {
			out = c.appendPublish(out, topic, len(outcomes))
			outcomes = append(outcomes, unanswered)
		}
		if answered == len(outcomes) {
			return c.write([]byte{disconnectPacket, 0})
		}
		if len(out) > 0 {
			written = time.Now()
			if err := c.write(out); err != nil {
				return err
			}
		}
		for more := true; more; more = c.in.Buffered() > 0 && answered < len(outcomes) {
			outcome, err := c.readAnswer(answered)
			if err != nil {
				return err
			}
			if options.Timed != nil {
				options.Timed(c.device, answered, written)
			}
			outcomes[answered] = outcome
			answered++
		}
		time.Sleep(options.Pause)
		if options.Hold != nil {
			options.Hold(len(outcomes))
		}
	}
}

// phase is how long the device waits before its first message.
func (c *client) phase() time.Duration {
	every := c.run.options.Every
	if c.run.options.RandomPhases {
		return time.Duration(rand.New(rand.NewPCG(1, uint64(c.device))).Float64() * float64(every))
	}
	return every * time.Duration(c.device) / time.Duration(len(c.run.clients))
}

func (c *client) appendPublish(out, topic []byte, seq int) []byte {
	options := &c.run.options
	var properties []byte
	if options.V5 {
		properties = []byte{0}
	}
	if options.Keyed {
		const userProperty = 0x26
		properties = appendString(appendString(append(properties, userProperty), "sluice-key"), c.run.fleet.Key(c.device, seq))
		properties = append(appendString(append(properties, userProperty), "sluice-tag"), topic...)
		properties[0] = byte(len(properties) - 1) // Topics are short
	}
	kind := byte(publishPacket | qos1Flag)
	if options.QoS2 {
		kind = publishPacket | qos2Flag
	}
	if options.RetainLast {
		kind |= retainFlag
	}
	if plant, ok := c.run.fleet.content.(*plant); ok {
		c.topic = appendString(c.topic[:0], plant.topic(c.device, seq))
		topic = c.topic
	}
	if options.Retained {
		kind |= retainFlag
		topic = appendString(nil, fmt.Sprintf("%s/%d", c.run.fleet.Topic(c.device), seq))
	}
	if options.Topics > 0 {
		topic = appendString(nil, fmt.Sprintf("%s/%06d", c.run.fleet.Topic(c.device), seq%options.Topics))
	}
	c.payload = c.run.fleet.content.appendPayload(c.payload[:0], c.device, seq, options.Size)
	out = appendHeader(out, kind, len(topic)+2+len(properties)+len(c.payload))
	out = binary.BigEndian.AppendUint16(append(out, topic...), packetID(seq))
	return append(append(out, properties...), c.payload...)
}

// readAnswer reads the PUBACK or PUBCOMP of message seq; MQTT requires them in the order of sending.
func (c *client) readAnswer(seq int) (outcome, error) {
	last := byte(pubackPacket)
	if c.run.options.QoS2 {
		if err := c.release(seq); err != nil {
			return unanswered, err
		}
		last = pubcompPacket
	}
	answer, err := c.readAck(last, seq)
	if err != nil {
		return unanswered, err
	}
	if len(answer) > 2 && answer[2] >= firstFailureCode {
		c.run.fleet.refused.Add(1)
		if c.run.options.UntilRefused {
			c.run.finishing.Store(true)
		}
		return refused, nil
	}
	c.run.fleet.acked.Add(1)
	return acked, nil
}

// release waits for the PUBREC of message seq, and sends its PUBREL.
func (c *client) release(seq int) error {
	if _, err := c.readAck(pubrecPacket, seq); err != nil {
		return err
	}
	return c.write(binary.BigEndian.AppendUint16([]byte{pubrelPacket, 2}, packetID(seq)))
}

func (c *client) readAck(kind byte, seq int) ([]byte, error) {
	ack, err := c.read(kind)
	if err != nil {
		return nil, err
	}
	if id := binary.BigEndian.Uint16(ack); id != packetID(seq) {
		return nil, fmt.Errorf("%w: packet %#x for message %d came when %d was due", errProtocol, kind, id, packetID(seq))
	}
	return ack, nil
}

func packetID(seq int) uint16 { return uint16(seq%0xffff + 1) }

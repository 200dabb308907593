package load

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A client is one device during a Run. One goroutine both writes and reads.
type client struct {
	*conn
	run    *Run
	device int
	err    error
}

// publish keeps the window full: it refills in one write after reading the answers that have come.
func (c *client) publish() error {
	options, outcomes := c.run.options, c.run.fleet.outcomes[c.device]
	defer func() { c.run.fleet.outcomes[c.device] = outcomes }()
	topic := appendString(nil, c.run.fleet.Topic(c.device))
	first, answered := len(outcomes), len(outcomes)
	var out []byte
	var written time.Time
	due := time.Now().Add(options.Every * time.Duration(c.device) / time.Duration(len(c.run.clients)))
	for {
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
	if options.Retained {
		kind |= retainFlag
		topic = appendString(nil, fmt.Sprintf("%s/%d", c.run.fleet.Topic(c.device), seq))
	}
	if options.Topics > 0 {
		topic = appendString(nil, fmt.Sprintf("%s/%06d", c.run.fleet.Topic(c.device), seq%options.Topics))
	}
	out = appendHeader(out, kind, len(topic)+2+len(properties)+options.Size)
	out = binary.BigEndian.AppendUint16(append(out, topic...), packetID(seq))
	return appendPayload(append(out, properties...), c.device, seq, options.Size)
}

// readAnswer reads the PUBACK of message seq; MQTT requires them in the order of sending.
func (c *client) readAnswer(seq int) (outcome, error) {
	puback, err := c.read(pubackPacket)
	if err != nil {
		return unanswered, err
	}
	if id := binary.BigEndian.Uint16(puback); id != packetID(seq) {
		return unanswered, fmt.Errorf("%w: PUBACK %d came when %d was due", errProtocol, id, packetID(seq))
	}
	if len(puback) > 2 && puback[2] >= firstFailureCode {
		c.run.fleet.refused.Add(1)
		return refused, nil
	}
	c.run.fleet.acked.Add(1)
	return acked, nil
}

func packetID(seq int) uint16 { return uint16(seq%0xffff + 1) }

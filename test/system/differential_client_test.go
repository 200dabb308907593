//go:build system

package system

import (
	"fmt"
	"testing"
)

// An ackPolicy is how a device answers deliveries.
type ackPolicy string

const (
	ackAll      ackPolicy = "acknowledges"
	ackNone     ackPolicy = "holds back its acks"
	ackNoComp   ackPolicy = "holds back PUBCOMP"
	ackRefusing ackPolicy = "refuses deliveries, if it speaks MQTT 5"
)

// A diffClient is one device's side towards one broker. It outlasts its connections.
type diffClient struct {
	t    *testing.T
	addr string
	// conn is nil while it is not connected.
	conn    *wireConn
	login   wireLogin
	aliases map[uint32]string
	policy  ackPolicy
	// held are the acks that it has yet to send on this connection.
	held []heldAck
	// open has the deliveries of its session that are not complete, by packet identifier.
	open map[uint16]wireMessage
	// got is all that has come since the brokers last agreed.
	got []diffPacket
}

type heldAck struct {
	kind byte
	id   uint16
}

// A diffPacket is one that a client got. Each broker picks its own packet identifiers for deliveries, so a
// PUBLISH says only whether its identifier is the one that it had before, and a PUBREL has the message.
type diffPacket struct {
	wirePacket
	sameID, aliased bool
	// fault is what is wrong with it, whatever the other broker does.
	fault string
}

func (p diffPacket) String() string {
	text := p.wirePacket.String() + p.fault
	if p.kind == wirePubrel {
		text += fmt.Sprintf(" of %q %q", p.topic, p.payload)
	}
	if p.sameID {
		text += " under its earlier identifier"
	}
	if p.aliased {
		text += " with an alias"
	}
	return text
}

func (p diffPacket) sameMessage(o diffPacket) bool {
	return p.topic == o.topic && p.payload == o.payload
}

// connect returns once CONNACK has come, and any connection that this takes over has closed. A rule may have changed what is sent.
func (c *diffClient) connect(login, sent wireLogin) {
	conn := wireDial(c.t, c.addr, login.version)
	conn.send(sent.encode())
	connack := conn.next()
	if connack.kind != wireConnack || connack.codes[1] != 0 {
		c.got = append(c.got, diffPacket{wirePacket: connack}, diffPacket{wirePacket: conn.next()})
		conn.Close()
		return
	}
	c.awaitClose()
	if c.open == nil || connack.codes[0] == 0 && login.version != mqtt31 || login.clean {
		c.open = map[uint16]wireMessage{}
	}
	c.conn, c.login, c.aliases = conn, login, map[uint32]string{}
	c.take(connack)
}

// hangUp closes the connection with no DISCONNECT. The broker's own close shows that it has noticed.
func (c *diffClient) hangUp() {
	_ = c.conn.CloseWrite()
	c.awaitClose()
}

func (c *diffClient) awaitClose() {
	for c.conn != nil {
		c.take(c.conn.next())
	}
}

// await reads up to a packet of that kind, and returns it.
func (c *diffClient) await(kind byte) (p wirePacket) {
	for c.conn != nil && p.kind != kind {
		p = c.conn.next()
		c.take(p)
	}
	return p
}

// ping reads all that the broker sends before its answer, and reports whether there was anything.
func (c *diffClient) ping() bool {
	before := len(c.got)
	if c.conn != nil {
		c.conn.send(wireFrame(wirePingreq << 4))
		c.await(wirePingresp)
	}
	return len(c.got) > before
}

// take notes a packet, and answers it.
func (c *diffClient) take(packet wirePacket) {
	p := diffPacket{wirePacket: packet}
	if limit := c.login.properties.number(propPacketSize); limit > 0 && p.size > int(limit) {
		p.fault += fmt.Sprintf(" of %d bytes, which is too large", p.size)
	}
	switch p.kind {
	case wirePingresp:
		return
	case wireClosed:
		c.conn.Close()
		c.conn, c.held = nil, nil
	case wirePublish:
		c.resolveAlias(&p)
		if p.qos > 0 {
			earlier, known := c.open[p.id]
			p.sameID = known && p.dup && earlier.topic == p.topic && earlier.payload == p.payload
			c.open[p.id] = p.wireMessage
			c.answer(heldAck{wirePuback + p.qos - 1, p.id}, c.policy == ackNone)
		}
		p.id = 0
	case wirePubrel:
		p.topic, p.payload = c.open[p.id].topic, c.open[p.id].payload
		c.answer(heldAck{wirePubcomp, p.id}, c.policy == ackNone || c.policy == ackNoComp)
		p.id = 0
	}
	c.got = append(c.got, p)
}

func (c *diffClient) resolveAlias(p *diffPacket) {
	alias := p.properties.number(propAlias)
	if alias == 0 {
		return
	}
	if alias > c.login.properties.number(propAliasMaximum) {
		p.fault += " whose alias is too high"
	}
	if p.topic != "" {
		c.aliases[alias] = p.topic
	}
	p.topic, p.properties, p.aliased = c.aliases[alias], p.properties.without(propAlias), true
}

func (c *diffClient) answer(a heldAck, hold bool) {
	const unspecifiedError = 0x80
	switch {
	case hold:
		c.held = append(c.held, a)
	case c.policy == ackRefusing && c.conn.version == mqtt5 && a.kind != wirePubcomp:
		c.conn.send(wireAck(a.kind, a.id, unspecifiedError))
		delete(c.open, a.id)
	default:
		c.conn.send(wireAck(a.kind, a.id))
		if a.kind != wirePubrec {
			delete(c.open, a.id)
		}
	}
}

// release sends the first n of the acks that it holds back.
func (c *diffClient) release(n int) {
	n = min(n, len(c.held))
	for _, a := range c.held[:n] {
		c.answer(a, false)
	}
	c.held = c.held[n:]
}

func (c *diffClient) windowFull() bool {
	window := c.login.properties.number(propReceiveMaximum)
	return c.conn != nil && window > 0 && len(c.open) >= int(window)
}

// A diffBroker is a broker, with a client for each device.
type diffBroker struct {
	isMosquitto bool
	clients     []*diffClient
}

// settle pings until no client gets anything more. A broker answers a ping only after what came before
// it, so the first round ends once it has handled every packet, and the last once it has every ack.
func (b *diffBroker) settle() {
	for round, busy := 0, true; busy; round++ {
		busy = round == 0
		for _, c := range b.clients {
			busy = c.ping() || busy
		}
	}
}

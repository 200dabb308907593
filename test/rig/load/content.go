package load

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/sluice-mq/sluice/test/rig/readings"
)

// A content is a kind of payload. Each payload depends only on its device, number and size, and gives the first two back.
type content interface {
	appendPayload(buf []byte, device, seq, size int) []byte
	identify(payload []byte) (device, seq int, ok bool)
}

// text is JSON that is padded with random letters.
type text struct{}

func (text) appendPayload(buf []byte, device, seq, size int) []byte {
	return appendPayload(buf, device, seq, size)
}

func (text) identify(payload []byte) (device, seq int, ok bool) { return Identify(payload) }

// NewRandomFleet is NewFleet with binary payloads that no compression can shrink.
func NewRandomFleet(prefix string, devices int) *Fleet {
	f := NewFleet(prefix, devices)
	f.content = random{}
	return f
}

// random starts with the device and number, scrambled, and these seed the rest.
type random struct{}

// Multiplying by one of these undoes multiplying by the other.
const scramble, unscramble = 0x9e3779b97f4a7c15, 0xf1de83e19937733d

func (random) appendPayload(buf []byte, device, seq, size int) []byte {
	end, name := len(buf)+size, uint64(device)<<32|uint64(seq)
	buf = binary.BigEndian.AppendUint64(buf, bits.ReverseBytes64((name+1)*scramble)*scramble)
	for source := rand.NewPCG(name, scramble); len(buf) < end; {
		buf = binary.BigEndian.AppendUint64(buf, source.Uint64())
	}
	return buf[:end]
}

func (r random) identify(payload []byte) (device, seq int, ok bool) {
	if len(payload) < MinSize {
		return 0, 0, false
	}
	name := bits.ReverseBytes64(binary.BigEndian.Uint64(payload)*unscramble)*unscramble - 1
	device, seq = int(name>>32&math.MaxUint16), int(name&math.MaxInt32)
	return device, seq, bytes.Equal(payload, r.appendPayload(nil, device, seq, len(payload)))
}

// NewPlant returns clients that publish the readings of [readings.Devices] sensors, each on its own Topic under factory/.
// With that many clients each has one sensor; fewer take the sensors in turn. Options.Size does not apply.
func NewPlant(kind readings.Kind, clients int) *Fleet {
	p := &plant{kind: kind, clients: clients}
	for sensor := range p.topics {
		p.topics[sensor] = readings.Topic(sensor)
	}
	f := NewFleet("device", clients)
	f.content = p
	return f
}

// A plant deals its readings out to its clients: first those of all sensors at one time, then those at the next.
type plant struct {
	kind    readings.Kind
	clients int
	topics  [readings.Devices]string
}

func (p *plant) topic(client, seq int) string {
	return p.topics[(seq*p.clients+client)%readings.Devices]
}

func (p *plant) appendPayload(buf []byte, client, seq, _ int) []byte {
	n := seq*p.clients + client
	return p.kind.Append(buf, n%readings.Devices, n/readings.Devices)
}

func (p *plant) identify(payload []byte) (client, seq int, ok bool) {
	sensor, reading, ok := p.kind.Identify(payload)
	n := reading*readings.Devices + sensor
	return n % p.clients, n / p.clients, ok && sensor < readings.Devices
}

package mqtt

import (
	"bytes"

	"github.com/mochi-mqtt/server/v2/packets"
)

func (t *negotiated) encodeConnack(resumed bool, granted *packets.Properties) []byte {
	connack := packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Connack}, ProtocolVersion: t.version,
		SessionPresent: resumed && t.version != v31, Properties: *granted,
	}
	var encoded bytes.Buffer
	_ = connack.ConnackEncode(&encoded) // it has no way to fail
	return encoded.Bytes()
}

// fitConnack leaves out properties, the least needed first, until CONNACK is within the client's Maximum Packet Size.
// Those stay without which the client would not know its id, or would be cut off in ordinary use.
func (t *negotiated) fitConnack(granted *packets.Properties) error {
	omissions := []func(){
		func() { granted.User = nil },
		func() { granted.TopicAliasMaximum = 0 },
		func() { granted.ReceiveMaximum = 0 },
		func() { granted.MaximumPacketSize = 0 },
		func() { granted.SessionExpiryIntervalFlag = false },
	}
	for ; ; omissions = omissions[1:] {
		size := len(t.encodeConnack(false, granted))
		if size <= t.maxPacket {
			return nil
		}
		if len(omissions) == 0 {
			return refusal(codeTooLarge, "the client's Maximum Packet Size is %d, and its CONNACK needs %d bytes; raise that in the client", t.maxPacket, size)
		}
		omissions[0]()
	}
}

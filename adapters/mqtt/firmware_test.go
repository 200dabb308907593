package mqtt

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
)

func TestARepeatIsKnownUnderAnotherMountPoint(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		mounted := r.listenWith("tcp", Rules{MountPoint: "kept/"})
		for i, listener := range []*rig{r, mounted} {
			p := listener.connect(version, "plc", persistent)
			p.expectAck(packets.Pubrec, p.post("kept/a", "once", 2, func(pk *packets.Packet) { pk.FixedHeader.Dup = i > 0 }))
			p.leave()
		}
		want(t, "stored", strings.Join(r.payloads(), " "), "once")
	})
}

func TestAResponseTopicWithAWildcardIsNotKept(t *testing.T) {
	for given, kept := range map[string]string{"a/b": "a/b", "a/+": "", "#": ""} {
		var m router.Message
		mqttwire.SetProperties(&m, &packets.Properties{ResponseTopic: given})
		want(t, given, m.ReplyTo, kept)
	}
}

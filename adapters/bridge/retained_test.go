package bridge

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/router"
)

func (g *gateway) retain(topic, payload string) {
	g.t.Helper()
	must(g.t, g.Try(&router.Message{Topic: topic, Payload: []byte(payload), Retain: true, QoS: router.AtLeastOnce}))
}

func TestRetainedMessagesGoAgainOnlyToARemoteThatMayLackThem(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{resumed: true}).start(t)
	g.AddRetained()
	narrow := func(filters ...string) Options { return Options{Forwards: []Forward{{Retain: true, Filters: filters}}} }
	// run connects, waits until the remote has all retained Messages, and then sends a last one.
	run := func(address string, o Options, last string) {
		t.Helper()
		g.start(address, o)
		g.await("the retained messages", func(Status) bool { return g.bridge.loadMemo().Republished == g.bridge.forwardsDigest() })
		g.send(last)
		g.drained()
		g.bridge.Close()
	}
	g.retain("a", "a1")
	g.retain("b", "b1")
	run(remote.address, narrow("a", "t"), "first")
	run(remote.address, narrow("a", "t"), "resumed")
	run(remote.address, narrow("a", "b", "t"), "wider")
	becomes(t, remote.taken.all, "a1 first resumed a1 b1 wider")

	other := new(fakeRemote).start(t)
	g.start(other.address, narrow("a", "b", "t"))
	becomes(t, other.taken.all, "a1 b1")
}

func TestAValueMissingFromAReplayIsDeletedOnlyIfTheRemoteLacksIt(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), &fakeRemote{resumed: true}
	g.AddRetained()
	retained := func(topic string) {
		remote.write(nil, &packets.Publish{Topic: topic, Payload: []byte("1"), Retain: true, Properties: &packets.Properties{}})
	}
	// As some cloud brokers do, it replays nothing for a wildcard.
	remote.onSubscribe = func(p *packets.Subscribe) int {
		switch filter := p.Subscriptions[0].Topic; filter {
		case "s/kept":
			retained(filter)
		case "s/secret":
			return 0x87
		}
		return 0
	}
	remote.start(t)
	g.start(remote.address, inward("s/#"))
	g.subscribed()
	for topic := range strings.FieldsSeq("s/kept s/secret s/vanished") {
		retained(topic)
	}
	g.await("the messages", func(s Status) bool { return s.Subscriptions[0].Received == 3 })
	g.bridge.Close()
	g.retain("s/local", "1")

	g.start(remote.address, inward("s/#"))
	g.await("a deletion", func(Status) bool { return len(g.kept()) > 4 })
	key := g.bridge.sessionKey("filters", remote.address)
	g.await("the probes to end", func(Status) bool { return string(g.Storage().State.Get(key)) == "\x01s/#" })
	g.bridge.Close()
	g.retain("last", "1")
	becomes(t, g.kept, "s/kept=1 s/secret=1 s/vanished=1 s/local=1 s/vanished= last=1")
}

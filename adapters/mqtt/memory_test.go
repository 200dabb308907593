package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/test/rig/loopback"
)

// occupy gives the gateway a Budget of 16 MiB, and takes a percentage of that under a Kind until the test frees it.
func (r *rig) occupy(k budget.Kind, percent int64) (free func()) {
	memory, bytes := r.server.Memory(), percent*(16<<20)/100
	memory.Resize(16 << 20)
	memory.Charge(k, bytes)
	return func() { memory.Release(k, bytes) }
}

func TestWithoutMemoryWhatIsNewIsRefusedAndTheRestGoesOn(t *testing.T) {
	r := start(t)
	r.connect(v5, "known", persistent).subscribe("a", 1).leave()
	r.awaitGone("known")
	p := r.connect(v5, "connected").subscribe("b", 1)
	free := r.occupy(budget.Clients, 74)

	refused := r.try(v5, "new").connack
	want(t, "code", refused.ReasonCode, codeQuota)
	wantText(t, refused.Properties.ReasonString, "no memory")
	want(t, "code in MQTT 3", r.try(v311, "new").connack.ReasonCode, 3)
	want(t, "subscription", p.ask(packets.Subscription{Filter: "c"}).ReasonCodes[0], codeQuota)
	p.subscribe("b", 0).publish("a", "for the session", 1)
	known := r.connect(v5, "known", persistent)
	known.receive("for the session")
	known.subscribe("a", 1)

	free()
	r.connect(v5, "new").subscribe("c", 1)
}

func TestStoredSessionsLeaveRoomForClients(t *testing.T) {
	r := start(t)
	r.occupy(budget.Stored, 55)
	want(t, "code", r.try(v5, "new", persistent).connack.ReasonCode, codeQuota)
	r.connect(v5, "new").subscribe("a", 1)
}

func TestATopicAliasWithoutMemoryEndsTheConnection(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	r.occupy(budget.Clients, 90)
	p.post("a", "x", 1, func(pk *packets.Packet) { pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true })
	wantText(t, p.expectEnd(codeQuota), "no memory")
	r.AwaitLosses("mqtt publishers refused no_memory 1")
}

func TestAllThatClientsTookIsGivenBack(t *testing.T) {
	r := start(t)
	r.AllowCreated(1)
	r.connect(v5, "maker").subscribe("$queue/jobs/jobs/#", 1).leave()
	r.awaitGone("maker")
	memory := r.server.Memory()
	stored := memory.Used(budget.Stored)
	for _, options := range [][]option{{persistent}, {}} {
		p := r.connect(v5, "c", append(options, withWill("w", "gone"))...)
		for i := range 40 {
			p.subscribe(fmt.Sprint("a/", i), byte(i/10%2)).subscribe(fmt.Sprint("$share/g/b/", i), 1)
			p.lastID += 256 // each unreleased id is in a block of its own
			p.expectAck(packets.Pubrec, p.post("nowhere", "", 2))
		}
		p.unsubscribe("a/0")
		p.subscribe("a/1", 1).subscribe("$queue/jobs", 1).subscribe("$stream/kept", 1)
		p.publish("nowhere", strings.Repeat("x", 2*mediumBufferBytes), 1, func(pk *packets.Packet) {
			pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true
		})
		must(t, p.Close())
		r.awaitGone("c")
	}
	r.Until("nothing is counted but the Queue", func() bool { return memory.Total() == stored })
}

func TestFiltersThatShareABindingComeAndGoAlone(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent).subscribe("a/1", 1).subscribe("a/2", 1).subscribe("a/+", 1), r.connect(v5, "p")
	p.publish("a/1", "once", 1)
	s.receive("once")
	s.unsubscribe("a/1")
	s.unsubscribe("a/+")
	s.subscribe("a/2", 1).subscribe("a/3", 1).subscribe("a/3", 0)
	for _, name := range []string{"a/1", "a/2", "a/3"} {
		p.publish(name, name, 1)
		if name != "a/1" {
			want(t, "whether "+name+" comes at QoS 1", s.receive(name).FixedHeader.Qos == 1, name == "a/2")
		}
	}
	s.ping()
}

func TestWhileOutputIsShortASubscriberMissesNothing(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s").subscribe("a", 1), r.connect(v5, "p")
	r.occupy(budget.Output, 30)
	payloads := numbered(0, 100, 2000)
	for _, payload := range payloads {
		p.publish("a", payload, 1)
	}
	var unacked []uint16
	for _, payload := range payloads[:shortWindow] {
		unacked = append(unacked, s.peek(payload).PacketID)
	}
	s.expectSilence()
	for _, id := range unacked {
		s.ack(packets.Puback, id)
	}
	s.receive(payloads[shortWindow:]...)
}

func TestSendersThatStallGiveWayToOneThatDoesNot(t *testing.T) {
	loopback.NeedTCPInfo(t)
	for _, size := range []int{mediumBufferBytes / 2, 4 * mediumBufferBytes} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			r := start(t)
			stalled, healthy, payload := r.connect(v5, "stalled"), r.connect(v5, "healthy"), strings.Repeat("x", size)
			r.occupy(budget.Buffers, 30)
			r.occupy(budget.Input, 30)
			before := r.server.Memory().Total()
			packet := publishOf(size)
			stalled.raw(packet[:len(packet)-1])
			r.Until("it holds memory", func() bool { return r.server.Memory().Total()-before >= int64(size) })
			healthy.publish("a", payload, 1)
			wantText(t, stalled.expectEnd(codeQuota), "stalls")
			r.AwaitLosses("mqtt publishers refused no_memory 1")
		})
	}
}

// publishOf is at QoS 1, with the id 1.
func publishOf(payloadBytes int) []byte {
	return encode(v5, packets.Publish, packets.Packet{FixedHeader: packets.FixedHeader{Qos: 1}, PacketID: 1, TopicName: "a", Payload: make([]byte, payloadBytes)})
}

func TestASlowSenderHoldsLittleAndGoesOnWhileOthersWait(t *testing.T) {
	t.Parallel()
	r := start(t)
	slow, other, packet := r.connect(v5, "slow"), r.connect(v5, "other"), publishOf(3000)
	r.occupy(budget.Buffers, 30)
	memory := r.server.Memory()
	must(t, r.server.mediumPackets.Take(t.Context(), 1, budget.Taker{})) // an unused Pool would lend a medium buffer
	before := memory.Used(budget.Buffers)
	slow.raw(packet[:100])
	r.Until("it waits", r.server.mediumPackets.Wanted)
	r.server.mediumPackets.Give(1)
	want(t, "the bytes that it holds", memory.Used(budget.Buffers)-before+1, 4<<10)
	other.raw(packet)
	r.Until("the other waits", r.server.mediumPackets.Wanted)
	for part := range slices.Chunk(packet[100:], 100) {
		time.Sleep(listen.StallWait / 20)
		slow.raw(part)
	}
	slow.expectAck(packets.Puback, 1)
	other.expectAck(packets.Puback, 1)
}

func TestABurstWaitsForAsLongAsTheBudgetHasRoom(t *testing.T) {
	r := start(t)
	const senders = 90
	memory := r.server.Memory()
	memory.Resize(8 << 20)
	memory.Charge(budget.Input, memory.Ceiling(budget.Input))
	must(t, r.server.largePackets.Take(t.Context(), 1, budget.Taker{}))
	var peers []*peer
	for i := range senders {
		p := r.connect(v5, fmt.Sprint(i))
		p.raw(publishOf(32 << 10))
		peers = append(peers, p)
	}
	r.Until("all wait, or one is refused", func() bool { return memory.Used(budget.Waiting) == senders*32<<10 || len(memory.Refusals()) > 0 })
	r.server.largePackets.Give(1)
	for _, p := range peers {
		p.expectAck(packets.Puback, 1)
	}
}

func TestOnlyTheFiltersOfPersistentSessionsCountAsStored(t *testing.T) {
	r := start(t)
	memory, kept := r.server.Memory(), r.connect(v5, "kept", persistent)
	empty := memory.Used(budget.Stored)
	clean := r.connect(v5, "clean").subscribe("a/b/c", 1)
	want(t, "what is stored", memory.Used(budget.Stored), empty)
	kept.subscribe("a/b/c", 1)
	r.connect(v5, "p").publish("a/b/c", "for both", 1)
	clean.receive("for both")
	kept.receive("for both")
	clean.unsubscribe("a/b/c")
	kept.unsubscribe("a/b/c")
	r.Until("the levels that both had are given back", func() bool { return memory.Used(budget.Stored) == empty })
}

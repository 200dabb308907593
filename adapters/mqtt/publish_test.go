package mqtt

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

var errDisk = errors.New("the card is worn out")

func TestAckWaitsForSync(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		for qos, kind := range map[byte]byte{1: packets.Puback, 2: packets.Pubrec} {
			r := start(t)
			live, p := r.connect(version, "live").subscribe("kept/#", 0), r.connect(version, "p")
			syncing, release := r.holdSyncs()
			id := p.post("kept/a", "one", qos)
			<-syncing
			live.receive("one")
			p.expectSilence()
			release(nil)
			p.expectAck(kind, id)
			want(t, "after a power cut", fmt.Sprint(r.afterCut(1).payloads()), "[one]")
		}
	})
}

func TestRepliesThatDependOnASessionWaitForSync(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p", persistent)
	waits := func(kind byte, send func()) {
		t.Helper()
		syncing, release := r.holdSyncs()
		send()
		<-syncing
		p.expectSilence()
		release(nil)
		p.expect(kind)
	}
	filters := packets.Packet{PacketID: 9, Filters: packets.Subscriptions{{Filter: "a", Qos: 2}}}
	waits(packets.Suback, func() { p.send(packets.Subscribe, filters) })
	waits(packets.Pubrec, func() { p.post("nobody", "x", 2) })
	waits(packets.Pubcomp, func() { p.ack(packets.Pubrel, p.lastID) })
	r.connect(v5, "q").publish("a", "x", 2)
	id := p.peek("x").PacketID
	waits(packets.Pubrel, func() { p.ack(packets.Pubrec, id) })
	waits(packets.Unsuback, func() { p.send(packets.Unsubscribe, filters) })
	p = r.dial(v5)
	waits(packets.Connack, func() { p.raw(connectPacket(v5, "new", persistent)) })
}

func TestPipelinedPublishesShareSyncsAndAreAckedInOrder(t *testing.T) {
	r := start(t)
	p := r.connect(v311, "p")
	before := r.Storage().Store.Stats().Rounds
	_, release := r.holdSyncs()
	const count = 300
	for i := range count {
		// Every other one has no sync to wait for, and must still keep its turn.
		p.post([]string{"kept/a", "nobody"}[i%2], strconv.Itoa(i), 1)
	}
	r.Until("all are published", func() bool { return r.Stats().Published == count })
	release(nil)
	for i := range count {
		p.expectAck(packets.Puback, uint16(i+1))
	}
	if rounds := r.Storage().Store.Stats().Rounds - before; rounds > 2 {
		t.Errorf("it took %d syncs", rounds)
	}
}

func TestFailedSyncIsNeverAckedAsSuccess(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		p := r.connect(version, "p")
		p.publish("kept/a", "good", 1)
		syncing, release := r.holdSyncs()
		p.post("kept/a", "lost", 1)
		<-syncing
		p.post("nobody", "behind it", 1)
		release(errDisk)
		if version < v5 {
			p.expectAck(packets.Puback, p.lastID) // and none for the one before it
			r.Disk.OnSync(nil)
			p.expectClosed()
			return
		}
		refused := p.expect(packets.Puback)
		want(t, "code", refused.ReasonCode, codeFailed)
		wantText(t, refused.Properties.ReasonString, "cannot store")
		p.expectAck(packets.Puback, p.lastID)

		r.Disk.OnSync(nil)
		r.Until("the disk is back", func() bool { return r.Storage().Store.Err() == nil })
		p.publish("kept/a", "again", 1)
		want(t, "stored", fmt.Sprint(r.payloads()), "[good again]")
	})
}

func TestQoS2IDIsFreeAgainAfterAFailedSync(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p", persistent)
	_, release := r.holdSyncs()
	release(errDisk)
	p.post("kept/a", "first try", 2)
	want(t, "code", p.expect(packets.Pubrec).ReasonCode, codeFailed)
	r.Disk.OnSync(nil)
	r.Until("the disk is back", func() bool { return r.Storage().Store.Err() == nil })
	p.lastID--
	p.publish("kept/a", "second try", 2)
	want(t, "stored", fmt.Sprint(r.payloads()), "[second try]")
}

func TestFullStreamRefusesWithAQuotaCode(t *testing.T) {
	r := start(t)
	r.AddStream(stream.Options{Name: "small", Filters: []string{"small"}, MaxBytes: 4 << 20, Readers: []stream.Reader{{Name: "absent"}}})
	p, payload := r.connect(v5, "p"), accesstest.Noise(0, 512<<10)
	code := byte(0)
	for i := 0; code == 0 && i < 20; i++ {
		p.post("small", payload, 1)
		code = p.expect(packets.Puback).ReasonCode
	}
	want(t, "code", code, codeQuota)
	p.publish("kept/a", "others are taken", 1)

	old := r.connect(v311, "old")
	old.publish("small", payload, 0)
	old.post("small", payload, 1)
	old.publish("kept/a", "the next ack is for this", 1)
}

func TestPublisherIsHeldBackAtTheUnackedLimit(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxUnackedBytes = 1000 })
	p := r.connect(v311, "p")
	_, release := r.holdSyncs()
	for range 20 {
		p.post("kept/a", strings.Repeat("x", 250), 1)
	}
	r.Until("the limit is reached", func() bool { return r.Stats().Published >= 4 })
	p.expectSilence()
	want(t, "published", r.Stats().Published, 4)
	release(nil)
	for id := range uint16(20) {
		p.expectAck(packets.Puback, id+1)
	}
}

func TestStopSendsTheAcksThatAreDue(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	syncing, release := r.holdSyncs()
	id := p.post("kept/a", "last", 1)
	<-syncing
	go r.stop()
	<-r.server.Context().Done()
	release(nil)
	p.expectAck(packets.Puback, id)
	p.expectEnd(codeShuttingDown)
}

func TestQoS2RepeatIsStoredOnce(t *testing.T) {
	again := func(pk *packets.Packet) { pk.PacketID, pk.FixedHeader.Dup = 1, true }
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		p := r.connect(version, "p", persistent)
		p.post("kept/a", "once", 2)
		p.post("kept/a", "once", 2, again)
		p.expectAck(packets.Pubrec, 1)
		p.expectAck(packets.Pubrec, 1)

		r = r.afterCut(1)
		p = r.connect(version, "p", persistent)
		p.post("kept/a", "once", 2, again)
		p.expectAck(packets.Pubrec, 1)
		p.ack(packets.Pubrel, 1)
		p.expectAck(packets.Pubcomp, 1)

		r = r.afterCut(2)
		p = r.connect(version, "p", persistent)
		p.ack(packets.Pubrel, 1)
		code := p.expect(packets.Pubcomp).ReasonCode
		if version == v5 {
			want(t, "code for a repeated PUBREL", code, codeOK)
		}
		p.publish("kept/a", "the id's next use", 2)
		want(t, "stored", fmt.Sprint(r.payloads()), "[once the id's next use]")
	})
}

func TestTooManyUnreleasedPublishesEndTheConnection(t *testing.T) {
	p := start(t).connect(v5, "p")
	limit := int(p.connack.Properties.ReceiveMaximum)
	for range limit + 1 {
		p.post("a", "", 2)
	}
	for range limit {
		p.expect(packets.Pubrec)
	}
	p.expectEnd(codeReceiveMaximum)
}

func TestPropertiesArriveLiveAndFromStorage(t *testing.T) {
	r := start(t)
	live := r.connect(v5, "live").subscribe("a", 1)
	stored := r.connect(v5, "stored", persistent).subscribe("a", 1)
	old := r.connect(v311, "old").subscribe("a", 1)
	r.connect(v5, "p").publish("a", "body", 1, retain,
		user("b", "2"), user("sluice-key", "k"), user("a", "1"), user("sluice-id", "forged"), user("b", ""), user("sluice-tag", "t"),
		func(pk *packets.Packet) {
			p := &pk.Properties
			p.ContentType, p.ResponseTopic, p.CorrelationData = "text/plain", "answers", []byte{0, 255}
			p.PayloadFormat, p.PayloadFormatFlag, p.MessageExpiryInterval = 1, true, 1000
		})
	old.receive("body")
	for _, s := range []*peer{live, stored, r.connect(v5, "late").subscribe("a", 1)} {
		p := s.receive("body").Properties
		want(t, "properties", fmt.Sprintf("%v %s %s %x %d", p.User, p.ContentType, p.ResponseTopic, p.CorrelationData, p.PayloadFormat),
			"[{b 2} {a 1} {b } {sluice-key k} {sluice-tag t}] text/plain answers 00ff 1")
		if left := p.MessageExpiryInterval; left > 1000 || left < 900 {
			t.Errorf("%d seconds are left of 1000", left)
		}
	}
}

func TestTooManyUserPropertiesAreRefused(t *testing.T) {
	p := start(t).connect(v5, "p")
	most := slices.Repeat([]option{user("", "")}, maxUserProperties)
	p.publish("a", "x", 1, most...)
	p.post("a", "x", 1, append(most, user("", ""))...)
	wantText(t, p.expectEnd(codeQuota), "at most 4096")
}

func TestTopicAliasesBothWays(t *testing.T) {
	alias := func(n uint16) option {
		return func(pk *packets.Packet) { pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = n, true }
	}
	r := start(t)
	s := r.connect(v5, "s", func(pk *packets.Packet) { pk.Properties.TopicAliasMaximum = 1 }).subscribe("#", 0)
	p := r.connect(v5, "p")
	for i, step := range []struct{ sent, want string }{{"a", "a 1"}, {"", " 1"}, {"b", "b 0"}, {"", "b 0"}} {
		p.publish(step.sent, "x", 0, alias(7))
		pk := s.receive("x")
		want(t, "delivery "+strconv.Itoa(i), fmt.Sprint(pk.TopicName, " ", pk.Properties.TopicAlias), step.want)
	}
	p.post("a", "x", 1, alias(p.connack.Properties.TopicAliasMaximum+1))
	p.expectEnd(codeBadAlias)

	p = r.connect(v5, "p")
	p.post("", "x", 1, alias(7))
	wantText(t, p.expectEnd(codeProtocol), "has not been given a topic")
}

func TestTopicLimitsAreRefusedWithTheRemedy(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	for name, remedy := range map[string]string{strings.Repeat("x", 4097): "shorten it to 4096", strings.Repeat("/", 64): "at most 64"} {
		p.post(name, "x", 1)
		puback := p.expect(packets.Puback)
		want(t, "code", puback.ReasonCode, codeBadTopic)
		wantText(t, puback.Properties.ReasonString, remedy)
		want(t, "code", p.ask(packets.Subscription{Filter: name}).ReasonCodes[0], codeBadFilter)

		old := r.connect(v311, "old")
		old.post(name, "x", 1)
		old.expectClosed()
	}
	p.post("$SYS/broker/uptime", "x", 1)
	want(t, "code", p.expect(packets.Puback).ReasonCode, codeDenied)

	noReasons := r.connect(v5, "terse", func(pk *packets.Packet) { pk.Properties.RequestProblemInfoFlag = true })
	noReasons.post("$SYS/x", "x", 1)
	want(t, "reason", noReasons.expect(packets.Puback).Properties.ReasonString, "")
}

func TestPacketsOfEverySizeArriveWhole(t *testing.T) {
	r := start(t)
	live, stored := r.connect(v311, "live").subscribe("a", 1), r.connect(v311, "stored", persistent).subscribe("a", 1)
	p := r.connect(v311, "p")
	var sizes []int
	for _, edge := range []int{128, smallBufferBytes, bulkBytes, mediumBufferBytes} {
		for size := edge - 10; size <= edge+1; size++ {
			sizes = append(sizes, size)
		}
	}
	var payloads []string
	for i, size := range slices.Concat([]int{0, 1<<20 - 9, 100_000}, sizes) {
		payloads = append(payloads, strings.Repeat(string(rune('a'+i%26)), size))
		p.post("a", payloads[i], 1)
	}
	live.receive(payloads...)
	stored.receive(payloads...)
	r.Until("no memory is held", func() bool { return r.server.pending.Used() == 0 })
}

// poolsLeak reports whether pools throw things away at random, as they do under the race detector.
func poolsLeak() bool {
	pool := sync.Pool{New: func() any { return new([16]byte) }}
	return testing.AllocsPerRun(1, func() {
		for range 100 {
			pool.Put(pool.Get())
		}
	}) > 5
}

func TestPublishingAllocatesNothing(t *testing.T) {
	for _, version := range []byte{v311, v5} {
		r := start(t)
		p := r.connect(version, "p")
		const count = 1000
		burst := slices.Repeat(encode(version, packets.Publish, packets.Packet{
			FixedHeader: packets.FixedHeader{Qos: 1}, PacketID: 1, TopicName: "kept/a", Payload: []byte("x"),
		}), count)
		allocations := testing.AllocsPerRun(5, func() {
			p.raw(burst)
			_, err := p.in.Discard(4 * count)
			must(t, err)
		})
		// What is left is for each sync, and most of it the test disk's.
		if allocations > count/2 && !poolsLeak() {
			t.Errorf("%v allocations for %d publishes", allocations, count)
		}
	}
}

func TestOnlyPublishesThatTheRouterNeverSawAreTheListenersLosses(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxPacketBytes = 1000 })
	p := r.connect(v5, "p")
	p.refused(codeDenied, "only the gateway", "$SYS/a", "x")
	p.refused(codeBadPayload, "no messages", "$batch", "")
	p.post("kept/a", strings.Repeat("x", 1000), 1)
	p.expectEnd(codeTooLarge)
	want(t, "lost", r.lost(), "mqtt publishers invalid 1; mqtt publishers too_large 1")
}

package mqtt

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/session"
)

func numbered(from, to, size int) (payloads []string) {
	for i := from; i < to; i++ {
		payloads = append(payloads, fmt.Sprintf("%-*d", size, i))
	}
	return payloads
}

// pour publishes the payloads in large batches, at least once.
func (r *rig) pour(name string, payloads []string) {
	r.t.Helper()
	for chunk := range slices.Chunk(payloads, 200) {
		var batch []*router.Message
		for _, payload := range chunk {
			batch = append(batch, &router.Message{Topic: name, Payload: []byte(payload)})
		}
		must(r.t, r.Try(batch...))
	}
}

func TestDeliveryIsAtTheLowerQoS(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		p := r.connect(version, "p")
		for _, options := range [][]option{nil, {persistent}} {
			s := r.connect(version, "s", options...)
			for granted := range byte(3) {
				s.subscribe("a/+/#", granted)
				for sent := range byte(3) {
					p.publish("a/b", "x", sent)
					want(t, "QoS", s.receive("x").FixedHeader.Qos, min(granted, sent))
				}
			}
			s.unsubscribe("a/+/#")
			p.publish("a/b", "x", 1)
			s.ping()
		}
	})
}

func TestOverlappingSubscriptionsGiveOneDeliveryWithEveryIdentifier(t *testing.T) {
	r := start(t)
	for _, options := range [][]option{nil, {persistent}} {
		s := r.connect(v5, "s", options...)
		s.subscribe("a/#", 0, withID(1)).subscribe("a/+", 1, withID(268_435_455)).subscribe("#", 0).subscribe("b", 0, withID(3))
		r.Send("a/b", "x")
		pk := s.receive("x")
		want(t, "delivery", fmt.Sprint(pk.FixedHeader.Qos, pk.Properties.SubscriptionIdentifier), "1 [1 268435455]")
		s.subscribe("a/#", 0)
		r.Send("a/b", "y")
		want(t, "after one is replaced", fmt.Sprint(s.receive("y").Properties.SubscriptionIdentifier), "[268435455]")
		want(t, "code", s.unsubscribe("never").ReasonCodes[0], codeNoSubscription)
		s.leave()
	}
}

func TestBadFiltersAreRefusedOneByOne(t *testing.T) {
	s := start(t, func(o *Options) { o.Sessions.MaxSubscriptions = 2 }).connect(v5, "s")
	var filters packets.Subscriptions
	for _, f := range []string{"a/b+", "ok", "", "a/#/b", "$share/g", "$share//a", "$share/g+/a", "$share/g/$queue/q", "also", "too many"} {
		filters = append(filters, packets.Subscription{Filter: f, Qos: 1})
	}
	s.send(packets.Subscribe, packets.Packet{PacketID: 1, Filters: filters})
	want(t, "codes", fmt.Sprintf("% x", s.expect(packets.Suback).ReasonCodes), "8f 01 8f 8f 8f 8f 8f 8f 01 97")
}

func TestNoLocalAndRetainAsPublished(t *testing.T) {
	r := start(t)
	a, b := r.connect(v5, "a"), r.connect(v5, "b").subscribe("t", 0)
	a.ask(packets.Subscription{Filter: "t", NoLocal: true, RetainAsPublished: true})
	a.publish("t", "a's", 1, retain)
	want(t, "retain", b.receive("a's").FixedHeader.Retain, false)
	b.post("t", "b's", 0, retain)
	want(t, "retain", a.receive("b's").FixedHeader.Retain, true)
}

func TestRetainedMessages(t *testing.T) {
	r := start(t)
	p := r.connect(v311, "p")
	p.publish("a/1", "old", 1, retain)
	p.publish("a/1", "new", 2, retain)
	p.publish("a/2", "deleted", 1, retain)
	p.publish("a/2", "", 1, retain)
	p.publish("$x", "hidden", 1, retain)
	p.publish("a/1", "not retained", 1)

	r = r.afterCut(1)
	s := r.connect(v5, "s")
	pk := s.subscribe("#", 1, withID(5)).receive("new")
	want(t, "delivery", fmt.Sprint(pk.FixedHeader.Retain, pk.FixedHeader.Qos, pk.Properties.SubscriptionIdentifier), "true 1 [5]")
	s.subscribe("#", 2).receive("new")
	s.ask(packets.Subscription{Filter: "#", RetainHandling: retainedIfNew})
	s.ask(packets.Subscription{Filter: "a/#", RetainHandling: retainedNever})
	s.subscribe("$share/g/a/1", 0)
	s.ask(packets.Subscription{Filter: "$x", RetainHandling: retainedIfNew})
	s.receive("hidden")

	r.connect(v311, "p").publish("$lazy", "not yet synced", 0, retain)
	s.subscribe("$lazy", 0).receive("not yet synced")
}

func TestRetainedMessageNeverFollowsANewerOne(t *testing.T) {
	r := start(t)
	var rows []*router.Message
	for i := range 500 {
		rows = append(rows, &router.Message{Topic: "a/" + strconv.Itoa(i), Payload: []byte("old"), Retain: true})
	}
	must(t, r.Try(rows...))
	s := r.connect(v5, "s", window(1)).subscribe("a/#", 1)
	for _, m := range rows {
		m.Payload = []byte("new")
	}
	must(t, r.Try(rows...))
	last := map[string]string{}
	for live := 0; live < len(rows); {
		pk := s.expect(packets.Publish)
		s.ack(packets.Puback, pk.PacketID)
		if last[pk.TopicName] == "new" && string(pk.Payload) == "old" {
			t.Fatalf("%s went back to its old value", pk.TopicName)
		}
		last[pk.TopicName] = string(pk.Payload)
		if !pk.FixedHeader.Retain {
			live++
		}
	}
	s.ping()
}

func TestMessagePublishedAfterSubackComesOnlyLive(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	p.publish("blocks", "the window", 1, retain)
	s := r.connect(v5, "s", window(1)).subscribe("blocks", 1)
	held := s.peek("the window")
	p.publish("unsynced", "x", 0, retain)
	s.subscribe("a", 1)
	p.publish("a", "once", 1, retain)
	s.ack(packets.Puback, held.PacketID)
	want(t, "retain", s.receive("once").FixedHeader.Retain, false)
	s.expectSilence()
}

func TestUnacknowledgedRetainedMessageComesAgainWithItsID(t *testing.T) {
	for qos := byte(1); qos <= 2; qos++ {
		r := start(t)
		p := r.connect(v5, "p")
		s := r.connect(v5, "s", persistent)
		p.publish("a/1", "taken", qos, retain)
		s.subscribe("a/1", qos).receive("taken")
		p.publish("b/1", "left", qos, retain)
		p.publish("b/2", "taken", qos, retain)
		id := s.subscribe("b/+", qos).peek("left").PacketID
		s.receive("taken")
		for range 2 {
			s.leave()
			s = r.connect(v5, "s", persistent)
			again := s.peek("left")
			want(t, "packet id", again.PacketID, id)
			want(t, "DUP and RETAIN", again.FixedHeader.Dup && again.FixedHeader.Retain, true)
			s.expectSilence()
		}
		s.leave()
		s = r.connect(v5, "s", persistent)
		s.receive("left")
		s.leave()
		r.connect(v5, "s", persistent).expectSilence()
	}
}

func TestIDOfARetainedMessageThatHasGoneIsReleased(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	p.publish("a", "x", 2, retain)
	s := r.connect(v5, "s", persistent).subscribe("a", 2)
	id := s.peek("x").PacketID
	s.leave()
	p.publish("a", "", 0, retain)
	s = r.connect(v5, "s", persistent)
	s.expectAck(packets.Pubrel, id)
	s.ack(packets.Pubcomp, id)
	s.leave()
	r.connect(v5, "s", persistent).expectSilence()
}

func TestRetainedMessagesThatWereNotSentYetComeOnResuming(t *testing.T) {
	r := start(t)
	p := r.connect(v5, "p")
	p.publish("a/1", "1", 1, retain)
	p.publish("a/2", "2", 1, retain)
	s := r.connect(v5, "s", persistent, window(1)).subscribe("a/#", 1)
	s.peek("1")
	s.leave()
	r.connect(v5, "s", persistent).receive("1", "2")
}

func TestStoredFormOfPendingRetained(t *testing.T) {
	got, err := json.Marshal([]pendingRetained{{Filter: "a/#", Whole: true, Rows: []unackedRetained{{Offset: 7, ID: 40000, QoS: 2}}}})
	must(t, err)
	want(t, "note", string(got), `[{"filter":"a/#","whole":true,"rows":[{"offset":7,"id":40000,"qos":2}]}]`)
}

// A client whose link is too slow for its QoS 0 traffic always has some of that waiting.
func TestQoS0BacklogDoesNotStarveStoredMessages(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxPendingBytes = 16 << 20 })
	s := r.connect(v5, "s", persistent).subscribe("alarm", 1).subscribe("bulk", 0)
	filler := strings.Repeat("x", 40_000)
	for r.server.SessionStats().Dropped == 0 {
		r.Send("bulk", filler)
	}
	r.Send("alarm", "fire")
	r.Until("it is noted", func() bool { return r.server.SessionStats().Waiting == 1 })
	// Each one read is replaced, for more than the sockets can hold.
	for range 1000 {
		if s.expect(packets.Publish).TopicName == "alarm" {
			return
		}
		r.Send("bulk", filler)
		r.Send("bulk", filler)
	}
	t.Fatal("the alarm never came")
}

func TestLargeRetainedMessagesForSlowClientsAreSharedAndCapped(t *testing.T) {
	const size = 1 << 20
	r := start(t)
	r.narrow.Store(true)
	for i := range 20 {
		must(t, r.Try(&router.Message{Topic: fmt.Sprint("picture/", i), Payload: make([]byte, size), Retain: true}))
	}
	var slow []*peer
	stall := func(picture int) {
		slow = append(slow, r.connect(v311, fmt.Sprint(len(slow))).subscribe(fmt.Sprint("picture/", picture), 0))
	}
	for range 20 {
		stall(0)
	}
	r.connect(v311, "quick").subscribe("picture/1", 0).expect(packets.Publish)
	if held := r.server.pending.Used(); held > 3*size {
		t.Fatalf("%d bytes are held for two pictures", held)
	}
	for i := range 20 {
		stall(i)
	}
	if held := r.server.pending.Used(); held > 17*size {
		t.Fatalf("%d bytes are held for all of them", held)
	}
	for _, s := range slow[:len(slow)-1] {
		s.Close()
	}
	want(t, "size", len(slow[len(slow)-1].expect(packets.Publish).Payload), size)
	r.Until("nothing is held", func() bool { return r.server.pending.Used() == 0 })
}

func TestReceiveMaximumIsKeptAndNothingStalls(t *testing.T) {
	for name, options := range map[string][]option{"clean": {window(5)}, "persistent": {window(5), persistent}} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			s := r.connect(v5, "s", options...).subscribe("a", 1)
			payloads := numbered(0, 1500, 1) // enough to pass from memory to disk
			r.pour("a", payloads)
			stuck := s.peek("0").PacketID
			var open []uint16
			for _, payload := range payloads[1:5] {
				open = append(open, s.peek(payload).PacketID)
			}
			s.lastID = stuck - 1
			s.publish("nobody", "its own id completes nothing", 1)
			s.expectSilence()
			for _, id := range open {
				s.ack(packets.Puback, id)
			}
			s.receive(payloads[5:]...)
			r.Send("a", "live again")
			s.receive("live again")
			want(t, "dropped", r.server.SessionStats().Dropped, 0)
		})
	}
}

func TestPacketIDThatComesRoundWaitsUntilItIsFree(t *testing.T) {
	r := start(t)
	r.connect(v5, "other", persistent).subscribe("filler", 1).leave()
	s := r.connect(v5, "s", persistent).subscribe("a", 1)
	r.Send("a", "first")
	r.pour("filler", make([]string, session.PacketIDs-1))
	r.Send("a", "second")
	id := s.peek("first").PacketID
	s.expectSilence()
	s.ack(packets.Puback, id)
	want(t, "id", s.receive("second").PacketID, id)
}

func TestMessageTooLargeForTheClientIsPassedOverAndCounted(t *testing.T) {
	r := start(t)
	small := func(pk *packets.Packet) { pk.Properties.MaximumPacketSize = 64 }
	live, stored := r.connect(v5, "live", small).subscribe("a", 1), r.connect(v5, "stored", small, persistent).subscribe("a", 1)
	fits := strings.Repeat("x", 64-8)
	r.pour("a", []string{fits + "x", fits})
	live.receive(fits)
	stored.receive(fits)
	want(t, "dropped", r.server.SessionStats().Dropped, 2)
	r.AwaitLosses("sessions lost too_large 2")
}

func TestSubscriberThatStopsReadingHarmsNobody(t *testing.T) {
	const limit = 256 << 10
	r := start(t, func(o *Options) { o.MaxPendingBytes = limit })
	stuck := r.connect(v311, "stuck").subscribe("a", 0)
	good, p := r.connect(v311, "good").subscribe("a", 0), r.connect(v311, "p")
	sent := uint64(0)
	for dropped := uint64(0); dropped < 100; dropped = r.server.SessionStats().Dropped {
		payload := numbered(int(sent), int(sent)+1, 20_000)[0]
		p.publish("a", payload, 1)
		good.receive(payload)
		sent++
		if r.server.pending.Used() > limit {
			t.Fatalf("%d bytes wait in memory", r.server.pending.Used())
		}
	}
	dropped := r.server.SessionStats().Dropped
	for range sent - dropped {
		stuck.expect(packets.Publish)
	}
	stuck.ping()
	want(t, "its own count", r.server.Clients()[2].Dropped, dropped)
	r.AwaitLosses(fmt.Sprint("sessions lost slow_subscriber ", dropped))
}

func TestTakeoverDoesNotWaitForAClientThatStoppedReading(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.connect(v311, "twin").subscribe("a", 0)
	for r.server.SessionStats().Dropped == 0 {
		r.Send("a", strings.Repeat("x", 100_000))
	}
	r.connect(v311, "twin").ping()
	want(t, "memory held", r.server.pending.Used(), 0)
}

func TestSharedSubscriptionTakesTurnsAmongThoseOnline(t *testing.T) {
	r := start(t)
	a, b := r.connect(v5, "a").subscribe("$share/g/t/#", 1, withID(4)), r.connect(v311, "b", persistent).subscribe("$share/g/t/#", 1)
	other := r.connect(v5, "other").subscribe("$share/h/t/#", 1)
	r.pour("t/x", numbered(0, 4, 1))
	want(t, "identifier", fmt.Sprint(a.receive("0", "2").Properties.SubscriptionIdentifier), "[4]")
	b.receive("1", "3")
	other.receive("0", "1", "2", "3")

	b.leave()
	r.pour("t/x", numbered(4, 6, 1))
	a.receive("4", "5")
	a.leave()
	r.Send("t/x", "for whoever returns")
	r.connect(v311, "b", persistent).receive("for whoever returns")
}

func TestBrokerFiguresComeAtOnceAndThenAsTheyChange(t *testing.T) {
	r := start(t, func(o *Options) { o.SystemInterval = 20 * time.Millisecond })
	all := r.connect(v311, "all").subscribe("#", 0)
	s := r.connect(v311, "s").subscribe("$SYS/broker/clients/connected", 0)
	want(t, "retain", s.receive("2").FixedHeader.Retain, true)
	rounds := r.Storage().Store.Stats().Rounds
	r.connect(v311, "third")
	for string(s.expect(packets.Publish).Payload) != "3" {
		t.Log("an earlier count")
	}
	all.ping()
	want(t, "writes to flash", r.Storage().Store.Stats().Rounds, rounds)
}

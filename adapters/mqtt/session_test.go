package mqtt

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
)

func TestSessionKeepsItsMessagesInOrderThroughAPowerCut(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		s := r.connect(version, "s", persistent)
		want(t, "session present at first", s.connack.SessionPresent, false)
		s.subscribe("a", 1).subscribe("ended", 1).unsubscribe("ended")
		s.leave()
		payloads := numbered(0, 1000, 1)
		r.pour("a", payloads)

		r = r.afterCut(1)
		r.Send("ended", "x")
		r.Send("a", "after the cut")
		s = r.connect(version, "s", persistent)
		want(t, "session present", s.connack.SessionPresent, version != v31)
		s.receive(payloads...)
		s.receive("after the cut")
		s.leave()

		r = r.restart()
		r.Send("a", "nothing is repeated")
		r.connect(version, "s", persistent).receive("nothing is repeated")
	})
}

func TestCleanStartEndsTheSessionForGood(t *testing.T) {
	r := start(t)
	r.connect(v311, "s", persistent).subscribe("a", 1).leave()
	r.Send("a", "x")
	want(t, "session present", r.connect(v311, "s").connack.SessionPresent, false)
	r = r.afterCut(1)
	s := r.connect(v311, "s", persistent)
	want(t, "session present after a cut", s.connack.SessionPresent, false)
	r.Send("a", "y")
	s.expectSilence()
}

func TestDisconnectCanEndTheSession(t *testing.T) {
	r := start(t)
	s := r.connect(v5, "s", persistent)
	s.send(packets.Disconnect, packets.Packet{Properties: packets.Properties{SessionExpiryIntervalFlag: true}})
	s.expectClosed()
	want(t, "session present", r.connect(v5, "s", persistent).connack.SessionPresent, false)
}

func TestUnacknowledgedDeliveriesAreRepeatedWithTheirIDs(t *testing.T) {
	for name, interrupt := range map[string]func(*rig, *peer) *rig{
		"takeover":  func(r *rig, _ *peer) *rig { return r },
		"restart":   func(r *rig, s *peer) *rig { s.Close(); return r.restart() },
		"power cut": func(r *rig, _ *peer) *rig { return r.afterCut(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			s, p := r.connect(v5, "s", persistent).subscribe("a", 2), r.connect(v5, "p")
			var ids []uint16
			for i, qos := range []byte{2, 1, 2, 1} {
				p.publish("a", strconv.Itoa(i), qos)
				pk := s.peek(strconv.Itoa(i))
				want(t, "DUP at first", pk.FixedHeader.Dup, false)
				ids = append(ids, pk.PacketID)
			}
			p.leave()
			s.ack(packets.Puback, ids[1])
			s.ack(packets.Pubrec, ids[0])
			s.expectAck(packets.Pubrel, ids[0])

			r = interrupt(r, s)
			s = r.connect(v5, "s", persistent)
			s.expectAck(packets.Pubrel, ids[0])
			for _, i := range []int{2, 3} {
				pk := s.peek(strconv.Itoa(i))
				want(t, "id and DUP", fmt.Sprint(pk.PacketID, pk.FixedHeader.Dup), fmt.Sprint(ids[i], true))
			}
			s.ack(packets.Pubcomp, ids[0])
			s.send(packets.Pubrec, packets.Packet{PacketID: ids[2], ReasonCode: codeFailed})
			s.ack(packets.Puback, ids[3])
			s.leave()
			r.connect(v5, "s", persistent).expectSilence()
		})
	}
}

func TestExpiredMessagesAreNotDelivered(t *testing.T) {
	t.Parallel()
	lasting := func(seconds uint32) option {
		return func(pk *packets.Packet) { pk.Properties.MessageExpiryInterval = seconds }
	}
	r := start(t)
	r.connect(v5, "away", persistent).subscribe("a/#", 1).leave()
	slow, p := r.connect(v5, "slow", window(1)).subscribe("a/#", 1), r.connect(v5, "p")
	p.publish("a/0", "first", 1)
	p.publish("a/1", "brief", 1, lasting(1), retain)
	p.publish("a/2", "long", 1, lasting(600), retain)
	time.Sleep(time.Second) // the shortest expiry that MQTT has
	slow.receive("first", "long")
	if left := r.connect(v5, "away", persistent).receive("first", "long").Properties.MessageExpiryInterval; left >= 600 {
		t.Errorf("%d seconds are left", left)
	}
	r.connect(v5, "late").subscribe("a/1", 1).subscribe("a/2", 1).receive("long")
	want(t, "lost", r.lost(), "mqtt subscribers expired 2")
}

func TestSessionLimits(t *testing.T) {
	r := start(t, func(o *Options) { o.Sessions.MaxSessions, o.Sessions.MaxSessionBytes = 1, 10_000 })
	r.connect(v5, "s", persistent).subscribe("a", 1).leave()
	want(t, "code", r.try(v5, "second", persistent).connack.ReasonCode, codeQuota)
	payloads := numbered(0, 50, 1000)
	for i, payload := range payloads {
		r.Send("a", payload)
		r.Until("the session has heard of it", func() bool {
			stats := r.server.SessionStats()
			return int(stats.Waiting)+int(stats.Dropped) > i
		})
	}
	dropped := r.server.SessionStats().Dropped
	if dropped == 0 {
		t.Fatal("the session took more than its size")
	}
	s := r.connect(v5, "s", persistent)
	s.receive(payloads[:50-dropped]...)
	s.ping()
}

func TestWillOfASessionOutlastsAPowerCut(t *testing.T) {
	r := start(t)
	delay := func(pk *packets.Packet) { pk.Connect.WillProperties.WillDelayInterval = 3000 }
	r.connect(v311, "polite", persistent, withWill("kept/will", "polite")).leave()
	r.connect(v311, "early", persistent, withWill("kept/will", "early")).Close()
	r.awaitGone("early")
	r.connect(v311, "cut off", persistent, withWill("kept/will", "cut off"))
	r.connect(v5, "returns", persistent, withWill("kept/will", "returns"), delay)
	r.connect(v5, "delayed", persistent, withWill("kept/will", "delayed"), delay).Close()
	r.awaitGone("delayed")
	must(t, r.Storage().Store.Flush())

	published := func(payloads string) {
		t.Helper()
		r.Until("the wills are stored", func() bool { return len(r.payloads()) > strings.Count(payloads, ",") })
		must(t, r.Storage().Store.Flush())
		want(t, "wills", strings.Join(r.payloads(), ","), payloads)
	}
	r = r.afterCut(1)
	published("early,cut off")
	r = r.afterCut(2)
	r.connect(v5, "returns", persistent).leave()
	published("early,cut off")
	r = r.restart().restart()
	published("early,cut off,delayed")
}

func TestStoredFormOfAWill(t *testing.T) {
	r := start(t)
	r.connect(v5, "s", persistent, withWill("a", "gone"), func(pk *packets.Packet) { pk.Connect.WillProperties.MessageExpiryInterval = 300 })
	stored, err := r.Storage().Control.Get("session/default/1")
	must(t, err)
	var record struct{ Will []byte }
	must(t, json.Unmarshal(stored, &record))
	message := router.Message{Topic: "a", Sender: "s"}
	want(t, "will", string(record.Will), "\xac\x02"+string(message.AppendHead(nil))+"gone")
}

func TestWhatEndsWithASessionIsCounted(t *testing.T) {
	t.Run("a clean one that lags is lost", func(t *testing.T) {
		r := start(t)
		s := r.connect(v5, "s", window(1)).subscribe("a", 1)
		r.pour("a", numbered(0, 50, 7000)) // so much that the rest waits on disk
		r.pour("a", numbered(50, 100, 1))
		r.Until("the last is noted", func() bool { return r.server.SessionStats().Waiting == 50 })
		s.Close()
		if dropped := r.awaitGone("s").Dropped; dropped < 99 {
			t.Fatalf("%d of the 99 that were never sent are counted", dropped)
		}
	})
}

// An acknowledgement that a client had ready for its last connection must not settle another job.
func TestResumedSessionDoesNotStartItsPacketIDsOver(t *testing.T) {
	r := start(t)
	r.AllowCreated(1)
	r.connect(v5, "s", persistent).subscribe("$queue/q/a", 1).leave()
	ids := map[uint16]bool{}
	for range 4 {
		r.Send("a", "job")
		s := r.connect(v5, "s", persistent)
		ids[s.receive("job").PacketID] = true
		s.leave()
	}
	if len(ids) == 1 {
		t.Fatalf("each connection began with %v", ids)
	}
}

func TestRepeatedPubrecSettlesNoOtherMessage(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent).subscribe("a", 2), r.connect(v5, "p")
	p.publish("a", "unacknowledged", 1)
	s.peek("unacknowledged")
	p.publish("a", "released", 2)
	id := s.peek("released").PacketID
	s.ack(packets.Pubrec, id)
	s.expectAck(packets.Pubrel, id)

	for range 2 {
		s = r.connect(v5, "s", persistent)
		s.expectAck(packets.Pubrel, id)
		s.peek("unacknowledged")
		s.ack(packets.Pubrec, id)
		s.expectAck(packets.Pubrel, id)
	}
}

package mqtt

import (
	"slices"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/pace"
)

func TestAClientThatWaitsForItsAcksIsNotHeldAndIsNamed(t *testing.T) {
	for name, publish := range map[string]func(*peer){
		"QoS 1":   func(p *peer) { p.publish("kept/a", "1", 1) },
		"QoS 2":   func(p *peer) { p.publish("kept/a", "1", 2) },
		"batches": func(p *peer) { p.publish("$batch", `[{"topic":"kept/a","payload":"1"}]`, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := startWith(t, accesstest.Options{Pacing: time.Hour}, nil)
			p := r.connect(v5, "press", persistent)
			before := r.Storage().Store.ForcedCommits().Senders
			for range 40 {
				publish(p)
			}
			r.WantForcedBy(pace.Who{Name: "press", Protocol: "MQTT 5", Namespace: "default", Address: "127.0.0.1"})
			want(t, "commits forced by nobody", unnamed(r.Storage().Store.ForcedCommits().Senders) < unnamed(before)+10, true)
		})
	}
}

func unnamed(senders []pace.Forced) uint64 {
	for _, f := range senders {
		if f.Who == (pace.Who{}) {
			return f.Commits
		}
	}
	return 0
}

func TestAnAckThatNeedsNoSyncPassesAPacedPubrel(t *testing.T) {
	r := startPaced(t)
	s := r.connect(v5, "s", persistent).subscribe("cmd", 2)
	r.sendExactlyOnce("cmd", []string{"go"})
	ids := s.take([]string{"go"})
	s.publish("live/a", "1", 1) // no durable Destination matches
	must(t, r.Storage().Store.Flush())
	s.expectAck(packets.Pubrel, ids[0])
}

func (r *rig) sendPatiently(name string, qos router.QoS) {
	m := &router.Message{Topic: name, Payload: []byte(name), QoS: qos}
	_, err := r.Handle("").Publish(r.t.Context(), &router.Publish{Pace: pace.Patient, Messages: []*router.Message{m}})
	must(r.t, err)
}

func TestADeliveryAtQoS1HurriesOneAtQoS2BeforeIt(t *testing.T) {
	r := startPaced(t)
	s := r.connect(v5, "s", persistent).subscribe("orders", 2).subscribe("alarm", 1)
	r.sendPatiently("orders", 2)
	r.sendPatiently("alarm", 1)
	s.peek("orders")
	s.peek("alarm")
	want(t, "the subscriber is named", slices.ContainsFunc(r.Storage().Store.ForcedCommits().Senders, func(f pace.Forced) bool {
		return f.Name == "s" && f.Reason == pace.Deliveries
	}), true)
}

func TestASubscribeOrACloseHurriesAPacedRound(t *testing.T) {
	for name, request := range map[string]func(*peer){
		"SUBSCRIBE": func(p *peer) { // a repeated one, which writes nothing itself
			p.send(packets.Subscribe, packets.Packet{PacketID: p.nextID(), Filters: packets.Subscriptions{{Filter: "cmd", Qos: 2}}})
		},
		"DISCONNECT": func(p *peer) { p.send(packets.Disconnect, packets.Packet{}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := startPaced(t)
			s := r.connect(v5, "s", persistent).subscribe("cmd", 2)
			r.sendExactlyOnce("cmd", []string{"go"})
			ids := s.take([]string{"go"})
			s.expectSilence()
			request(s)
			s.expectAck(packets.Pubrel, ids[0])
		})
	}
}

func TestAStoredWillDoesNotWaitForTheBudget(t *testing.T) {
	r := startPaced(t)
	r.connect(v5, "d", persistent, withWill("kept/will", "gone"), func(pk *packets.Packet) { pk.Connect.WillQos = 1 }).Close()
	r.Until("the will is on flash", func() bool { return slices.Contains(r.payloads(), "gone") })
}

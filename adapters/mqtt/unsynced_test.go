package mqtt

import (
	"slices"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/session"
)

func (r *rig) awaitWaiting(count int64) {
	r.t.Helper()
	r.Until("the sessions have settled the rest", func() bool { return session.In(r.Namespace).Stats().Waiting == count })
}

// mendDisk returns once all that was in memory is on flash.
func (r *rig) mendDisk() {
	r.t.Helper()
	r.Disk.OnSync(nil)
	r.Until("the disk works", func() bool { return r.Storage().Store.Err() == nil && r.Storage().Store.FlushOverflows() == nil })
}

func TestASessionGetsAMessageBeforeItsSyncAndItsPublisherAnAckAfter(t *testing.T) {
	for _, filter := range []string{"a", "$share/g/a"} {
		r := start(t)
		s, p := r.connect(v5, "s", persistent).subscribe(filter, 1), r.connect(v5, "p")
		entered, release := r.holdSyncs()
		first := p.post("a", "in the round being written", 1)
		<-entered
		second := p.post("a", "in the next", 1)
		s.receive("in the round being written", "in the next")
		p.expectSilence()
		release(nil)
		p.expectAck(packets.Puback, first)
		p.expectAck(packets.Puback, second)
		p.publish("a", "last", 1)
		s.receive("last")
		s.leave()
		p.leave()
		r = r.restart()
		s = r.connect(v5, "s", persistent)
		r.Send("a", "after a clean stop")
		s.receive("after a clean stop")
	}
}

func TestADeliveryAtQoS2WaitsForItsSyncAndKeepsItsPlace(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent).subscribe("a", 2), r.connect(v5, "p")
	_, release := r.holdSyncs()
	p.post("a", "1", 1)
	p.post("a", "2", 2)
	p.post("a", "3", 1)
	s.receive("1")
	s.expectSilence()
	release(nil)
	s.peek("2")
	s.peek("3")
}

func TestABacklogAndAFullWindowLeadOnToUnsyncedMessages(t *testing.T) {
	r := start(t)
	r.connect(v5, "s", persistent).subscribe("a", 1).leave()
	r.pour("a", numbered(0, 300, 100))
	s, p := r.connect(v5, "s", persistent, window(2)), r.connect(v5, "p")
	r.holdSyncs()
	for _, payload := range numbered(300, 350, 100) {
		p.post("a", payload, 1)
	}
	s.receive(numbered(0, 350, 100)...)
}

func TestACleanSessionThatLaggedCatchesUpBeforeTheSync(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", window(1)).subscribe("a", 1), r.connect(v5, "p")
	backlog := numbered(0, 2*lagBytes/4000, 4000)
	for _, payload := range backlog {
		p.publish("a", payload, 1)
	}
	must(t, r.Storage().Store.Flush())
	r.holdSyncs()
	p.publish("a", "unsynced", 1)
	s.receive(append(backlog, "unsynced")...)
}

func TestATakeoverRepeatsOnlyWhatWasSentEarlyAndNotAcknowledged(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent).subscribe("a", 1), r.connect(v5, "p")
	_, release := r.holdSyncs()
	p.post("a", "1", 1)
	p.post("a", "2", 1)
	s.receive("1")
	first := s.peek("2")
	s.ping()
	next := r.dial(v5)
	next.raw(connectPacket(v5, "s", persistent))
	s.expectEnd(codeTakenOver)
	release(nil)
	next.expect(packets.Connack)
	again := next.receive("2")
	want(t, "DUP", again.FixedHeader.Dup, true)
	want(t, "packet id", again.PacketID, first.PacketID)
	r.Send("a", "3")
	next.receive("3")
}

func TestWhatWasSentFromARoundThatFailsIsNotSentAgain(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent, window(2)).subscribe("a", 1), r.connect(v5, "p")
	_, release := r.holdSyncs()
	payloads := []string{"settled", "settled after the failure", "in flight", "unsent"}
	for _, payload := range payloads {
		p.post("a", payload, 1)
	}
	s.receive(payloads[0])
	late, inFlight := s.peek(payloads[1]), s.peek(payloads[2])
	r.awaitWaiting(3)
	release(syscall.EIO)
	p.expect(packets.Puback)
	s.ack(packets.Puback, late.PacketID)
	s.receive("unsent")
	r.mendDisk()
	r.Send("a", "new")
	s.receive("new")
	s.leave()
	r.awaitWaiting(1)

	s = r.connect(v5, "s", persistent)
	want(t, "packet id", s.receive("in flight").PacketID, inFlight.PacketID)
	r.Send("a", "last")
	s.receive("last")
}

func TestALateAckFromAFailedRoundSettlesNoOtherMessage(t *testing.T) {
	r := start(t)
	s := r.connect(v5, "s", persistent).subscribe("a", 1)
	_, release := r.holdSyncs()
	refused := &router.Message{Topic: "a", Payload: []byte("refused"), QoS: router.AtLeastOnce}
	ticket, err := r.Handle("").Publish(t.Context(), &router.Publish{Messages: []*router.Message{refused}, AllOrNothing: true})
	must(t, err)
	old := s.peek("refused")
	release(syscall.EIO)
	<-ticket.Done()
	r.mendDisk()
	r.Send("a", "at the same offset")
	s.ack(packets.Puback, old.PacketID)
	s.peek("at the same offset")
	s.leave()
	r.connect(v5, "s", persistent).receive("at the same offset")
}

func TestAMessageTooLargeToCopyKeepsItsPlace(t *testing.T) {
	r := start(t)
	s, p := r.connect(v5, "s", persistent).subscribe("a", 1), r.connect(v5, "p")
	_, release := r.holdSyncs()
	payloads := slices.Concat(numbered(0, 1, 10), numbered(1, 2, 200<<10), numbered(2, 4, 10))
	for _, payload := range payloads {
		p.post("a", payload, 1)
	}
	s.receive(payloads[0])
	release(nil)
	s.receive(payloads[1:]...)
}

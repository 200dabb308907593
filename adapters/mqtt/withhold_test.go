package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func again(pk *packets.Packet) { pk.FixedHeader.Dup = true }

func lineOptions(maxBytes int64) stream.Options {
	return stream.Options{Name: "line", Filters: []string{"line/#"}, MaxBytes: maxBytes, Readers: []stream.Reader{{Name: "absent"}}}
}

// fill publishes on a Topic until not even an empty Message is taken. It leaves no count.
func (r *rig) fill(name string) {
	var seed uint64
	for size := 256 << 10; size > 0; size /= 8 {
		for refused := false; !refused; seed++ {
			m := &router.Message{Topic: name, Payload: shardtest.Noise(seed, size-1), QoS: router.AtLeastOnce}
			ticket, err := r.System().Publish(r.t.Context(), &router.Publish{Messages: []*router.Message{m}, AllOrNothing: true})
			refused = err != nil || ticket.Wait() != nil
		}
	}
}

// A fault leaves the Stream "line" no room, until it is mended.
type fault func(*rig) (mend func())

func fullStream(r *rig) func() {
	r.fill("line/0")
	return func() { r.AddStream(lineOptions(16 << 20)) }
}

func fullDisk(r *rig) func() {
	r.Disk.SetSize(1)
	r.Until("the disk is full", func() bool { return r.Storage().Store.Err() != nil })
	return func() { r.Disk.SetSize(1 << 30) }
}

// failedDisk shows only with the next sync, so that the first Message is accepted and then refused.
func failedDisk(r *rig) func() {
	r.Disk.OnSync(func(string) error { return errDisk })
	return func() { r.Disk.OnSync(nil) }
}

func eachFault(t *testing.T, test func(*testing.T, *rig, fault)) {
	t.Helper()
	for name, f := range map[string]fault{"full Stream": fullStream, "full disk": fullDisk, "failed disk": failedDisk} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			r.AddStream(lineOptions(4 << 20))
			test(t, r, f)
		})
	}
}

// line lists what the Stream has beyond its filling.
func (r *rig) line() string {
	var all []string
	for _, m := range r.Stored(r.Stream("line")) {
		if m.Topic != "line/0" {
			all = append(all, string(m.Payload))
		}
	}
	return strings.Join(all, " ")
}

func TestSubscribersGetOnceWhatAnMQTT3DeviceMustSendAgain(t *testing.T) {
	eachFault(t, func(t *testing.T, r *rig, begin fault) {
		r.connect(v311, "away", persistent).subscribe("line/a", 1).leave()
		clean, kept := r.connect(v5, "clean").subscribe("line/a", 1), r.connect(v311, "kept", persistent).subscribe("line/a", 1)
		wills := r.connect(v5, "wills").subscribe("will", 0)
		device := r.connect(v311, "device", withWill("will", "offline"))
		mend := begin(r)
		sent := []string{"1", "2", "3"}
		for _, payload := range sent {
			device.post("line/a", payload, 1, retain)
		}
		clean.receive(sent...)
		kept.receive(sent...)
		device.publish("nobody", "the first ack is for this", 1)
		r.connect(v5, "late").subscribe("line/+", 0).receive("3")

		other := r.connect(v5, "other")
		other.post("line/a", "newer", 1, retain)
		if other.expect(packets.Puback).ReasonCode < codeFailed {
			t.Fatal("it was acknowledged")
		}
		clean.receive("newer")
		kept.receive("newer")

		mend()
		device.expectClosed()
		device = r.connect(v311, "device")
		for _, payload := range sent {
			device.publish("line/a", payload, 1, retain, again)
		}
		after := r.afterCut(1)
		after.AddStream(lineOptions(16 << 20))
		want(t, "stored", after.line(), "1 2 3")
		after.connect(v5, "late").subscribe("line/+", 0).receive("newer")
		away := after.connect(v311, "away", persistent)
		away.receive("1", "2", "3", "newer")

		device.publish("line/a", "last", 1)
		clean.receive("last")
		kept.receive("last")
		for _, p := range []*peer{away, clean, kept, wills} {
			p.ping()
		}
	})
}

func TestWillsAndRetainedValuesNeedNoRoom(t *testing.T) {
	eachFault(t, func(t *testing.T, r *rig, begin fault) {
		retainedWill := func(pk *packets.Packet) { pk.Connect.WillRetain, pk.Connect.WillQos = true, 1 }
		device := r.connect(v311, "device", withWill("line/state", "offline"), retainedWill)
		device.publish("line/state", "online", 1, retain)
		device.publish("line/gone", "here", 1, retain)
		screen := r.connect(v311, "screen", persistent).subscribe("line/state", 1)
		screen.receive("online")
		mend := begin(r)
		device.publish("line/gone", "", 0, retain)
		device.publish("line/temp", "71", 0, retain)
		device.Close()
		screen.receive("offline")
		expect := func(r *rig) {
			late := r.connect(v5, "late").subscribe("line/+", 0)
			late.receive("offline", "71")
			late.ping()
			late.leave()
		}
		r.Until("the will is lost to the Stream", func() bool { return strings.Contains(r.Losses(), " lost ") })
		expect(r)
		mend()
		r.Until("memory is flushed", func() bool { return r.Storage().Store.FlushOverflows() == nil })
		screen.leave()
		expect(r.restart())
	})
}

func TestLaterMessagesStayBehindOneThatWasRefused(t *testing.T) {
	r := start(t)
	r.AddStream(lineOptions(4 << 20))
	large := accesstest.Noise(0, 900<<10)
	for r.Try(&router.Message{Topic: "line/0", Payload: []byte(large)}) == nil {
	}
	device := r.connect(v311, "device")
	device.post("line/a", large, 1)
	device.post("line/a", "would fit", 1)
	device.publish("kept/a", "has room", 1)
	device.publish("line/a", "unordered", 0)
	r.connect(v311, "other").publish("line/a", "another's", 1)
	want(t, "stored", r.line(), "unordered another's")
	r.AwaitLosses("stream line refused no_room 3")
}

func TestOnlyConfiguredStreamsAndQueuesMissARefusedMessage(t *testing.T) {
	r := start(t)
	r.AddStream(lineOptions(4 << 20))
	r.AllowCreated(1)
	twin := r.AddStream(stream.Options{Name: "twin", Filters: []string{"line/a"}})
	r.AddTable(table.Options{Name: "state", Filters: []string{"line/a"}})
	worker := r.connect(v5, "worker").subscribe("$queue/own/line/a", 1)
	rows := r.connect(v5, "rows").subscribe("$table/state", 1)
	mend := fullStream(r)
	device := r.connect(v311, "device")
	device.post("line/a", "1", 1)
	worker.receive("1")
	rows.receive("1")
	want(t, "in the other Stream", len(r.Stored(twin)), 0)
	r.AwaitLosses("stream line refused no_room 1; stream twin refused no_room 1")

	mend()
	device.expectClosed()
	device = r.connect(v311, "device")
	device.publish("line/a", "1", 1, again)
	device.publish("line/a", "2", 1)
	worker.receive("2")
	rows.receive("2")
	want(t, "in the other Stream", len(r.Stored(twin)), 2)
}

func TestAResendDoesNotReplaceANewerRow(t *testing.T) {
	r := start(t)
	r.AddTable(table.Options{Name: "state", Filters: []string{"state/#"}})
	mend := fullDisk(r)
	device := r.connect(v311, "device")
	sent := [][2]string{{"state/a", "old"}, {"state/b", "first"}, {"state/b", "second"}}
	for _, m := range sent {
		device.post(m[0], m[1], 1)
	}
	device.ping()
	mend()
	device.expectClosed()
	r.Send("state/a", "new")
	device = r.connect(v311, "device")
	for _, m := range sent {
		device.publish(m[0], m[1], 1, again)
	}
	r.connect(v5, "rows").subscribe("$table/state", 0).receive("new", "second")
}

func TestAFullQueueThatAClientMadeMissesOnlyForItself(t *testing.T) {
	r := start(t)
	r.AllowQueues(queue.Options{MaxBytes: 4 << 20}, 1)
	r.connect(v5, "forgotten").subscribe("$queue/own/kept/#", 1).leave()
	r.fill("$queue/own")
	screen, p := r.connect(v5, "screen").subscribe("kept/#", 1), r.connect(v5, "p")
	payload := strings.Repeat("x", 100)
	p.publish("kept/a", payload, 1)
	screen.receive(payload)
	want(t, "stored", len(r.payloads()), 1)
	p.post("$queue/own", payload, 1)
	want(t, "code", p.expect(packets.Puback).ReasonCode, codeQuota)
	r.AwaitLosses("queues made by clients lost no_room 1; queues made by clients refused no_room 1")
}

func TestABatchAndQoS2ThatIsToldNoReachNobody(t *testing.T) {
	r := start(t)
	r.AddStream(lineOptions(4 << 20))
	clean, kept := r.connect(v5, "clean").subscribe("line/a", 2), r.connect(v5, "kept", persistent).subscribe("line/a", 2)
	fullStream(r)
	p := r.connect(v5, "p")
	p.post("line/a", "once", 2, retain)
	want(t, "code", p.expect(packets.Pubrec).ReasonCode, codeQuota)
	p.post("$batch", `[{"topic": "line/a", "payload": "batched", "retain": true}]`, 1)
	want(t, "code", p.expect(packets.Puback).ReasonCode, codeQuota)
	p.post("line/a", "single", 1)
	clean.receive("single")
	kept.receive("single")
	r.connect(v5, "late").subscribe("line/a", 0).ping()
}

func TestAResendIsKnownAfterARestart(t *testing.T) {
	for name, c := range map[string]struct {
		qos     byte
		restart func(*rig) *rig
	}{
		"QoS 1 and a clean stop": {1, (*rig).restart},
		"QoS 2 and a power cut":  {2, func(r *rig) *rig { return r.afterCut(1) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			r.AddStream(lineOptions(4 << 20))
			r.connect(v311, "away", persistent).subscribe("line/a", 2).leave()
			fullStream(r)
			device := r.connect(v311, "device", persistent)
			device.post("line/a", "1", c.qos)
			device.publish("kept/a", "synced behind it", 1)
			device.leave()

			r = c.restart(r)
			r.AddStream(lineOptions(16 << 20))
			device = r.connect(v311, "device", persistent)
			device.publish("line/a", "1", c.qos, again)
			device.lastID = 0
			device.publish("line/a", "2", c.qos, again)
			want(t, "stored", r.line(), "1 2")
			away := r.connect(v311, "away", persistent)
			want(t, "payloads", fmt.Sprintf("%s %s", away.expect(packets.Publish).Payload, away.expect(packets.Publish).Payload), "1 2")
			away.ping()
		})
	}
}

func TestSessionsGoOnThroughAFailedDisk(t *testing.T) {
	r := start(t)
	r.connect(v311, "old", persistent).subscribe("a", 2).subscribe("b", 1).leave()
	mend := failedDisk(r)
	fresh, old := r.connect(v311, "new", persistent).subscribe("a", 2), r.connect(v311, "old", persistent).subscribe("a", 2)
	old.unsubscribe("b")
	device := r.connect(v311, "device")
	device.post("a", "1", 2)
	fresh.receive("1")
	unacked := old.peek("1")
	old.leave()
	old = r.connect(v311, "old", persistent)
	if repeat := old.receive("1"); repeat.PacketID != unacked.PacketID || !repeat.FixedHeader.Dup {
		t.Fatalf("it came again as %+v, id %d", repeat.FixedHeader, repeat.PacketID)
	}
	old.leave()
	fresh.leave()

	mend()
	device.expectClosed()
	r.Send("b", "unsubscribed")
	r.Send("a", "2")
	after := r.afterCut(1)
	for _, id := range []string{"new", "old"} {
		p := after.connect(v311, id, persistent)
		p.receive("2")
		p.ping()
	}
}

func TestWhatMemoryCannotHoldForASessionIsCounted(t *testing.T) {
	r := start(t)
	r.connect(v5, "away", persistent).subscribe("a", 1).leave()
	screen := r.connect(v5, "screen", persistent).subscribe("a", 1)
	mend := fullDisk(r)
	p, payloads := r.connect(v5, "p"), numbered(0, 20, 512<<10)
	for _, payload := range payloads {
		p.post("a", payload, 1)
		want(t, "code", p.expect(packets.Puback).ReasonCode, codeQuota)
		screen.receive(payload)
	}
	screen.ping()
	lost := int(r.server.SessionStats().Dropped)
	if lost == 0 || lost > 10 {
		t.Fatalf("%d were lost", lost)
	}
	r.AwaitLosses(fmt.Sprint("publishers refused no_room 20; sessions lost no_memory ", lost))
	mend()
	away := r.connect(v5, "away", persistent)
	away.receive(payloads[lost:]...)
	away.ping()
}

func TestASlowDiskAndALaggingSubscriberHoldUpNoPublisher(t *testing.T) {
	r := start(t)
	slow, p := r.connect(v5, "slow", window(1)).subscribe("a", 1), r.connect(v5, "p")
	_, release := r.holdSyncs()
	payloads := numbered(0, 400, 8<<10) // more than the rounds that the committer holds
	for _, payload := range payloads {
		p.publish("a", payload, 1)
	}
	release(nil)
	slow.receive(payloads...)
	slow.ping()
}

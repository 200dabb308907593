package mqtt

import (
	"fmt"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func startLine(t *testing.T, tweaks ...func(*Options)) *rig {
	t.Helper()
	t.Parallel()
	r := start(t, tweaks...)
	r.AddStream(lineOptions(4 << 20))
	return r
}

func (r *rig) awaitFlushed() {
	r.Until("memory is flushed", func() bool { return r.Storage().Store.FlushOverflows() == nil })
}

func TestADeviceThatDoesNotComeBackForItsResendsHasItsWillPublished(t *testing.T) {
	for name, options := range map[string][]option{"clean": nil, "persistent": {persistent}} {
		t.Run(name, func(t *testing.T) {
			r := startLine(t, func(o *Options) { o.returnTime = time.Millisecond })
			wills := r.connect(v5, "wills").subscribe("will", 0)
			device := r.connect(v311, "device", append(options, withWill("will", "offline"))...)
			mend := fullStream(r)
			device.post("line/a", "1", 1)
			device.ping()
			mend()
			wills.receive("offline")
		})
	}
}

func TestOnlyTheWillsOfThoseThatCameBackAreCalledOff(t *testing.T) {
	r := startLine(t, func(o *Options) { o.returnTime = time.Hour })
	r.connect(v5, "wills", persistent).subscribe("will/#", 1).leave()
	will := func(name string) option {
		return func(pk *packets.Packet) { withWill("will/"+name, name)(pk); pk.Connect.WillQos = 1 }
	}
	devices := []*peer{r.connect(v311, "named", will("named")), r.connect(v311, "", will("back")), r.connect(v311, "", will("dead"))}
	mend := fullStream(r)
	for _, d := range devices {
		d.post("line/a", "1", 1)
		d.ping()
	}
	mend()
	for _, d := range devices {
		d.expectClosed()
	}
	r.connect(v311, "named").leave()
	r.connect(v311, "", will("back")).leave()
	wills := r.restart().connect(v5, "wills", persistent)
	wills.receive("dead")
	wills.ping()
}

func TestAResendIsAcknowledgedOnlyOnceASessionHasOnFlashWhatItWasSent(t *testing.T) {
	r := startLine(t)
	kept, device := r.connect(v311, "kept", persistent).subscribe("line/a", 1), r.connect(v311, "device")
	mend := fullDisk(r)
	device.post("line/a", "1", 1)
	unacked := kept.peek("1")
	mend()
	device.expectClosed()
	device = r.connect(v311, "device")
	device.publish("line/a", "1", 1, again)
	r.afterCut(1).connect(v311, "kept", persistent).receive("1")

	kept.ack(packets.Puback, unacked.PacketID)
	device.publish("line/a", "2", 1)
	kept.receive("2")
	r.Until("nothing waits", func() bool { return r.server.SessionStats().Waiting == 0 })
}

func TestWhatWasSentFromMemoryKeepsItsPlaceAndIDOnceFlushed(t *testing.T) {
	for name, leavesFirst := range map[string]bool{"the client leaves before the flush": true, "it leaves after": false} {
		t.Run(name, func(t *testing.T) {
			r := startLine(t)
			kept, device := r.connect(v5, "kept", persistent, window(1)).subscribe("line/a", 2), r.connect(v311, "device")
			mend := fullDisk(r)
			device.post("line/a", "1", 2)
			device.post("line/a", "2", 2)
			device.ping()
			first := kept.peek("1")
			if leavesFirst {
				kept.leave()
			}
			mend()
			r.awaitFlushed()
			if !leavesFirst {
				kept.leave()
			}
			kept = r.connect(v5, "kept", persistent, window(1))
			if repeat := kept.receive("1"); repeat.PacketID != first.PacketID || !repeat.FixedHeader.Dup {
				t.Fatalf("it came again as %+v, id %d", repeat.FixedHeader, repeat.PacketID)
			}
			kept.receive("2")
			kept.ping()
		})
	}
}

func TestAWithheldMessageInMemoryHoldsUpNoOther(t *testing.T) {
	r := startLine(t)
	r.connect(v311, "kept", persistent).subscribe("line/#", 1).leave()
	fullDisk(r)
	device := r.connect(v311, "device")
	device.post("line/secret", "secret", 1)
	device.post("line/a", "alarm", 1)
	device.ping()
	r.withACL("topic readwrite line/a")
	r.connect(v311, "kept", persistent).receive("alarm")
}

func TestARefusedBatchKeepsNothingElseFromSubscribers(t *testing.T) {
	r := startLine(t)
	r.connect(v311, "away", persistent).subscribe("line/a", 1).leave()
	screen, device := r.connect(v5, "screen").subscribe("line/a", 1), r.connect(v311, "device")
	fullDisk(r)
	device.post("$batch", `[{"topic": "line/a", "payload": "batched"}]`, 1)
	device.post("line/a", "alarm", 1)
	screen.receive("alarm")
}

func TestThereIsNoRoomForABatchUntilAllOfItFits(t *testing.T) {
	r := startLine(t)
	var sequence router.Sequence
	var seed uint64
	for refused := false; !refused; {
		batch := router.Publish{AllOrNothing: true, Sequence: &sequence}
		for range 800 {
			seed++
			batch.Messages = append(batch.Messages, &router.Message{Topic: "line/0", Payload: shardtest.Noise(seed, 1000), QoS: router.AtLeastOnce})
		}
		ticket, err := r.Trusted().Publish(t.Context(), &batch)
		refused = err != nil || ticket.Wait() != nil
	}
	must(t, r.Stream("line").Shards()[0].Room(1000))
	room, known := sequence.Room(r.Storage().Store)
	want(t, "room, known", fmt.Sprint(room, known), "false true")
}

func TestAFullTableKeepsTheOrderOfATopicAndHoldsUpNoOther(t *testing.T) {
	r := startLine(t)
	r.AddTable(table.Options{Name: "state", Filters: []string{"line/a", "fill/#"}, MaxBytes: 1 << 20})
	device := r.connect(v311, "device")
	device.publish("line/a", "0", 1)
	for i := uint64(0); r.Try(&router.Message{Topic: fmt.Sprint("fill/", i), Payload: shardtest.Noise(i, 4000)}) == nil; i++ {
	}
	device.post("line/a", accesstest.Noise(0, 200<<10), 1)
	device.post("line/a", "would fit", 1)
	device.publish("line/b", "other", 1)
	want(t, "stored", r.line(), "0 other")
}

func TestAQueueThatAClientMadeGetsNoResendAfterARestart(t *testing.T) {
	for name, restart := range map[string]func(*rig) *rig{"stop": (*rig).restart, "power cut": func(r *rig) *rig { return r.afterCut(1) }} {
		t.Run(name, func(t *testing.T) {
			r := startLine(t)
			r.AllowCreated(1)
			r.connect(v5, "worker").subscribe("$queue/own/line/a", 1).leave()
			fullStream(r)
			device := r.connect(v311, "device", persistent)
			device.post("line/a", "1", 2)
			device.publish("kept/a", "synced behind it", 1)
			device.leave()
			r = restart(r)
			r.AddStream(lineOptions(16 << 20))
			r.AllowCreated(1)
			device = r.connect(v311, "device", persistent)
			device.publish("line/a", "1", 2, again)
			device.publish("line/a", "2", 2)
			r.connect(v5, "worker").subscribe("$queue/own/line/a", 1).receive("1", "2")
		})
	}
}

func TestAResendReachesThoseWhoseCopyAStopTookFromMemory(t *testing.T) {
	r := startLine(t)
	r.connect(v311, "away", persistent).subscribe("line/a", 1).leave()
	device := r.connect(v311, "device")
	device.publish("line/a", "old", 0, retain)
	must(t, r.Storage().Store.Flush())
	fullDisk(r)
	device.lastID = 0
	device.post("line/a", "new", 1, retain)
	device.leave()
	r = r.restart()
	r.connect(v311, "device").publish("line/a", "new", 1, retain, again)
	r.connect(v311, "away", persistent).receive("new")
	r.connect(v5, "late").subscribe("line/a", 0).receive("new")
}

func TestAResendAfterAPowerCutReplacesNoNewerValue(t *testing.T) {
	r := startLine(t)
	fullStream(r)
	device, st := r.connect(v311, "device"), r.Storage()
	device.post("line/a", "old", 1, retain)
	device.ping()
	r.connect(v5, "other").publish("line/a", "newer", 0, retain)
	r.Until("the refusal is in the state", func() bool { return st.State.Get("resends/default/mqtt") != nil })
	must(t, st.Store.Flush())
	must(t, st.State.Save())
	r = r.afterCut(1)
	r.connect(v311, "device").publish("line/a", "old", 1, retain, again)
	r.connect(v5, "late").subscribe("line/a", 0).receive("newer")
}

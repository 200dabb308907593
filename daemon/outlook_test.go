package daemon

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestOutlookFollowsTheLoadAndTheLastDrain(t *testing.T) {
	var h history
	now := reading{at: time.Unix(0, 0), stored: map[string]uint64{"s": 5000}}
	h.add(now)
	// pass lets 100 messages a second arrive, and some leave.
	pass := func(d time.Duration, leaving uint64) {
		for range d / sampleEvery {
			sent := min(leaving*10, now.backlog+1000)
			now = reading{now.at.Add(sampleEvery), now.published + 1000, now.sent + sent, now.backlog + 1000 - sent, map[string]uint64{"s": now.stored["s"] + 1000}}
			h.add(now)
		}
	}
	outlook := func(free int64) Outlook {
		return h.outlook(now, []bufferUsage{{name: "s", readers: 1, bytes: 40e6, maxBytes: 100e6, perRecord: 200, unsent: now.backlog, onDisk: true}}, free)
	}
	if o := outlook(1e9); o.BufferSeconds != nil {
		t.Errorf("with no load the buffer lasts %d s", *o.BufferSeconds)
	}
	pass(2*time.Hour, 100)
	if o := outlook(1e9); o.BytesPerSecond != 20e3 || *o.BufferSeconds != 5000 || *o.CatchUpSeconds != 0 || o.DrainPerSecond != nil || len(h.samples) != maxSamples {
		t.Errorf("keeping up: %+v", o)
	}
	pass(1000*time.Second, 0)
	if o, small := outlook(1e9), outlook(20e6); *o.BufferSeconds != 4000 || *small.BufferSeconds != 2000 || o.CatchUpSeconds != nil {
		t.Errorf("offline: %+v, and %+v on a small disk", o, small)
	}
	pass(100*time.Second, 600)
	if o := outlook(1e9); *o.DrainPerSecond != 600 || *o.CatchUpSeconds != 100 {
		t.Errorf("draining: %+v", o)
	}
	pass(105*time.Second, 600)
	pass(time.Minute, 100)
	if o := outlook(1e9); *o.DrainPerSecond != 600 {
		t.Errorf("after the drain it reckons with %v a second", *o.DrainPerSecond)
	}
}

func TestOutlookTimesANewStreamFromWhenItCame(t *testing.T) {
	var h history
	now := reading{at: time.Unix(0, 0), stored: map[string]uint64{}}
	h.add(now)
	now.at = now.at.Add(29 * time.Minute)
	for count := uint64(0); count < 400_000; count += 1000 {
		now = reading{at: now.at.Add(sampleEvery), stored: map[string]uint64{"s": count}}
		h.add(now)
		if o := h.outlook(now, []bufferUsage{{name: "s"}}, 0); count > 0 && o.MessagesPerSecond != 100 {
			t.Fatalf("after %d records at 100 a second, the load is %v", count, o.MessagesPerSecond)
		}
	}
}

func TestTheGatewaysOwnStreamsDoNotSetHowLongItLasts(t *testing.T) {
	for filter, counts := range map[string]bool{"$SYS/x": false, "small/x": true} {
		inCabinet(t, func(_ *testing.T, c *cabinet) {
			c.gateway.AddStream(stream.Options{Name: "small", Filters: []string{"$SYS/y", filter + "/#"}, MaxBytes: 4 << 20, DropOldest: true, Readers: cabinetStream.Readers})
			c.gateway.CloseStream(cabinetStream.Name)
			only[*outlook](c.d).history.add(read(c.d.counts(), time.Now()))
			for range 60 {
				m := &router.Message{Topic: filter, Payload: make([]byte, 60<<10), QoS: router.AtLeastOnce}
				ticket, err := c.d.system(namespace.Default).Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}})
				c.want("stored", errors.Join(err, ticket.Wait()), nil)
			}
			s := c.d.Status()
			c.want(filter+" limits the buffer", s.Outlook.BufferSeconds != nil, counts)
			c.want(filter+" is nearly full", c.d.nearlyFull(s) != "", counts)
		})
	}
}

package daemon

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

// A line is one forwarded Stream of 100 MB with records of 200 bytes, as the history samples it.
type line struct {
	history
	now    reading
	stream *buffer
	free   int64
}

func newLine() *line {
	l := &line{now: reading{at: time.Unix(0, 0)}, free: 1e9, stream: &buffer{
		Options: stream.Options{Namespace: namespace.Default, Name: "s", MaxBytes: 100e6, Readers: cabinetStream.Readers},
		Usage:   stream.Usage{Records: 5000, Expansion: 1},
		Sizes:   stream.Sizes{RollsAt: 100e6, Capacity: 100e6, Guaranteed: 100e6},
		bytes:   40e6, forwarded: true, onDisk: true,
	}}
	l.add(l.now, []*buffer{l.stream})
	return l
}

// pass lets so many messages a second arrive, and up to so many leave.
func (l *line) pass(d time.Duration, arriving, leaving uint64) {
	for range d / sampleEvery {
		b, came := l.stream, arriving*10
		sent := min(leaving*10, b.Backlog+came)
		b.Records, b.Written, b.Backlog = b.Records+came, b.Written+200*int64(came), b.Backlog+came-sent
		b.Unsent = 200 * int64(b.Backlog)
		b.bytes = max(b.bytes, b.Unsent)
		l.now = reading{l.now.at.Add(sampleEvery), l.now.published + came, l.now.sent + sent, b.Backlog, 0, false}
		l.add(l.now, []*buffer{b})
	}
}

func (l *line) estimate() Outlook { return l.outlook(l.now, []*buffer{l.stream}, l.free) }

// errsShort reports whether an estimate is a little below the truth.
func errsShort(estimate *int64, truth float64) bool {
	return estimate != nil && float64(*estimate) < truth && float64(*estimate) > 0.88*truth
}

func TestOutlookFollowsTheLoadAndTheLastDrain(t *testing.T) {
	l := newLine()
	if o := l.estimate(); o.BufferSeconds != nil {
		t.Errorf("with no load the buffer lasts %d s", *o.BufferSeconds)
	}
	l.pass(2*time.Hour, 100, 100)
	if o := l.estimate(); o.BytesPerSecond != 20e3 || !errsShort(o.BufferSeconds, 5000) || *o.CatchUpSeconds != 0 || o.DrainPerSecond != nil || len(l.samples) != maxSamples {
		t.Errorf("keeping up: %+v", o)
	}
	l.pass(1000*time.Second, 100, 0)
	o := l.estimate()
	l.free = 20e6
	if small := l.estimate(); !errsShort(o.BufferSeconds, 4000) || !errsShort(small.BufferSeconds, 2000) || o.CatchUpSeconds != nil {
		t.Errorf("offline: %+v, and %+v on a small disk", o, small)
	}
	l.pass(100*time.Second, 100, 600)
	if o := l.estimate(); *o.DrainPerSecond != 600 || *o.CatchUpSeconds != 100 {
		t.Errorf("draining: %+v", o)
	}
	l.pass(105*time.Second, 100, 600)
	l.pass(time.Minute, 100, 100)
	if o := l.estimate(); *o.DrainPerSecond != 600 {
		t.Errorf("after the drain it reckons with %v a second", *o.DrainPerSecond)
	}
}

func TestOutlookFollowsAChangeOfRateWithinAMinute(t *testing.T) {
	l := newLine()
	l.pass(time.Hour, 20, 0)
	left := func(rate float64) float64 { return float64(l.stream.Capacity-l.stream.Unsent) / 200 / rate }
	l.pass(30*time.Second, 2000, 0)
	if o := l.estimate(); !errsShort(o.BufferSeconds, left(2000)) {
		t.Errorf("after a rise %d s are shown, and %.0f are left", *o.BufferSeconds, left(2000))
	}
	l.pass(time.Minute, 50, 0)
	if o := l.estimate(); !errsShort(o.BufferSeconds, left(50)) {
		t.Errorf("after a fall %d s are shown, and %.0f are left", *o.BufferSeconds, left(50))
	}
}

func TestOutlookRemembersBurstsThatRecur(t *testing.T) {
	l := newLine()
	for range 3 {
		l.pass(10*time.Second, 3000, 3000)
		l.pass(290*time.Second, 0, 3000)
	}
	if o := l.estimate(); !errsShort(o.BufferSeconds, 5000) {
		t.Errorf("between two bursts: %+v", o)
	}
	l.pass(10*time.Minute, 0, 3000)
	if o := l.estimate(); o.BufferSeconds != nil {
		t.Errorf("once they have ended: %+v", o)
	}
}

func TestOutlookTimesANewStreamFromWhenItCame(t *testing.T) {
	l := newLine()
	l.add(l.now, nil)
	l.now.at = l.now.at.Add(29 * time.Minute)
	for count := range 400 {
		l.pass(sampleEvery, 100, 100)
		if o := l.estimate(); count > 0 && o.MessagesPerSecond != 100 {
			t.Fatalf("after %d samples at 100 a second, the load is %v", count, o.MessagesPerSecond)
		}
	}
}

func TestTheGatewaysOwnStreamsDoNotSetHowLongItLasts(t *testing.T) {
	for filter, counts := range map[string]bool{"$SYS/x": false, "small/x": true} {
		inCabinet(t, func(_ *testing.T, c *cabinet) {
			c.gateway.AddStream(stream.Options{Name: "small", Filters: []string{"$SYS/y", filter + "/#"}, MaxBytes: 4 << 20, DropOldest: true, Readers: cabinetStream.Readers})
			c.gateway.CloseStream(cabinetStream.Name)
			only[*outlook](c.d).sample()
			for range 60 {
				m := &router.Message{Topic: filter, Payload: []byte(accesstest.Noise(1, 60<<10)), QoS: router.AtLeastOnce}
				ticket, err := c.d.system(namespace.Default).Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}})
				c.want("stored", errors.Join(err, ticket.Wait()), nil)
			}
			s := c.d.Status()
			c.want(filter+" limits the buffer", s.Outlook.BufferSeconds != nil, counts)
			c.want(filter+" is nearly full", c.d.nearlyFull(s) != "", counts)
		})
	}
}

func TestAFullStreamLastsNoTimeOfflineEvenWithNoLoad(t *testing.T) {
	l := newLine()
	l.stream.Unsent, l.stream.refusing = 101e6, true
	if o := l.estimate(); o.BufferSeconds == nil || *o.BufferSeconds != 0 {
		t.Errorf("the outlook is %+v", o)
	}
	s := &Status{Storage: StorageStatus{FreeBytes: l.free}}
	s.reportBuffers([]*buffer{l.stream})
	if got := s.sortedProblems(); len(got) != 1 || problemWith(got, "is full") == "" {
		t.Errorf("the problems are %q", got)
	}
}

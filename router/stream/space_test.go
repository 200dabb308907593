package stream_test

import (
	"errors"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const mib = 1 << 20

// A smallDisk is a Gateway whose Space is updated only when the test says, so that Writes must keep to it unaided.
type smallDisk struct {
	*accesstest.Gateway
	t              *testing.T
	space          *stream.Space
	size, reserved int64
}

func onDiskOf(t *testing.T, size int64) *smallDisk {
	t.Parallel()
	d := &smallDisk{Gateway: accesstest.Start(t, accesstest.Options{}), t: t, space: new(stream.Space), size: size}
	d.Disk.SetSize(size)
	return d
}

// uncapped is a Stream with no max_size, but with the default cut from 1 GiB to 4 MiB.
func uncapped(name string, readers ...string) stream.Options {
	o := options(readers...)
	o.Name, o.Filters, o.SharesDisk = name, []string{name}, true
	return o
}

func (d *smallDisk) add(o stream.Options) *stream.Stream {
	defer d.update()
	return d.AddStream(o)
}

func (d *smallDisk) update() {
	d.space.Update(d.Storage(), d.Streams().List(), func() stream.Disk {
		return stream.Disk{Size: d.size, Free: d.free(), Reserved: d.reserved}
	})
	for _, s := range d.Streams().List() {
		s.TrimSurplus(d.t.Context())
	}
}

func (d *smallDisk) free() int64 { return d.Storage().Store.Volume().FreeNow() }

// othersTake has another program take so much of the disk.
func (d *smallDisk) othersTake(bytes int64) {
	d.Disk.SetSize(d.size - bytes)
	d.update()
}

func (d *smallDisk) restart(o stream.Options, taken int64) *stream.Stream {
	d.Gateway, d.space = d.Restart(), new(stream.Space)
	d.Disk.SetSize(d.size - taken)
	return d.add(o)
}

// fill sends so many bytes to a Topic, and returns the first refusal.
func (d *smallDisk) fill(topic string, bytes int) error {
	for range bytes / len(padding) {
		if err := d.Try(&router.Message{Topic: topic, Payload: []byte(padding)}); err != nil {
			return err
		}
	}
	return nil
}

func (d *smallDisk) mustFill(topic string, bytes int) {
	d.t.Helper()
	if err := d.fill(topic, bytes); err != nil {
		d.t.Fatal(err)
	}
}

func (d *smallDisk) fillUp(topic string) {
	d.t.Helper()
	if err := d.fill(topic, int(d.size)); !errors.Is(err, wal.ErrFull) {
		d.t.Fatalf("after a whole disk of unsent records: %v", err)
	}
}

func (d *smallDisk) wantSize(s *stream.Stream, least, most int64) {
	d.t.Helper()
	if got := s.Bytes(); got < least*mib || got > most*mib {
		d.t.Errorf("%s takes %.1f MiB, want %d to %d", s.Options().Name, float64(got)/mib, least, most)
	}
}

func sizes(s *stream.Stream) stream.Sizes {
	return s.Sizes(func(other *stream.Stream) int64 { return other.Usage().Unsent })
}

func first(s *stream.Stream) uint64 { return s.Shards()[0].Bounds().First }

func TestABacklogTakesTheFreeDiskAndGivesItBackOnceSent(t *testing.T) {
	d := onDiskOf(t, 48*mib)
	d.reserved = 10 * mib
	s := d.add(uncapped("a", "up"))
	capacity := sizes(s).Capacity
	d.fillUp("a")
	d.wantSize(s, 23, 25) // less what stays free, what is reserved, and the Store's own reserve and journal
	if unsent := s.Usage().Unsent; first(s) != 0 || unsent < capacity-mib || unsent > capacity+mib || !s.Shards()[0].Full() {
		t.Errorf("it starts at %d, and has %d bytes unsent of a capacity of %d", first(s), unsent, capacity)
	}

	drain(t, s.Cursor("up"))
	d.update()
	d.wantSize(s, 3, 4)
	for range 8 {
		d.mustFill("a", mib)
		drain(t, s.Cursor("up"))
		d.wantSize(s, 3, 4)
	}
}

func TestAStreamThatFillsUpFirstLeavesTheOthersTheirPart(t *testing.T) {
	d := onDiskOf(t, 48*mib)
	early, late, sent := d.add(uncapped("early", "up")), d.add(uncapped("late", "up")), d.add(uncapped("sent", "up"))
	d.mustFill("sent", 3*mib)
	drain(t, sent.Cursor("up"))
	d.fillUp("early")
	d.fillUp("late")
	d.wantSize(early, 26, 29)
	d.wantSize(late, 3, 4)
	d.mustFill("sent", 3*mib)
	if d.free() < 11*mib {
		t.Errorf("they left %d bytes", d.free())
	}
}

func TestCapsThatExceedTheDiskLeaveABacklogHalfOfIt(t *testing.T) {
	d := onDiskOf(t, 20*mib)
	d.reserved = 1 << 30
	o := uncapped("a", "up")
	o.MaxBytes = 1 << 30
	s := d.add(o)
	d.fillUp("a")
	d.wantSize(s, 8, 9) // of the 18 MiB beside the Store's own reserve and journal
}

func TestDropOldestKeepsItsBacklogThroughARestartAndAFullerDisk(t *testing.T) {
	d := onDiskOf(t, 36*mib)
	o := uncapped("a", "up")
	o.DropOldest = true
	d.add(o)
	d.mustFill("a", 20*mib)
	o.Shards = 2 // which opens it again
	s := d.add(o)
	d.mustFill("a", mib)
	if first(s) != 0 {
		t.Fatalf("with room on the disk it dropped %d records", first(s))
	}
	s = d.restart(o, 5*mib)
	for range 10 {
		d.mustFill("a", mib)
		d.update()
	}
	d.wantSize(s, 20, 22)
}

func TestARoutesBacklogMayPassTheDefaultSize(t *testing.T) {
	d := onDiskOf(t, 39*mib)
	o := uncapped("a")
	o.Readers = []stream.Reader{{Name: "route:r", Local: true}}
	s := d.add(o)
	d.fillUp("a")
	d.wantSize(s, 24, 27)
	drain(t, s.Cursor("route:r"))
	d.update()
	d.wantSize(s, 3, 4)
}

func TestARestartRemovesNothingFromAStreamThatRolls(t *testing.T) {
	d := onDiskOf(t, 100*mib)
	s := d.add(uncapped("a"))
	for seed := 0; s.Bytes() <= wal.Usable(quota, 1); seed++ {
		d.Send("a", accesstest.Noise(seed, 20<<10))
	}
	before := first(s)
	if s = d.restart(uncapped("a"), 0); first(s) != before {
		t.Errorf("it started at %d, and now at %d", before, first(s))
	}
}

func tooLarge(name string, readers ...string) stream.Options {
	o := uncapped(name, readers...)
	o.MaxBytes, o.SharesDisk = 1<<30, false
	return o
}

func TestAnOnlyCopyRollsAtWhatFitsAndOthersNeverShrinkIt(t *testing.T) {
	d := onDiskOf(t, 34*mib)
	s := d.add(tooLarge("a"))
	fits := sizes(s).RollsAt
	d.mustFill("a", 50*mib)
	d.wantSize(s, 19, 21)
	d.othersTake(8 * mib)
	d.mustFill("a", 5*mib)
	d.wantSize(s, 19, 21)

	s = d.restart(tooLarge("a"), 12*mib)
	_ = d.fill("a", 5*mib) // the disk is full
	d.wantSize(s, 19, 21)
	if now := sizes(s).RollsAt; now != fits || fits > 21*mib {
		t.Errorf("it rolled at %d, and now at %d", fits, now)
	}
}

func TestAnOnlyCopyGrowsWithTheRoomThatOthersGiveUp(t *testing.T) {
	d := onDiskOf(t, 39*mib)
	d.Disk.SetSize(24 * mib)
	s := d.add(tooLarge("a"))
	d.mustFill("a", 15*mib)
	d.wantSize(s, 9, 12)
	d.othersTake(0)
	d.mustFill("a", 20*mib)
	d.wantSize(s, 24, 27)
}

func TestOnlyCopiesGiveWayToEachOtherDownToAnEvenShare(t *testing.T) {
	d := onDiskOf(t, 34*mib)
	a, b := d.add(tooLarge("a")), d.add(tooLarge("b"))
	d.mustFill("a", 25*mib)
	d.wantSize(a, 18, 21)
	d.mustFill("b", 25*mib)
	d.wantSize(a, 8, 12)
	d.wantSize(b, 8, 12)
}

func TestAnOnlyCopyThatFilledTheDiskUnderAnEarlierReleaseRollsAgain(t *testing.T) {
	d := onDiskOf(t, 40*mib)
	d.AddStream(tooLarge("a"))
	d.fillUp("a")
	s := d.restart(tooLarge("a"), 0)
	if first(s) != 0 {
		t.Errorf("the start removed %d records", first(s))
	}
	d.mustFill("a", 20*mib)
	d.wantSize(s, 28, 34)
	lost := d.Storage().Losses.List()
	if lost[0].Outcome != loss.Lost || lost[0].Count < 2*mib/uint64(len(padding)) || lost[0].Count > 8*mib/uint64(len(padding)) {
		t.Errorf("what it gave up is counted as %+v", lost)
	}
}

func TestACapBeyondTheDiskRollsWhatIsSentAndStillTakesABacklog(t *testing.T) {
	d := onDiskOf(t, 40*mib)
	s := d.add(tooLarge("a", "up"))
	for range 40 {
		d.mustFill("a", mib)
		drain(t, s.Cursor("up"))
	}
	d.wantSize(s, 24, 28)
	d.mustFill("a", 33*mib)
}

func TestAStreamThatIsAddedOrEnlargedGetsOnlyWhatIsLeft(t *testing.T) {
	for _, how := range []string{"added", "enlarged"} {
		t.Run(how, func(t *testing.T) {
			d := onDiskOf(t, 45*mib)
			if how == "enlarged" {
				d.add(uncapped("b"))
			}
			a := d.add(tooLarge("a"))
			d.mustFill("a", 24*mib)
			d.add(tooLarge("b"))
			d.mustFill("b", 20*mib)

			d.Gateway, d.space = d.Restart(), new(stream.Space)
			d.Disk.SetSize(d.size)
			a = d.AddStream(a.Options())
			b := d.add(tooLarge("b"))
			d.mustFill("b", 20*mib)
			if first(a) != 0 {
				t.Errorf("the first Stream gave up %d records", first(a))
			}
			d.mustFill("a", 10*mib)
			d.wantSize(a, 22, 26)
			d.wantSize(b, 5, 10)
		})
	}
}

func TestAFirstStartOnADiskThatOthersFilledKeepsAnOnlyCopy(t *testing.T) {
	d := onDiskOf(t, 100*mib)
	d.AddStream(tooLarge("a"))
	d.mustFill("a", 60*mib)
	s := d.restart(tooLarge("a"), 35*mib)
	d.mustFill("a", mib)
	d.wantSize(s, 56, 61) // it rolls, a piece at a time
}

// ZFS gives as a file system's size what it uses and what is free, so that falls when another grows.
func TestAFileSystemThatShrinksKeepsAnOnlyCopy(t *testing.T) {
	d := onDiskOf(t, 100*mib)
	s := d.add(tooLarge("a"))
	d.mustFill("a", 70*mib)
	d.size, d.reserved = 76*mib, 30*mib
	d.othersTake(0)
	d.mustFill("a", 2*mib)
	d.wantSize(s, 66, 71)
}

package stream_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

const (
	quota = 4 << 20
	year  = 365 * 24 * time.Hour
)

// padding takes its own size on flash. It is longer than a block, so that a repeat does too.
var padding = accesstest.Noise(1, 64<<10)

// options defines a Stream of everything, with the given readers.
func options(readers ...string) stream.Options {
	o := stream.Options{Name: "s", Filters: []string{"#"}, MaxBytes: quota}
	for _, name := range readers {
		o.Readers = append(o.Readers, stream.Reader{Name: name})
	}
	return o
}

func send(g *accesstest.Gateway, first, next int) {
	for i := first; i < next; i++ {
		g.Send("t", fmt.Sprintf("<%d>", i))
	}
}

// flood sends a multiple of the quota, and returns the first refusal.
func flood(g *accesstest.Gateway, quotas int, after func()) error {
	for i := range quotas * quota / len(padding) {
		if err := g.Try(&router.Message{Topic: fmt.Sprint("t/", i%7), Payload: []byte(padding)}); err != nil {
			return err
		}
		after()
	}
	return nil
}

// drain reads a Cursor to the end as an uplink would, and counts the records.
func drain(t *testing.T, c *stream.Cursor) (records int) {
	t.Helper()
	for shard, l := range c.Stream().Shards() {
		for page := (wal.Page{}); c.Position(shard).Offset < l.Bounds().Next; {
			if err := c.Read(t.Context(), shard, c.Position(shard).Offset, &page); err != nil {
				t.Fatal(err)
			}
			records += len(page.Records)
			c.Advance(shard, l.Position(page.Next))
		}
	}
	return records
}

func TestKeyOrElseTopicPicksTheShardForGood(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	o := options()
	o.Shards = 4
	s := g.AddStream(o)
	for _, c := range []struct {
		topic string
		key   []byte
		want  int
	}{{"a", nil, 3}, {"b", nil, 1}, {"d", nil, 0}, {"b", []byte("a"), 3}, {"b", []byte{}, 0}} {
		before := s.Shards()[c.want].Bounds().Next
		if err := g.Try(&router.Message{Topic: c.topic, Key: c.key}); err != nil || s.Shards()[c.want].Bounds().Next != before+1 {
			t.Errorf("%+v: it went elsewhere (%v)", c, err)
		}
	}
}

func TestTenQuotasThroughAHealthyReaderStayWithinOne(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"wal", "file", "memory"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			g := accesstest.Start(t, accesstest.Options{FullWait: time.Minute})
			o := options("up")
			o.Shards, o.Engine = 3, engine
			s, read := g.AddStream(o), 0
			err := flood(g, 10, func() {
				read += drain(t, s.Cursor("up"))
				if used := shardtest.Usage(g.Dir + "/" + engine + "/default/streams/s"); used > quota || s.Bytes() > quota {
					t.Fatalf("%s: it takes %d bytes, and counts %d", engine, used, s.Bytes())
				}
			})
			if err != nil || read != 10*quota/len(padding) || len(s.Cursor("up").Gaps()) > 0 {
				t.Errorf("%s: read %d, with %v and gaps %v", engine, read, err, s.Cursor("up").Gaps())
			}
		})
	}
}

func TestStreamWithNoReaderRolls(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(options())
	if err := flood(g, 2, func() {}); err != nil || s.Shards()[0].Bounds().First == 0 {
		t.Errorf("got %v, and bounds %+v", err, s.Shards()[0].Bounds())
	}
}

func TestFullStreamKeepsWhatTheSlowestReaderLacks(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(options("fast", "slow"))
	if err := flood(g, 2, func() { drain(t, s.Cursor("fast")) }); !errors.Is(err, wal.ErrFull) {
		t.Fatalf("got %v", err)
	}
	if stats, read := g.Stats(), drain(t, s.Cursor("slow")); uint64(read) != stats.Published || stats.Refused != 1 {
		t.Errorf("read %d, and stats are %+v", read, stats)
	}
	g.Send("t", padding)
}

func TestDroppedRecordsAreOneGapThatSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	g := accesstest.Start(t, accesstest.Options{})
	o := options("fast", "slow")
	o.DropOldest = true
	s := g.AddStream(o)
	if err := flood(g, 3, func() { drain(t, s.Cursor("fast")) }); err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(4) {
		s := accesstest.Start(t, accesstest.Options{Dir: g.Cut(seed)}).AddStream(o)
		drain(t, s.Cursor("fast"))
		read, gaps := drain(t, s.Cursor("slow")), s.Cursor("slow").Gaps()
		if len(gaps) != 1 || gaps[0].Cause != stream.Dropped || gaps[0].First != 0 || gaps[0].Len()+uint64(read) != g.Stats().Published {
			t.Errorf("read %d of %d, with gaps %+v", read, g.Stats().Published, gaps)
		}
		if gaps := s.Cursor("fast").Gaps(); len(gaps) > 0 {
			t.Errorf("the reader that kept up has gaps %+v", gaps)
		}
	}
}

func TestDiskSmallerThanTheQuota(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		readers         []string
		keepUp, dropOld bool
		want            error
	}{
		"sent records make room":  {[]string{"up"}, true, false, nil},
		"unsent records are kept": {[]string{"up"}, false, false, wal.ErrFull},
		"unless they may drop":    {[]string{"up"}, false, true, nil},
		"an only copy is kept":    {nil, false, false, wal.ErrFull},
	} {
		g := accesstest.Start(t, accesstest.Options{})
		g.Disk.SetSize(6 << 20)
		o := options(c.readers...)
		o.MaxBytes, o.DropOldest = 1<<30, c.dropOld
		s := g.AddStream(o)
		err := flood(g, 2, func() {
			if c.keepUp {
				drain(t, s.Cursor("up"))
			}
		})
		if first := s.Shards()[0].Bounds().First; !errors.Is(err, c.want) || (first == 0) != (err != nil) {
			t.Errorf("%s: got %v, and the first offset is %d", name, err, first)
		}
	}
}

func TestAgeRemovesOnlySentRecordsAndIgnoresClockSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var step atomic.Int64
		g := accesstest.Start(t, accesstest.Options{Wall: func() time.Time { return time.Now().Add(time.Duration(step.Load())) }})
		o := options("up")
		o.MaxAge = 10 * time.Minute
		s := g.AddStream(o)
		expect := func(when string, first uint64) {
			t.Helper()
			if got := s.Shards()[0].Bounds().First; got != first {
				t.Fatalf("%s, the first offset is %d, want %d", when, got, first)
			}
		}
		send(g, 0, 5)
		drain(t, s.Cursor("up"))
		send(g, 5, 10)
		step.Store(int64(year))
		time.Sleep(5 * time.Minute)
		send(g, 10, 12)
		expect("after a step forward", 0)
		step.Store(int64(-year))
		time.Sleep(7 * time.Minute)
		expect("with five sent", 5)
		drain(t, s.Cursor("up"))
		time.Sleep(90 * time.Second)
		expect("with two young", 10)

		g = g.Restart()
		s = g.AddStream(o)
		expect("after a restart", 10)
	})
}

func TestRecordIsFoundByItsStampAndByItsTrueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var step atomic.Int64
		step.Store(-time.Now().UnixNano())
		g := accesstest.Start(t, accesstest.Options{Wall: func() time.Time { return time.Now().Add(time.Duration(step.Load())) }})
		s := g.AddStream(options())
		var times []int64
		for i := range 6 {
			time.Sleep(time.Second)
			if i == 3 {
				step.Store(0)
			}
			times = append(times, time.Now().UnixMicro())
			send(g, i, i+1)
		}
		if stored := g.Stored(s); stored[0].Arrived != 1e6 || stored[4].Arrived != times[4] {
			t.Errorf("stamps are %d and %d", stored[0].Arrived, stored[4].Arrived)
		}
		for want, at := range times {
			if got, err := s.OffsetAt(0, at); got != uint64(want) || err != nil {
				t.Errorf("record %d is found at %d (%v)", want, got, err)
			}
		}
	})
}

func TestFewerShardsStillDrainTheOldOnes(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	o := options("up")
	o.Shards = 4
	g.AddStream(o)
	g.Send("a", "in the last Shard")
	o.Shards = 1
	if read := drain(t, g.Restart().AddStream(o).Cursor("up")); read != 1 {
		t.Errorf("read %d", read)
	}
}

func TestChangingTheEngineUnderRecordsIsRefused(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	o := g.AddStream(options()).Options()
	send(g, 0, 1)
	o.Engine = "file"
	if _, err := g.Restart().OpenStream(o); err == nil || !strings.Contains(err.Error(), `set engine = "wal"`) {
		t.Errorf("got %v", err)
	}
}

package replay_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// A rig has the Stream "s" on every Topic, and room for two groups.
type rig struct {
	*accesstest.Gateway
	t *testing.T
	s *stream.Stream
}

func start(t *testing.T, dir string, shards int) *rig {
	g := accesstest.Start(t, accesstest.Options{Dir: dir})
	g.AllowCreated(2)
	return &rig{g, t, g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}, Shards: shards, MaxBytes: 4 << 20})}
}

// put sends each payload on a Topic of that name.
func (r *rig) put(payloads ...string) {
	for _, p := range payloads {
		r.Send(p, p)
	}
}

func (r *rig) open(filter string, from feed.Start, o feed.Options) (feed.Feed, error) {
	return replay.Read(r.t.Context(), r.Handle(""), "s", filter, from, o)
}

func (r *rig) read(filter string, from feed.Start) *accesstest.Consumer {
	return r.Consume(100, func(o feed.Options) (feed.Feed, error) { return r.open(filter, from, o) })
}

func (r *rig) group() replay.GroupStats {
	r.t.Helper()
	list, err := r.Groups().List(r.s)
	if err != nil || len(list) != 1 {
		r.t.Fatal(list, err)
	}
	return list[0]
}

var group = feed.Start{Group: "g"}

func TestEachStartFindsItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "", 1)
		for _, p := range []string{"a", "b", "c"} {
			r.put(p)
			time.Sleep(time.Second)
		}
		b := r.read("b", feed.Start{Origin: feed.Earliest}).Expect("b")
		readers := map[*accesstest.Consumer]string{}
		for from, want := range map[feed.Start]string{
			{}:                      "d",
			{Origin: feed.Earliest}: "a b c d",
			{Origin: feed.AtTime, Time: b.Message.Arrived}:     "b c d",
			{Origin: feed.AtTime, Time: b.Message.Arrived + 1}: "c d",
			{Origin: feed.AtOffset, Offset: b.Offset}:          "b c d",
			{Origin: feed.AtOffset, Offset: 99}:                "d",
		} {
			readers[r.read("", from)] = want
		}
		r.put("d")
		for c, want := range readers {
			c.Expect(strings.Fields(want)...)
			c.ExpectNothing()
		}
	})
}

func TestBadStartIsRefused(t *testing.T) {
	r := start(t, "", 2)
	r.read("", feed.Start{Group: "one"})
	r.read("", feed.Start{Group: "two"})
	for from, want := range map[feed.Start]error{
		{OneShard: true, Shard: 2}: feed.ErrNotFound,
		{Origin: feed.AtOffset}:    feed.ErrConflict,
		{Group: "three"}:           feed.ErrLimit,
		{Group: "two"}:             nil,
	} {
		if _, err := r.open("", from, feed.Options{}); !errors.Is(err, want) {
			t.Errorf("%+v: %v", from, err)
		}
	}
}

func TestGroupResumesAtItsFirstUnackedRecord(t *testing.T) {
	r := start(t, "", 1)
	r.put("before")
	c := r.read("", group)
	r.put("a", "b", "c")
	c.Answer(c.Expect("a"), feed.Ack)
	c.Answer(c.Expect("b"), feed.Nack)
	if d := c.Expect("b"); d.Attempt != 2 {
		t.Errorf("%+v", d)
	}
	c.Answer(c.Expect("c"), feed.Ack)
	if g := r.group(); g.Members != 1 || g.Backlog != 2 || !slices.Equal(g.Offsets, []uint64{2}) {
		t.Errorf("%+v", g)
	}
	r.Stop()
	r = start(t, r.Dir, 1)
	r.read("", feed.Start{Group: "g", Origin: feed.Earliest}).Expect("b", "c")

	r.Stop()
	if err := os.Remove(filepath.Join(r.Dir, "state.db")); err != nil {
		t.Fatal(err)
	}
	start(t, r.Dir, 1).read("", group).Expect("a", "b", "c")
}

func TestPowerCutNeverMovesAGroupForward(t *testing.T) {
	r := start(t, "", 1)
	c := r.read("", group)
	for i := range uint64(12) {
		r.put(fmt.Sprint(i))
		d := c.Take()
		if i%4 == 3 {
			if err := r.Storage().State.Save(); err != nil {
				t.Fatal(err)
			}
		}
		after := start(t, r.Cut(i), 1)
		if got := after.read("", group).Take().Offset; got > i || got+4 < i {
			t.Errorf("with %d acked, it resumed at %d", i, got)
		}
		after.Stop()
		c.Answer(d, feed.Ack)
	}
}

func TestMembersShareTheShardsAndTakeOverWhatIsUnacked(t *testing.T) {
	r := start(t, "", 2)
	one, two := r.read("", group), r.read("", group)
	r.put("d", "a") // Shards 0 and 1
	one.Answer(one.Expect("d"), feed.Ack)
	one.ExpectNothing()
	two.Expect("a")
	two.Close()
	if d := one.Expect("a"); d.Shard != 1 {
		t.Errorf("%+v", d)
	}
	only := r.read("", feed.Start{Origin: feed.AtOffset, OneShard: true, Shard: 1})
	only.Expect("a")
	only.ExpectNothing()
}

func TestReaderPassesDamageAndWhatWasRemoved(t *testing.T) {
	r := start(t, "", 1)
	r.read("", group)
	r.put("first", "spoilt", "last")
	r.Stop()
	shardtest.Spoil(t, r.Dir, []byte("spoilt"), shardtest.Flip)
	r = start(t, r.Dir, 1)
	r.read("", feed.Start{Origin: feed.Earliest}).Expect("first", "last")
	for range 100 {
		r.Send("bulk", accesstest.Noise(1, 64<<10))
	}
	r.put("end")
	r.read("end", group).Expect("end")
}

func TestMovedGroupGoesOnFromThere(t *testing.T) {
	r := start(t, "", 1)
	r.put("a", "b", "c")
	c := r.read("", group)
	r.put("d")
	late := c.Expect("d")
	if err := r.Groups().Move(t.Context(), r.s, feed.Start{Group: "g", Origin: feed.AtOffset, Offset: 1}); err != nil {
		t.Fatal(err)
	}
	if err := c.Settle(late.Receipt, feed.Ack); !errors.Is(err, feed.ErrReceipt) {
		t.Errorf("an ack from before the move: %v", err)
	}
	c.Expect("b", "c", "d")
	dir := r.Cut(0)
	if err := os.Remove(filepath.Join(dir, "state.db")); err != nil {
		t.Fatal(err)
	}
	start(t, dir, 1).read("", group).Expect("b")
	if err := r.Groups().Move(t.Context(), r.s, feed.Start{Group: "none"}); !errors.Is(err, feed.ErrNotFound) {
		t.Error(err)
	}
}

func TestDeletedGroupLeavesNothingToItsNamesake(t *testing.T) {
	r := start(t, "", 1)
	c := r.read("", group)
	r.put("a")
	c.Answer(c.Expect("a"), feed.Ack)
	if err := r.Groups().Delete(t.Context(), "s", "g"); !errors.Is(err, feed.ErrConflict) {
		t.Error(err)
	}
	c.Close()
	if err := r.Groups().Delete(t.Context(), "s", "g"); err != nil {
		t.Fatal(err)
	}
	start(t, r.Cut(0), 1).read("", feed.Start{Group: "g", Origin: feed.Earliest}).Expect("a")
}

func TestStoredGroupIsGolden(t *testing.T) {
	r := start(t, "", 1)
	r.put("a", "b")
	c := r.read("", group)
	r.put("c")
	c.Answer(c.Expect("c"), feed.Ack)
	epoch := string(binary.LittleEndian.AppendUint64(nil, uint64(r.s.Shards()[0].Spans()[0].Epoch)))
	began, err := r.Storage().Control.Get("group/default/s/g")
	at := r.Storage().State.Get("group/default/s/g/0")
	if err != nil || string(began) != epoch+"\x02\x00\x00\x00\x00\x00\x00\x00" || string(at) != epoch+"\x03\x00\x00\x00\x00\x00\x00\x00" {
		t.Errorf("began %x, is at %x, %v", began, at, err)
	}
}

// One connection serves many Feeds, and settles and pings on the same goroutines.
func TestNextDoesNotWaitForADatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{Engines: accesstest.Remote(func() { time.Sleep(time.Second) })})
		r := &rig{g, t, g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}, Shards: 3, MaxBytes: 4 << 20, Engine: "remote"})}
		want := []string{"a", "b", "c", "d", "e", "f"}
		r.put(want...)
		woken := make(chan struct{}, 1)
		f, err := r.open("", feed.Start{Origin: feed.Earliest}, feed.Options{Prefetch: 10, Wake: func() {
			select {
			case woken <- struct{}{}:
			default:
			}
		}})
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		var got []string
		for len(got) < len(want) {
			var d feed.Delivery
			began := time.Now()
			ok, err := f.Next(&d)
			switch {
			case err != nil || time.Since(began) > 0:
				t.Fatalf("Next took %v (%v)", time.Since(began), err)
			case !ok:
				<-woken
			case d.Attempt == 1:
				if err := f.Settle(d.Receipt, feed.Nack); err != nil {
					t.Fatal(err)
				}
			default:
				got = append(got, string(d.Message.Payload))
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("got %q again", got)
		}
	})
}

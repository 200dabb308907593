package replay_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
)

func (r *rig) commit(group string, offset uint64) {
	r.t.Helper()
	if err := replay.Commit(r.t.Context(), r.Handle(""), "s", feed.Start{Group: group, Origin: feed.AtOffset, OneShard: true, Offset: offset}); err != nil {
		r.t.Fatal(err)
	}
}

func TestRecordsThatRollPastAGroupThatIsAwayAreLost(t *testing.T) {
	r := start(t, "", 1)
	r.put("a", "b", "c")
	r.commit("slow", 1)
	r.commit("ahead", 3)
	for range 100 {
		r.Send("t", accesstest.Noise(1, 64<<10))
	}
	r.Stop()
	r.AwaitLosses(fmt.Sprint("stream s, for groups lost no_room ", r.s.Shards()[0].Bounds().First-1))
}

func TestRecordsThatAgeOutBeforeAGroupReadThemCountOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		o := stream.Options{Name: "s", Filters: []string{"#"}, MaxAge: time.Minute}
		g.AllowCreated(1)
		r := &rig{g, t, g.AddStream(o)}
		r.put("a", "b", "c")
		r.commit("slow", 1)
		time.Sleep(2 * time.Minute)
		g.AwaitLosses("stream s, for groups lost expired 2")
		g = g.Restart()
		g.AllowCreated(1)
		g.AddStream(o)
		time.Sleep(2 * time.Minute)
		g.AwaitLosses("stream s, for groups lost expired 2")
	})
}

func TestAGroupThatStaysAwayCountsForOneLapUntilItComesBack(t *testing.T) {
	r := start(t, "", 1)
	lap := func() {
		for range 140 {
			r.Send("t", accesstest.Noise(1, 64<<10))
		}
	}
	r.put("a")
	r.commit("forgotten", 1)
	lap()
	once := r.Losses()
	if lap(); once == "" || r.Losses() != once {
		t.Errorf("the losses were %q, and are now %q", once, r.Losses())
	}
	if names := r.s.OvertakenGroups(); fmt.Sprint(names) != "[forgotten]" {
		t.Errorf("the groups that are behind are %q", names)
	}
	r.commit("forgotten", r.s.Shards()[0].Bounds().Next)
	if lap(); r.Losses() == once {
		t.Error("what it missed after it came back is not counted")
	}
}

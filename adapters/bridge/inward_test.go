package bridge

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func TestAcksComeInOrderAndSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), new(fakeRemote).start(t)
	g.start(remote.address, inward("t"))
	g.subscribed()
	var want []string
	type cut struct {
		acked int
		dir   string
	}
	var cuts []cut
	for i := 1; i <= 400; i++ {
		remote.deliver(uint16(i), "t", fmt.Sprint(i), 0)
		want = append(want, fmt.Sprintf("%d:0", i))
		if i%100 == 0 {
			must(t, wait.Until("some acks", func() error {
				if len(remote.acks.all()) < i-99 {
					return fmt.Errorf("fewer than %d", i-99)
				}
				return nil
			}))
			cuts = append(cuts, cut{len(remote.acks.all()), g.Cut(uint64(i))})
		}
	}
	becomes(t, remote.acks.all, strings.Join(want, " "))
	for _, c := range cuts {
		after := openGateway(t, accesstest.Start(t, accesstest.Options{Dir: c.dir}), stream.Options{})
		if kept := len(after.kept()); kept < c.acked {
			t.Errorf("%d were acknowledged, and %d kept", c.acked, kept)
		}
	}
}

func TestWhatAFailedSyncHeldIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{resumed: true}).start(t)
	g.start(remote.address, inward("#", "$live"))
	g.subscribed()
	g.Disk.OnSync(func(string) error { return syscall.EIO })
	remote.deliver(1, "t", "a", 0)
	remote.deliver(2, "$live", "needs no sync", 0)
	becomes(t, remote.logins.all, "sluice-b sluice-b")
	contains(t, g.bridge.Status().InwardPaused, "input/output error")
	becomes(t, remote.acks.all, "2:0")

	g.Disk.OnSync(nil)
	must(t, wait.Until("the disk to recover", g.Storage().Store.Err))
	remote.deliver(1, "t", "a", 0)
	becomes(t, remote.acks.all, "2:0 1:0")
	becomes(t, g.kept, "t=a")
}

func TestFullStreamHoldsBackTheWayInAndNotTheWayOut(t *testing.T) {
	t.Parallel()
	g := openGateway(t, accesstest.Start(t, accesstest.Options{FullWait: time.Millisecond}), stream.Options{MaxBytes: 4 << 20})
	var open atomic.Bool
	var remote *fakeRemote
	large := accesstest.Noise(0, 200_000)
	remote = &fakeRemote{
		resumed: true,
		onPublish: func(*packets.Publish) int {
			if !open.Load() {
				return packets.PubackQuotaExceeded
			}
			return 0
		},
		onSubscribe: func(*packets.Subscribe) int {
			if len(remote.acks.all()) == 0 {
				remote.deliver(1, "in/large", large, 0)
				remote.deliver(2, "in/small", "", 0)
			}
			return 0
		},
	}
	remote.start(t)
	for g.Try(message("t", large)) == nil {
		continue
	}
	o := inward("in/#")
	o.Forwards = outward().Forwards
	g.start(remote.address, o)
	s := g.await("two tries", func(s Status) bool { return s.InwardPaused != "" && len(remote.logins.all()) > 2 })
	contains(t, s.InwardPaused, "Stream all is full")
	equal(t, "acks while full", len(remote.acks.all()), 0)
	equal(t, "outages logged", strings.Count(g.Log(), "state=down"), 0)

	open.Store(true)
	becomes(t, remote.acks.all, "1:0 2:0")
	g.await("the way in to resume", func(s Status) bool { return s.InwardPaused == "" && s.Refused == 0 })
	kept := g.Stored(g.stream)
	equal(t, "last two", kept[len(kept)-2].Topic+" "+kept[len(kept)-1].Topic, "in/large in/small")
}

func TestDispatchIsByIdentifierOrElseByTopic(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), new(fakeRemote).start(t)
	g.start(remote.address, Options{Sources: []Source{
		{Filter: "$queue/q/t/#", Remap: Remap{Add: "queue/"}}, {Filter: "t/#", Remap: Remap{Add: "plain/"}},
		{Filter: "$share/g/t/1", Remap: Remap{Add: "share/"}}, {Filter: "t/+", Remap: Remap{Add: "plain/"}},
	}})
	s := g.subscribed()
	remote.deliver(1, "t/0", "a", s[0].Identifier)
	remote.deliver(2, "t/0", "b", s[1].Identifier)
	remote.deliver(3, "t/1", "c", 0)
	remote.deliver(4, "t/2", "d", 12345)
	remote.deliver(5, "other", "e", 0)
	becomes(t, remote.acks.all, "1:0 2:0 3:0 4:0 5:83")
	becomes(t, g.kept, "queue/t/0=a plain/t/0=b plain/t/1=c share/t/1=c plain/t/2=d")
	contains(t, g.bridge.Status().LastRefusal, "matches no subscription")

	found := g.bridge.dispatch("", []int{s[2].Identifier, s[0].Identifier})
	equal(t, "Sources for two identifiers", len(found), 2)
}

func TestIdentifiersAreDistinctAndOutlastTheConfig(t *testing.T) {
	t.Parallel()
	// The last two have the same checksum.
	sources := newSources(inward("a/#", "plumless", "buckeroo").Sources)
	equal(t, "identifiers", fmt.Sprint(sources[0].identifier, sources[1].identifier, sources[2].identifier), "103756059 232459306 232459307")
	equal(t, "in another list", newSources(inward("b", "a/#").Sources)[1].identifier, sources[0].identifier)
}

func TestRemoteWithoutIdentifiers(t *testing.T) {
	t.Parallel()
	refuse := func(code int) func(*packets.Subscribe) int {
		return func(s *packets.Subscribe) int {
			if s.Properties.SubscriptionIdentifier != nil {
				return code
			}
			return 0
		}
	}
	for name, c := range map[string]struct {
		remote *fakeRemote
		asked  string
	}{
		"says so at once": {&fakeRemote{offer: packets.Properties{SubIDAvailable: new(byte(0))}}, "t/#:false"},
		"refuses one":     {&fakeRemote{onSubscribe: refuse(0xA1)}, "t/#:true $queue/q/j/#:true t/#:false"},
		"disconnects":     {&fakeRemote{onSubscribe: refuse(-0xA1)}, "t/#:true t/#:false"},
	} {
		t.Run(name, func(t *testing.T) {
			g, remote := newGateway(t), c.remote.start(t)
			g.start(remote.address, inward("t/#", "$queue/q/j/#"))
			s := g.subscribed()
			equal(t, "ordinary", s[0], SubscriptionStatus{Filter: "t/#"})
			contains(t, s[1].Error, "does not support Subscription Identifiers")
			contains(t, g.Log(), `level=ERROR msg="cannot subscribe" bridge=b event=subscription filter=$queue/q/j/#`)
			remote.deliver(1, "t/0", "a", 0)
			becomes(t, g.kept, "t/0=a")
			becomes(t, remote.asked.all, c.asked)
		})
	}
}

func TestRefusedSubscriptionIsReportedAndAskedForAgain(t *testing.T) {
	t.Parallel()
	var allowed atomic.Bool
	remote := (&fakeRemote{offer: packets.Properties{SharedSubAvailable: new(byte(0)), WildcardSubAvailable: new(byte(0))}, onSubscribe: func(*packets.Subscribe) int {
		if allowed.Load() {
			return 1
		}
		return packets.SubackNotauthorized
	}}).start(t)
	g := newGateway(t)
	g.start(remote.address, inward("t", "$share/g/t", "t/#"))
	for i, want := range []string{"not authorized (0x87)", "shared subscriptions", "wildcards"} {
		contains(t, g.subscribed()[i].Error, want)
	}
	allowed.Store(true)
	g.await("the subscription", func(s Status) bool { return s.Subscriptions[0].Error == "" })
}

func TestFilterTakenOutOfTheConfigIsUnsubscribed(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{resumed: true}).start(t)
	g.start(remote.address, inward("a", "b"))
	g.subscribed()
	key := g.bridge.sessionKey("filters", remote.address)
	equal(t, "stored form", string(g.Storage().State.Get(key)), "\x01a\x00b")
	g = g.restart()
	g.start(remote.address, inward("b"))
	g.subscribed()
	becomes(t, remote.asked.all, "a:true b:true a:end b:true")
	equal(t, "remembered", string(g.Storage().State.Get(key)), "\x01b")
}

func TestMessageThatCanNeverBeStoredIsRefusedAndCounted(t *testing.T) {
	t.Parallel()
	g, remote, o := newGateway(t), new(fakeRemote).start(t), inward("#", "$SYS/#")
	o.MaxPacketBytes = 1024
	g.start(remote.address, o)
	g.subscribed()
	remote.deliver(1, "large", strings.Repeat("x", 200_000), 0)
	remote.deliver(2, strings.Repeat("deep/", 100), "", 0)
	remote.deliver(3, "$SYS/sluice/events/x", "", 0)
	remote.deliver(4, "t", "good", 0)
	becomes(t, remote.acks.all, "1:83 2:83 3:83 4:0")
	becomes(t, g.kept, "t=good")
	equal(t, "refused", g.bridge.Status().Refused, 3)
	contains(t, g.Log(), "max_packet_size is 1024")
	var lost uint64
	for _, total := range g.Storage().Losses.List() {
		lost += total.Count
	}
	equal(t, fmt.Sprint("the sum of ", g.Storage().Losses.List()), lost, 3)
}

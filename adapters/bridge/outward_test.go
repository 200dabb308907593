package bridge

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/google/go-cmp/cmp"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

// holding returns a fakeRemote that hands each PUBLISH to the test, which answers it.
func holding(t *testing.T, offer packets.Properties) (*fakeRemote, chan *packets.Publish) {
	held := make(chan *packets.Publish, 1000)
	return (&fakeRemote{offer: offer, onPublish: func(p *packets.Publish) int { held <- p; return ignore }}).start(t), held
}

func (p *fakeRemote) ack(publish *packets.Publish) {
	p.write(nil, &packets.Puback{PacketID: publish.PacketID})
}

func TestCursorMovesOnlyOverWhatIsAcknowledged(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	remote, held := holding(t, packets.Properties{ReceiveMaximum: new(uint16(2))})
	g.send(numbers(0, 10))
	g.start(remote.address, outward())
	remote.ack(<-held)
	second, third := <-held, <-held
	remote.ack(third)
	remote.write(nil, &packets.Puback{PacketID: 999})
	remote.deliver(1, "barrier", "", 0)
	becomes(t, remote.acks.all, "1:83")
	equal(t, "backlog with the second unanswered", g.bridge.Status().Forwards[0].Backlog, 9)

	remote.ack(second)
	_, fifth := <-held, <-held
	g.await("three acks", func(s Status) bool { return s.Forwards[0].Backlog == 7 })
	equal(t, "last sent", string(fifth.Payload), "4")
	equal(t, "sent past the Receive Maximum", len(held), 0)

	remote.write(nil, &packets.Disconnect{ReasonCode: packets.DisconnectServerShuttingDown})
	again := <-held
	equal(t, "first sent again", string(again.Payload), "3")
	context.AfterFunc(g.bridge.link.Stopping(), func() { remote.ack(again) })
	g, other := g.restart(), new(fakeRemote).start(t)
	g.start(other.address, outward())
	becomes(t, other.taken.all, numbers(4, 10))
}

func TestEachShardKeepsItsOrder(t *testing.T) {
	t.Parallel()
	g := openGateway(t, accesstest.Start(t, accesstest.Options{}), stream.Options{Shards: 4})
	var messages []*router.Message
	for i := range 800 {
		messages = append(messages, &router.Message{Topic: fmt.Sprint(i % 8), Payload: fmt.Appendf(nil, "%d/%03d", i%8, i)})
	}
	must(t, g.Try(messages...))
	remote := (&fakeRemote{onPublish: refusing("3/403", hangUp)}).start(t)
	g.start(remote.address, outward())
	equal(t, "set aside", g.drained().SetAside, 1)
	taken, last := remote.taken.firsts(), map[byte]string{}
	equal(t, "taken", len(taken), 799)
	for _, payload := range taken {
		if payload < last[payload[0]] {
			t.Fatalf("%s came after %s", payload, last[payload[0]])
		}
		last[payload[0]] = payload
	}
}

func TestEveryPartOfAMessageCrosses(t *testing.T) {
	t.Parallel()
	from, to := newGateway(t), newGateway(t)
	near, held := holding(t, packets.Properties{})
	sent := router.Message{
		Topic: "t", Key: []byte("k"), Tags: []string{"x", "y"}, Headers: []router.Header{{Name: "b", Value: "1"}, {Name: "a", Value: "2"}, {Name: "b", Value: "3"}},
		Payload: []byte("größe"), ContentType: "text/plain", ReplyTo: "r", Correlation: []byte{0, 255}, Text: true, Retain: true,
		Expires: from.Storage().Clock.Now() + 3600*second,
	}
	must(t, from.Try(&sent))
	from.start(near.address, outward())
	p := <-held
	near.ack(p)

	far := new(fakeRemote).start(t)
	to.start(far.address, inward("t"))
	to.subscribed()
	far.write(nil, p)
	becomes(t, far.acks.all, "1:0")
	got := to.Stored(to.stream)[0]
	if left := (got.Expires - to.Storage().Clock.Now()) / second; left < 3000 || left > 3600 {
		t.Errorf("it expires in %d s", left)
	}
	equal(t, "marks in the trail", len(trailOf(got.Headers)), 4)
	got.Headers, sent.Expires, sent.Arrived, sent.Sender = got.Headers[:3], got.Expires, got.Arrived, "bridge:b"
	equal(t, "difference", cmp.Diff(sent, got), "")
}

func TestWhatMQTTCannotSayIsLeftOut(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	remote, held := holding(t, packets.Properties{RetainAvailable: new(byte(0))})
	must(t, g.Try(&router.Message{
		Topic: "t", Key: []byte{255}, Payload: []byte{255}, Text: true, Retain: true, ReplyTo: "a/#", Correlation: make([]byte, 70_000),
		Headers: []router.Header{{Name: "nul", Value: "\x00"}, {Name: "long", Value: strings.Repeat("x", 70_000)}},
	}))
	g.start(remote.address, outward())
	p := <-held
	remote.ack(p)
	equal(t, "retain", p.Retain, false)
	equal(t, "properties", cmp.Diff(p.Properties, &packets.Properties{User: p.Properties.User[:1]}), "")
	equal(t, "header", p.Properties.User[0].Key, trailHeader)
}

func TestExpiredMessageIsCountedAndNotSent(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), new(fakeRemote).start(t)
	must(t, g.Try(&router.Message{Topic: "t", Payload: []byte("stale"), Expires: 1}))
	g.send("1")
	g.start(remote.address, outward())
	equal(t, "expired", g.drained().Expired, 1)
	becomes(t, remote.taken.all, "1")
}

func TestMessageThatWillNeverBeTakenIsDeclaredAndPassed(t *testing.T) {
	t.Parallel()
	bad := strings.Repeat("x", 2000)
	for name, c := range map[string]struct {
		remote *fakeRemote
		limit  int
		detail string
	}{
		"over the remote's limit": {&fakeRemote{offer: packets.Properties{MaximumPacketSize: new(uint32(1000))}}, 0, "the remote takes 1000"},
		"over the own limit":      {&fakeRemote{}, 1000, "max_packet_size is 1000"},
		"invalid Topic":           {&fakeRemote{onPublish: refusing(bad, packets.PubackTopicNameInvalid)}, 0, "topic name invalid (0x90)"},
		"denied":                  {&fakeRemote{onPublish: refusing(bad, packets.PubackNotAuthorized)}, 0, "not authorized (0x87)"},
		"disconnect with a cause": {&fakeRemote{onPublish: refusing(bad, -packets.DisconnectPacketTooLarge)}, 0, "packet too large (0x95)"},
		"refused without a cause": {&fakeRemote{onPublish: refusing(bad, packets.PubackUnspecifiedError)}, 0, "unspecified error (0x80)"},
		"hung up on":              {&fakeRemote{onPublish: refusing(bad, hangUp)}, 0, "the remote closed the connection"},
	} {
		for before, words := range []string{bad + " " + bad + " a b c", "a " + bad + " " + bad + " b c"} {
			t.Run(fmt.Sprint(name, "/", before), func(t *testing.T) {
				g, remote := newGateway(t), (&fakeRemote{offer: c.remote.offer, onPublish: c.remote.onPublish}).start(t)
				g.send(words)
				g.start(remote.address, Options{MaxPacketBytes: c.limit, Forwards: []Forward{{SetAsideDenied: true}}})
				s := g.drained()
				becomes(t, remote.taken.firsts, "a b c")
				equal(t, "counts", [3]uint64{s.Sent, s.SetAside, uint64(len(s.Paused))}, [3]uint64{3, 2, 0})
				contains(t, g.Log(), "event=gap")

				g = g.restart()
				g.start(remote.address, outward())
				gap := g.drained().Gaps[0]
				equal(t, "gap", gap, GapStatus{First: uint64(before), Next: uint64(before + 2), Cause: "set_aside", Detail: gap.Detail})
				contains(t, gap.Detail, c.detail)
			})
		}
	}
}

func TestRemoteThatRefusesEverythingForAWhileCostsNothing(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]int{
		"quota exceeded": packets.PubackQuotaExceeded, "not authorized": packets.PubackNotAuthorized,
		"unspecified": packets.PubackUnspecifiedError, "closed the connection": hangUp,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var tries atomic.Int32
			remote := (&fakeRemote{onPublish: func(*packets.Publish) int {
				// Ten are taken, and then enough is refused for several isolations.
				if n := tries.Add(1); n > 10 && n <= 32 {
					return code
				}
				return 0
			}}).start(t)
			g, o := newGateway(t), outward()
			o.MaxInFlight = 10
			g.send(numbers(0, 50))
			g.start(remote.address, o)
			s := g.drained()
			equal(t, "set aside", s.SetAside, 0)
			equal(t, "paused", s.Paused, "")
			becomes(t, remote.taken.firsts, numbers(0, 50))
			_, log, _ := strings.Cut(g.Log(), "a forward is paused")
			contains(t, log, name)
			contains(t, log, "a forward has resumed")
		})
	}
}

func TestRemoteWithoutQoS1PausesTheForward(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{offer: packets.Properties{MaximumQOS: new(byte(0))}}).start(t)
	g.send("1")
	g.start(remote.address, outward())
	s := g.paused()
	contains(t, s.Paused, "only QoS 0")
	equal(t, "backlog", s.Backlog, 1)
}

func TestRecordsDroppedOfflineAreDeclared(t *testing.T) {
	t.Parallel()
	g := openGateway(t, accesstest.Start(t, accesstest.Options{}), stream.Options{MaxBytes: 4 << 20, DropOldest: true})
	remote := new(fakeRemote).start(t)
	line := newLink(t, remote.address)
	line.Cut()
	g.start(line.Addr(), outward())
	for i := range 100 {
		g.Send("t", fmt.Sprintf("%03d", i)+accesstest.Noise(i, 64_000))
	}
	line.Restore()
	s, taken := g.drained(), remote.taken.all()
	equal(t, "gaps", fmt.Sprint(s.Gaps), fmt.Sprint([]GapStatus{{Next: uint64(100 - len(taken)), Cause: "dropped"}}))
	equal(t, "in order", slices.IsSorted(taken), true)
}

func TestOnlyTheNewestGapsAreKept(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), (&fakeRemote{onPublish: refusing("bad", packets.PubackTopicNameInvalid)}).start(t)
	g.send(strings.Repeat("bad good ", keptGaps+3))
	g.start(remote.address, outward())
	s := g.drained()
	equal(t, "set aside", s.SetAside, keptGaps+3)
	equal(t, "kept", len(g.stream.Cursor(Reader("b")).Gaps()), keptGaps)
	equal(t, "oldest", s.Gaps[0].First, 6)
}

func TestTextThatEscapingMakesTooLongIsNotSent(t *testing.T) {
	t.Parallel()
	g, remote := newGateway(t), new(fakeRemote).start(t)
	long := strings.Repeat("\x01", 30_000)
	must(t, g.Try(&router.Message{Topic: "t", Payload: []byte("a"), ContentType: long, Headers: []router.Header{{Name: "h", Value: long}}}))
	g.start(remote.address, outward())
	equal(t, "sent", g.drained().Sent, 1)
	becomes(t, remote.taken.all, "a")

	g = newGateway(t)
	g.send("b")
	g.start(remote.address, Options{Forwards: []Forward{{Remap: Remap{Add: long}}}})
	contains(t, g.drained().Gaps[0].Detail, "shorten it to 65535")
}

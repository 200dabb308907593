package bridge

import (
	"encoding/hex"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/router"
)

const (
	// markProperty is the user property by which a bridge and a Sluice tell each other their marks.
	markProperty = "sluice-mark"
	// trailHeader is outside the reserved prefix, so that every listener stores it.
	trailHeader = "x-sluice-via"
	// maxCrossings caps a trail. Its oldest marks go first.
	maxCrossings = 32
)

// peerMark is the remote's own mark if it is a Sluice, and otherwise one made for it here.
func (b *Bridge) peerMark(offer *packets.Properties) (theirs string, isSluice bool) {
	for _, u := range offer.User {
		if _, err := hex.DecodeString(u.Val); u.Key == markProperty && err == nil && len(u.Val) == len(b.mark) {
			return u.Val, true
		}
	}
	return mark.Digest(b.mark, b.options.URL.Host, b.options.Username), false
}

// A trail is two marks for each bridge that a Message has crossed, in either
// direction: that of the bridge's owner, then that of its remote.
type trail []string

func trailOf(headers []router.Header) trail {
	for _, h := range headers {
		if h.Name == trailHeader {
			return strings.Fields(h.Value)
		}
	}
	return nil
}

func (t trail) crossing(owner, remote string) trail {
	return append(slices.Clip(t[max(0, len(t)-2*(maxCrossings-1)):]), owner, remote)
}

// in returns the headers with this trail in the place of theirs.
func (t trail) in(headers []router.Header) []router.Header {
	others := slices.DeleteFunc(headers, func(h router.Header) bool { return h.Name == trailHeader })
	return append(others, router.Header{Name: trailHeader, Value: strings.Join(t, " ")})
}

func (t trail) has(mark string) bool { return slices.Contains(t, mark) }

// justSent reports whether the owner's only part in the trail was to send the
// Message to this remote, where it has stayed.
func (t trail) justSent(owner, remote string) bool {
	return len(t) >= 2 && slices.Index(t, owner) == len(t)-2 && t[len(t)-1] == remote
}

// Echoes are kept in two generations, each of this many Messages or this long.
const (
	maxEchoes   = 2048
	echoesEvery = 30 * time.Second
)

// lateEchoWait is how far an echo may lag behind the answer to a ping.
const lateEchoWait = 5 * time.Second

// expectEcho reports whether the remote may send back a PUBLISH, and notes it if so.
func (s *session) expectEcho(p *packets.Packet) bool {
	if s.mirror.convention() == honoured || s.subscribesTo(p.TopicName) == 0 {
		return false
	}
	s.echoes.expect(p)
	return true
}

// isEcho reports whether the remote has sent back a PUBLISH, which shows that it knows no bridges.
func (s *session) isEcho(p *packets.Packet) bool {
	if p.FixedHeader.Retain {
		return false
	}
	if s.mirror.convention() == honoured {
		if time.Now().UnixMicro() < s.echoes.lateUntil.Load() && s.echoes.heard(p) {
			// It is another client's, or the remote answers pings ahead of its echoes. A longer test tells which.
			s.echoes.late.Store(true)
			s.learn(untested)
		}
		return false
	}
	if !s.echoes.heard(p) {
		return false
	}
	s.learn(ignored)
	return true
}

// beginEchoTest is for when the remote has taken a Message that it would echo.
func (s *session) beginEchoTest() {
	subscribed := !slices.ContainsFunc(s.sources, func(src *source) bool { return src.err != "" && src.err != notSubscribed })
	if s.mirror.convention() == untested && s.refresh.echoDue.IsZero() && subscribed {
		s.refresh.echoDue = time.Now().Add(maxQuietWait)
		s.countArrivals()
		s.quiet.restart()
	}
}

// stepEchoTest concludes that the remote sends no echoes, once it has had the time for one.
func (s *session) stepEchoTest() {
	if s.refresh.echoDue.IsZero() {
		return
	}
	if s.mirror.convention() == untested {
		now := time.Now()
		if earliest := s.refresh.echoDue.Add(lateEchoWait - maxQuietWait); s.echoes.late.Load() && now.Before(earliest) {
			s.wakeAt(earliest)
			return
		}
		if s.unstored.Load() || !s.quietFor(0) && now.Before(s.refresh.echoDue) {
			return
		}
		s.echoes.lateUntil.Store(now.Add(lateEchoWait).UnixMicro())
		s.learn(honoured)
	}
	s.refresh.echoDue = time.Time{}
	s.countArrivals()
}

// echoes knows the Messages that an MQTT 3 remote with no notion of bridges is about to send back,
// since that version has neither No Local nor a place for a trail. One that is
// missed is stored a second time, and goes no further.
type echoes struct {
	// late says that one came after the test for them had ended, and before lateUntil, which is in Unix microseconds.
	late      atomic.Bool
	lateUntil atomic.Int64

	mu         sync.Mutex
	young, old map[uint64]int
	turned     time.Time
}

var echoSeed = maphash.MakeSeed()

func echoOf(p *packets.Packet) uint64 {
	return maphash.Comparable(echoSeed, [2]uint64{maphash.String(echoSeed, p.TopicName), maphash.Bytes(echoSeed, p.Payload)})
}

func (e *echoes) expect(p *packets.Packet) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	e.young[echoOf(p)]++
}

// heard reports whether a PUBLISH was expected, and then expects it no more.
func (e *echoes) heard(p *packets.Packet) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.age()
	key := echoOf(p)
	for _, generation := range []map[uint64]int{e.old, e.young} {
		if generation[key] > 0 {
			if generation[key]--; generation[key] == 0 {
				delete(generation, key)
			}
			return true
		}
	}
	return false
}

func (e *echoes) age() {
	since := time.Since(e.turned)
	if since >= 2*echoesEvery {
		e.young = nil
	}
	if since >= echoesEvery || len(e.young) >= maxEchoes {
		e.old, e.young, e.turned = e.young, map[uint64]int{}, time.Now()
	}
}

package bridge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
)

// A session at the remote does not keep the retained Messages right by itself: it holds nothing of
// QoS 0, it may overflow, and over MQTT 3 it may drop the retain flag. So each connection has a refresh,
// as does any later doubt, within what the link and the remote's queue can bear:
//
//  1. It takes what the session holds, so that all that follows is current.
//  2. It subscribes again, and the remote replays its retained Messages. replay.go keeps those that are news.
//  3. It asks about the Topics that were not replayed, and deletes those that are gone (vanished.go).
//
// After the first, republish.go sends the retained Messages that the remote may have lost.

type phase int

const (
	resting phase = iota
	draining
	replaying
	scanning
	probing
)

const (
	// replayGrace allows for a remote that reads its retained Messages while it answers pings.
	replayGrace = time.Second
	// backlogWait is how long a refresh waits for the Forwards to catch up.
	backlogWait = 5 * time.Second
	// maxReplayTime ends the window for a remote that keeps retaining Messages on new Topics.
	maxReplayTime = 10 * time.Minute
	// commitGrace is how long a local Message may take to reach a Forward's backlog.
	commitGrace = 2 * time.Second

	// refreshOverheadBytes is what one costs on a connection that had no need to subscribe.
	refreshOverheadBytes = 1 << 10
	// crowdedReplay is how many Messages at QoS 1 brokers queue for a client by default. A replay
	// of so many leaves no room, and the remote then drops what is published.
	crowdedReplay = 1000
)

// A refresh belongs to the Bridge's goroutine.
type refresh struct {
	phase             phase
	entered, deadline time.Time
	// replayed is the size of the replay when the deadline was last put off.
	replayed int
	// finished says that the connection's first is over.
	finished bool
	// whole says that all the Sources are being replayed, with nothing left in the session before them.
	whole bool
	// replace says that the subscriptions are to be renewed (renew.go).
	replace bool
	// crowded says that a replay may have filled the remote's queue, so this connection has no other.
	crowded bool
	// next is when another may begin.
	next time.Time
	// echoDue ends the test for echoes, if one is under way.
	echoDue time.Time
	search  vanishedSearch
}

// beginRefreshing runs before the connection is read.
func (s *session) beginRefreshing() {
	was, known := s.loadMemo(), len(s.knownFilters()) > 0
	s.memo = was
	if !s.resumed || was.Host != s.address.Host {
		s.memo = memo{Host: s.address.Host, HostSince: was.HostSince, Since: time.Now().UnixMicro(), MissedSince: was.MissedSince}
	}
	if was.Host != s.address.Host {
		s.memo.HostSince, s.memo.MissedSince = s.memo.Since, cmp.Or(was.MissedSince, was.HostSince)
	}
	s.noteMissed(was.Republished)
	if s.resumed && was.Host == "" && known { // only the memo is missing
		s.memo.Republished, s.memo.Crowded = s.forwardsDigest(), true
	}
	s.memo.Crowded = s.memo.Crowded && s.sparesReplays()
	s.refresh.replace = s.options.V311 && s.mayBeResumed() && known && was.Announced != s.announced && s.takesExtraFilters()

	c := s.memo.Convention
	switch {
	case !s.options.V311:
		c = honoured
	case !s.announced:
		c = ignored
	case !s.memo.Announced:
		c = untested
	}
	s.mirror.connected(c, !s.mayBeResumed())
	s.beginRepublishing()

	subscribed, interrupted := s.memo.Subscribed == s.sourcesDigest(), s.memo.Interrupted
	s.memo.Interrupted = false
	switch {
	case s.memo.Crowded, !slices.ContainsFunc(s.sources, func(src *source) bool { return src.ordinary }):
		s.refresh.finished = true
	case subscribed || interrupted || s.refresh.replace:
		s.enter(draining)
		s.quiet.notBefore = time.Now().Add(pingPause)
	default:
		s.refresh.whole = !s.mayBeResumed()
	}
	for _, src := range s.sources {
		if subscribed && src.ordinary {
			s.setSubscribed(src, "")
		}
	}
	if !s.refresh.replace {
		s.memo.Announced = s.announced
	}
	s.saveMemo()
	// Saved first, or after a power cut a Message that is refused now could pass for a replay.
	if interrupted && s.refresh.phase == draining && s.storage.State.Save() == nil {
		s.mirror.reopen(s.oldestUnsent(s.Forwards...), s.memo.MissedSince)
	}
}

// sparesReplays reports whether to do without a replay that may fill the remote's queue. MQTT 5 keeps
// the retain flag, so there a refresh is not worth a lost Message. A Sluice drops none for a replay.
func (s *session) sparesReplays() bool { return !s.options.V311 && !s.peerIsSluice }

func (s *session) endRefreshing() {
	s.refresh.search.close()
	s.closeRepublish()
	if s.refresh.phase >= replaying {
		s.asking.spend(s.mirror.replayed())
	}
	// After an orderly end it is known whether the remote had more.
	s.memo.Interrupted = s.mirror.underWay() && !s.unstored.Load() && (s.leftRetained.Load() || !s.leaving.Load())
	s.saveMemo()
}

func (b *Bridge) sourcesDigest() string {
	parts := []string{fmt.Sprint(b.options.V311)}
	for _, src := range b.sources {
		if src.ordinary {
			parts = append(parts, src.Filter)
		}
	}
	return mark.Digest(parts...)
}

func (s *session) enter(p phase) {
	now := time.Now()
	s.refresh.phase, s.refresh.entered, s.refresh.deadline = p, now, now.Add(maxQuietWait)
	s.countArrivals()
	s.quiet.restart()
	s.link.Wake()
}

// countArrivals says what the present wait for quiet is about.
func (s *session) countArrivals() {
	r := &s.refresh
	s.quiet.countsAll.Store(r.phase == draining || r.phase == replaying && !r.whole || !r.echoDue.IsZero())
}

// expectReplay comes before each SUBSCRIBE for an ordinary Source.
func (s *session) expectReplay() {
	if s.refresh.phase == resting || s.refresh.phase == draining {
		s.mirror.open(s.refresh.whole, s.oldestUnsent(s.Forwards...), s.memo.MissedSince)
		s.enter(replaying)
	}
}

func (s *session) stepRefresh() {
	s.stepEchoTest()
	if s.memo.Convention != s.mirror.convention() {
		s.saveMemo()
	}
	switch r := &s.refresh; r.phase {
	case resting:
		s.refreshIfDue()
	case draining:
		drained := s.quietFor(0)
		switch now, until := time.Now(), r.entered.Add(backlogWait); {
		case !drained && now.Before(r.deadline):
		case s.memo.Subscribed == s.sourcesDigest() && !r.replace && s.republish.digest == "" && now.Before(s.asking.next()):
			s.mirror.doubt() // the session has the subscriptions, so the replay can wait
			s.rest()
		case drained && now.Before(until) && s.oldestUnsent(s.Forwards...) < r.entered.UnixMicro():
			s.wakeAt(until) // what the remote has been sent cannot be replayed out of date
		default:
			r.whole = drained && !s.unstored.Load()
			s.expectReplay()
			for _, src := range s.sources {
				src.due = src.due || src.ordinary
			}
		}
	case replaying:
		s.awaitReplay()
	case scanning:
		s.scanForVanished()
	case probing:
		s.awaitProbes()
	}
}

func (s *session) awaitReplay() {
	r := &s.refresh
	if len(s.requests) > 0 {
		return
	}
	r.replace, s.memo.Announced, s.memo.Subscribed = false, s.announced, ""
	if !slices.ContainsFunc(s.sources, func(src *source) bool { return src.ordinary && src.err != "" }) {
		s.memo.Subscribed = s.sourcesDigest()
	}
	r.crowded = !s.peerIsSluice && s.mirror.queued() >= crowdedReplay
	s.memo.Crowded = r.crowded && s.sparesReplays()
	if s.quietFor(0) {
		s.saveMemo()
		s.mirror.noteQuiet()
	}
	now, replayed := time.Now(), s.mirror.replayed()
	if replayed != r.replayed && now.Sub(r.entered) < maxReplayTime {
		r.replayed, r.deadline = replayed, now.Add(maxQuietWait)
	}
	switch over := s.quietFor(replayGrace); {
	case over && r.whole && s.takesExtraFilters() && table.Retained(s.options.Handle.Namespace()) != nil:
		s.enter(scanning)
	case over, now.After(r.deadline):
		if over && replayed > 0 {
			s.mirror.doubt() // an older value from the session may have come after its replay
		}
		s.finishRefresh()
	}
}

func (s *session) finishRefresh() {
	cost := s.mirror.replayed()
	if s.refresh.finished {
		cost += refreshOverheadBytes
	}
	s.asking.spend(cost)
	if s.takesExtraFilters() {
		s.extraHangups = 0
	}
	s.rest()
}

func (s *session) rest() {
	r := &s.refresh
	s.mirror.close()
	r.finished, r.whole, r.next = true, false, time.Time{}
	s.saveMemo()
	s.enter(resting)
}

// refreshIfDue begins another if the retained Messages are in doubt, after a moment for more changes.
func (s *session) refreshIfDue() {
	r, now := &s.refresh, time.Now()
	if !s.mirror.inDoubt() || r.crowded || s.memo.Crowded || table.Retained(s.options.Handle.Namespace()) == nil {
		return
	}
	if r.next.IsZero() {
		r.next = now.Add(max(replayGrace, s.asking.next().Sub(now)))
	}
	if now.Before(r.next) {
		s.wakeAt(r.next)
		return
	}
	s.enter(draining)
}

// oldestUnsent is when the oldest record of these Forwards' backlogs arrived, or else now, in Unix microseconds.
// A record that cannot be read at once does not count.
func (s *session) oldestUnsent(forwards ...*forwarder) int64 {
	oldest := time.Now().UnixMicro()
	for _, l := range s.senders {
		from := l.Confirmed().Offset
		if l.retries() || from >= l.End() || !slices.Contains(forwards, l.forward) {
			continue
		}
		page, reader := wal.Page{MaxRecords: 1}, wal.Reader{Wake: func() {}}
		var m router.Message
		if reader.Read(l.Source.Log(), from, &page) == nil && len(page.Records) > 0 && m.Decode(page.Records[0].Data) == nil {
			oldest = min(oldest, m.Arrived)
		}
		reader.Close()
	}
	return oldest
}

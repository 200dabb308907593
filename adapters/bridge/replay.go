package bridge

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
)

// crossingTime is how long after a Message went out the remote's may still be from before it.
const crossingTime = 5 * time.Second

// A verdict says what becomes of a Message from the remote.
type verdict int

const (
	publish verdict = iota
	// skip is for a replay of what the gateway has, or has since replaced.
	skip
	// retainOnly is for a retained value that subscribers and Streams have had.
	retainOnly
)

// sift reports whether a Message of an ordinary Source is to be published, and may change its retain flag.
// own says that it started at this gateway.
func (s *session) sift(d *wire.Packet, m *router.Message, own bool) bool {
	if m.Topic == s.options.Notices.Topic {
		return false // the gateway knows better than its own will
	}
	var v verdict
	switch {
	case m.Retain:
		v = s.siftRetained(d, m, own)
	case s.mirror.convention() != honoured:
		s.siftFlagless(d, m)
	}
	if v == retainOnly {
		s.retain(m)
	}
	if s.mirror.inDoubt() {
		s.link.Wake()
	}
	return v == publish
}

// siftFlagless takes a Message whose retain flag the remote may have dropped. If its Topic
// has a retained value, it is most likely the next. A refresh then shows what is true.
func (s *session) siftFlagless(d *wire.Packet, m *router.Message) {
	r, key := &s.mirror, hashText(m.Topic)
	r.mu.Lock()
	t, known := r.topics[key]
	r.mu.Unlock()
	if !known {
		held := s.latest(m.Topic)
		t.retained = held != nil && len(held.Payload) > 0 && (s.cameIn(held) || s.goesTo(m.Topic, d.TopicName))
	}
	dropsFlags := r.convention() == ignored
	if dropsFlags || !known || t.retained {
		r.doubt()
	}
	m.Retain = dropsFlags && t.retained
	t.payload, t.at, t.sent, t.flagless = hashPayload(m.Payload), time.Now().UnixMicro(), false, true
	t.retained = t.retained && (!m.Retain || len(m.Payload) > 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.put(key, t)
}

// siftRetained tells a replay from a live Message. Each SUBSCRIBE replays a Topic once, ahead of
// its later Messages, so only the first in a window can be one, and a true repeat is still stored.
func (s *session) siftRetained(d *wire.Packet, m *router.Message, own bool) (v verdict) {
	r, key, now := &s.mirror, hashText(m.Topic), time.Now().UnixMicro()
	r.mu.Lock()
	open := r.window.open
	r.mu.Unlock()
	var held *router.Message
	if open {
		held = s.latest(m.Topic) // it may wait, so not under the lock
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	w, t := &r.window, r.topics[key]
	current := t.refresh == r.refresh
	if !current {
		t.replays = r.counted[uint32(key)]
	}
	next := topicState{payload: hashPayload(m.Payload), at: now, refresh: r.refresh, replays: t.replays, retained: len(m.Payload) > 0}
	dropsFlags := r.convention() == ignored
	replays := s.subscribesTo(d.TopicName)
	if w.doubled = w.doubled || w.subacks > 0 && w.subacks <= w.standIns; w.doubled {
		replays *= 2
	}
	// A resend may be one that the Table of retained Messages took and a Stream refused.
	// Where replays cannot be counted, storing one again is better than missing a true repeat.
	uncounted := !current && len(r.counted) >= maxCounted && !s.outdates(held, d.TopicName)
	live := !open || uncounted || len(m.Payload) == 0 || d.FixedHeader.Dup && !w.leftover ||
		!dropsFlags && (int(t.replays) >= min(replays, math.MaxUint8) || w.quiet && current && t.sent)
	if live {
		if !open && !d.FixedHeader.Dup && w.drained && w.quiet { // so it is no late replay
			s.learn(honoured)
		}
		if t.sent && now-t.at < crossingTime.Microseconds() {
			r.doubt()
		}
		if !own {
			r.put(key, next)
		}
		return publish
	}

	s.quiet.restart()
	w.bytes += len(d.TopicName) + len(m.Payload)
	w.queued += int(min(d.FixedHeader.Qos, 1))
	inOrder := w.drained && w.answered
	certain := dropsFlags || inOrder && !w.quiet
	sameHeld := held != nil && bytes.Equal(held.Payload, m.Payload) && !held.Expired(s.storage.Clock.Now())
	// The last to come in may not be committed yet, or may have been changed here since.
	sameLast := t.payload == next.payload && !t.sent && !t.flagless
	switch {
	case sameHeld && s.cameIn(held) && !t.sent && max(m.Expires-held.Expires, held.Expires-m.Expires) > commitGrace.Microseconds():
		v = retainOnly
	case sameLast && (held != nil || m.Expires == 0), sameHeld && (t.sent || t.at <= held.Arrived || s.goesTo(m.Topic, d.TopicName) && !s.cameIn(held)):
		v = skip
	case s.outdates(held, d.TopicName) || current && t.sent:
		missed := held != nil && w.missed(held)
		if held == nil || held.Arrived < w.unsentSince && !missed || !certain {
			r.doubt()
		}
		if missed && len(held.Payload) == 0 && len(r.undeleted) < maxTopicStates {
			r.undeleted = append(r.undeleted, m.Topic)
		}
		next, m.Retain = t, false
		next.refresh, next.retained = r.refresh, t.retained && current // so that it may yet be sent again
		if certain || own {
			v = skip
		}
	case own:
		v = skip
		if held != nil && s.cameIn(held) {
			v = retainOnly // it crossed the remote's value on the link, and replaced that there
		}
	case certain && t.flagless && (t.payload == next.payload || dropsFlags && !r.first()):
		s.learn(ignored)
		v = retainOnly
	case sameHeld && t.flagless:
		v = skip
	}
	if v != publish || inOrder || w.leftover {
		next.replays++
	}
	r.put(key, next)
	return v
}

// outdates reports whether a local change is on its way to the remote, where it will replace what is replayed.
// The caller holds the mirror's mu.
func (s *session) outdates(held *router.Message, remoteTopic string) bool {
	if held == nil || s.cameIn(held) || !s.goesTo(held.Topic, remoteTopic) {
		return false
	}
	w := &s.mirror.window
	return w.missed(held) || held.Arrived >= w.unsentSince-commitGrace.Microseconds() && held.Arrived <= time.Now().UnixMicro()
}

// missed reports whether a local change is in no backlog and may not have reached this remote, so that it is to be sent again.
func (w *replayWindow) missed(held *router.Message) bool {
	return w.missedSince != 0 && held.Arrived >= w.missedSince && held.Arrived < w.unsentSince
}

// cameIn reports whether this Bridge brought a Message.
func (b *Bridge) cameIn(m *router.Message) bool { return m.Sender == Reader(b.options.Name) }

// goesTo reports whether a retained Message on a local Topic is sent as one on the remote's.
func (b *Bridge) goesTo(name, remoteTopic string) bool {
	return slices.ContainsFunc(b.options.Forwards, func(f Forward) bool {
		return f.Retain && f.RemoteTopic(name) == remoteTopic && f.streamTakes(name)
	})
}

func (f Forward) streamTakes(name string) bool {
	return slices.ContainsFunc(f.Stream.Options().Filters, func(filter string) bool { return topic.Match(filter, name) })
}

// latest gives the last retained Message or deletion on a local Topic, or nil if that is not known.
func (s *session) latest(name string) *router.Message {
	retained := table.Retained(s.options.Handle.Namespace())
	if retained == nil {
		return nil
	}
	m, _ := retained.Latest(s.conn.Context(), name) // the Table reports its own faults
	return m
}

// retain stores a Message as its Topic's retained value, and nowhere else.
func (s *session) retain(m *router.Message) {
	n := s.options.Handle.Namespace()
	if retained := table.Retained(n); retained != nil && n.Limits().Check(m.Topic) == nil && s.options.Handle.MayWrite(m.Topic) == nil {
		to, p := n.Router(), &router.Publish{Retried: true}
		to.Forward(p, router.Hop{Message: m, Target: retained})
		_, _ = to.Publish(s.conn.Context(), p) // if it fails, the next refresh finds the same difference
	}
}

package bridge

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
)

// maxRepublishHangups is how often the remote may hang up on retained Messages before the rest are left out.
const maxRepublishHangups = 8

// A republish sends the retained Messages that the Forwards cover and the remote may lack: after it has lost its
// session, when a Forward is new, or when a Stream has dropped records unsent. It belongs to the Bridge's goroutine.
type republish struct {
	// digest is what the memo is to say when all are sent. It is empty if none are due.
	digest string
	// before has for each Forward the time from which retained Messages are in its backlog.
	before []int64
	rows   feed.Feed
	// exhausted says that all have been read.
	exhausted bool
	unacked   []*pending
	bytes     int
}

// republishHangups finds the Messages that an MQTT 3 remote refuses by hanging up.
type republishHangups struct {
	count   int
	refused []string
}

// note takes what was in flight. After the first hangup that is one at a time.
func (h *republishHangups) note(unacked []*pending) {
	if len(unacked) == 0 {
		return
	}
	if h.count > 0 {
		h.refused = append(h.refused, unacked[0].topic)
	}
	h.count++
}

func (r *republish) acked(f *pending) {
	r.unacked = slices.DeleteFunc(r.unacked, func(other *pending) bool { return other == f })
}

func (s *session) closeRepublish() {
	if r := &s.republish; r.rows != nil {
		r.rows.Close()
		s.republishing.spend(r.bytes)
		r.rows = nil
	}
}

// forwardsDigest changes with what the Forwards retain at the remote, and with each loss of their records.
func (b *Bridge) forwardsDigest() string {
	var parts []string
	for _, f := range b.Forwards {
		if o := f.options; o.Retain {
			var lost stream.Gap
			for _, g := range f.Cursor.Gaps() {
				if g.Cause != stream.SetAside {
					lost = g
				}
			}
			parts = append(parts, fmt.Sprintf("%q %q %q %q %d %d", o.Stream.Options().Filters, o.Filters, o.Remap, o.Rules, lost.Shard, lost.Next))
		}
	}
	return mark.Digest(parts...)
}

// noteMissed is for when the Forwards' digest may have changed. Local values then count before the remote's.
func (s *session) noteMissed(digest string) {
	if digest != "" && digest != s.forwardsDigest() {
		s.memo.MissedSince = 1
	}
}

func (s *session) beginRepublishing() {
	digest := s.forwardsDigest()
	if digest == s.memo.Republished || table.Retained(s.options.Handle.Namespace()) == nil || s.offer.RetainAvailable == 0 || s.offer.MaximumQos == 0 ||
		!slices.ContainsFunc(s.options.Forwards, func(f Forward) bool { return f.Retain }) {
		s.memo.MissedSince = 0
		return
	}
	s.closeRepublish()
	s.republish = republish{digest: digest, unacked: s.republish.unacked}
	for _, f := range s.Forwards {
		s.republish.before = append(s.republish.before, s.oldestUnsent(f))
	}
}

// stepRepublish waits for the first refresh, which shows what the remote has on the Topics that go both ways.
func (s *session) stepRepublish() {
	r := &s.republish
	if r.digest == "" || !s.refresh.finished || slices.ContainsFunc(s.senders, func(l *sender) bool { return l.isolation != nil }) {
		return
	}
	if r.rows == nil {
		if next := s.republishing.next(); time.Now().Before(next) {
			s.wakeAt(next)
			return
		}
		r.rows = table.Retained(s.options.Handle.Namespace()).Rows("", feed.Options{Wake: s.link.Wake})
	}
	var row feed.Delivery
	for turn := 0; !r.exhausted && s.hangups.count < maxRepublishHangups; turn++ {
		if s.room() <= 0 || s.hangups.count > 0 && len(r.unacked) > 0 {
			return
		}
		if turn == rowsPerTurn {
			s.link.Wake()
			return
		}
		if name := s.mirror.takeUndeleted(); name != "" {
			s.republishRow(&router.Message{Topic: name, Retain: true})
			continue
		}
		found, err := r.rows.Next(&row)
		switch {
		case errors.Is(err, io.EOF):
			r.exhausted = true
		case err != nil: // the Table reports it, and the next connection tries again
			r.digest = ""
			return
		case !found:
			return
		default:
			s.republishRow(&row.Message)
		}
	}
	if len(r.unacked) > 0 {
		return
	}
	if len(s.hangups.refused) > 0 {
		s.link.Log.Warn("the remote hangs up on some retained messages, and may lack them", "event", "forward", "topics", fmt.Sprintf("%q", s.hangups.refused))
	}
	s.memo.Republished, s.memo.MissedSince, r.digest, s.hangups = r.digest, 0, "", republishHangups{}
	s.closeRepublish()
	s.saveMemo()
}

// takeUndeleted gives the next, or is empty.
func (m *mirror) takeUndeleted() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.undeleted) == 0 {
		return ""
	}
	name := m.undeleted[0]
	m.undeleted = m.undeleted[1:]
	return name
}

// republishRow passes over a Topic on which a value has crossed since the replay began.
func (s *session) republishRow(m *router.Message) {
	if t, crossed := s.mirror.state(m.Topic); crossed && t.retained {
		return
	}
	for i, f := range s.Forwards {
		inBacklog := m.Arrived >= s.republish.before[i] && m.Arrived <= time.Now().UnixMicro()
		if inBacklog || !f.options.Retain || !f.options.streamTakes(m.Topic) {
			continue
		}
		// What cannot be sent was declared when its record came up.
		if p, err := s.packetOf(&f.options, m); err == nil && !slices.Contains(s.hangups.refused, excerpt(p.TopicName)) {
			sent := &pending{topic: strings.Clone(excerpt(p.TopicName))}
			s.republish.unacked = append(s.republish.unacked, sent)
			s.republish.bytes += len(p.TopicName) + len(p.Payload)
			s.write(sent, p)
		}
	}
}

package bridge

import (
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
)

// A retained Message that came from the remote and was not replayed may have been deleted there. But a remote may also
// cut a long replay short, or have none for wildcards. So each such Topic is subscribed to by name before it is deleted.

const (
	// probesAtOnce is within the smallest windows that brokers have by default.
	probesAtOnce = 10
	maxProbes    = 200
	probeGrace   = 2 * time.Second
	// rowsPerTurn keeps the reading of a large Table from holding up the link.
	rowsPerTurn = 256
)

// A probe is one Topic under its two names.
type probe struct {
	local, remote string
	// subscribed says that it has a subscription of its own.
	subscribed, refused bool
}

type vanishedSearch struct {
	rows           feed.Feed
	waiting, asked []*probe
	// more says that there were over maxProbes.
	more bool
}

func (v *vanishedSearch) close() {
	if v.rows != nil {
		v.rows.Close()
		v.rows = nil
	}
}

func (s *session) scanForVanished() {
	v := &s.refresh.search
	if v.rows == nil {
		*v = vanishedSearch{rows: table.Retained(s.options.Handle.Namespace()).Rows("", feed.Options{Wake: s.link.Wake})}
	}
	var row feed.Delivery
	for range rowsPerTurn {
		found, err := v.rows.Next(&row)
		if err != nil || v.more { // io.EOF, or a fault that the Table reports
			v.close()
			s.sendProbes()
			return
		}
		if !found {
			return
		}
		if !s.mayHaveVanished(&row.Message) {
			continue
		}
		local := strings.Clone(row.Message.Topic)
		if remote := s.remoteTopicOf(local); remote != "" {
			v.waiting = append(v.waiting, &probe{local: local, remote: remote})
			v.more = len(v.waiting) == maxProbes
		}
	}
	s.link.Wake()
}

// mayHaveVanished leaves alone what came in an earlier session: a remote that has lost its data has deleted nothing.
func (s *session) mayHaveVanished(held *router.Message) bool {
	t, crossed := s.mirror.state(held.Topic)
	return !crossed && !s.isNotice(held) && (s.cameIn(held) && held.Arrived >= s.memo.Since || t.emptied() && t.at >= held.Arrived)
}

// emptied reports whether the last to come in may have been a deletion that lost its flag.
func (t topicState) emptied() bool { return t.flagless && t.payload == hashPayload(nil) }

// remoteTopicOf finds the Topic that an ordinary Source stores under a local one, or is empty.
func (s *session) remoteTopicOf(local string) string {
	for _, src := range s.sources {
		if !src.ordinary || src.err != "" {
			continue
		}
		for _, r := range append(slices.Clip(src.Rules), Rule{Remap: src.Remap}) {
			rest, _ := strings.CutPrefix(local, r.Remap.Add)
			if remote := r.Remap.Strip + rest; src.matches(remote) && src.localTopic(remote) == local && topic.EscapeTopic(remote) == remote {
				return remote
			}
		}
	}
	return ""
}

func (s *session) sendProbes() {
	v := &s.refresh.search
	if len(v.waiting) == 0 {
		s.finishRefresh()
		return
	}
	n := min(len(v.waiting), probesAtOnce)
	v.asked, v.waiting = v.waiting[:n], v.waiting[n:]
	filters := s.knownFilters()
	for _, p := range v.asked {
		if slices.Contains(filters, p.remote) {
			continue // a Source names it
		}
		p.subscribed, filters = true, append(filters, p.remote)
		id := s.nextID()
		s.requests[id] = request{probe: p}
		s.conn.Write(packets.Subscribe, &packets.Packet{PacketID: id, Filters: packets.Subscriptions{{Filter: p.remote, Qos: 1, RetainAsPublished: true, NoLocal: true}}})
	}
	s.keepFilters(filters)
	s.enter(probing)
}

func (s *session) awaitProbes() {
	if len(s.requests) > 0 {
		return
	}
	answered := s.quietFor(probeGrace)
	if !answered && time.Now().Before(s.refresh.deadline) {
		return
	}
	v := &s.refresh.search
	var gone []string
	for _, p := range v.asked {
		if p.subscribed {
			s.unsubscribe(p.remote, request{filter: p.remote})
		}
		// Behind Messages that are left unacknowledged, the remote may have had no room to answer.
		if _, crossed := s.mirror.state(p.local); answered && !crossed && !p.refused && !s.unstored.Load() {
			gone = append(gone, p.local)
		}
	}
	if len(gone) > 0 {
		if v.more {
			s.mirror.doubt()
		}
		s.mirror.mu.Lock()
		s.mirror.vanished = append(s.mirror.vanished, gone...)
		s.mirror.mu.Unlock()
		s.conn.Write(packets.Pingreq, &packets.Packet{}) // its answer brings the reader round
	}
	s.sendProbes()
}

// deleteVanished runs on the reader's goroutine, so that no newer Message from the remote can get ahead of a deletion.
func (s *session) deleteVanished() {
	r := &s.mirror
	r.mu.Lock()
	gone := r.vanished
	r.vanished = nil
	r.mu.Unlock()
	for _, name := range gone {
		t, crossed := r.state(name)
		if held := s.latest(name); crossed || held == nil || len(held.Payload) == 0 || !s.cameIn(held) && held.Arrived > t.at {
			continue
		}
		m := &router.Message{Topic: name, Retain: true, QoS: router.AtLeastOnce, Sender: Reader(s.options.Name)}
		m.Headers = trail(nil).crossing(s.mark, s.peer).in(nil)
		if t.emptied() {
			s.learn(ignored)
			s.retain(m)
		} else {
			// If it fails, the next refresh finds the same difference.
			_, _ = s.options.Handle.Publish(s.conn.Context(), &router.Publish{Messages: []*router.Message{m}, Retried: true})
		}
		r.mu.Lock()
		delete(r.topics, hashText(name))
		r.mu.Unlock()
	}
}

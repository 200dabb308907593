package bridge

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
)

// A convention says what the remote makes of a bridge's subscriptions.
type convention int32

const (
	// untested is an MQTT 3 remote that let the Bridge announce itself, which some do and take no notice.
	untested convention = iota
	// honoured keeps the retain flag and sends no echo, as every MQTT 5 remote does.
	honoured
	// ignored sends echoes, and sets the retain flag only in a replay.
	ignored
)

// maxTopicStates caps a mirror at about 400 KiB. Past it, replays are compared only with the local Table.
const maxTopicStates = 8192

// maxCounted caps at about 1.3 MiB the further Topics whose replays are counted, while a window is open.
const maxCounted = 110_000

// A topicState is the last that crossed the bridge on one local Topic.
type topicState struct {
	// payload is a hash, and at is in Unix microseconds.
	payload uint64
	at      int64
	// refresh is the one during which a retained Message last crossed, and replays how many were then taken for replays.
	refresh uint32
	replays uint8
	// sent says that it went out. flagless says that it came in without the retain flag, and retained that it is held here as such.
	sent, flagless, retained bool
}

// A mirror is what a Bridge knows of the remote's retained Messages. It is safe for concurrent use.
type mirror struct {
	known atomic.Int32 // a convention
	// doubted says that the two ends may differ, which another refresh would mend.
	doubted atomic.Bool

	mu     sync.Mutex
	topics map[uint64]topicState
	// counted has the replays of the Topics that found no room in topics, by half of their key.
	counted map[uint32]uint8
	window  replayWindow
	// refresh counts the windows. connections is its value when this connection began.
	refresh, connections uint32
	// newSession says that the remote had no subscriptions when this connection began.
	newSession bool
	// vanished are the local Topics that the reader is to delete.
	vanished []string
	// undeleted are those whose deletion the remote has missed.
	undeleted []string
}

// A replayWindow is the time in which a retained Message from the remote may be a replay.
type replayWindow struct {
	open bool
	// drained says that the session held nothing when it opened.
	drained bool
	// leftover says that it is for the rest of an earlier connection's replay.
	leftover bool
	// answered says that a SUBACK has come, and quiet that a remote that works in order has replayed all.
	answered, quiet bool
	// standIns and subacks count those of the window. doubled says that stand-ins get a replay too, as in Mosquitto 2.0.11.
	standIns, subacks int
	doubled           bool
	// overflowed says that some Topics have no state.
	overflowed bool
	// A local change from unsentSince on has yet to reach the remote. missedSince is the memo's.
	unsentSince, missedSince int64
	// bytes is the size of the replay, and queued counts its Messages that need an ack.
	bytes, queued int
}

func hashText(text string) uint64     { return maphash.String(echoSeed, text) }
func hashPayload(bytes []byte) uint64 { return maphash.Bytes(echoSeed, bytes) }

func (m *mirror) convention() convention { return convention(m.known.Load()) }
func (m *mirror) doubt()                 { m.doubted.Store(true) }
func (m *mirror) inDoubt() bool          { return m.doubted.Load() }

// learn takes a sign of the convention. Only a remote that let the Bridge announce itself can honour it.
func (s *session) learn(c convention) {
	if s.announced && s.mirror.known.Swap(int32(c)) != int32(c) {
		s.link.Wake()
	}
}

func (m *mirror) connected(c convention, newSession bool) {
	m.known.Store(int32(c))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window, m.connections, m.newSession, m.vanished, m.undeleted = replayWindow{}, m.refresh, newSession, nil, nil
}

// first reports whether the window is the connection's first. The caller holds mu.
func (m *mirror) first() bool { return m.refresh == m.connections+1 }

func (m *mirror) open(drained bool, unsentSince, missedSince int64) {
	m.doubted.Store(false)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refresh++
	m.counted = map[uint32]uint8{}
	// With no subscription before, nothing comes ahead of the replay.
	m.window = replayWindow{open: true, drained: drained, answered: m.newSession && m.first(), unsentSince: unsentSince, missedSince: missedSince}
}

// reopen goes on with the last window, so that the Topics that it has met are not replayed twice.
func (m *mirror) reopen(unsentSince, missedSince int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window = replayWindow{open: true, leftover: true, unsentSince: unsentSince, missedSince: missedSince}
}

// underWay reports whether the session may hold part of a replay, with nothing ahead of it.
func (m *mirror) underWay() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := &m.window
	return w.open && !w.quiet && (w.drained || w.leftover)
}

func (m *mirror) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.open, m.counted = false, map[uint32]uint8{}
}

func (m *mirror) noteSuback() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.answered = true
	m.window.subacks++
}

func (m *mirror) noteStandIn() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.standIns++
}

func (m *mirror) noteQuiet() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.quiet = true
}

// replayed gives the size of what has been, so far.
func (m *mirror) replayed() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.window.bytes
}

func (m *mirror) queued() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.window.queued
}

// state gives a Topic's, and whether a retained Message has crossed on it since the last window opened.
func (m *mirror) state(topic string) (t topicState, crossed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t, known := m.topics[hashText(topic)]
	return t, known && t.refresh == m.refresh || !known && m.window.overflowed
}

// put makes room by forgetting the Topics that the present window has not met. The caller holds mu.
func (m *mirror) put(key uint64, t topicState) {
	if _, known := m.topics[key]; !known && len(m.topics) >= maxTopicStates {
		if m.window.open && m.window.overflowed {
			if t.refresh == m.refresh && t.replays > 0 && len(m.counted) < maxCounted {
				m.counted[uint32(key)] = t.replays
			}
			return
		}
		for other, state := range m.topics {
			if !m.window.open || state.refresh != m.refresh {
				delete(m.topics, other)
			}
		}
		m.window.overflowed = m.window.open && len(m.topics) > maxTopicStates/2
	}
	m.topics[key] = t
}

// noteSent takes a retained Message that goes out on a Topic that also comes in.
func (m *mirror) noteSent(out *router.Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := hashText(out.Topic)
	t := m.topics[key]
	if !t.sent && t.at >= out.Arrived {
		m.doubt() // the remote's value came later, so each end now has the other's
	}
	if t.refresh != m.refresh {
		t.replays = 0
	}
	m.put(key, topicState{at: time.Now().UnixMicro(), refresh: m.refresh, replays: t.replays, sent: true, retained: len(out.Payload) > 0})
}

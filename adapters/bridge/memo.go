package bridge

import (
	"bytes"
	"encoding/json"
)

// memoVersion starts a stored memo.
const memoVersion = "\x01"

// A memo is what a Bridge knows of its session at the remote. Losing it costs at most some repeats.
type memo struct {
	// Host is the address that it was last connected to.
	Host string `json:"host"`
	// HostSince is when it went over to that address, and Since when the session there began. Times are in Unix microseconds.
	HostSince int64 `json:"host_since"`
	Since     int64 `json:"since"`
	// MissedSince, unless it is 0, is the time from which the remote may have missed local changes that are in no backlog.
	MissedSince int64 `json:"missed_since"`
	// Subscribed is a digest of the ordinary Sources, once the remote has granted them all.
	Subscribed string `json:"subscribed"`
	// Announced says that they were made as a bridge's, and Convention what came of that.
	Announced  bool       `json:"announced"`
	Convention convention `json:"convention"`
	// Interrupted says that the session holds the rest of a replay, and nothing that the gateway refused.
	Interrupted bool `json:"interrupted"`
	// Crowded says that a replay was, or may be, large enough to fill the session's queue, so that none is asked for.
	Crowded bool `json:"crowded"`
	// Republished is a digest of the Forwards and their losses, as of when the remote had all their retained Messages.
	Republished string `json:"republished"`
}

func (b *Bridge) memoKey() string { return b.sessionKey("session", b.options.URL.Host) }

// loadMemo gives one with no Host if there is none.
func (b *Bridge) loadMemo() (m memo) {
	text, ok := bytes.CutPrefix(b.storage.State.Get(b.memoKey()), []byte(memoVersion))
	if !ok || json.Unmarshal(text, &m) != nil {
		return memo{}
	}
	return m
}

func (s *session) saveMemo() {
	s.memo.Convention = s.mirror.convention()
	text, _ := json.Marshal(s.memo) // it has only text and numbers
	value := append([]byte(memoVersion), text...)
	if key := s.memoKey(); !bytes.Equal(value, s.storage.State.Get(key)) {
		s.storage.State.Put(key, value)
	}
}

package httppub

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Past maxChallenges, the oldest is taken for unanswered.
const maxChallenges = 256

// A challenge is a 401 for a request with no password. Many libraries send theirs only after one, for every Message,
// so it is a refusal only if the request does not come again with a password.
type challenge struct {
	request requestID
	timer   *time.Timer
	report  func()
}

// A requestID is the same for a request and its repetition, on whichever connection.
type requestID [sha256.Size]byte

func idOf(host string, r *http.Request) requestID {
	return sha256.Sum256([]byte(host + " " + r.URL.Path))
}

// challenges holds those that may yet be answered.
type challenges struct {
	mu   sync.Mutex // held while one is reported, so that none is after close
	open []*challenge
}

// add calls report unless the request is answered within a wait.
func (cs *challenges) add(request requestID, wait time.Duration, report func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.open) == maxChallenges {
		cs.remove(0).report()
	}
	c := &challenge{request: request, report: report}
	c.timer = time.AfterFunc(wait, func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if i := slices.Index(cs.open, c); i >= 0 {
			cs.remove(i).report()
		}
	})
	cs.open = append(cs.open, c)
}

func (cs *challenges) answer(request requestID) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if i := slices.IndexFunc(cs.open, func(c *challenge) bool { return c.request == request }); i >= 0 {
		cs.remove(i)
	}
}

// close reports those that are still open.
func (cs *challenges) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for len(cs.open) > 0 {
		cs.remove(0).report()
	}
}

func (cs *challenges) remove(i int) *challenge {
	c := cs.open[i]
	c.timer.Stop()
	cs.open = slices.Delete(cs.open, i, i+1)
	return c
}

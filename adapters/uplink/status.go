package uplink

import (
	"slices"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

// The states of a link.
const (
	Up   = "up"
	Down = "down"
)

// A Status is an Uplink's condition. Counts run from its start.
type Status struct {
	Name string `json:"name"`
	// State is Up or Down, and has been for StateSeconds. Error says why it is Down.
	State        string `json:"state"`
	StateSeconds int64  `json:"state_seconds"`
	Error        string `json:"error"`
	// StateError says why bounds and gaps are not reaching the state topic.
	StateError    string          `json:"state_topic_error"`
	SentBytes     uint64          `json:"sent_bytes"`
	ReceivedBytes uint64          `json:"received_bytes"`
	Forwards      []ForwardStatus `json:"forwards"`
}

// A ForwardStatus is a Forward's condition.
type ForwardStatus struct {
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	Topic     string `json:"topic"`
	Backlog   uint64 `json:"backlog"`
	// BacklogBytes is judged from the next few records. OldestSeconds is the age of the first.
	BacklogBytes  int64  `json:"backlog_bytes"`
	OldestSeconds int64  `json:"oldest_seconds"`
	Sent          uint64 `json:"sent"`
	// SetAside is what is kept now. SetAsideDropped counts, across restarts, those that a full Stream dropped.
	SetAside        uint64 `json:"set_aside"`
	SetAsideDropped uint64 `json:"set_aside_dropped"`
	// Missing is what was sent, but may not be where the forward now sends.
	Missing Missing `json:"missing"`
	// Paused says why nothing is being sent, or is empty.
	Paused string `json:"paused"`
}

type linkStatus struct {
	err, stateErr string
	since         time.Time
	// causes holds when each cause of this outage was logged.
	causes map[string]time.Time
}

// Status reports the Uplink's condition.
func (u *Uplink) Status() Status {
	s := Status{
		Name: u.options.Name, State: Down, Forwards: []ForwardStatus{},
		SentBytes: u.traffic.Sent.Load(), ReceivedBytes: u.traffic.Received.Load(),
	}
	for _, f := range u.forwards {
		// The backlog comes first, so that when it is 0 the other counts are complete.
		status := ForwardStatus{Namespace: f.namespace, Stream: f.name, Topic: string(f.template), Backlog: f.cursor.Backlog()}
		status.Sent, status.SetAside, status.SetAsideDropped = f.sent.Load(), f.aside.Span().Len(), f.aside.Dropped()
		status.Missing = f.missing()
		status.BacklogBytes, status.OldestSeconds = f.sampleSoon(u.storage.Clock.Now())
		s.Forwards = append(s.Forwards, status)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	s.Error, s.StateError, s.StateSeconds = u.status.err, u.status.stateErr, int64(time.Since(u.status.since).Seconds())
	if s.Error == "" {
		s.State = Up
	}
	for i, f := range u.forwards {
		s.Forwards[i].Paused = f.paused
	}
	return s
}

const samplePatience = 250 * time.Millisecond

// sampleSoon gives the last sample's figures where a database is slow to give new ones.
func (f *forward) sampleSoon(now int64) (bytes, oldestSeconds int64) {
	if !slices.ContainsFunc(f.cursor.Stream().Shards(), func(l *wal.Log) bool { return l.Remote() != nil }) {
		return f.sample(now)
	}
	if f.sampling.CompareAndSwap(false, true) {
		done := make(chan struct{})
		go func() { // it ends with the database's timeout at the latest
			defer close(done)
			defer f.sampling.Store(false)
			size, age := f.sample(now)
			f.sampled.Store(&[2]int64{size, age})
		}()
		select {
		case <-done:
		case <-time.After(samplePatience):
		}
	}
	if last := f.sampled.Load(); last != nil {
		return last[0], last[1]
	}
	return 0, 0
}

// sample looks at the head of the backlog. A disk that fails is reported by the forward itself.
func (f *forward) sample(now int64) (bytes, oldestSeconds int64) {
	page := wal.Page{MaxBytes: 16 << 10}
	for number, log := range f.cursor.Stream().Shards() {
		if log.Read(f.cursor.Position(number).Offset, &page) != nil || len(page.Records) == 0 {
			continue
		}
		first, b, sampled := page.Records[0], log.Bounds(), 0
		for _, r := range page.Records {
			sampled += len(r.Data)
		}
		bytes += min(int64(b.Next-first.Offset)*int64(sampled)/int64(len(page.Records)), b.Bytes)
		oldestSeconds = max(oldestSeconds, (now-first.Time)/1e6)
	}
	return bytes, oldestSeconds
}

// whyDown is empty while the link is up.
func (u *Uplink) whyDown() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.status.err
}

// newCauseEvery keeps causes that take turns, as those of several brokers do, from filling the log.
const newCauseEvery = 10 * time.Minute

// setLink notes why the link is down, or that it is up, and logs a change.
func (u *Uplink) setLink(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.status
	was := s.err
	if (was == "") != (err == nil) {
		s.since = time.Now()
	}
	if err == nil {
		s.err, s.causes = "", nil
		if was != "" {
			u.log.Info("the link is up", "event", "link", "state", Up)
		}
		return
	}
	s.err = err.Error()
	if last, seen := s.causes[s.err]; was != s.err && (!seen || time.Since(last) > newCauseEvery) {
		if s.causes == nil || len(s.causes) >= 16 {
			s.causes = map[string]time.Time{}
		}
		s.causes[s.err] = time.Now()
		u.log.Warn("the link is down", "event", "link", "state", Down, "cause", s.err)
	}
}

func (u *Uplink) setStateError(cause string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if was := u.status.stateErr; cause != "" && cause != was {
		u.log.Warn("cannot write the state topic; records are still delivered, and gaps wait on the gateway", "event", "state_topic", "cause", cause)
	} else if cause == "" && was != "" {
		u.log.Info("the state topic can be written again", "event", "state_topic")
	}
	u.status.stateErr = cause
}

func (u *Uplink) setPaused(f *forward, cause string) {
	if f.paused == cause {
		return
	}
	if cause == "" {
		u.log.Info("a forward has resumed", "event", "forward", "stream", f.name)
	} else {
		u.log.Warn("a forward is paused, and keeps its backlog", "event", "forward", "stream", f.name, "cause", cause)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	f.paused = cause
}

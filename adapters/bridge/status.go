package bridge

import (
	"cmp"
	"fmt"
	"time"
)

// The states of a link.
const (
	Up   = "up"
	Down = "down"
)

// A Status is a Bridge's condition. Counts run from its start.
type Status struct {
	Name string `json:"name"`
	// State is Up or Down, and Error says why it is Down.
	State         string               `json:"state"`
	Error         string               `json:"error"`
	Forwards      []ForwardStatus      `json:"forwards"`
	Subscriptions []SubscriptionStatus `json:"subscriptions"`
	// InwardPaused says why the remote's Messages are left waiting there, or is empty.
	InwardPaused string `json:"inward_paused"`
	// Refused counts the remote's Messages that were given up on.
	Refused     uint64 `json:"refused"`
	LastRefusal string `json:"last_refusal"`
}

// A ForwardStatus is a Forward's condition.
type ForwardStatus struct {
	Stream   string `json:"stream"`
	Backlog  uint64 `json:"backlog"`
	Sent     uint64 `json:"sent"`
	SetAside uint64 `json:"set_aside"`
	Expired  uint64 `json:"expired"`
	Looped   uint64 `json:"looped"`
	// KeptAside is what is kept now. SetAsideDropped counts, across restarts, those that a full Stream dropped.
	KeptAside       uint64 `json:"kept_aside"`
	SetAsideDropped uint64 `json:"set_aside_dropped"`
	// Paused says why nothing is being sent, or is empty.
	Paused string `json:"paused"`
	// Gaps are the newest, also from before the start.
	Gaps []GapStatus `json:"gaps"`
}

// A GapStatus names records that may never reach the remote.
type GapStatus struct {
	Shard  int    `json:"shard"`
	First  uint64 `json:"first"`
	Next   uint64 `json:"next"`
	Cause  string `json:"cause"`
	Detail string `json:"detail"`
}

// A SubscriptionStatus is a Source's condition.
type SubscriptionStatus struct {
	Filter string `json:"filter"`
	// Identifier is 0 if its Messages are dispatched by Topic.
	Identifier int `json:"identifier"`
	// Error says why the remote does not have the subscription, or is empty.
	Error    string `json:"error"`
	Received uint64 `json:"received"`
	Looped   uint64 `json:"looped"`
}

type linkStatus struct {
	err string
	// causes holds when each cause of this outage was logged.
	causes       map[string]time.Time
	inwardPaused string
	refused      uint64
	lastRefusal  string
}

// Status reports the Bridge's condition.
func (b *Bridge) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Status{
		Name: b.options.Name, State: Down, Error: b.status.err, Forwards: []ForwardStatus{}, Subscriptions: []SubscriptionStatus{},
		InwardPaused: b.status.inwardPaused, Refused: b.status.refused, LastRefusal: b.status.lastRefusal,
	}
	if s.Error == "" {
		s.State = Up
	}
	for _, f := range b.forwards {
		s.Forwards = append(s.Forwards, f.status())
	}
	for _, src := range b.sources {
		one := SubscriptionStatus{Filter: src.Filter, Error: src.err, Received: src.received.Load(), Looped: src.looped.Load()}
		if src.identified {
			one.Identifier = src.identifier
		}
		s.Subscriptions = append(s.Subscriptions, one)
	}
	return s
}

func (f *forward) status() ForwardStatus {
	s := ForwardStatus{
		Stream: f.name, Backlog: f.cursor.Backlog(), Sent: f.sent.Load(), SetAside: f.setAside.Load(),
		Expired: f.expired.Load(), Looped: f.looped.Load(), Paused: f.pausedFor(), Gaps: []GapStatus{},
		KeptAside: f.aside.Span().Len(), SetAsideDropped: f.aside.Dropped(),
	}
	gaps := f.cursor.Gaps()
	for _, g := range gaps[max(0, len(gaps)-keptGaps):] {
		s.Gaps = append(s.Gaps, GapStatus{g.Shard, g.First, g.Next, string(g.Cause), g.Detail})
	}
	return s
}

func (f *forward) pausedFor() (cause string) {
	for _, l := range f.lanes {
		cause = cmp.Or(cause, l.paused)
	}
	return cause
}

const (
	// sameCauseEvery keeps causes that take turns from filling the log.
	sameCauseEvery = 10 * time.Minute
	maxCauses      = 16
)

// setLink notes why the link is down, or that it is up, and logs a change.
func (b *Bridge) setLink(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &b.status
	was := s.err
	if err == nil {
		if s.err, s.causes = "", nil; was != "" {
			b.log.Info("the link is up", "event", "link", "state", Up)
		}
		return
	}
	s.err = err.Error()
	if was != s.err && time.Since(s.causes[s.err]) > sameCauseEvery {
		if s.causes == nil || len(s.causes) >= maxCauses {
			s.causes = map[string]time.Time{}
		}
		s.causes[s.err] = time.Now()
		b.log.Warn("the link is down", "event", "link", "state", Down, "cause", s.err)
	}
}

func (b *Bridge) setPaused(l *lane, cause string) {
	if l.paused == cause {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	was := l.pausedFor()
	l.paused = cause
	switch now := l.pausedFor(); {
	case was == "":
		b.log.Warn("a forward is paused, and keeps its backlog", "event", "forward", "stream", l.name, "cause", now)
	case now == "":
		b.log.Info("a forward has resumed", "event", "forward", "stream", l.name)
	}
}

func (b *Bridge) setInwardPaused(cause string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch was := b.status.inwardPaused; {
	case was == "" && cause != "":
		b.log.Warn("cannot store the remote's messages, which are left waiting there", "event", "inward", "cause", cause)
	case was != "" && cause == "":
		b.log.Info("taking the remote's messages again", "event", "inward")
	}
	b.status.inwardPaused = cause
}

func (b *Bridge) setIdentified(src *source, identified bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	src.identified = identified
}

func (b *Bridge) setSubscribed(src *source, problem string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case problem == src.err:
	case problem != "":
		b.log.Error("cannot subscribe", "event", "subscription", "filter", src.Filter, "cause", problem)
	case src.err != notSubscribed:
		b.log.Info("subscribed", "event", "subscription", "filter", src.Filter)
	}
	src.err = problem
}

func (b *Bridge) noteRefusal(topic string, why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &b.status
	s.refused, s.lastRefusal = s.refused+1, fmt.Sprintf("%q: %v", excerpt(topic), why)
	b.refusals.Do(func() {
		b.log.Warn("a message from the remote was not stored", "event", "inward", "cause", s.lastRefusal, "refused", s.refused)
	})
}

package uplink

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/uplink/datacap"
	"github.com/sluice-mq/sluice/wal"
)

// A Status is an Uplink's condition. Counts run from its start.
type Status struct {
	Name string `json:"name"`
	link.Status
	// StateError says why bounds and gaps are not reaching the state topic.
	StateError string `json:"state_topic_error"`
	// Adapted says what it does otherwise because its cluster refused something. None of it is a problem.
	Adapted       []string        `json:"adapted"`
	SentBytes     uint64          `json:"sent_bytes"`
	ReceivedBytes uint64          `json:"received_bytes"`
	Forwards      []ForwardStatus `json:"forwards"`
	// Throttled says that a quota slows the Uplink, or is empty. ThrottledSeconds is all the time spent waiting for one.
	Throttled        string  `json:"throttled"`
	ThrottledSeconds float64 `json:"throttled_seconds"`
	// DataCap is nil if there is none.
	DataCap *datacap.Status `json:"data_cap,omitempty"`
}

// A ForwardStatus is a Forward's condition.
type ForwardStatus struct {
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	Topic     string `json:"topic"`
	Backlog   uint64 `json:"backlog"`
	// BacklogBytes is their uncompressed size, estimated from a few. OldestSeconds is the age of the first.
	BacklogBytes  int64  `json:"backlog_bytes"`
	OldestSeconds int64  `json:"oldest_seconds"`
	Sent          uint64 `json:"sent"`
	// LeftOut counts the records that its filters have passed by.
	LeftOut uint64 `json:"left_out"`
	// SetAside is what is kept now. SetAsideDropped counts, across restarts, those that a full Stream dropped.
	SetAside        uint64 `json:"set_aside"`
	SetAsideDropped uint64 `json:"set_aside_dropped"`
	// Missing is what was sent, but may not be where the forward now sends.
	Missing Missing `json:"missing"`
	// Paused says why nothing is being sent, or is empty.
	Paused string `json:"paused"`
	// NextTrySeconds is how long a paused forward waits before it tries again.
	NextTrySeconds int64 `json:"next_try_seconds"`
	// Stalled says since when, and why, a backlog that is not paused has not moved, or is empty.
	Stalled string `json:"stalled"`
	// Capped says that the data cap has it wait.
	Capped bool `json:"capped"`
}

// Status reports the Uplink's condition.
func (u *Uplink) Status() Status {
	s := Status{
		Name: u.options.Name, Status: u.link.Status(), StateError: u.stateFault.Cause(), Forwards: []ForwardStatus{},
		SentBytes: u.traffic.Sent.Load(), ReceivedBytes: u.traffic.Received.Load(), DataCap: u.dataCap.Status(),
	}
	quota := u.condition.Quota()
	s.Throttled, s.ThrottledSeconds = quota.Cause(), quota.Total.Round(time.Millisecond).Seconds()
	s.Adapted = u.adaptations()
	for _, f := range u.Forwards {
		// The backlog comes first, so that when it is 0 the other counts are complete.
		status := ForwardStatus{Namespace: f.Namespace, Stream: f.Name, Topic: string(f.template), Backlog: f.Cursor.Backlog()}
		status.Sent, status.SetAside, status.SetAsideDropped = f.Sent.Load(), f.Aside.Span().Len(), f.Aside.Dropped()
		status.LeftOut = f.leftOut.Load()
		status.Missing, status.Paused, status.Capped = f.missing(), f.Paused(), f.held()
		status.Stalled, status.NextTrySeconds = f.Stalled(), int64(f.pause.Left().Seconds())
		status.BacklogBytes, status.OldestSeconds = f.sampleSoon(u.storage.Clock.Now())
		s.Forwards = append(s.Forwards, status)
	}
	return s
}

const sampleTimeout = 250 * time.Millisecond

// sampleSoon gives the last sample's figures if the records are slow to come.
func (f *forwarder) sampleSoon(now int64) (bytes, oldestSeconds int64) {
	if bytes, oldestSeconds, complete := f.sample(wal.NoWait, now); complete {
		return bytes, oldestSeconds
	}
	if f.sampling.CompareAndSwap(false, true) {
		done := make(chan struct{})
		go func() { // it ends with the engine's timeout at the latest
			defer close(done)
			defer f.sampling.Store(false)
			size, age, _ := f.sample(context.Background(), now)
			f.sampled.Store(&[2]int64{size, age})
		}()
		select {
		case <-done:
		case <-time.After(sampleTimeout):
		}
	}
	if last := f.sampled.Load(); last != nil {
		return last[0], last[1]
	}
	return 0, 0
}

// sample looks at the head of the backlog. A disk that fails is reported by the forward itself.
func (f *forwarder) sample(ctx context.Context, now int64) (bytes, oldestSeconds int64, complete bool) {
	page := wal.Page{MaxBytes: 16 << 10}
	for number, log := range f.Cursor.Stream().Shards() {
		err := log.ReadContext(ctx, f.Cursor.Position(number).Offset, &page)
		if errors.Is(err, wal.ErrNotYet) {
			return 0, 0, false
		} else if err != nil || len(page.Records) == 0 {
			continue
		}
		oldestSeconds = max(oldestSeconds, (now-page.Records[0].Time)/1e6)
		bytes += backlogBytes(log, &page)
	}
	return bytes, oldestSeconds, true
}

// backlogBytes estimates the size of a Log's records from those at the head of its backlog. It reads into the Page.
func backlogBytes(log *wal.Log, page *wal.Page) int64 {
	b, first := log.Bounds(), page.Records[0].Offset
	atMeanSize := func() int64 {
		var sampled int64
		for _, r := range page.Records {
			sampled += int64(len(r.Data))
		}
		return int64(b.Next-first) * sampled / int64(len(page.Records))
	}
	estimate := atMeanSize()
	// More than the whole Log takes means either that it is compressed, or that the head is unusually large.
	if estimate <= b.Bytes || !log.Traits().Compresses || log.Read(first+(b.Next-first)/2, page) != nil || len(page.Records) == 0 {
		return min(estimate, b.Bytes)
	}
	return max(b.Bytes, min(estimate, atMeanSize()))
}

package uplink

import (
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/record"
	"github.com/sluice-mq/sluice/wal"
)

// A flight is a record on its way to Kafka.
type flight struct {
	record.Record
	// promise is f.land, made once.
	promise func(*kgo.Record, error)
	trip
}

// A trip is the part of a flight that is cleared for its next use.
type trip struct {
	forward.Slot[*flight]
	session              *session
	lane                 *lane
	topic                *topic
	wireBytes, heapBytes int
	left                 time.Duration // since the session began
	// crowded says that the window was half full when it left.
	crowded, ok bool
	err         error
}

// flightBytes is what a flight costs here and in the producer, beyond its record's bytes.
const flightBytes = int(unsafe.Sizeof(flight{})) + 96

var flights sync.Pool

func newFlight(l *lane, r wal.Record) *flight {
	f, ok := flights.Get().(*flight)
	if !ok {
		f = new(flight)
		f.promise = f.land
	}
	f.trip = trip{Slot: forward.SlotOf[*flight](r), lane: l}
	return f
}

func (f *flight) release() {
	// A large buffer would be counted against every small record that came to use it.
	if f.heapBytes < flightBytes+2*f.wireBytes && f.wireBytes < 4<<10 {
		f.trip, f.Context = trip{}, nil
		flights.Put(f)
	}
}

// land runs on the producer's goroutine.
func (f *flight) land(_ *kgo.Record, err error) {
	s := f.session
	if f.err = err; err != nil {
		s.halted.Store(true)
	}
	s.mu.Lock()
	s.landed = append(s.landed, f)
	first := len(s.landed) == 1
	s.mu.Unlock()
	if first {
		s.uplink.link.Wake()
	}
}

const (
	// maxHeapBytes caps the memory of a session's flights. A larger record goes alone.
	maxHeapBytes = 3 << 20

	minWindow     = 4 << 10
	initialWindow = 32 << 10
	maxWindow     = 2 << 20
	// maxQueueing is how long records may wait behind each other.
	maxQueueing = 500 * time.Millisecond
	// thriftyQueueing takes its place while batches are small, for records that hold up none of higher priority.
	thriftyQueueing = 2 * time.Second
	// fairBatchBytes is enough for a batch's header and compression to be shared by several records.
	fairBatchBytes = 4 << 10
)

// A window is the bytes, before compression, that may await an answer. It grows
// until records queue, so a fast link is kept full, while on a slow one an urgent
// record waits little and answers come often enough to show that it is alive.
type window struct {
	bytes   int
	fastest time.Duration
}

// scant reports whether a quarter of the window would make small batches, as a request has one for each partition.
func (w *window) scant(t *topic) bool { return w.bytes/4 < t.Partitions*fairBatchBytes }

// request is how much goes in one. It is a part of the window, so that the link is busy while answers travel.
func (w *window) request(t *topic) int {
	whole := min(w.bytes, t.limit)
	return max(whole/4, min(whole/2, t.Partitions*fairBatchBytes))
}

// admits reports whether a record may join those that are flying, of which so many bytes are not yet in a request.
func (w *window) admits(f *flight, flying, unwritten int) bool {
	// Records that await an answer may share a batch, so together they must fit the topic.
	request, topicRoom := w.request(f.topic), f.topic.limit-f.topic.flying
	if unwritten > 0 {
		return unwritten < request && f.wireBytes <= min(w.bytes+request/2-flying, topicRoom)
	}
	// A request that began with little room would be small, and its answer would make room for another as small.
	return max(f.wireBytes, request/2) <= min(w.bytes-flying, topicRoom)
}

func (w *window) observe(f *flight, took time.Duration) {
	allowed := maxQueueing
	if !f.lane.forward.yields && w.scant(f.topic) {
		allowed = thriftyQueueing
	}
	if w.fastest == 0 || took < w.fastest {
		w.fastest = took
	}
	switch queued := took - w.fastest; {
	case queued > 2*allowed:
		w.bytes = max(w.bytes-f.wireBytes/2, minWindow)
	case queued < allowed && f.crowded:
		w.bytes = min(w.bytes+f.wireBytes, maxWindow)
	}
}

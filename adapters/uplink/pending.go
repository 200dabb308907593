package uplink

import (
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/wal"
)

// A pending is a record on its way to Kafka.
type pending struct {
	record.Record
	// promise is f.complete, made once.
	promise func(*kgo.Record, error)
	attempt
}

// An attempt is the part of a pending that is cleared for its next use.
type attempt struct {
	forward.Slot[*pending]
	session              *session
	sender               *sender
	topic                *topic
	wireBytes, heapBytes int
	left                 time.Duration // since the session began
	// halfFull says that the window was half full when it left.
	halfFull, ok bool
	err          error
	// filtered is nil unless its forward has filters.
	filtered *filtered
}

// pendingBytes is what a pending costs here and in the producer, beyond its record's bytes.
const pendingBytes = int(unsafe.Sizeof(pending{})) + 96

var pool sync.Pool

func newPending(l *sender, r wal.Record) *pending {
	f, ok := pool.Get().(*pending)
	if !ok {
		f = new(pending)
		f.promise = f.complete
	}
	f.attempt = attempt{Slot: forward.SlotOf[*pending](r), sender: l}
	return f
}

func (f *pending) release() {
	// A large buffer would be counted against every small record that came to use it.
	if f.heapBytes < pendingBytes+2*f.wireBytes && f.wireBytes < 4<<10 {
		f.attempt, f.Context = attempt{}, nil
		pool.Put(f)
	}
}

// complete runs on the producer's goroutine.
func (f *pending) complete(_ *kgo.Record, err error) {
	s := f.session
	f.err = err
	if err != nil {
		s.halted.Store(true)
	}
	s.mu.Lock()
	s.answered = append(s.answered, f)
	first := len(s.answered) == 1
	s.mu.Unlock()
	if first {
		s.link.Wake()
	}
}

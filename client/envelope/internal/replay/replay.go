// Package replay remembers which messages were taken, in bounded memory and with no clock.
//
// For each sender it keeps the ids of the newest few. To forget one, it raises
// the sender's floor to that one's time, and refuses all that are no newer. So
// it may refuse a latecomer, but never takes a message twice.
package replay

import (
	"container/heap"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"sync"
)

// Why a message is refused.
var (
	ErrSeen  = errors.New("the envelope has been opened before")
	ErrStale = errors.New("the envelope is too old")
	ErrLater = errors.New("the envelope cannot be opened yet")
)

type digest [16]byte

func digestOf(text string) digest {
	sum := sha256.Sum256([]byte(text))
	return digest(sum[:])
}

// A mark is a message that was taken or, with a zero id, a sender's floor.
type mark struct {
	sender, id digest
	time       int64
}

// A window is what is remembered of one sender.
type window struct {
	floor int64
	ids   map[digest]int64 // with their times
	busy  map[digest]bool  // being handled
	marks oldestFirst
}

// A Guard is safe for concurrent use.
type Guard struct {
	size int

	mu      sync.Mutex
	windows map[digest]*window
	held    int
	journal *journal // nil without a file
}

// Open returns a Guard that remembers so many messages of each sender, also in a file unless path is empty.
func Open(path string, size int) (g *Guard, err error) {
	g = &Guard{size: size, windows: map[digest]*window{}}
	if path != "" {
		if g.journal, err = openJournal(path, g.add); err != nil {
			return nil, fmt.Errorf("the replay file %s: %w", path, err)
		}
	}
	return g, nil
}

// Once calls do unless the message is refused, and remembers the message if do succeeds.
func (g *Guard) Once(sender, id string, time int64, do func() error) error {
	m := mark{digestOf(sender), digestOf(id), time}
	if err := g.begin(m); err != nil {
		return fmt.Errorf("%w (%q from %s)", err, id, sender)
	}
	defer g.end(m) // do may panic
	if err := do(); err != nil {
		return err
	}
	return g.record(m)
}

func (g *Guard) window(sender digest) *window {
	if g.windows[sender] == nil {
		g.windows[sender] = &window{floor: math.MinInt64, ids: map[digest]int64{}, busy: map[digest]bool{}}
		g.held++
	}
	return g.windows[sender]
}

func (g *Guard) begin(m mark) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := g.window(m.sender)
	switch _, taken := w.ids[m.id]; {
	case taken:
		return ErrSeen
	case w.busy[m.id]:
		return fmt.Errorf("%w: a copy is being handled", ErrLater)
	case m.time <= w.floor:
		return fmt.Errorf("%w to tell from a replay: %d later ones were opened, or its sender's clock went back", ErrStale, g.size)
	}
	w.busy[m.id] = true
	return nil
}

func (g *Guard) end(m mark) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.window(m.sender).busy, m.id)
}

func (g *Guard) record(m mark) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.journal != nil {
		if err := g.journal.add(m, g.held, g.marks); err != nil {
			return fmt.Errorf("cannot note the envelope in the replay file: %w", err)
		}
	}
	g.add(m)
	return nil
}

func (g *Guard) add(m mark) {
	w := g.window(m.sender)
	if m.id == (digest{}) {
		w.floor = max(w.floor, m.time)
		return
	}
	w.ids[m.id] = m.time
	heap.Push(&w.marks, m)
	g.held++
	if len(w.marks) > g.size {
		oldest := heap.Pop(&w.marks).(mark)
		if w.ids[oldest.id] == oldest.time { // a file may have an id that was forgotten and used again
			delete(w.ids, oldest.id)
		}
		w.floor, g.held = max(w.floor, oldest.time), g.held-1
	}
}

// marks yields all that the Guard holds. The caller holds mu.
func (g *Guard) marks(yield func(mark) bool) {
	for sender, w := range g.windows {
		if !yield(mark{sender: sender, time: w.floor}) {
			return
		}
		for _, m := range w.marks {
			if !yield(m) {
				return
			}
		}
	}
}

// Close closes the file.
func (g *Guard) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.journal == nil {
		return nil
	}
	g.journal.closed = true
	return g.journal.release()
}

type oldestFirst []mark

func (h oldestFirst) Len() int           { return len(h) }
func (h oldestFirst) Less(i, j int) bool { return h[i].time < h[j].time }
func (h oldestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(m any)        { *h = append(*h, m.(mark)) }

func (h *oldestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

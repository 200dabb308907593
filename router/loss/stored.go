package loss

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Keys in the state.
const (
	// headKey changes at every save, so it sorts beside the cursors, whose page is written anyway.
	headKey      = "counted"
	entryPrefix  = "loss/"
	stretchesKey = "uncounted"
)

// collectEvery spaces out the collections while Messages are being counted.
const collectEvery = 100 * time.Millisecond

// A State keeps the Account. It saves within a minute what the hook Puts.
type State interface {
	Get(key string) []byte
	Scan(prefix string) map[string][]byte
	Put(key string, value []byte)
	Changed() bool
	BeforeSave(hook func())
	Save() error
}

// A Copy is a second place for the counts, so that a lost State does not take the problems with it.
// It is brought up to date only when a problem begins, at an ack and at a stop.
type Copy interface {
	Scan(prefix string) map[string][]byte
	// Put reports whether it took the values. It need not wait for their sync.
	Put(values map[string][]byte) bool
}

// Options open an Account.
type Options struct {
	State State
	Copy  Copy
	// Spare may be nil. It needs [Account.NoteSave] to be called.
	Spare Spare
	// Stamp gives the steady time and the wall time, in microseconds.
	Stamp  func() (steady, wall int64)
	Logger *slog.Logger
	Past   Past
}

// A head says up to when the stored counts are complete.
type head struct {
	// ID is random, and ties a Spare to the data folder.
	ID     string `json:"id,omitempty"`
	Steady int64  `json:"steady"`
	// Wall is in Unix seconds. While the clock is not set, it stays as it was.
	Wall    int64 `json:"wall"`
	Running bool  `json:"running,omitempty"`
}

// Open takes in what the state has, and keeps the Account there from then on. Counters may be made before it.
func (a *Account) Open(o Options) {
	keeper := worker.New(worker.Options{Rest: collectEvery}, a.keep)
	started, _ := o.Stamp()
	stored, copied := o.State.Scan(entryPrefix), o.Copy.Scan(entryPrefix)
	if len(stored) == 0 {
		stored = copied
	}
	var spares [][]byte
	if o.Spare != nil {
		spares = o.Spare.Load()
	}
	a.mu.Lock()
	a.options, a.startedAt, a.entries = o, started, map[Kind]*entry{}
	for key, value := range stored {
		if k, e := decodeEntry(key, value); len(e.history) > 0 {
			e.changed, e.copied = o.State.Get(k.key()) == nil, bytes.Equal(value, copied[key])
			a.entries[k] = e
		}
	}
	_ = json.Unmarshal(o.State.Get(stretchesKey), &a.stretches) // the state checks its values, so it is only absent
	found := json.Unmarshal(o.State.Get(headKey), &a.head) == nil
	a.savedHead = a.head
	a.noteStretch(a.savedHead, found, a.mergeSpare(spares))
	a.head.ID, a.head.Running = cmp.Or(a.head.ID, rand.Text()), true
	a.mu.Unlock()

	o.State.BeforeSave(a.put)
	a.keeper.Store(keeper)
	keeper.Wake()
	keeper.Start()
}

// keep saves at once what has begun to be a problem, so that a power cut leaves the problem if not the whole count.
func (a *Account) keep(context.Context, bool) error {
	a.lock()
	begun := a.begun
	a.begun = nil
	a.mu.Unlock()
	if len(begun) > 0 {
		_ = a.Save() // the State notes its own failure, and tries again
	}
	for _, k := range begun {
		if k.NeedsAck() {
			a.options.Logger.Warn("messages did not get where they were bound; sluice losses counts them",
				"event", "loss", "where", k.Where, "outcome", string(k.Outcome), "cause", string(k.Cause))
		}
	}
	return nil
}

// Save puts the counts on flash now.
func (a *Account) Save() error {
	err := a.options.State.Save()
	a.UpdateCopy()
	return err
}

// UpdateCopy gives the Copy what it lacks.
func (a *Account) UpdateCopy() {
	a.copying.Lock()
	defer a.copying.Unlock()
	values := map[string][]byte{}
	var stale []*entry
	a.lock()
	for k, e := range a.entries {
		if !e.copied {
			values[k.key()], e.copied = e.encode(), true
			stale = append(stale, e)
		}
	}
	a.mu.Unlock()
	if len(values) == 0 || a.options.Copy.Put(values) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range stale {
		e.copied = false
	}
}

// put hands the state what has changed. So the counts are saved with the progress that passed those Messages.
func (a *Account) put() {
	now := a.lock()
	defer a.mu.Unlock()
	state := a.options.State
	for k, e := range a.entries {
		if e.changed {
			state.Put(k.key(), e.encode())
			e.changed = false
		}
	}
	if a.stretchesChanged {
		value, _ := json.Marshal(a.stretches) // plain fields
		state.Put(stretchesKey, value)
		a.stretchesChanged = false
	}
	if a.head == a.savedHead && !state.Changed() {
		return // the time alone is not worth a write
	}
	a.head.Steady = now.steady
	if now.wall != 0 {
		a.head.Wall = now.wall
	}
	a.savedHead = a.head
	value, _ := json.Marshal(a.head) // plain fields
	state.Put(headKey, value)
}

// Close marks the counts as complete if the stop is clean, for the state's last save. Nothing may count after it.
func (a *Account) Close(clean bool) {
	if keeper := a.keeper.Swap(nil); keeper != nil {
		keeper.Stop()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed, a.head.Running = true, !clean
}

func (k Kind) key() string {
	return entryPrefix + string(k.Outcome) + "/" + string(k.Cause) + "/" + k.Where
}

// encode stores each time as its distance from the one before, which wraps if that is negative.
func (e *entry) encode() []byte {
	value, before := uvarint.Append(nil, e.acknowledged), int64(0)
	for _, p := range e.history {
		value = uvarint.Append(value, uint64(p.first-before), uint64(p.last-p.first), p.count)
		before = p.last
	}
	return value
}

func decodeEntry(key string, value []byte) (Kind, *entry) {
	outcome, rest, _ := strings.Cut(key, "/")
	cause, where, _ := strings.Cut(rest, "/")
	r := uvarint.Reader{Rest: value}
	e := &entry{acknowledged: r.Next()}
	for before := int64(0); len(r.Rest) > 0; {
		first := before + int64(r.Next())
		before = first + int64(r.Next())
		e.history = append(e.history, period{first, before, r.Next()})
	}
	return Kind{where, Outcome(outcome), Cause(cause)}, e
}

package loss

import (
	"encoding/json"
	"time"
)

// spareEvery spaces out the writes of the Spare, which may be on flash too.
const spareEvery = time.Minute

// A Spare keeps the counts off the data folder's disk, while the State cannot be saved.
type Spare interface {
	// Load returns each value that it still has, as it may keep one in several places.
	Load() [][]byte
	Store(value []byte) error
	Remove()
}

// A spareValue is what a Spare holds.
type spareValue struct {
	// ID is that of the head. IDSaved says that the data folder has it.
	ID      string            `json:"id"`
	IDSaved bool              `json:"id_saved"`
	Steady  int64             `json:"steady"`
	Entries map[string][]byte `json:"entries"`
}

// A tally changes whenever the counts do. Its problems change when one begins or is acknowledged.
type tally struct {
	messages uint64
	problems struct {
		kinds, open  int
		acknowledged uint64
	}
}

// spareState is guarded by the order of the State's saves.
type spareState struct {
	// held says that the Spare has something of this data folder, and failing that it refused the last value.
	held, failing, idSaved bool
	// storedAt is the steady time of the last try in this run, or 0.
	storedAt int64
	stored   tally
}

// mergeSpare takes in what earlier runs could not save, and reports whether the last run ended so.
// A Spare has whole counts, so one that is merged twice adds nothing.
func (a *Account) mergeSpare(values [][]byte) (diskFailed bool) {
	a.spare.idSaved = a.head.ID != ""
	for _, value := range values {
		var v spareValue
		if json.Unmarshal(value, &v) != nil || !a.owns(v) {
			continue
		}
		a.spare.held = true
		if !a.spare.idSaved {
			a.head.ID = v.ID
		}
		diskFailed = diskFailed || v.Steady >= a.head.Steady
		for key, encoded := range v.Entries {
			a.mergeEntry(decodeEntry(key, encoded))
		}
	}
	return diskFailed
}

// owns tells this data folder's Spare from that of another which had the same path.
func (a *Account) owns(v spareValue) bool {
	if a.spare.idSaved {
		return v.ID == a.head.ID
	}
	return !v.IDSaved || a.options.Past.StateLost
}

func (a *Account) mergeEntry(k Kind, spare *entry) {
	if len(spare.history) == 0 {
		return
	}
	e := a.entries[k]
	if e == nil {
		e = new(entry)
		a.entries[k] = e
	}
	if len(e.history) == 0 || spare.count() > e.count() {
		e.history = spare.history
	}
	e.acknowledged = min(max(e.acknowledged, spare.acknowledged), e.count())
	e.changed, e.copied = true, false
}

// NoteSave is to be told how each save of the State went, in order. It keeps the Spare while they fail.
func (a *Account) NoteSave(err error) {
	spare, s := a.options.Spare, &a.spare
	switch {
	case spare == nil:
	case err != nil:
		a.updateSpare()
	case s.held:
		spare.Remove()
		fallthrough
	default:
		*s = spareState{idSaved: true}
	}
}

func (a *Account) updateSpare() {
	value := a.dueForSpare()
	if value == nil {
		return
	}
	s, err := &a.spare, a.options.Spare.Store(value)
	if err != nil && !s.failing {
		a.options.Logger.Warn("the account of losses cannot be saved anywhere, so a restart would forget the latest", "cause", err)
	}
	s.held, s.failing = s.held || err == nil, err != nil
}

// dueForSpare returns nil unless the Spare is to be written now.
func (a *Account) dueForSpare() []byte {
	now := a.lock()
	defer a.mu.Unlock()
	s, t := &a.spare, a.tally()
	lacking := t != s.stored || s.failing
	waited := now.steady-s.storedAt >= spareEvery.Microseconds()
	if s.storedAt != 0 && !a.closed && t.problems == s.stored.problems && (!lacking || !waited) {
		return nil
	}
	s.storedAt, s.stored = now.steady, t
	v := spareValue{ID: a.head.ID, IDSaved: s.idSaved, Steady: now.steady, Entries: map[string][]byte{}}
	for k, e := range a.entries {
		v.Entries[k.key()[len(entryPrefix):]] = e.encode()
	}
	value, _ := json.Marshal(v) // plain fields
	return value
}

func (a *Account) tally() (t tally) {
	t.problems.kinds = len(a.entries)
	for _, e := range a.entries {
		t.messages += e.count()
		t.problems.acknowledged += e.acknowledged
		if e.acknowledged < e.count() {
			t.problems.open++
		}
	}
	return t
}

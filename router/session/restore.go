package session

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/control"
)

// A Session's keys are session/<namespace>/<number>, and that with these after it.
const (
	progressKey     = "/p"
	subscriptionKey = "/s/"
	receiptsKey     = "/r/"
)

// A record defines a persistent Session. Times are microseconds on the steady clock.
type record struct {
	ID      string `json:"id"`
	Account string `json:"account,omitempty"`
	Expiry  int64  `json:"expiry"`
	// Left is when the last Client detached, or 0 while one is attached.
	Left int64  `json:"left,omitempty"`
	Note []byte `json:"note,omitempty"`
	// Will is the last Client's, until it is published or called off.
	Will      []byte `json:"will,omitempty"`
	WillDelay int64  `json:"will_delay,omitempty"`
	// Login is what the Will's Client had logged in with.
	Login json.RawMessage `json:"login,omitempty"`
	// Name is the account that an anonymous Client said it had.
	Name string `json:"name,omitempty"`
	// Reserved says that an operator keeps the id for the account, and no Client has had the Session.
	Reserved bool `json:"reserved,omitempty"`
}

func (k *Store) prefix() string { return "session/" + k.namespace + "/" }

func (s *Session) key(rest string) string {
	return s.store.prefix() + strconv.FormatUint(s.number, 10) + rest
}

// changes stores the record and the progress. The caller holds changing.
func (s *Session) changes() []control.Change {
	record := control.SetJSON(s.key(""), s.record)
	s.mu.Lock()
	defer s.mu.Unlock()
	return []control.Change{record, {Key: s.key(progressKey), Value: s.encode()}}
}

// scan reads what is stored of each Session, by number and then by the rest of the key.
func (k *Store) scan() (map[uint64]map[string][]byte, error) {
	facts, err := k.storage.Control.Scan(k.prefix())
	bySession := map[uint64]map[string][]byte{}
	for key, value := range facts {
		digits, _, _ := strings.Cut(key, "/")
		number, _ := strconv.ParseUint(digits, 10, 64)
		if bySession[number] == nil {
			bySession[number] = map[string][]byte{}
		}
		bySession[number][key[len(digits):]] = value
	}
	return bySession, err
}

// storedProgress is the newer of the two copies.
func (k *Store) storedProgress(number uint64, facts map[string][]byte) progress {
	p := decodeProgress(facts[progressKey])
	saved := decodeProgress(k.storage.State.Get(k.prefix() + strconv.FormatUint(number, 10)))
	if saved.version > p.version {
		return saved
	}
	return p
}

func (k *Store) restore() error {
	bySession, err := k.scan()
	if err != nil {
		return err
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	for key := range k.storage.State.Scan(k.prefix()) {
		// A number that the state file still has must not be given out again.
		number, _ := strconv.ParseUint(key, 10, 64)
		k.lastNumber = max(k.lastNumber, number)
	}
	var changes []control.Change
	for _, number := range slices.Sorted(maps.Keys(bySession)) {
		k.lastNumber = max(k.lastNumber, number)
		changes = append(changes, k.restoreSession(number, bySession[number])...)
	}
	k.atStart = append(k.atStart, func() {
		for key := range k.storage.State.Scan(k.prefix()) {
			if number, _ := strconv.ParseUint(key, 10, 64); k.byNumber[number] == nil {
				k.storage.State.Put(k.prefix()+key, nil)
			}
		}
		_, _ = k.apply(changes...) // the next start comes to the same conclusions
	})
	return nil
}

// restoreSession returns the changes that bring the stored facts up to date.
func (k *Store) restoreSession(number uint64, facts map[string][]byte) (changes []control.Change) {
	var r record
	key := k.prefix() + strconv.FormatUint(number, 10)
	if json.Unmarshal(facts[""], &r) != nil || r.Expiry == 0 {
		for rest := range facts {
			changes = append(changes, control.Change{Key: key + rest})
		}
		return changes
	}
	if old := k.byID[r.ID]; old != nil { // its end was not stored
		changes = old.forget()
	}
	p := k.storedProgress(number, facts)
	end, cut := k.log.Bounds().Next, r.Left == 0
	if cut {
		// The client was attached, and may have been sent anything that is stored.
		p.maybeSent, r.Left = end, k.storage.Clock.Now()
	}
	mended := p.clamp(end)
	p.version++
	s := k.add(number, r, true, p)
	s.saved = p.version
	if cut || mended {
		changes = append(changes, s.changes()...)
	}
	for rest, value := range facts {
		if block, ok := strings.CutPrefix(rest, receiptsKey); ok {
			s.receipts.restore(block, value)
		} else if name, ok := strings.CutPrefix(rest, subscriptionKey); ok {
			sub := Subscription{Name: name}
			if err := json.Unmarshal(value, &sub); err != nil {
				k.atStart = append(k.atStart, func() {
					k.storage.Logger.Warn("a stored subscription was ended", "event", "refusal", "client", r.ID, "filter", name, "cause", err)
				})
				changes = append(changes, control.Change{Key: key + rest})
			} else if _, err := s.bind(sub); err != nil {
				// The limits may be mistyped, and the client will not know to subscribe again.
				k.atStart = append(k.atStart, func() {
					k.storage.Logger.Warn("a stored subscription gets nothing until [limits] allows its filter again", "event", "refusal", "client", r.ID, "filter", name, "cause", err)
				})
				s.keep(&heldSubscription{Subscription: sub})
			}
		}
	}
	return changes
}

// armRestored starts the clocks of the restored Sessions, once the Store can take their wills.
func (k *Store) armRestored() {
	k.changing.Lock()
	defer k.changing.Unlock()
	for _, s := range k.byID {
		r := &s.record
		if r.Will != nil && k.options.Revive != nil {
			s.will = k.options.Revive(r.Account, s.id, r.Login, r.Will)
		}
		s.arm(time.Duration(r.Left+r.WillDelay-k.storage.Clock.Now()) * time.Microsecond)
	}
}

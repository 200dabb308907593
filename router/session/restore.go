package session

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/storage"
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
	// Listener is the last Client's, if that has a name.
	Listener string `json:"listener,omitempty"`
	// Reserved says that an operator keeps the id for the account, and no Client has had the Session.
	Reserved bool `json:"reserved,omitempty"`
	// Import numbers the import that made the Session, until a Client has had it.
	Import uint64 `json:"import,omitempty"`
	// Presumed is as in an Owner.
	Presumed bool `json:"presumed,omitempty"`
}

func (k *Store) prefix() string { return storage.SessionPrefix + k.namespace + "/" }

func (s *Session) key(rest string) string {
	return s.store.prefix() + strconv.FormatUint(s.number, 10) + rest
}

// changes stores the record and the progress. The caller holds changing.
func (s *Session) changes() []control.Change {
	record := control.SetJSON(s.key(""), s.record)
	s.mu.Lock()
	defer s.mu.Unlock()
	return []control.Change{record, {Key: s.key(progressKey), Value: s.encodeProgress()}}
}

// restoreChunk is how many changes a start stores at a time, since it may have one for every fact.
const restoreChunk = 256

// eachFact visits what is stored of the Sessions, with the rest of each key. It holds none of it.
func (k *Store) eachFact(visit func(number uint64, rest string, value []byte)) error {
	return k.storage.Control.Each(k.prefix(), func(key string, value []byte) {
		digits, _, _ := strings.Cut(key, "/")
		number, _ := strconv.ParseUint(digits, 10, 64)
		visit(number, key[len(digits):], value)
	})
}

// A storedSession is a Session's facts, other than its subscriptions and receipts.
type storedSession struct{ record, progress []byte }

// scan reads each Session that has any fact, by number.
func (k *Store) scan() (map[uint64]storedSession, error) {
	found := map[uint64]storedSession{}
	return found, k.eachFact(func(number uint64, rest string, value []byte) {
		stored := found[number]
		switch rest {
		case "":
			stored.record = bytes.Clone(value)
		case progressKey:
			stored.progress = bytes.Clone(value)
		}
		found[number] = stored
	})
}

// storedProgress is the newer of the two copies.
func (k *Store) storedProgress(number uint64, stored storedSession) progress {
	p := decodeProgress(stored.progress)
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
	var changed []*Session
	for _, number := range slices.Sorted(maps.Keys(bySession)) {
		k.lastNumber = max(k.lastNumber, number)
		if s, outdated := k.restoreSession(number, bySession[number]); outdated {
			changed = append(changed, s)
		}
		delete(bySession, number)
	}
	var deleted []control.Change
	var decoder subscriptionDecoder
	err = k.eachFact(func(number uint64, rest string, value []byte) {
		if s := k.byNumber[number]; s == nil || !s.restoreFact(rest, value, &decoder) {
			deleted = append(deleted, control.Change{Key: k.prefix() + strconv.FormatUint(number, 10) + rest})
		}
	})
	k.atStart = append(k.atStart, func() { k.storeRestored(changed, deleted) })
	return err
}

// storeRestored ignores errors, as the next start comes to the same conclusions.
func (k *Store) storeRestored(changed []*Session, deleted []control.Change) {
	k.changing.Lock()
	defer k.changing.Unlock()
	for key := range k.storage.State.Scan(k.prefix()) {
		if number, _ := strconv.ParseUint(key, 10, 64); k.byNumber[number] == nil {
			k.storage.State.Put(k.prefix()+key, nil)
		}
	}
	for some := range slices.Chunk(deleted, restoreChunk) {
		if _, err := k.apply(some...); err != nil {
			return
		}
	}
	for _, s := range changed {
		if k.byNumber[s.number] != s {
			continue
		}
		if _, err := k.apply(s.changes()...); err != nil {
			return
		}
	}
}

// restoreSession reports whether what is stored must be brought up to date.
func (k *Store) restoreSession(number uint64, stored storedSession) (s *Session, outdated bool) {
	var r record
	if json.Unmarshal(stored.record, &r) != nil || r.Expiry == 0 {
		return nil, false
	}
	if old := k.byID[r.ID]; old != nil { // its end was not stored
		old.forget()
	}
	p := k.storedProgress(number, stored)
	end, cut := k.log.Bounds().Next, r.Left == 0
	if cut {
		// The client was attached, and may have been sent anything that is stored.
		p.maybeSent, r.Left = end, k.storage.Clock.Now()
	}
	mended := p.clamp(end)
	p.version++
	s = k.add(number, r, true, p)
	s.saved = p.version
	return s, cut || mended
}

// restoreFact takes up a subscription or a block of receipts, and reports whether the fact is to be kept.
func (s *Session) restoreFact(rest string, value []byte, decoder *subscriptionDecoder) (keep bool) {
	if block, ok := strings.CutPrefix(rest, receiptsKey); ok {
		s.receipts.restore(block, value)
		s.recountReceipts()
	}
	if id, ok := strings.CutPrefix(rest, servedKey); ok {
		s.restoreServed(id, value)
	}
	name, ok := strings.CutPrefix(rest, subscriptionKey)
	if !ok {
		return true
	}
	sub, err := decoder.decode(strings.Clone(name), value) // or it would hold on to its key
	if err != nil {
		s.warnAtStart("a stored subscription was ended", name, err)
		return false
	}
	if _, err := s.bind(sub); err != nil {
		// The limits may be mistyped, and the client will not know to subscribe again.
		s.warnAtStart("a stored subscription gets nothing until [limits] allows its filter again", sub.Name, err)
		s.keep(sub, nil)
	}
	return true
}

// A subscriptionDecoder spares a start most of its JSON, as one stored Subscription usually differs from the last only in its filter.
type subscriptionDecoder struct {
	// last was plain, and terms is what followed its filter.
	last  Subscription
	terms string
}

func (d *subscriptionDecoder) decode(name string, value []byte) (Subscription, error) {
	const opening = `{"filter":"`
	rest, opens := bytes.CutPrefix(value, []byte(opening))
	spelled := opens && len(rest) > len(name) && string(rest[:len(name)]) == name && !strings.Contains(name, `\`)
	if spelled && string(rest[len(name):]) == d.terms {
		d.last.Name, d.last.Filter = name, name
		return d.last, nil
	}
	sub := Subscription{Name: name}
	err := json.Unmarshal(value, &sub)
	if err == nil && sub.isPlain() {
		sub.Filter = name // one copy will do
		if spelled {
			d.last, d.terms = sub, string(rest[len(name):])
		}
	}
	return sub, err
}

func (s *Session) warnAtStart(text, filter string, cause error) {
	k := s.store
	k.atStart = append(k.atStart, func() {
		k.storage.Logger.Warn(text, "event", "refusal", "client", s.id, "filter", filter, "cause", cause)
	})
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

// firstUnsent is where the tail starts, so that the first delivery does not wait while it reads what all have had.
func (k *Store) firstUnsent() uint64 {
	first := k.log.Bounds().Next
	for _, s := range k.all() {
		first = min(first, s.sent)
	}
	return first
}

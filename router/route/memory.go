package route

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/control"
)

const (
	never = math.MaxInt64
	// entryOverhead is about what an entry costs beyond its value, here and in the control Map.
	entryOverhead = 320
	stateVersion  = 1
)

// A memory is a stage's state: entries in the order in which their windows
// began. Its changes are stored with what the Route sends, so the two always agree.
type memory struct {
	window int64 // 0 for none
	// limit is maxBytes, or less while the gateway is short of memory.
	maxBytes, limit int

	entries map[string]*list.Element
	order   list.List
	bytes   int
	// changed says, for each id that has, whether an entry was stored under it before.
	changed map[string]bool
	// cutShort counts the Messages that were dropped with the evicted entries.
	evicted, cutShort uint64
}

type entry struct {
	id    string
	since int64
	value []byte
}

func newMemory(window int64, maxBytes int) *memory {
	return &memory{window: window, maxBytes: maxBytes, limit: maxBytes, entries: map[string]*list.Element{}, changed: map[string]bool{}}
}

// digest is short whatever a device sends.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}

// cost counts the value twice, as the control Map has a copy.
func (e *entry) cost() int { return entryOverhead + 2*len(e.value) }

func (m *memory) over(e *entry, now int64) bool { return m.window > 0 && now-e.since >= m.window }

func (m *memory) get(id string) *entry { return entryOf(m.entries[id]) }
func (m *memory) oldest() *entry       { return entryOf(m.order.Front()) }

func entryOf(element *list.Element) *entry {
	if element == nil {
		return nil
	}
	return element.Value.(*entry)
}

func (m *memory) note(id string) {
	if _, noted := m.changed[id]; !noted {
		m.changed[id] = m.entries[id] != nil
	}
}

// begin starts an id's window anew.
func (m *memory) begin(id string, now int64, value []byte) *entry {
	if old := m.get(id); old != nil {
		m.remove(old)
	}
	m.note(id)
	e := &entry{id, now, value}
	m.entries[id], m.bytes = m.order.PushBack(e), m.bytes+e.cost()
	return e
}

func (m *memory) update(e *entry, value []byte) {
	m.note(e.id)
	m.bytes -= e.cost()
	e.value = value
	m.bytes += e.cost()
}

func (m *memory) remove(e *entry) {
	m.note(e.id)
	m.order.Remove(m.entries[e.id])
	delete(m.entries, e.id)
	if !m.changed[e.id] { // it was never stored
		delete(m.changed, e.id)
	}
	m.bytes -= e.cost()
}

// allowGrowth lets the state grow to its cap, or else stops one that is large at its present size.
func (m *memory) allowGrowth(allowed bool) {
	const alwaysBytes = 256 << 10
	m.limit = m.maxBytes
	if !allowed {
		m.limit = min(m.maxBytes, max(m.bytes, alwaysBytes))
	}
}

// evict removes the oldest entries until the rest fit. onExpiry may be nil.
func (m *memory) evict(onExpiry func(*entry)) {
	for m.bytes > m.limit {
		e := m.oldest()
		if onExpiry != nil {
			onExpiry(e)
		}
		m.remove(e)
		m.evicted++
	}
}

// appendChanges hands over what has changed since it was last called.
func (m *memory) appendChanges(changes []control.Change, prefix string) []control.Change {
	for id, stored := range m.changed {
		if e := m.get(id); e != nil {
			changes = append(changes, control.Change{Key: prefix + id, Value: e.encode()})
		} else if stored {
			changes = append(changes, control.Change{Key: prefix + id})
		}
	}
	clear(m.changed)
	return changes
}

func (e *entry) encode() []byte {
	return append(binary.LittleEndian.AppendUint64([]byte{stateVersion}, uint64(e.since)), e.value...)
}

func stateChange(key string, since int64, value []byte) control.Change {
	return control.Change{Key: key, Value: (&entry{since: since, value: value}).encode()}
}

// serialID gives ids whose order as text is that of their numbers.
func serialID(n uint64) string { return fmt.Sprintf("%016x", n) }

func serialOf(id string) uint64 {
	n, _ := strconv.ParseUint(id, 16, 64)
	return n
}

func decodeEntry(id string, stored []byte) (*entry, bool) {
	if len(stored) < 9 || stored[0] != stateVersion {
		return nil, false
	}
	return &entry{id, int64(binary.LittleEndian.Uint64(stored[1:])), stored[9:]}, true
}

// load takes up stored entries.
func (m *memory) load(entries []*entry) {
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.id, b.id)) })
	for _, e := range entries {
		m.begin(e.id, e.since, e.value)
	}
	clear(m.changed)
}

package topic

import (
	"maps"
	"slices"
	"strings"
)

// Trie maps filters to sets of values. The zero value is empty and ready.
//
// It has no lock. Any number of Match calls may run together, but Add and Remove
// need the Trie to themselves.
type Trie[V comparable] struct {
	root  node[V]
	bytes int
}

// A node is one level of a filter. Most nodes have one child and no value, or
// one value and no child, and a gateway may have a hundred thousand of them.
type node[V comparable] struct {
	level    string
	only     *node[V] // one of the children
	value    V        // one of the values, if hasValue
	hasValue bool
	more     *overflow[V] // nil while there are no others
}

// An overflow is a node's other children and values.
type overflow[V comparable] struct {
	// The children are in the list until it has indexAbove, and then in the map.
	list    []*node[V]
	byLevel map[string]*node[V]
	values  set[V]
}

const (
	// nodeBytes is about what a node takes with its share of its parent's overflow.
	nodeBytes = 72
	// pinnedBytes is the longest filter whose levels are not copied. A node that others share may outlast its filter.
	pinnedBytes = 64
)

// Bytes is about the memory that the levels take.
func (t *Trie[V]) Bytes() int { return t.bytes }

// Add files v under filter, which must have passed CheckFilter, and may keep the string. Adding the same
// pair again changes nothing.
func (t *Trie[V]) Add(filter string, v V) {
	n := &t.root
	for level := range strings.SplitSeq(filter, "/") {
		next := n.child(level)
		if next == nil {
			if len(filter) > pinnedBytes {
				level = strings.Clone(level)
			}
			next = &node[V]{level: level}
			n.attach(next)
			t.bytes += nodeBytes + len(level)
		}
		n = next
	}
	n.addValue(v)
}

// Remove undoes Add, and frees the levels that no other filter uses.
func (t *Trie[V]) Remove(filter string, v V) { t.bytes -= t.root.remove(filter, v) }

// Match appends to into the values of every filter that matches topic, in no
// set order. A value comes once for each of its filters that matches. Match
// allocates only if into is too small.
func (t *Trie[V]) Match(topic string, into []V) []V {
	return t.root.match(topic, !reserved(topic), into)
}

// match appends what n's descendants hold for topic, the levels below n. It recurses only
// where filters part, so that a deep one does not grow the stack of each publisher that it matches.
func (n *node[V]) match(topic string, wild bool, into []V) []V {
	for ; n != nil; wild = true {
		level, rest, more := strings.Cut(topic, "/")
		next := [2]*node[V]{n.child(level)}
		if wild {
			into = n.appendRest(into)
			next[1] = n.child("+")
		}
		n, topic = nil, rest
		for _, c := range next {
			switch {
			case c == nil:
			case !more:
				into = c.appendRest(c.appendValues(into))
			case n == nil:
				n = c
			default:
				into = c.match(rest, true, into)
			}
		}
	}
	return into
}

// appendRest appends the values of the filter that ends in "#" just below n.
func (n *node[V]) appendRest(into []V) []V {
	if c := n.child("#"); c != nil {
		return c.appendValues(into)
	}
	return into
}

func (n *node[V]) appendValues(into []V) []V {
	if n.hasValue {
		into = append(into, n.value)
	}
	if n.more != nil {
		into = append(into, n.more.values.items...)
	}
	return into
}

// remove returns the bytes of the levels that it frees. Recursion would grow the client's stack to 32 KiB for a deep filter.
func (n *node[V]) remove(filter string, v V) (freed int) {
	// From branch down, the levels serve this filter alone.
	var parent, branch *node[V]
	for level := range strings.SplitSeq(filter, "/") {
		c := n.child(level)
		if c == nil {
			return 0
		}
		if parent == nil || n.entries() > 1 {
			parent, branch, freed = n, c, 0
		}
		n, freed = c, freed+nodeBytes+len(level)
	}
	if n.removeValue(v); !n.empty() {
		return 0
	}
	parent.detach(branch)
	return freed
}

func (n *node[V]) empty() bool { return n.entries() == 0 }

// entries counts the children and the values.
func (n *node[V]) entries() (count int) {
	if m := n.more; m != nil {
		count = len(m.list) + len(m.byLevel) + len(m.values.items)
	}
	if n.only != nil {
		count++
	}
	if n.hasValue {
		count++
	}
	return count
}

func (n *node[V]) overflow() *overflow[V] {
	if n.more == nil {
		n.more = new(overflow[V])
	}
	return n.more
}

func (n *node[V]) dropEmptyOverflow() {
	if m := n.more; len(m.list)+len(m.byLevel)+len(m.values.items) == 0 {
		n.more = nil
	}
}

func (n *node[V]) addValue(v V) {
	switch {
	case n.hasValue && n.value == v:
	case n.hasValue || n.more != nil:
		n.overflow().values.add(v)
	default:
		n.value, n.hasValue = v, true
	}
}

func (n *node[V]) removeValue(v V) {
	if n.hasValue && n.value == v {
		n.value, n.hasValue = *new(V), false
	}
	if n.more != nil {
		n.more.values.remove(v)
		n.dropEmptyOverflow()
	}
}

func (n *node[V]) child(level string) *node[V] {
	if n.only != nil && n.only.level == level {
		return n.only
	}
	if n.more == nil {
		return nil
	}
	for _, c := range n.more.list {
		if c.level == level {
			return c
		}
	}
	return n.more.byLevel[level]
}

func (n *node[V]) attach(c *node[V]) {
	if n.only == nil {
		n.only = c
		return
	}
	m := n.overflow()
	if m.byLevel == nil && len(m.list) < indexAbove {
		m.list = append(m.list, c)
		return
	}
	if m.byLevel == nil {
		m.byLevel = map[string]*node[V]{}
	}
	for _, other := range m.list {
		m.byLevel[other.level] = other
	}
	m.list, m.byLevel[c.level] = nil, c
}

func (n *node[V]) detach(c *node[V]) {
	if n.only == c {
		n.only = nil
		return
	}
	m := n.more
	m.list = slices.DeleteFunc(m.list, func(other *node[V]) bool { return other == c })
	delete(m.byLevel, c.level)
	// A map does not shrink by itself after a crowd has left.
	if m.byLevel != nil && len(m.byLevel) <= indexAbove/2 {
		m.list, m.byLevel = slices.Collect(maps.Values(m.byLevel)), nil
	}
	n.dropEmptyOverflow()
}

// indexAbove is the size up to which scanning a set beats keeping a map for it.
const indexAbove = 16

// set keeps its items in a slice, so that a match copies them in one go, and
// indexes them once they are many, so that a change never scans thousands.
type set[V comparable] struct {
	items []V
	index map[V]int // positions in items; nil while the set is small
}

func (s *set[V]) find(v V) (int, bool) {
	if s.index != nil {
		i, ok := s.index[v]
		return i, ok
	}
	i := slices.Index(s.items, v)
	return i, i >= 0
}

func (s *set[V]) add(v V) {
	if _, ok := s.find(v); ok {
		return
	}
	s.items = append(s.items, v)
	if s.index != nil {
		s.index[v] = len(s.items) - 1
	} else {
		s.reindex()
	}
}

func (s *set[V]) remove(v V) {
	i, ok := s.find(v)
	if !ok {
		return
	}
	last := len(s.items) - 1
	s.items[i] = s.items[last]
	if s.index != nil {
		s.index[s.items[i]] = i
		delete(s.index, v)
	}
	s.items = slices.Delete(s.items, last, last+1)
	// Neither slices nor maps shrink by themselves after a crowd has left.
	if len(s.items) <= cap(s.items)/4 {
		s.items = append([]V(nil), s.items...)
		s.reindex()
	}
}

func (s *set[V]) reindex() {
	s.index = nil
	if len(s.items) <= indexAbove {
		return
	}
	s.index = make(map[V]int, len(s.items))
	for i, v := range s.items {
		s.index[v] = i
	}
}

package topic

import (
	"slices"
	"strings"
)

// Trie maps filters to sets of values. The zero value is empty and ready.
//
// It has no lock. Any number of Match calls may run together, but Add and Remove
// need the Trie to themselves.
type Trie[V comparable] struct {
	root node[V]
}

// A node is one level of a filter. Most nodes have one child and no value, or
// one value and no child, so neither costs a map until there are more.
type node[V comparable] struct {
	level    string
	only     *node[V]            // the child, while there is just one
	children map[string]*node[V] // the children, while there are more
	values   set[V]
}

// Add files v under filter, which must have passed CheckFilter. Adding the same
// pair again changes nothing.
func (t *Trie[V]) Add(filter string, v V) {
	n := &t.root
	for level := range strings.SplitSeq(filter, "/") {
		next := n.child(level)
		if next == nil {
			// The copy keeps a shared node from pinning the caller's buffer.
			next = &node[V]{level: strings.Clone(level)}
			n.attach(next)
		}
		n = next
	}
	n.values.add(v)
}

// Remove undoes Add, and frees the levels that no other filter uses.
func (t *Trie[V]) Remove(filter string, v V) { t.root.remove(filter, v) }

// Match appends to into the values of every filter that matches topic, in no
// set order. A value comes once for each of its filters that matches. Match
// allocates only if into is too small.
func (t *Trie[V]) Match(topic string, into []V) []V {
	return t.root.match(topic, !reserved(topic), into)
}

// match appends what n's descendants hold for topic, the levels below n.
func (n *node[V]) match(topic string, wild bool, into []V) []V {
	level, rest, more := strings.Cut(topic, "/")
	next := [2]*node[V]{n.child(level)}
	if wild {
		into = n.appendRest(into)
		next[1] = n.child("+")
	}
	for _, c := range next {
		switch {
		case c == nil:
		case more:
			into = c.match(rest, true, into)
		default:
			into = c.appendRest(append(into, c.values.items...))
		}
	}
	return into
}

// appendRest appends the values of the filter that ends in "#" just below n.
func (n *node[V]) appendRest(into []V) []V {
	if c := n.child("#"); c != nil {
		return append(into, c.values.items...)
	}
	return into
}

func (n *node[V]) remove(filter string, v V) {
	level, rest, more := strings.Cut(filter, "/")
	c := n.child(level)
	if c == nil {
		return
	}
	if more {
		c.remove(rest, v)
	} else {
		c.values.remove(v)
	}
	if c.empty() {
		n.detach(c)
	}
}

func (n *node[V]) empty() bool {
	return n.only == nil && n.children == nil && len(n.values.items) == 0
}

func (n *node[V]) child(level string) *node[V] {
	if n.only != nil && n.only.level == level {
		return n.only
	}
	return n.children[level]
}

func (n *node[V]) attach(c *node[V]) {
	switch {
	case n.children != nil:
		n.children[c.level] = c
	case n.only != nil:
		n.children = map[string]*node[V]{n.only.level: n.only, c.level: c}
		n.only = nil
	default:
		n.only = c
	}
}

func (n *node[V]) detach(c *node[V]) {
	n.only = nil
	delete(n.children, c.level)
	if len(n.children) == 1 {
		for _, last := range n.children {
			n.only = last
		}
		n.children = nil
	}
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

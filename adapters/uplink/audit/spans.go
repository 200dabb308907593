package audit

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/sluice-mq/sluice/router/sorted"
)

// A span is the offsets from first up to, but not including, next.
type span struct{ first, next uint64 }

// spans are sorted, and neither overlap nor touch.
type spans []span

func union(parts ...span) (s spans) {
	for _, p := range sorted.Collect(slices.Values(parts), func(a, b span) int { return cmp.Compare(a.first, b.first) }) {
		s = s.extend(p)
	}
	return s
}

// extend adds a span that starts no earlier than the last.
func (s spans) extend(p span) spans {
	n := len(s)
	if p.first >= p.next {
		return s
	} else if n > 0 && p.first <= s[n-1].next {
		s[n-1].next = max(s[n-1].next, p.next)
		return s
	}
	return append(s, p)
}

// split returns the offsets that are among the others, and those that are not.
func (s spans) split(others spans) (in, out spans) {
	for _, p := range s {
		for len(others) > 0 && others[0].next <= p.first {
			others = others[1:]
		}
		for _, o := range others {
			if o.first >= p.next {
				break
			}
			out = out.extend(span{p.first, o.first})
			in = in.extend(span{max(p.first, o.first), min(p.next, o.next)})
			p.first = min(o.next, p.next)
		}
		out = out.extend(p)
	}
	return in, out
}

// within returns the offsets that are in p, and looks at no others.
func (s spans) within(p span) (in spans) {
	for i := sort.Search(len(s), func(i int) bool { return s[i].next > p.first }); i < len(s) && s[i].first < p.next; i++ {
		in = in.extend(span{max(s[i].first, p.first), min(s[i].next, p.next)})
	}
	return in
}

func (s spans) count() (n uint64) {
	for _, p := range s {
		n += p.next - p.first
	}
	return n
}

const (
	blockWords   = 32
	blockOffsets = 64 * blockWords
)

// A tally is a set of offsets that come in any order. It takes about a bit for
// each while partitions are being read side by side, and less once holes have closed.
type tally map[uint64]*[blockWords]uint64 // nil for a full block

// add reports whether the offset is new.
func (t tally) add(offset uint64) bool {
	block, known := t[offset/blockOffsets]
	if !known {
		block = new([blockWords]uint64)
		t[offset/blockOffsets] = block
	}
	word, bit := offset%blockOffsets/64, uint64(1)<<(offset%64)
	if block == nil || block[word]&bit != 0 {
		return false
	}
	block[word] |= bit
	if block[word] == math.MaxUint64 && slices.Min(block[:]) == math.MaxUint64 {
		t[offset/blockOffsets] = nil
	}
	return true
}

func (t tally) addSpan(s span) {
	for s.first < s.next {
		if s.first%blockOffsets == 0 && s.next-s.first >= blockOffsets {
			t[s.first/blockOffsets] = nil
			s.first += blockOffsets
		} else {
			t.add(s.first)
			s.first++
		}
	}
}

// addAll adds another's offsets, and returns the tally.
func (t tally) addAll(other tally) tally {
	for number, words := range other {
		block, known := t[number]
		switch {
		case words == nil:
			t[number] = nil
		case !known:
			t[number] = new(*words)
		case block != nil:
			for i, word := range words {
				block[i] |= word
			}
			if slices.Min(block[:]) == math.MaxUint64 {
				t[number] = nil
			}
		}
	}
	return t
}

func (t tally) has(offset uint64) bool { return t.count(span{offset, offset + 1}) == 1 }

// count counts the offsets that are in the spans.
func (t tally) count(in ...span) (n uint64) {
	add := func(number uint64, s span) {
		block, known := t[number]
		first, next := max(s.first, number*blockOffsets), min(s.next, (number+1)*blockOffsets)
		if known && block == nil && first < next {
			n += next - first
		}
		for block != nil && first < next {
			width := min(64-first%64, next-first)
			n += uint64(bits.OnesCount64(block[first%blockOffsets/64] >> (first % 64) << (64 - width)))
			first += width
		}
	}
	for _, s := range in {
		if (s.next-s.first)/blockOffsets > uint64(len(t)) {
			for number := range t {
				add(number, s)
			}
			continue
		}
		for number := s.first / blockOffsets; number*blockOffsets < s.next; number++ {
			add(number, s)
		}
	}
	return n
}

func (t tally) spans() (s spans) {
	for _, number := range slices.Sorted(maps.Keys(t)) {
		base := number * blockOffsets
		if t[number] == nil {
			s = s.extend(span{base, base + blockOffsets})
			continue
		}
		for i, word := range t[number] {
			for ; word != 0; word &= word - 1 {
				offset := base + uint64(64*i+bits.TrailingZeros64(word))
				s = s.extend(span{offset, offset + 1})
			}
		}
	}
	return s
}

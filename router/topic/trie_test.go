package topic

import (
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A fixed seed keeps runs alike; -rapid.seed on the command line overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func path(levels ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 4), func(l []string) string { return strings.Join(l, "/") })
}

func TestTrieAgreesWithMatch(t *testing.T) {
	topics := path("a", "b", "", "$s").Filter(func(s string) bool { return Check(s) == nil })
	filters := path("+", "a", "b", "", "$s", "#").Filter(func(s string) bool { return CheckFilter(s) == nil })
	type entry struct {
		filter string
		value  int
	}
	rapid.Check(t, func(t *rapid.T) {
		var trie Trie[int]
		var model []entry
		draw := func(t *rapid.T) entry {
			if len(model) > 0 && rapid.Bool().Draw(t, "known") {
				return rapid.SampledFrom(model).Draw(t, "entry")
			}
			return entry{filters.Draw(t, "filter"), rapid.IntRange(0, 3).Draw(t, "value")}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				e := draw(t)
				trie.Add(e.filter, e.value)
				if !slices.Contains(model, e) {
					model = append(model, e)
				}
			},
			"remove": func(t *rapid.T) {
				e := draw(t)
				trie.Remove(e.filter, e.value)
				model = slices.DeleteFunc(model, func(m entry) bool { return m == e })
			},
			"": func(t *rapid.T) {
				topic := topics.Draw(t, "topic")
				want := []int{-1}
				for _, e := range model {
					if Match(e.filter, topic) {
						want = append(want, e.value)
					}
				}
				got := trie.Match(topic, []int{-1})
				slices.Sort(got)
				slices.Sort(want)
				if !slices.Equal(got, want) {
					t.Fatalf("%q: got %v, want %v", topic, got, want)
				}
			},
		})
		for _, e := range model {
			trie.Remove(e.filter, e.value)
		}
		if !trie.root.empty() || trie.Bytes() != 0 {
			t.Fatal("nodes outlive their filters")
		}
	})
}

func TestCrowdedFilterKeepsEachValueOnceAndShrinks(t *testing.T) {
	const crowd = 2000
	var trie Trie[int]
	for v := range 2 * crowd {
		trie.Add("a", v%crowd)
	}
	gone := make([]bool, crowd)
	for i := range crowd - 1 {
		v := i * 7 % crowd
		trie.Remove("a", v)
		trie.Remove("a", v)
		gone[v] = true
		got := trie.Match("a", nil)
		if len(got) != crowd-i-1 || slices.ContainsFunc(got, func(v int) bool { return gone[v] }) {
			t.Fatalf("after %d removals: %v", i+1, got)
		}
	}
	if s := trie.root.child("a").more.values; s.index != nil || cap(s.items) > indexAbove {
		t.Errorf("one value holds room for %d, and an index of %d", cap(s.items), len(s.index))
	}
}

func TestManySiblingsAreFoundAsTheyComeAndGo(t *testing.T) {
	const siblings = 3 * indexAbove
	var trie Trie[int]
	expect := func(first, end int) {
		t.Helper()
		for i := range siblings {
			got := trie.Match("a/"+strconv.Itoa(i), nil)
			if want := first <= i && i < end; slices.Equal(got, []int{i}) != want {
				t.Fatalf("with %d to %d, level %d matches %v", first, end, i, got)
			}
		}
	}
	for i := range siblings {
		trie.Add("a/"+strconv.Itoa(i), i)
		expect(0, i+1)
	}
	for i := range siblings {
		trie.Remove("a/"+strconv.Itoa(i), i)
		expect(i+1, siblings)
	}
	if !trie.root.empty() {
		t.Error("nodes outlive their filters")
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	var trie Trie[int]
	for i, filter := range []string{"#", "a/#", "a/+/c", "a/b/c", "+/+/+/#", "x/y"} {
		trie.Add(filter, i)
	}
	into := make([]int, 0, 8)
	limits := Limits{MaxLength: 100, MaxDepth: 8}
	allocs := testing.AllocsPerRun(100, func() {
		if len(trie.Match("a/b/c", into)) != 5 || !Match("a/+/#", "a/b/c") || limits.Check("a/b/c") != nil {
			t.Error("wrong result")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

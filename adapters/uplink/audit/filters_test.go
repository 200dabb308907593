package audit

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestTalliesAreJoinedAndCountedAsPlainSets(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	draw := func() span {
		first := random.Uint64N(4 * blockOffsets)
		return span{first, first + random.Uint64N([]uint64{3, 200, 3 * blockOffsets}[random.IntN(3)])}
	}
	for range 300 {
		one, other, parts := tally{}, tally{}, []span{draw(), draw(), draw()}
		one.addSpan(parts[0])
		other.addSpan(parts[1])
		other.addSpan(parts[2])
		all, want := tally{}.addAll(one).addAll(other), union(parts...)
		if !slices.Equal(all.spans(), want) || !slices.Equal(one.spans(), union(parts[0])) {
			t.Fatalf("%v make %v", parts, all.spans())
		}
		for _, s := range []span{draw(), {5, 1 << 62}} {
			if in, _ := want.split(union(s)); all.count(s) != in.count() || !slices.Equal(want.within(s), in) {
				t.Fatalf("%v have %d in %v", want, all.count(s), s)
			}
		}
	}
}

func TestNoDayIsBlamedForARecordWhosePlaceIsUnknown(t *testing.T) {
	days := func(from, to int) interval {
		return interval{time.Date(2026, 3, from, 0, 0, 0, 0, time.UTC), time.Date(2026, 3, to, 0, 0, 0, 0, time.UTC)}
	}
	e := &epoch{span: span{0, 30}}
	if leftOut := e.choose(spans{{5, 15}}, 8, true); leftOut.count() != 8 || len(leftOut.within(span{14, 15})) > 0 {
		t.Fatalf("it chose %v", leftOut)
	}
	got := e.dateUnsure([]dated{{span{0, 10}, days(1, 1)}, {span{10, 20}, days(2, 2)}, {span{20, 30}, days(3, 3)}})
	want := []dated{{span{0, 5}, days(1, 1)}, {span{5, 15}, days(1, 2)}, {span{15, 20}, days(2, 2)}, {span{20, 30}, days(3, 3)}}
	if !slices.Equal(got, want) {
		t.Errorf("the dates are %v", got)
	}
}

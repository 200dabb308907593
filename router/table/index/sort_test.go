package index

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func fillSorter(t *testing.T, entries int) (*Sorter, map[string]string) {
	rng, model := rand.New(rand.NewPCG(1, 1)), map[string]string{}
	s := New(volume(t), "x").NewSorter(func(older, newer string) string { return older + newer })
	t.Cleanup(s.Close)
	for i := range entries {
		key, value := fmt.Sprint("key/", rng.IntN(entries/2)), fmt.Sprint(i, ",")
		model[key] += value
		must(t, s.Add(key, value))
	}
	return s, model
}

func TestSorterMergesEachKeysValuesInOrder(t *testing.T) {
	for entries, wantRuns := range map[int]bool{100: false, 40_000: true} {
		s, model := fillSorter(t, entries)
		var keys []string
		must(t, s.Each(t.Context(), func(key, value string) error {
			if keys = append(keys, key); value != model[key] {
				return fmt.Errorf("%s is %q, want %q", key, value, model[key])
			}
			return nil
		}))
		if !slices.Equal(keys, slices.Sorted(maps.Keys(model))) || (len(s.runs) > 1) != wantRuns {
			t.Errorf("%d keys of %d, from %d runs", len(keys), len(model), len(s.runs))
		}
		if left, _ := os.ReadDir(filepath.Dir(s.index.file.path)); len(left) > 0 {
			t.Errorf("a power cut would leave %v", left)
		}
	}
}

func TestSorterNoticesDamageToItsFile(t *testing.T) {
	for _, at := range []int64{0, 1, 2, 5000, 5001, 5002, 5003} {
		s, _ := fillSorter(t, 20_000)
		_, err := s.file.WriteAt([]byte{0xff}, at)
		must(t, err)
		if err := s.Each(t.Context(), func(_, _ string) error { return nil }); !errors.Is(err, errRun) {
			t.Errorf("at %d: %v", at, err)
		}
	}
}

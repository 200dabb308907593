package index

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func volume(t *testing.T) *wal.Volume {
	v, err := wal.OpenVolume(t.TempDir(), wal.VolumeOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, v.Close()) })
	return v
}

func TestIndexIsAnOrderedMap(t *testing.T) {
	v, rng, model := volume(t), rand.New(rand.NewPCG(1, 1)), map[string]string{}
	x := New(v, "x")
	for round := range 6 {
		for i := range 6000 {
			key := fmt.Sprint(rng.IntN(20000))
			must(t, x.MakeRoom())
			if got, err := x.Get(key); got != model[key] || err != nil {
				t.Fatalf("%s is %q, %v; want %q", key, got, err, model[key])
			}
			model[key] = fmt.Sprint(i)
			if rng.IntN(3) == 0 {
				delete(model, key)
			}
			x.Put(key, model[key])
		}
		if round%2 == 1 {
			must(t, x.Seal([]byte("mark")))
			x.Close()
			x = New(v, "x")
			if mark, err := x.Load(); string(mark) != "mark" || err != nil {
				t.Fatalf("%q, %v", mark, err)
			}
		}
		var got []string
		must(t, x.Scan("1", "12", func(key, value string) bool { got = append(got, key); return value == model[key] }))
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return key[0] != '1' || key <= "12" })
		if !slices.Equal(got, want) {
			t.Fatalf("scanned %d keys, want %d", len(got), len(want))
		}
	}
	x.Close()
}

func TestFileWrittenSinceItsSealIsNotTrusted(t *testing.T) {
	v := volume(t)
	x := New(v, "x")
	must(t, x.Seal([]byte("mark")))
	x.Put("a", "1")
	must(t, x.flush())
	x.Close()
	x = New(v, "x")
	mark, err := x.Load()
	if value, _ := x.Get("a"); mark != nil || err != nil || value != "" {
		t.Errorf("%q, %v, %q", mark, err, value)
	}
}

func TestLongNamesStayDistinct(t *testing.T) {
	long := strings.Repeat("x", 60000)
	if a, b := Name(long+"a"), Name(long+"b"); a == b || len(a) > 2*NameBytes || a[:NameBytes] != long[:NameBytes] {
		t.Errorf("%s\n%s", a, b)
	}
}

func TestStoredValueIsGolden(t *testing.T) {
	// CRC-32C of "123456789" is e3069283.
	if got := string(bolt.Wrap([]byte("1234"), "56789")); got != "\x83\x92\x06\xe356789" {
		t.Errorf("%q", got)
	}
}

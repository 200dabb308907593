package formula

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestFlatObjectsAreReadAsTheStandardLibraryReadsThem(t *testing.T) {
	sound := []string{`"a":1`, `"b":907654321`, `"b":4294967297`, `"a" : -2.5e3 `, ` "b":"x, }y"`, `"b":true`, `"a":null`, `"c":false`, `"é":"éééééééé"`, `"":""`}
	odd := []string{"{", "}", "[1]", ",", ":", `"`, `\`, "0", "-", ".", "e", "nul", " ", "\n", "\x01"}
	shardtest.Check(t, func(t *rapid.T) {
		text := "{" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(sound), 1, 4).Draw(t, "members"), ",") + "}"
		if !pickFlat([]byte(text), nil, nil, false) {
			t.Fatalf("%q is flat", text)
		}
		for _, insert := range append(odd, "") {
			at := rapid.IntRange(0, len(text)).Draw(t, "at")
			payload, got := []byte(text[:at]+insert+text[at:]), make([]any, 2)
			if !pickFlat(payload, []string{"a", "b"}, got, false) {
				continue
			}
			var all map[string]json.RawMessage
			if err := json.Unmarshal(payload, &all); err != nil {
				t.Fatalf("%q was taken: %v", payload, err)
			}
			want := make([]any, 2)
			for i, name := range []string{"a", "b"} {
				if all[name] != nil && json.Unmarshal(all[name], &want[i]) != nil {
					want[i] = number(string(all[name]), false) // too large for a float
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%q gave %v, want %v", payload, got, want)
			}
		}
	})
}

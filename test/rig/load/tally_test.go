package load

import (
	"encoding/json"
	"math"
	"testing"
)

// Every system test rests on the Tally, so it must notice each kind of fault.
func TestTallyNoticesEachFault(t *testing.T) {
	fleet := NewFleet("line", 1)
	fleet.outcomes[0] = []outcome{acked, acked, unanswered, refused}
	fleet.acked.Store(2)
	message := func(seq int) []byte { return appendPayload(nil, 0, seq, 200) }
	damaged := message(2)
	damaged[150] ^= 1

	for name, tc := range map[string]struct {
		read [][]byte
		want Counts
		ok   bool
	}{
		"whole":          {[][]byte{message(0), message(1)}, Counts{Delivered: 2}, true},
		"unanswered too": {[][]byte{message(0), message(1), message(2)}, Counts{Delivered: 3}, true},
		"lost":           {[][]byte{message(1)}, Counts{Delivered: 1, Lost: 1}, false},
		"duplicated":     {[][]byte{message(0), message(1), message(0)}, Counts{Delivered: 2, Duplicated: 1}, false},
		"reordered":      {[][]byte{message(1), message(0)}, Counts{Delivered: 2, Reordered: 1}, false},
		"refused":        {[][]byte{message(0), message(1), message(3)}, Counts{Delivered: 3, Refused: 1}, false},
		"damaged":        {[][]byte{message(0), message(1), damaged}, Counts{Delivered: 2, Foreign: 1}, false},
		"never sent":     {[][]byte{message(0), message(1), message(4)}, Counts{Delivered: 2, Foreign: 1}, false},
	} {
		t.Run(name, func(t *testing.T) {
			tally := fleet.Tally()
			for _, payload := range tc.read {
				tally.Add(payload)
			}
			tc.want.Acked = 2
			got := tally.Counts()
			if got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if err := got.ExactlyOnce(); (err == nil) != tc.ok {
				t.Errorf("ExactlyOnce() = %v", err)
			}
			if n := tally.Differences(fleet.Tally()); n != got.Delivered {
				t.Errorf("%d differences from an empty tally, want %d", n, got.Delivered)
			}
		})
	}
}

func TestPayloadIsJSONOfTheSizeAskedFor(t *testing.T) {
	for _, size := range []int{MinSize, 200, MaxSize} {
		payload := appendPayload(nil, math.MaxUint16, math.MaxInt32, size)
		if len(payload) != size || !json.Valid(payload) {
			t.Errorf("size %d: got %d bytes, %.60s", size, len(payload), payload)
		}
		if device, seq, ok := Identify(payload); !ok || device != math.MaxUint16 || seq != math.MaxInt32 {
			t.Errorf("size %d: Identify() = %d, %d, %t", size, device, seq, ok)
		}
	}
}

package state

import "testing"

func FuzzParseHeader(f *testing.F) {
	for _, seed := range []string{"4022250974/100/7/3", "0/0/0/0", "1/2/3", "", "4294967296/0/0/0", "1/200/0/0", "1/0/1/2", "-1/0/0/0"} {
		f.Add(seed, uint64(120))
	}
	f.Fuzz(func(t *testing.T, text string, offset uint64) {
		got, ok := ParseHeader(text, 9, offset)
		if !ok {
			return
		}
		if again, ok := ParseHeader(got.Header(), 9, offset); !ok || again != got || got.Run > offset {
			t.Errorf("%q gives %+v, and that %+v", text, got, again)
		}
	})
}

package formula

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/sluice-mq/sluice/router"
)

// The standard library must find the same elements, byte for byte.
func FuzzElements(f *testing.F) {
	for _, seed := range []string{
		`[]`, `{ }`, ` [ 1.0 , "a,\"]\\" ,[[],{"a":[1,2]}], null ] `, `{"a:b" : {"c":","} , "":-0,"a:b":1}`, "[\"M\xfcller\"]\x00", `[1,]`, `7`, `[`,
	} {
		f.Add([]byte(seed))
	}
	list, err := CompileList("json")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		elements, err := list.Of(&router.Message{Payload: payload})
		in := json.NewDecoder(bytes.NewReader([]byte(trimPadding(string(payload)))))
		open, _ := in.Token()
		if _, container := open.(json.Delim); err != nil {
			if container && json.Valid(payload) {
				t.Fatal(err)
			}
			return
		}
		for in.More() {
			if open == json.Delim('{') {
				_, _ = in.Token()
			}
			var want json.RawMessage
			if err := in.Decode(&want); err != nil || !elements.More() {
				t.Fatalf("%s is missing (%v)", want, err)
			}
			if name, got := elements.Next(); !bytes.Equal(got, want) || (name != nil) != (open == json.Delim('{')) {
				t.Fatalf("got %q: %q, want %q", name, got, want)
			}
		}
		if elements.More() {
			t.Errorf("%q is left", elements)
		}
	})
}

package topic

import (
	"strings"
	"testing"
)

func TestEscapeChangesOnlyWhatClientsRefuse(t *testing.T) {
	for text, want := range map[string]string{
		"a/b 100% ü\u00A0\uFFFD\uFEFF😀": "a/b 100% ü\u00A0\uFFFD\uFEFF😀",
		"\x1fa\r\n\x7f\u009F":           "%1Fa%0D%0A%7F%C2%9F",
		"\uFDEF\uFDF0\U0001FFFE":        "%EF%B7%AF\uFDF0%F0%9F%BF%BE",
		"M\xfcller":                     "M%FCller",
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	if got := EscapeProperty("\uFEFFa"); got != "%EF%BB%BFa" {
		t.Errorf("a byte order mark in a property: %q", got)
	}
	deepest := strings.Repeat("a/", 200) + "b"
	if EscapeTopic(deepest) != deepest || EscapeTopic(deepest+"/c/d") != deepest+"%2Fc%2Fd" {
		t.Errorf("too deep a Topic became %q", EscapeTopic(deepest+"/c/d"))
	}
}

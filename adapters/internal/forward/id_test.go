package forward

import (
	"testing"
)

func TestIDComesBackPastWhat32BitsHold(t *testing.T) {
	id, text := ID{"line-1", "default", "telemetry", 3, 0xf00000000000000a, 1 << 40}, "line-1/default/telemetry/3/f00000000000000a/1099511627776"
	if got, ok := ParseID(id.String()); id.String() != text || !ok || got != id {
		t.Errorf("%s came back as %+v", id, got)
	}
	for _, bad := range []string{"", "a/b/c/0/1", "a/b/c/-1/1/1", "a/b/c/0/x/1", "a/b/c/0/1/1/1"} {
		if _, ok := ParseID(bad); ok {
			t.Errorf("%q passed", bad)
		}
	}
}

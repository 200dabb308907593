package mqtt

import (
	"strings"
	"testing"
)

func TestACommandIsNeverAcknowledgedAndDropped(t *testing.T) {
	r := start(t)
	r.server.DropForbidden(true)
	capped := r.listenWith("tcp", Rules{MaxPayloadBytes: 20})
	const batch = `[{"topic": "kept/a", "payload": "allowed"}, {"topic": "$SYS/a"}]`
	for _, listener := range []*rig{r, capped} {
		old := listener.connect(v311, "old")
		old.post("$batch", batch, 1)
		old.expectClosed()
	}
	want(t, "stored", strings.Join(r.payloads(), " "), "")
}

package mqtt

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// clog fills the socket to the only client, and returns how many bytes that took.
func (r *rig) clog() (total int64) {
	socket := r.accepted.Load()
	must(r.t, socket.SetWriteBuffer(16<<10))
	for {
		must(r.t, socket.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := socket.Write(make([]byte, 1<<20))
		total += int64(n)
		if !os.IsTimeout(err) {
			must(r.t, err)
		} else if n == 0 {
			return total
		}
	}
}

func TestPublisherThatStopsReadingDelaysNoOtherAndMissesNoAck(t *testing.T) {
	r := start(t)
	deaf := r.connect(v311, "deaf")
	clogged := r.clog()
	other := r.connect(v311, "other")

	const count = 300
	_, release := r.holdSyncs()
	for range count {
		deaf.post("kept/a", "x", 1)
	}
	r.Until("all are published", func() bool { return r.Stats().Published == count })
	id := other.post("kept/b", "y", 1)
	r.Until("the other shares their sync", func() bool { return r.Stats().Published == count+1 })
	release(nil)
	other.expectAck(packets.Puback, id)

	must(t, deaf.SetReadDeadline(time.Now().Add(testTimeout)))
	_, err := io.CopyN(io.Discard, deaf.in, clogged)
	must(t, err)
	for i := range uint16(count) {
		deaf.expectAck(packets.Puback, i+1)
	}
}

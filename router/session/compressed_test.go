package session_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/wal"
)

// roomy is large enough that what waits in the journal is a small part of it.
const roomy = 4 << 20

// fifth fills a Message so that it compresses to about a fifth.
func fifth(n int) string { return accesstest.Noise(n, 80) + strings.Repeat(" ", 412) }

func startRoomy(t *testing.T) *rig {
	return startWith(t, accesstest.Options{FullWait: 10 * time.Second}, roomy)
}

// sendUntilRewritten sends numbers from 0 on until the first archive has been replaced, and returns their
// count and that of the records which it had. Meanwhile it checks the cap at each sync.
func (r *rig) sendUntilRewritten(send func(numbers []int)) (sent, archived int) {
	store := r.Storage().Store
	var inFirst atomic.Uint64
	r.Disk.OnSync(func(string) error {
		var bytes int64
		for _, l := range store.Logs() {
			if strings.HasPrefix(l.Name(), "default/sessions/") {
				bytes += l.Bounds().Bytes
			}
			if strings.HasSuffix(l.Name(), "/parked-1") {
				inFirst.Store(max(inFirst.Load(), l.Bounds().Next))
			}
		}
		if bytes > roomy {
			r.t.Errorf("the Shards take %d bytes", bytes)
		}
		return nil
	})
	defer r.Disk.OnSync(nil)
	has := func(name string) bool {
		return slices.ContainsFunc(store.Logs(), func(l *wal.Log) bool { return l.Name() == "default/sessions/"+name })
	}
	for ; !has("parked-2") || has("parked-1"); sent += 200 {
		send(count(sent, sent+200))
	}
	return sent, int(inFirst.Load())
}

func TestAFullArchiveKeepsWhatFitsOnFlash(t *testing.T) {
	r := startRoomy(t)
	r.attach("", "id", "a").leave()
	sent, archived := r.sendUntilRewritten(func(numbers []int) { r.sendFilled("a", fifth, numbers) })
	got := r.attach("", "id").readTo(sent - 1)
	dropped := int(r.store.Stats().Dropped)
	wantNumbers(t, got, count(dropped, sent))
	if kept := (archived - dropped) * 500; kept < roomy/2 {
		t.Errorf("%d bytes of messages were kept, where a quarter of %d holds five times its size", kept, roomy)
	}
}

func TestTheCapHoldsWhenOnlyWhatNobodyWantsCompresses(t *testing.T) {
	r := startRoomy(t)
	r.attach("", "gone", "blank").leave()
	r.attach("", "id", "a").leave()
	r.sendFilled("blank", func(int) string { return strings.Repeat(" ", 8000) }, count(0, 2000))
	r.send("a", count(-2000, 0)...) // which moves the others to the archive
	r.attach("", "gone").Detach(session.Disconnect{})
	r.sendUntilRewritten(func(numbers []int) { r.send("a", numbers...) })
}

func TestWouldDeleteAllowsForCompression(t *testing.T) {
	r := startWith(t, accesstest.Options{}, 8*roomy)
	r.attach("", "id", "a").leave()
	const backlog = 30_000
	r.sendFilled("a", fifth, count(0, backlog))
	loss, err := session.WouldDelete(r.Storage(), "default", session.Options{MaxBytes: roomy})
	must(t, err)
	if kept := (backlog - int(loss)) * 500; loss == 0 || kept < roomy/2 {
		t.Errorf("%d of %d would go", loss, backlog)
	}
}

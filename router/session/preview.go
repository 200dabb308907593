package session

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router/storage"
)

// A Loss is what some Options would delete.
type Loss struct {
	// Messages counts each once for every Session that waits for it, and Sessions those that would lose any.
	Messages int64
	Sessions int
	// Setting is the key under [mqtt.sessions] that is too small, or empty.
	Setting string
}

// WouldDelete says what a Store with these Options would delete of the Messages
// that wait now. It changes nothing, and needs no open Store.
//
// Only MaxBytes deletes. The other limits refuse what is new, and a stored
// Session keeps the expiry that it was granted.
func WouldDelete(st *storage.Storage, namespace string, o Options) (Loss, error) {
	o.MaxBytes = cmp.Or(o.MaxBytes, defaultMaxBytes)
	k := &Store{namespace: namespace, options: o, storage: st, byNumber: map[uint64]*Session{}}
	recent, generations := k.findShards()
	k.log = recent
	if len(generations) > 0 {
		k.archive = generations[0]
	}
	if k.log == nil || k.log.Bounds().Bytes+k.archiveBytes() < k.rewriteAt() {
		return Loss{}, nil
	}
	loss, err := k.previewEviction()
	if err != nil {
		return Loss{}, fmt.Errorf("sessions: %w", err)
	}
	return loss, nil
}

// previewEviction counts what rewrite would evict, once all that waits is archived.
func (k *Store) previewEviction() (Loss, error) {
	stored, err := k.scan()
	if err != nil {
		return Loss{}, err
	}
	for number, facts := range stored {
		k.byNumber[number] = &Session{progress: k.storedProgress(number, facts)}
	}
	e, toArchive := k.newEviction(), int64(0)
	err = k.eachStored(func(l *entry) error {
		if e.measure(l) && l.seq >= k.archive.end {
			toArchive += l.bytes()
		}
		return nil
	})
	if err != nil || e.excess <= 0 || k.archiveBytes()+toArchive < k.rewriteAt() {
		return Loss{}, err
	}
	var loss Loss
	losers := map[*Session]bool{}
	e.lose = func(s *Session, l *entry) bool {
		if l.seq >= s.sent {
			loss.Messages++
			losers[s] = true
		}
		return l.seq >= s.sent
	}
	err = k.eachStored(func(l *entry) error { e.apply(l); return nil })
	if loss.Messages > 0 {
		loss.Sessions, loss.Setting = len(losers), "max_size"
	}
	return loss, err
}

// eachStored visits the entries of both Shards, oldest first.
func (k *Store) eachStored(visit func(*entry) error) error {
	ctx := context.Background()
	if old := k.archive.log; old != nil {
		if err := k.archive.findEnd(); err != nil {
			return err
		}
		if err := eachEntry(ctx, old, true, old.Bounds().First, old.Bounds().Next, visit); err != nil {
			return err
		}
	}
	b := k.log.Bounds()
	return eachEntry(ctx, k.log, false, max(b.First, k.archive.end), b.Next, visit)
}

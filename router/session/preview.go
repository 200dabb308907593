package session

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router/storage"
)

// WouldDelete counts the Messages that wait now and that a Store with these Options would delete,
// each once for every Session that would lose it. It changes nothing, and needs no open Store.
//
// Only MaxBytes deletes. The other limits refuse what is new, and a stored
// Session keeps the expiry that it was granted.
func WouldDelete(st *storage.Storage, namespace string, o Options) (uint64, error) {
	o.MaxBytes = cmp.Or(o.MaxBytes, defaultMaxBytes)
	k := &Store{namespace: namespace, options: o, storage: st, byNumber: map[uint64]*Session{}}
	recent, generations := k.findShards()
	k.log = recent
	if len(generations) > 0 {
		k.archive = generations[0]
	}
	if k.log == nil || k.Bytes() < k.rewriteAt() {
		return 0, nil
	}
	lost, err := k.previewEviction()
	if err != nil {
		return 0, fmt.Errorf("sessions: %w", err)
	}
	return lost, nil
}

// previewEviction counts what rewrite would evict, once all that waits is archived.
func (k *Store) previewEviction() (lost uint64, err error) {
	stored, err := k.scan()
	if err != nil {
		return 0, err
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
	compression := e.compression(k.Bytes())
	e.allowFor(compression)
	toArchive = int64(float64(toArchive) / compression)
	if err != nil || e.wanted <= e.limit || k.archiveBytes()+toArchive < k.rewriteAt() {
		return 0, err
	}
	e.lose = func(s *Session, l *entry) bool {
		if l.seq >= s.sent {
			lost++
		}
		return l.seq >= s.sent
	}
	err = k.eachStored(func(l *entry) error { e.apply(l); return nil })
	return lost, err
}

// eachStored visits the entries of both Shards, oldest first.
func (k *Store) eachStored(visit func(*entry) error) error {
	ctx := context.Background()
	if old := k.archive.log; old != nil {
		if err := k.archive.findEnd(); err != nil {
			return err
		}
		if err := k.eachEntry(ctx, old, old.Bounds().First, old.Bounds().Next, visit); err != nil {
			return err
		}
	}
	b := k.log.Bounds()
	return k.eachEntry(ctx, k.log, max(b.First, k.archive.end), b.Next, visit)
}

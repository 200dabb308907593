package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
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
	o.Namespace, o.MaxBytes = namespace, cmp.Or(o.MaxBytes, defaultMaxBytes)
	k := &Store{options: o, storage: st, byNumber: map[uint64]*Session{}}
	k.findLogs()
	if k.log == nil || k.log.Bounds().Bytes+k.parkedBytes() < k.rewriteAt() {
		return Loss{}, nil
	}
	loss, err := k.previewEviction()
	if err != nil {
		return Loss{}, fmt.Errorf("sessions: %w", err)
	}
	return loss, nil
}

// findLogs takes the Shards that exist, and makes none.
func (k *Store) findLogs() {
	logs := k.storage.Store.Logs()
	recent := slices.IndexFunc(logs, func(l *wal.Log) bool { return l.Name() == k.recentName() })
	if recent >= 0 {
		k.log = logs[recent]
	}
	for _, l := range logs {
		digits, isParked := strings.CutPrefix(l.Name(), k.parkedPrefix())
		generation, _ := strconv.Atoi(digits)
		if isParked && (k.parked.log == nil || generation < k.parked.generation) {
			k.parked = parked{log: l, generation: generation}
		}
	}
}

// previewEviction counts what rewrite would evict, once all that waits is parked.
func (k *Store) previewEviction() (Loss, error) {
	stored, err := k.scan()
	if err != nil {
		return Loss{}, err
	}
	for number, facts := range stored {
		k.byNumber[number] = &Session{progress: k.storedProgress(number, facts)}
	}
	shares, excess, toPark := map[*Session]int64{}, -k.rewriteLimit(), int64(0)
	var label []byte
	err = k.eachStored(func(l *letter) error {
		label = k.wanting(l, label[:0], func(s *Session) bool {
			shares[s] += l.bytes()
			return true
		})
		if len(label) > 0 {
			excess += l.bytes() + int64(len(label))
		}
		if len(label) > 0 && l.seq >= k.parked.end {
			toPark += l.bytes()
		}
		return nil
	})
	if err != nil || excess <= 0 || k.parkedBytes()+toPark < k.rewriteAt() {
		return Loss{}, err
	}
	var loss Loss
	losers := map[*Session]bool{}
	err = k.eachStored(func(l *letter) error {
		before := loss.Messages
		label = k.wanting(l, label[:0], func(s *Session) bool {
			lost := excess > 0 && shares[s] > k.rewriteLimit()/int64(len(shares)) && l.seq >= s.sent
			if lost {
				loss.Messages++
				losers[s] = true
			}
			return !lost
		})
		if len(label) == 0 && loss.Messages > before {
			excess -= l.bytes()
		}
		return nil
	})
	if loss.Messages > 0 {
		loss.Sessions, loss.Setting = len(losers), "max_size"
	}
	return loss, err
}

// eachStored visits the letters of both Shards, oldest first.
func (k *Store) eachStored(visit func(*letter) error) error {
	ctx := context.Background()
	if old := k.parked.log; old != nil {
		if err := k.parked.findEnd(); err != nil {
			return err
		}
		if err := eachLetter(ctx, old, true, old.Bounds().First, old.Bounds().Next, visit); err != nil {
			return err
		}
	}
	b := k.log.Bounds()
	return eachLetter(ctx, k.log, false, max(b.First, k.parked.end), b.Next, visit)
}

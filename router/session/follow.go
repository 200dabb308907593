package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// The tail reads each record once and tells its recipients, so that a Session
// reads the Shard only when and where something is waiting for it.
type tail struct {
	page  wal.Page
	place place // its seq is the next to read
	woken map[*Session]struct{}
}

// followAll is the step of the follower.
func (k *Store) followAll(ctx context.Context, _ bool) error {
	var err error
	if k.overflow.Empty() {
		_, err = k.follow(ctx)
	} else {
		err = k.overflow.followThenOffer(ctx)
	}
	if k.crowded() {
		k.maintainer.Wake()
	}
	return err
}

// follow notes what is committed, and returns the sequence number that it has reached.
func (k *Store) follow(ctx context.Context) (uint64, error) {
	k.following.Lock()
	defer k.following.Unlock()
	t := &k.tail
	for goal := k.log.Bounds().Next; t.place.seq < goal; {
		log, end, err := k.read(t.place.seq, t.place, &t.page)
		if err != nil || ctx.Err() != nil {
			return t.place.seq, cmp.Or(err, ctx.Err())
		}
		if lost := t.page.Damaged.Len(); lost > 0 {
			k.storage.Logger.Error("records that were kept for sessions are damaged", "event", "repair", "records", lost)
			k.countDamage(log, t.page.Damaged)
		}
		k.mu.RLock()
		for i := range t.page.Records {
			l := readEntry(&t.page.Records[i], log != k.log)
			for label := l.label; len(label) > 0; {
				var number uint64
				number, label = cutRecipient(label, nil)
				if s := k.byNumber[number]; s != nil && s.note(&l) && s.Online() {
					t.woken[s] = struct{}{}
				}
			}
		}
		k.mu.RUnlock()
		t.place = place{log: log, seq: end, offset: t.page.Next, hint: t.page.Hint}
		for s := range t.woken {
			if c := s.client.Load(); c != nil {
				(*c).Wake()
			}
		}
		clear(t.woken)
	}
	return t.place.seq, nil
}

// countDamage counts records that never joined a backlog, unless no Session can have been waiting for them.
// Which Sessions they named went with them.
func (k *Store) countDamage(log *wal.Log, damaged wal.Span) {
	if log != k.log || slices.ContainsFunc(k.all(), func(s *Session) bool { return s.wants(damaged.Next - 1) }) {
		k.storage.CountDamage(k.place, log, damaged)
	}
}

// read fills the page from whichever Shard has a sequence number. Nothing is
// stored from there up to end but what the page holds.
func (k *Store) read(from uint64, last place, p *wal.Page) (log *wal.Log, end uint64, err error) {
	k.archiving.RLock()
	defer k.archiving.RUnlock()
	p.Hint = last.hint
	if from >= k.archive.end {
		err := k.log.Read(from, p)
		return k.log, max(p.Next, k.log.Bounds().First), err
	}
	ctx, log, offset := context.Background(), k.archive.log, last.offset
	if last.log != log || last.seq != from {
		offset, err = log.Search(ctx, func(r *wal.Record) bool { return readEntry(r, true).seq >= from })
		if err != nil {
			return nil, 0, err
		}
	}
	if err := log.ReadIntact(ctx, offset, p); err != nil {
		return nil, 0, err
	}
	if len(p.Records) == 0 {
		return log, k.archive.end, nil
	}
	return log, readEntry(&p.Records[len(p.Records)-1], true).seq + 1, nil
}

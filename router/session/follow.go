package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// The tail reads each record once and tells its recipients, so that a Session
// reads the Shard only when and where something is waiting for it.
type tail struct {
	page  wal.Page
	place place // its seq is the next to read
	grant subscription.Grant
	woken map[*Session]struct{}
	// awaitingSync has the Sessions with a Message that may not be sent before its sync, and the last of those.
	awaitingSync map[*Session]uint64
	// heldUp is one of them that is connected, and has a later Message which needs no sync itself.
	heldUp *Session
}

func (t *tail) wake() {
	for s := range t.woken {
		s.wake()
	}
	clear(t.woken)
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

// follow notes what is committed or awaits its sync, and returns the sequence number up to which it has noted the first.
func (k *Store) follow(ctx context.Context) (uint64, error) {
	k.following.Lock()
	defer k.following.Unlock()
	t, synced := &k.tail, k.noteSynced()
	for goal := max(synced, k.unsynced.last().offset+1); t.place.seq < goal; {
		log, end, err := k.read(t.place.seq, t.place, &t.page)
		if err != nil || ctx.Err() != nil {
			return min(t.place.seq, synced), cmp.Or(err, ctx.Err())
		}
		if end == t.place.seq { // the next is not in memory
			break
		}
		if lost := t.page.Damaged.Len(); lost > 0 {
			k.storage.Logger.Error("records that were kept for sessions are damaged", "event", "repair", "records", lost)
			k.countDamage(log, t.page.Damaged)
		}
		k.mu.RLock()
		for i := range t.page.Records {
			l := readEntry(&t.page.Records[i], log != k.log)
			k.tellRecipients(&l)
		}
		k.mu.RUnlock()
		t.place = place{log: log, seq: end, offset: t.page.Next, hint: t.page.Hint}
		t.wake()
		k.hurryHeldUp()
	}
	return min(t.place.seq, synced), nil
}

// noteSynced takes in the rounds that have ended, and returns where the committed records do. The caller holds following.
func (k *Store) noteSynced() uint64 {
	synced := k.log.Bounds().Next // first, as it may count offsets that a failed round had before
	k.undoFailed()
	if synced != k.unsynced.synced.Load() {
		k.unsynced.advance(synced)
		for s, last := range k.tail.awaitingSync {
			s.wake()
			if last < synced {
				delete(k.tail.awaitingSync, s)
			}
		}
	}
	return synced
}

// tellRecipients needs following and mu.
func (k *Store) tellRecipients(l *entry) {
	t := &k.tail
	for label := l.label; len(label) > 0; {
		var number uint64
		number, label = cutRecipient(label, &t.grant)
		switch s := k.byNumber[number]; {
		case s == nil || !s.note(l):
		case s.awaitsSync(l.seq, t.grant.QoS):
			t.awaitingSync[s] = l.seq
		case s.Online():
			t.woken[s] = struct{}{}
			if last, waits := t.awaitingSync[s]; waits && (t.heldUp == nil || last > t.awaitingSync[t.heldUp]) {
				t.heldUp = s
			}
		}
	}
}

// hurryHeldUp keeps the write budget from holding a delivery at QoS 1 behind one at QoS 2. The caller holds following.
func (k *Store) hurryHeldUp() {
	s := k.tail.heldUp
	if s == nil {
		return
	}
	k.tail.heldUp = nil
	if c := s.client.Load(); c != nil {
		k.storage.Store.Hurry(k.unsynced.ticketOf(k.tail.awaitingSync[s]), (*c).Sender(), pace.Deliveries)
	}
}

// awaitsSync reports whether a Message may not be sent yet. If a power cut took its
// record, its sender would repeat it, and the client would not know it again.
func (s *Session) awaitsSync(seq uint64, qos router.QoS) bool {
	return qos == router.ExactlyOnce && s.persistent && seq >= s.store.unsynced.synced.Load()
}

// countDamage counts records that never joined a backlog, unless no Session can have been waiting for them.
// Which Sessions they named went with them.
func (k *Store) countDamage(log *wal.Log, damaged wal.Span) {
	if log != k.log || slices.ContainsFunc(k.all(), func(s *Session) bool { return s.wants(damaged.Next - 1) }) {
		k.storage.CountDamage(k.place, log, damaged)
	}
}

// read fills the page from whichever Shard has a sequence number, or from the records that await
// their sync. Nothing is stored from there up to end but what the page holds.
func (k *Store) read(from uint64, last place, p *wal.Page) (log *wal.Log, end uint64, err error) {
	k.archiving.RLock()
	defer k.archiving.RUnlock()
	p.Hint = last.hint
	if from >= k.archive.end {
		end, err := k.readRecent(from, p)
		return k.log, end, err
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

func (k *Store) readRecent(from uint64, p *wal.Page) (end uint64, err error) {
	synced := k.unsynced.read(from, p)
	if from >= synced {
		return p.Next, nil
	}
	err = k.log.Read(from, p)
	for last := len(p.Records) - 1; last >= 0 && p.Records[last].Offset >= synced; last-- {
		p.Records, p.Hint = p.Records[:last], p.Records[last].Hint
	}
	return min(max(p.Next, k.log.Bounds().First), synced), err
}

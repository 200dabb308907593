package session

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// MaxBytes is shared out so: a quarter for the recent Shard, a half for the
// parked one, and a quarter for the copy that replaces that when it is full.
func (k *Store) recentLimit() int64  { return k.options.MaxBytes / 4 }
func (k *Store) parkedLimit() int64  { return k.options.MaxBytes / 2 }
func (k *Store) rewriteLimit() int64 { return k.options.MaxBytes / 4 }

// rewriteAt is the size at which the parked Shard has no room for another piece.
func (k *Store) rewriteAt() int64 { return k.parkedLimit() - k.recentLimit()/8 }

// diskMargin is what parking leaves free. It writes as an essential Log, because
// a publisher that waits for room may be the one doing it.
const diskMargin = 4 << 20

var errNoDisk = errors.New("the disk has no room for a copy")

// parked is the Shard of old records that are still wanted, in the order of
// their sequence numbers. It changes under both tidying and parking.
type parked struct {
	log        *wal.Log // nil if there is none
	quota      *wal.Quota
	generation int
	// end is past its last sequence number, or 0.
	end uint64
}

func (k *Store) recentName() string   { return k.options.Namespace + "/sessions/recent" }
func (k *Store) parkedPrefix() string { return k.options.Namespace + "/sessions/parked-" }

// openParked takes the oldest generation. A later one is a rewrite that was cut short.
func (k *Store) openParked() error {
	logs := map[int]*wal.Log{}
	for _, l := range k.storage.Store.Logs() {
		if digits, ok := strings.CutPrefix(l.Name(), k.parkedPrefix()); ok {
			generation, _ := strconv.Atoi(digits)
			logs[generation] = l
		}
	}
	for i, generation := range slices.Sorted(maps.Keys(logs)) {
		if i > 0 {
			_ = logs[generation].Delete() // or else before it is next written
			continue
		}
		p, err := k.openGeneration(generation)
		if err == nil {
			err = p.findEnd()
		}
		if err != nil {
			return err
		}
		k.parked = p
	}
	return nil
}

func (k *Store) openGeneration(generation int) (parked, error) {
	store := k.storage.Store
	log, err := store.Log(k.options.Engine, k.parkedPrefix()+strconv.Itoa(generation))
	if err != nil {
		return parked{}, err
	}
	quota := store.NewQuota(wal.QuotaOptions{Name: "the sessions' parked Shard", MaxBytes: 2 * k.options.MaxBytes, Essential: true}, log)
	return parked{log: log, quota: quota, generation: generation}, nil
}

// newGeneration returns an empty one.
func (k *Store) newGeneration() (parked, error) {
	p, err := k.openGeneration(k.parked.generation + 1)
	if err != nil {
		return p, err
	}
	if b := p.log.Bounds(); b.First == b.Next {
		return p, nil
	}
	if err := p.delete(); err != nil {
		return parked{}, err
	}
	return k.openGeneration(p.generation)
}

func (p parked) delete() error {
	p.quota.Close()
	return p.log.Delete()
}

// replaceParked deletes the present generation, which makes the next one the oldest.
func (k *Store) replaceParked(next parked) error {
	k.parking.Lock()
	defer k.parking.Unlock()
	if err := k.parked.delete(); err != nil {
		return err
	}
	k.parked = next
	return nil
}

func (k *Store) parkedBytes() int64 {
	k.parking.RLock()
	defer k.parking.RUnlock()
	if k.parked.log == nil {
		return 0
	}
	return k.parked.log.Bounds().Bytes
}

func (k *Store) crowded() bool { return k.log.Bounds().Bytes > k.recentLimit()/2 }

// tidy frees space ahead of need. What fails is tried again at the next tending.
func (k *Store) tidy(ctx context.Context) {
	for again := true; again && ctx.Err() == nil; {
		k.tidying.Lock()
		again = k.trim(ctx) || k.crowded() && k.park(ctx)
		k.tidying.Unlock()
	}
}

func (k *Store) reclaim(why wal.Shortage) bool {
	k.tidying.Lock()
	defer k.tidying.Unlock()
	ctx := context.Background()
	return k.trim(ctx) || why == wal.QuotaFull && k.park(ctx)
}

// trim frees what no Session needs, and reports whether there was any.
func (k *Store) trim(ctx context.Context) bool {
	cut := k.log.Bounds().Cut
	if cut == 0 && k.parked.log == nil {
		return false
	}
	floor, err := k.follow(ctx)
	for _, s := range k.all() {
		floor = min(floor, s.floor())
	}
	recent, old := cut != 0 && cut <= floor, k.parked.log != nil && k.parked.end <= floor
	// The step that settled a record must be on flash before the record goes.
	if err != nil || !recent && !old || k.storage.Store.Flush() != nil {
		return false
	}
	if old {
		return k.replaceParked(parked{generation: k.parked.generation}) == nil
	}
	return k.log.Trim(cut) == nil
}

// park moves what is wanted of the oldest piece, and reports whether it freed that.
func (k *Store) park(ctx context.Context) bool {
	b := k.log.Bounds()
	if noted, _ := k.follow(ctx); b.Cut == 0 || noted < b.Cut {
		return false
	}
	if k.parkedBytes() >= k.rewriteAt() && k.rewrite(ctx) != nil {
		return false
	}
	p := k.parked
	if p.log == nil {
		var err error
		if p, err = k.newGeneration(); err != nil {
			return false
		}
	}
	err := k.copyWanted(ctx, k.log, max(b.First, p.end), b.Cut, &p, nil)
	k.parking.Lock()
	defer k.parking.Unlock()
	k.parked = p
	return err == nil && k.log.Trim(b.Cut) == nil
}

// rewrite replaces the parked Shard with what is wanted of it. If that is too
// much, the Sessions that have more than an even share lose their oldest.
func (k *Store) rewrite(ctx context.Context) error {
	old, b := k.parked.log, k.parked.log.Bounds()
	e := &eviction{excess: -k.rewriteLimit(), heavy: map[*Session]bool{}}
	shares := map[*Session]int64{}
	var label []byte
	err := eachLetter(ctx, old, true, b.First, b.Next, func(l *letter) error {
		label = k.wanting(l, label[:0], func(s *Session) bool {
			shares[s] += l.bytes()
			return true
		})
		if len(label) > 0 {
			e.excess += l.bytes() + int64(len(label))
		}
		return nil
	})
	if err != nil {
		return err
	}
	for s, bytes := range shares {
		e.heavy[s] = bytes > k.rewriteLimit()/int64(len(shares))
	}
	next, err := k.newGeneration()
	if err != nil {
		return err
	}
	if err = k.copyWanted(ctx, old, b.First, b.Next, &next, e); err == nil {
		err = k.replaceParked(next)
	}
	if err != nil {
		return errors.Join(err, next.delete())
	}
	return nil
}

// An eviction takes the oldest Messages from the heavy Sessions until the excess is gone.
type eviction struct {
	excess int64
	heavy  map[*Session]bool
}

// copyWanted appends the wanted records between two offsets, and waits for the sync.
func (k *Store) copyWanted(ctx context.Context, from *wal.Log, first, end uint64, to *parked, e *eviction) error {
	store := k.storage.Store
	w := wal.Write{Entries: make([]wal.Entry, 1), Lazy: true}
	var head, label []byte
	err := eachLetter(ctx, from, from != k.log, first, end, func(l *letter) (err error) {
		evicted := false
		label = k.wanting(l, label[:0], func(s *Session) bool {
			lost := e != nil && e.excess > 0 && e.heavy[s] && s.evict(l)
			evicted = evicted || lost
			return !lost
		})
		if len(label) == 0 {
			if evicted {
				e.excess -= l.bytes()
			}
			return nil
		}
		if store.Volume().Free() < diskMargin+l.bytes() {
			return errNoDisk
		}
		head = appendLabel(binary.AppendUvarint(head[:0], l.seq), label)
		w.Entries[0] = wal.Entry{Log: to.log, Head: head, Body: l.message}
		ticket, err := store.Append(ctx, &w)
		if err == nil {
			w.After = ticket
		}
		return err
	})
	err = errors.Join(err, store.Flush(), w.After.Wait())
	// Even after an error, some may be there, and the next try must follow them.
	return errors.Join(err, to.findEnd())
}

func (p *parked) findEnd() error {
	b, page := p.log.Bounds(), wal.Page{MaxRecords: 1}
	for offset := b.Next; offset > b.First; offset-- {
		if err := p.log.Read(offset-1, &page); err != nil {
			return err
		}
		if len(page.Records) > 0 {
			p.end = readLetter(&page.Records[0], true).seq + 1
			break
		}
	}
	return nil
}

func eachLetter(ctx context.Context, log *wal.Log, parked bool, first, end uint64, visit func(*letter) error) error {
	var page wal.Page
	for ; first < end && ctx.Err() == nil; first = page.Next {
		if err := log.Read(first, &page); err != nil {
			return err
		}
		for i := range page.Records {
			if r := &page.Records[i]; r.Offset < end {
				l := readLetter(r, parked)
				if err := visit(&l); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

// wanting appends the letter's recipients that have yet to settle it, and that keep allows.
func (k *Store) wanting(l *letter, into []byte, keep func(*Session) bool) []byte {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for label := l.label; len(label) > 0; {
		number, rest := cutRecipient(label, nil)
		if s := k.byNumber[number]; s != nil && s.wants(l.seq) && keep(s) {
			into = append(into, label[:len(label)-len(rest)]...)
		}
		label = rest
	}
	return into
}

func (s *Session) wants(seq uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := slices.BinarySearch(s.open, seq)
	return open || seq >= s.sent
}

// evict drops the Session's oldest unread letter. One that has been sent stays.
func (s *Session) evict(l *letter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.seq < s.sent {
		return false
	}
	s.take(l)
	s.Dropped(1)
	return true
}

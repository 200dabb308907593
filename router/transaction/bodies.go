package transaction

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// bodies is the Shard in which the Messages of open transactions wait, a record for each.
type bodies struct {
	store    *wal.Store
	name     string
	maxBytes int64

	// trimming is held to trim, and shared to read, so that no record goes from under its reader.
	trimming sync.RWMutex

	mu     sync.Mutex // taken after trimming
	log    *wal.Log   // nil until first used
	quota  *wal.Quota
	places map[uint64]*place
	bytes  int64
}

type place struct {
	offset uint64
	bytes  int64
	// confirmed says that the record is on flash. Until then the offset may be too low.
	confirmed bool
}

// openLog does nothing the second time. The caller holds mu.
func (b *bodies) openLog() (err error) {
	if b.log != nil {
		return nil
	}
	if b.log, err = b.store.Log("wal", b.name); err == nil {
		// What copying forward overdraws stays within maxBytes too.
		b.quota = b.store.NewQuota(wal.QuotaOptions{Name: "the store of transactions", MaxBytes: b.maxBytes / 4 * 3, Reclaim: b.reclaim}, b.log)
	}
	return err
}

func (b *bodies) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.quota != nil {
		b.quota.Close()
	}
}

// restore finds the wanted records, and of a copied one the last copy.
func (b *bodies) restore(wanted map[uint64]*transaction) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.openLog(); err != nil {
		return err
	}
	if len(wanted) == 0 {
		return nil
	}
	err := b.log.Scan(context.Background(), 0, math.MaxUint64, func(page *wal.Page) error {
		for _, r := range page.Records {
			if body, ok := bodyOf(r.Data); ok && wanted[body] != nil {
				wanted[body].messages = countMessages(r.Data)
				b.places[body] = &place{r.Offset, int64(len(r.Data)), true}
			}
		}
		return nil
	})
	for _, p := range b.places {
		b.bytes += p.bytes
	}
	return err
}

func (b *bodies) liveBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

// put stores a record together with another entry. Confirm or drop must follow.
func (b *bodies) put(ctx context.Context, body uint64, record []byte, also wal.Entry, by *pace.Sender) (wal.Ticket, error) {
	p, err := b.reserve(body, int64(len(record)))
	if err != nil {
		return wal.Ticket{}, err
	}
	w := wal.Write{Entries: []wal.Entry{{Log: b.log, Body: record}, also}, Messages: 1, Sender: by}
	ticket, err := b.store.Append(ctx, &w)
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		p.offset = w.Entries[0].Offset
	}
	return ticket, err
}

func (b *bodies) reserve(body uint64, bytes int64) (*place, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if limit := b.maxBytes / 4; b.bytes+bytes > limit {
		return nil, fmt.Errorf("%w: open transactions hold %d of their %d bytes, and this one has %d; decide some, or raise transactions.max_size",
			feed.ErrLimit, b.bytes, limit, bytes)
	}
	if err := b.openLog(); err != nil {
		return nil, err
	}
	b.places[body] = &place{offset: b.log.Bounds().Next, bytes: bytes}
	b.bytes += bytes
	return b.places[body], nil
}

func (b *bodies) confirm(body uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.places[body].confirmed = true
}

func (b *bodies) drop(body uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.places[body]; p != nil {
		b.bytes -= p.bytes
		delete(b.places, body)
	}
}

func (b *bodies) get(body uint64) ([]*router.Message, error) {
	b.trimming.RLock()
	defer b.trimming.RUnlock()
	record, err := b.read(body)
	if err != nil {
		return nil, err
	}
	return decodeBody(record)
}

// read gives errDamaged for a record that is gone. The caller holds trimming.
func (b *bodies) read(body uint64) ([]byte, error) {
	b.mu.Lock()
	p := b.places[body]
	b.mu.Unlock()
	if p == nil {
		return nil, errDamaged
	}
	page := wal.Page{MaxRecords: 1}
	if err := b.log.Read(p.offset, &page); err != nil {
		return nil, err
	}
	for _, r := range page.Records {
		if found, ok := bodyOf(r.Data); ok && found == body {
			return r.Data, nil
		}
	}
	return nil, errDamaged
}

// reclaim frees the oldest piece. Only a full Quota is worth copying for.
func (b *bodies) reclaim(why wal.Shortage) bool {
	b.trimming.Lock()
	defer b.trimming.Unlock()
	return b.trim(true) || why == wal.QuotaFull && b.copyForward() && b.trim(true)
}

// trimDecided frees the space of decided transactions, where that is cheap.
func (b *bodies) trimDecided() {
	b.trimming.Lock()
	defer b.trimming.Unlock()
	b.trim(false)
}

// trim frees the pieces before every wanted record, and reports whether there were any. To free the last
// piece means making another, which wears the flash too much unless it is urgent. The caller holds trimming.
func (b *bodies) trim(urgent bool) bool {
	b.mu.Lock()
	log := b.log
	if log == nil {
		b.mu.Unlock()
		return false
	}
	bounds := log.Bounds()
	before := bounds.Next
	if !urgent && before > 0 {
		before--
	}
	for _, p := range b.places {
		before = min(before, p.offset)
	}
	b.mu.Unlock()
	return bounds.Cut != 0 && before >= bounds.Cut && log.Trim(before) == nil
}

// copyForward moves the wanted records out of the oldest piece, so that one slow
// producer does not stop the rest. The caller holds trimming.
func (b *bodies) copyForward() bool {
	cut, pinning := b.log.Bounds().Cut, map[uint64]*place{}
	b.mu.Lock()
	for body, p := range b.places {
		if p.offset < cut && !p.confirmed {
			b.mu.Unlock()
			return false
		} else if p.offset < cut {
			pinning[body] = p
		}
	}
	b.mu.Unlock()
	var copier wal.Copier
	moved := map[*place]uint64{}
	for body, p := range pinning {
		record, err := b.read(body)
		if errors.Is(err, errDamaged) {
			b.drop(body) // its commit will say so
			continue
		}
		copies := []wal.Entry{{Log: b.log, Body: record, Overdraw: true}}
		if err != nil || copier.Append(context.Background(), copies...) != nil {
			return false
		}
		moved[p] = copies[0].Offset
	}
	if copier.Sync() != nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for p, offset := range moved {
		p.offset = offset
	}
	return true
}

package session

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// MaxBytes is shared out so: a quarter for the recent Shard, a half for the
// archive, and a quarter for the copy that replaces that when it is full.
func (k *Store) recentLimit() int64  { return k.options.MaxBytes / 4 }
func (k *Store) archiveLimit() int64 { return k.options.MaxBytes / 2 }
func (k *Store) rewriteLimit() int64 { return k.options.MaxBytes / 4 }

// rewriteAt is the size at which the archive has no room for another piece.
func (k *Store) rewriteAt() int64 { return k.archiveLimit() - k.recentLimit()/8 }

// copyStep is how much is copied between two looks at the copy's size.
func (k *Store) copyStep() int64 { return k.rewriteLimit() / 8 }

// diskMargin is what archiving leaves free. It writes as an essential Log, because
// a publisher that waits for room may be the one doing it.
const diskMargin = 4 << 20

// minTrimBytes is the least for which the piece that is being written is freed, since to start another
// costs the flash as much as a dozen commits. Up to half of it may be only preallocated.
const minTrimBytes = 2 << 20

var (
	errNoDisk       = errors.New("the disk has no room for a copy")
	errCopyTooLarge = errors.New("the copy has outgrown its share of the sessions' max_size")
)

// An archive is the Shard of old records that are still wanted, in the order of
// their sequence numbers. It changes under both compacting and archiving.
type archive struct {
	log        *wal.Log // nil if there is none
	quota      *wal.Quota
	generation int
	// end is past its last sequence number, or 0.
	end uint64
}

func (k *Store) recentName() string    { return k.namespace + "/sessions/recent" }
func (k *Store) archivePrefix() string { return k.namespace + "/sessions/parked-" }

// findShards gives the recent Shard, or nil, and makes none. Of the archive's generations it gives
// the oldest first. That one counts, and any later one is a rewrite that was cut short.
func (k *Store) findShards() (recent *wal.Log, generations []archive) {
	for _, l := range k.storage.Store.Logs() {
		if l.Name() == k.recentName() {
			recent = l
		} else if digits, ok := strings.CutPrefix(l.Name(), k.archivePrefix()); ok {
			generation, _ := strconv.Atoi(digits)
			generations = append(generations, archive{log: l, generation: generation})
		}
	}
	sorted.InPlace(generations, func(a, b archive) int { return a.generation - b.generation })
	return recent, generations
}

func (k *Store) openArchive(found []archive) (err error) {
	if len(found) == 0 {
		return nil
	}
	for _, p := range found[1:] {
		k.atStart = append(k.atStart, func() { _ = p.log.Delete() }) // or else before it is next written
	}
	if k.archive, err = k.openGeneration(found[0].generation); err != nil {
		return err
	}
	return k.archive.findEnd()
}

func (k *Store) openGeneration(generation int) (archive, error) {
	store := k.storage.Store
	log, err := store.Log(engine, k.archivePrefix()+strconv.Itoa(generation))
	if err != nil {
		return archive{}, err
	}
	quota := store.NewQuota(wal.QuotaOptions{Name: "the sessions' archive", MaxBytes: 2 * k.options.MaxBytes, Essential: true}, log)
	return archive{log: log, quota: quota, generation: generation}, nil
}

// newGeneration returns an empty one.
func (k *Store) newGeneration() (archive, error) {
	p, err := k.openGeneration(k.archive.generation + 1)
	if err != nil {
		return p, err
	}
	if p.log.Bounds().Len() == 0 {
		return p, nil
	}
	if err := p.delete(); err != nil {
		return archive{}, err
	}
	return k.openGeneration(p.generation)
}

func (p archive) delete() error {
	p.quota.Close()
	return p.log.Delete()
}

// replaceArchive deletes the present generation, which makes the next one the oldest.
func (k *Store) replaceArchive(next archive) error {
	k.archiving.Lock()
	defer k.archiving.Unlock()
	if err := k.archive.delete(); err != nil {
		if !k.archive.log.Deleted() {
			return err
		}
		k.replaced = k.archive.log
	}
	k.archive = next
	return nil
}

// removeReplaced reports whether the last generation is gone for good. Until then a power
// cut could bring it back, and it would win over whatever was added to the present one.
func (k *Store) removeReplaced() bool {
	if k.replaced != nil && k.replaced.Delete() == nil {
		k.replaced = nil
	}
	return k.replaced == nil
}

func (k *Store) archiveBytes() int64 {
	k.archiving.RLock()
	defer k.archiving.RUnlock()
	if k.archive.log == nil {
		return 0
	}
	return k.archive.log.Bounds().Bytes
}

func (k *Store) crowded() bool { return k.log.Bounds().Bytes > k.recentLimit()/2 }

func (k *Store) reclaim(why wal.Shortage) bool {
	k.compacting.Lock()
	defer k.compacting.Unlock()
	ctx := context.Background()
	return k.trim(ctx, true) || why == wal.QuotaFull && k.moveToArchive(ctx)
}

// trim frees what no Session needs, and reports whether there was any.
func (k *Store) trim(ctx context.Context, urgent bool) bool {
	b := k.log.Bounds()
	cut := b.Cut
	if !urgent && cut == b.Next && b.Bytes < minTrimBytes {
		cut = 0
	}
	if cut == 0 && k.archive.log == nil {
		return false
	}
	floor, err := k.follow(ctx)
	for _, s := range k.all() {
		floor = min(floor, s.floor())
	}
	recent, old := cut != 0 && cut <= floor, k.archive.log != nil && k.archive.end <= floor
	// The step that settled a record must be on flash before the record goes.
	if err != nil || !recent && !old || k.storage.Store.Flush() != nil {
		return false
	}
	if old {
		return k.removeReplaced() && k.replaceArchive(archive{generation: k.archive.generation}) == nil
	}
	return k.log.Trim(cut) == nil
}

// moveToArchive moves what is wanted of the oldest piece, and reports whether it freed that.
func (k *Store) moveToArchive(ctx context.Context) bool {
	b := k.log.Bounds()
	if noted, _ := k.follow(ctx); b.Cut == 0 || noted < b.Cut {
		return false
	}
	if !k.removeReplaced() || k.archiveBytes() >= k.rewriteAt() && (k.rewrite(ctx) != nil || !k.removeReplaced()) {
		return false
	}
	p := k.archive
	if p.log == nil {
		var err error
		if p, err = k.newGeneration(); err != nil {
			return false
		}
	}
	err := k.copyWanted(ctx, k.log, max(b.First, p.end), b.Cut, &p, k.newEviction(), math.MaxInt64)
	k.archiving.Lock()
	defer k.archiving.Unlock()
	k.archive = p
	return err == nil && k.log.Trim(b.Cut) == nil
}

// rewrite replaces the archive with what is wanted of it. If that is too
// much, the Sessions that have more than an even share lose their oldest.
func (k *Store) rewrite(ctx context.Context) error {
	err := k.rewriteOnce(ctx, true)
	if errors.Is(err, errCopyTooLarge) {
		return k.rewriteOnce(ctx, false)
	}
	return err
}

// rewriteOnce may assume that what is wanted compresses as well as the whole, and gives up if that proves wrong.
func (k *Store) rewriteOnce(ctx context.Context, assumeCompression bool) error {
	old, b, e := k.archive.log, k.archive.log.Bounds(), k.newEviction()
	if err := k.eachEntry(ctx, old, b.First, b.Next, func(l *entry) error { e.measure(l); return nil }); err != nil {
		return err
	}
	e.lose = (*Session).evict
	maxBytes := int64(math.MaxInt64)
	if assumeCompression && e.allowFor(e.compression(b.Bytes)) {
		maxBytes = k.rewriteLimit() - k.copyStep()
	}
	next, err := k.newGeneration()
	if err != nil {
		return err
	}
	if err = k.copyWanted(ctx, old, b.First, b.Next, &next, e, maxBytes); err == nil {
		err = k.replaceArchive(next)
	}
	if err != nil {
		return errors.Join(err, next.delete())
	}
	return nil
}

// copyWanted appends the wanted records between two offsets, and waits for the sync. It gives up if they make the archive exceed maxBytes.
func (k *Store) copyWanted(ctx context.Context, from *wal.Log, first, end uint64, to *archive, e *eviction, maxBytes int64) error {
	var copier wal.Copier
	var head []byte
	var unsynced int64
	err := k.eachEntry(ctx, from, first, end, func(l *entry) error {
		label := e.apply(l)
		if len(label) == 0 {
			return nil
		}
		if k.storage.Store.Volume().Free() < diskMargin+l.bytes() {
			return errNoDisk
		}
		// The size on flash is known only after a sync.
		unsynced += l.bytes()
		if unsynced > k.copyStep() {
			unsynced = 0
			if err := copier.Sync(); err != nil {
				return err
			}
		}
		if to.log.Bounds().Bytes > maxBytes {
			return errCopyTooLarge
		}
		head = uvarint.AppendSized(binary.AppendUvarint(head[:0], l.seq), label)
		return copier.Append(ctx, wal.Entry{Log: to.log, Head: head, Body: l.message})
	})
	// The step that settled a record which was left out must be on flash too.
	err = errors.Join(err, k.storage.Store.Flush(), copier.Sync())
	// Even after an error, some may be there, and the next try must follow them.
	return errors.Join(err, to.findEnd())
}

func (p *archive) findEnd() error {
	b, page := p.log.Bounds(), wal.Page{MaxRecords: 1}
	for offset := b.Next; offset > b.First; offset-- {
		if err := p.log.Read(offset-1, &page); err != nil {
			return err
		}
		if len(page.Records) > 0 {
			p.end = readEntry(&page.Records[0], true).seq + 1
			break
		}
	}
	return nil
}

func (k *Store) eachEntry(ctx context.Context, log *wal.Log, first, end uint64, visit func(*entry) error) error {
	return log.Scan(ctx, first, end, func(page *wal.Page) error {
		for i := range page.Records {
			l := readEntry(&page.Records[i], log != k.log)
			if err := visit(&l); err != nil {
				return err
			}
		}
		return nil
	})
}

// appendWaiting appends the entry's recipients that have yet to settle it, and that keep allows.
func (k *Store) appendWaiting(l *entry, into []byte, keep func(*Session) bool) []byte {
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

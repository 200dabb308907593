package queue

import (
	"slices"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// progressKind keys the progress in the state, and in the control Shard, where it
// is stored together with each move of dead letters, and by AckWith. The newer one counts.
const progressKind = "queue-progress"

// progressLayout starts the stored progress. It is the same in storage formats 1 and 2.
const progressLayout = 1

// progress is what a Queue saves.
type progress struct {
	version uint64
	// cursor is the next offset to read.
	cursor uint64
	// base is the offset from which this progress has seen every record. A copy
	// of an earlier one may be all that is left of its Message, and is delivered.
	base uint64
	// copiesAhead counts the copies from the cursor on, which are no new Messages.
	copiesAhead uint64
	// void lists records from the cursor on that a finished Message has replaced.
	void []uint64
	open []*entry // by serial
}

// encode gives the progress under a new version, less the entries to leave out. The caller holds mu.
func (q *Queue) encode(without []*entry) []byte {
	q.version++
	return q.progress.encode(q.log.Position(q.cursor).Epoch, without)
}

func (p *progress) encode(epoch wal.Epoch, without []*entry) []byte {
	b := uvarint.Append(nil, progressLayout, p.version, uint64(epoch), p.cursor, p.base, p.copiesAhead, uint64(len(p.void)))
	b = uvarint.Append(b, p.void...)
	var last uint64
	for _, e := range p.open {
		if !e.replaced && !slices.Contains(without, e) {
			b = uvarint.Append(b, e.serial-last, e.offset-e.serial, uint64(e.attempts), uint64(e.reason))
			last = e.serial
		}
	}
	return b
}

// decodeProgress gives the zero progress for what it cannot read.
func decodeProgress(b []byte) (progress, wal.Epoch) {
	n := uvarint.Reader{Rest: b}
	layout := n.Next()
	p := progress{version: n.Next()}
	epoch := wal.Epoch(n.Next())
	p.cursor, p.base, p.copiesAhead = n.Next(), n.Next(), n.Next()
	for count := n.Next(); count > 0 && !n.Bad; count-- {
		p.void = append(p.void, n.Next())
	}
	for serial := uint64(0); len(n.Rest) > 0; {
		serial += n.Next()
		p.open = append(p.open, &entry{serial: serial, offset: serial + n.Next(), attempts: uint32(n.Next()), reason: reason(n.Next())})
	}
	if n.Bad || layout != progressLayout {
		return progress{}, 0
	}
	return p, epoch
}

func (q *Queue) savedProgress() (progress, wal.Epoch) {
	p, epoch := decodeProgress(q.storage.State.Get(q.key(progressKind)))
	if other, otherEpoch := decodeProgress(q.movedProgress); other.version > p.version {
		return other, otherEpoch
	}
	return p, epoch
}

// resume takes up the saved progress, as far as the Shard bears it out.
func (q *Queue) resume() {
	p, epoch := q.savedProgress()
	first, count := q.log.Bounds().First, len(p.open)
	cursor := max(first, q.log.Resolve(wal.Position{Epoch: epoch, Offset: p.cursor}))
	// A Shard that was lost starts again at its last noted end, which the progress may have passed.
	rewound := cursor == first && p.cursor > first
	p.open = slices.DeleteFunc(p.open, func(e *entry) bool { return e.offset < first || rewound })
	if cursor != p.cursor || len(p.open) != count {
		p.base, p.copiesAhead = first, 0
	}
	if cursor < p.cursor {
		p.void = nil // those offsets may be other records' now
	}
	p.void = slices.DeleteFunc(p.void, func(offset uint64) bool { return offset < cursor || offset >= q.log.Bounds().Next })
	p.cursor = cursor
	q.progress = p
}

// finishWith finishes entries if store succeeds in writing the progress that lacks them.
// The caller holds mover and mu, which it lets go of meanwhile.
func (q *Queue) finishWith(entries []*entry, store func(progress control.Change) error) error {
	progress := control.Change{Key: q.key(progressKind), Value: q.encode(entries)}
	q.moving = true
	q.mu.Unlock()
	err := store(progress)
	q.mu.Lock()
	q.moving = false
	if err != nil {
		return err
	}
	for _, e := range entries {
		q.finish(e)
	}
	q.worker.Wake()
	return nil
}

// save hands the progress to the state, which writes it soon. The caller holds mu.
func (q *Queue) save() {
	// A version newer than a move's must not bring the moved entries back.
	if q.moving || q.closed {
		return
	}
	if q.changed {
		q.changed = false
		q.storage.State.Put(q.key(progressKind), q.encode(nil))
	}
	q.losses.countNoted()
}

package wal

import (
	"cmp"
	"slices"

	"github.com/sluice-mq/sluice/wal/block"
)

// A small round would cost a page and a sync in each of its Shards, and would hardly compress. So it
// is written as one record of the journal, which is a Shard like any other to the committer and to recovery.
//
//  1. A Shard's part of a round goes either to the journal or to its segments, never to both.
//  2. A round that writes to a Shard's segments takes along all that the journal has for it.
//  3. The journal is emptied only when it has nothing that is not in segments. A checkpoint is a round that brings that about.

const (
	defaultJournalBytes = 512 << 10
	// directBytes is the size from which records that are waited for go straight to their
	// segments, if they complete a block or do not compress.
	directBytes = 8 << 10
	// maxJournaledBytes caps one record of the journal.
	maxJournaledBytes = 128 << 10
	// maxHeldBytes caps what one Shard holds in memory.
	maxHeldBytes = 256 << 10
	// maxCheckpointBytes caps the disk that a checkpoint may need, so that the reserve has room
	// for it. holderBytes is what each Shard may need beside its records, for parity and a new segment.
	maxCheckpointBytes = 768 << 10
	holderBytes        = 2 * BlockBytes
	// maxReplayBytes caps what the journal unpacks to, and with it the time and memory of a recovery.
	maxReplayBytes = 4 << 20
)

type journal struct {
	log    *Log
	shard  *segmentShard
	medium journalMedium

	// Guarded by Store.mu.
	// holders are the Shards with records that only the journal has.
	holders []holder
	// ends has, by id, the end of each Shard that the journal mentions.
	ends map[uint64]uint64
	// sinceEmptied has, by id, the Shards for whose sake it is to be emptied. The Log is nil if it is gone.
	sinceEmptied map[uint64]*Log
	// emptying says that the filling round waits for that.
	emptying bool

	// The committer's alone.
	off, made bool
	// gapsAtEnd has the ends of the Shards that recovery left ending in damage, until they are on flash.
	gapsAtEnd    []byte
	replayed     int64 // the bytes that it unpacks to
	batch        Batch
	record       []byte
	entryRecords block.Records
}

type holder struct {
	log   *Log
	shard *journaledShard
	id    uint64
}

// holds is false once the Shard has written its records, or its Log has left it.
func (h holder) holds() bool { return h.log.at().journaled == h.shard && h.shard.holds() }

// openJournal reads its tail, like an Engine's Open.
func (s *Store) openJournal() (Tail, error) {
	j := &s.journal
	j.medium = journalMedium{s.volume, roundUp(cmp.Or(s.options.JournalBytes, defaultJournalBytes), BlockBytes)}
	j.off, j.ends, j.sinceEmptied = s.options.NoJournal, map[uint64]uint64{}, map[uint64]*Log{}
	e := NewSegmentEngine(s.volume, j.medium)
	shard, tail, err := e.Open(journalShard)
	if err != nil {
		return tail, err
	}
	j.shard = shard.(*segmentShard)
	j.log, j.made = newLog(s, e, journalShard, shard), len(j.shard.segments) > 0
	return tail, nil
}

// chooseJournaled marks the parts of the filling round that go to the journal. If
// that is full, it makes the round a checkpoint instead. The caller holds mu.
func (s *Store) chooseJournaled(r *round) {
	j := &s.journal
	j.pruneHolders()
	// On a disk that is nearly full, nothing is acknowledged that may then find no room in its segments.
	usable := !j.off && s.volume.Free() >= ampleBytes
	var bytes, parts int64
	for i := 0; i < len(r.logs) && usable && !r.checkpoint; i++ {
		p := &r.logs[i]
		size := p.batch.size()
		p.journaled = p.suitsJournal(r.pacing.hurried) && bytes+size <= min(maxJournaledBytes, j.medium.bytes/4)
		if p.journaled {
			bytes, parts = bytes+size, parts+1
		}
	}
	full := parts > 0 && !j.hasRoom(bytes, parts, len(r.logs))
	lastChance := !usable && r.durable && len(j.holders) > 0 && s.volume.Free() >= j.checkpointBytes()+reserveBytes
	r.checkpoint = r.checkpoint || full || lastChance
	if r.checkpoint {
		s.joinHolders(r)
		for i := range r.logs {
			r.logs[i].journaled = false
		}
	}
}

func (p *part) suitsJournal(hurried bool) bool {
	shard, size := p.log.at().journaled, p.batch.size()
	if shard == nil || p.batch.Count == 0 || len(p.batch.later) > 0 {
		return false
	}
	run, _ := shard.oldest()
	held := int64(len(run.frames)) + size
	if hurried && size >= directBytes && (held >= defaultBlockBytes || shard.writer.skip.span > 0) {
		return false
	}
	// What is held counts against the Quota uncompressed, so it must be a small part of that.
	return held <= min(maxHeldBytes, p.batch.PieceBytes)
}

// hasRoom reports whether the journal takes so many more bytes of frames, for some of a round's Logs.
func (j *journal) hasRoom(bytes, parts int64, logs int) bool {
	holders := int64(len(j.holders)) + parts
	recordBytes := bytes + holders*maxEntryHeaderBytes + 2*frameHeaderBytes + roundFixedBytes + 8*int64(logs)
	return j.checkpointBytes()+bytes+parts*holderBytes <= maxCheckpointBytes && j.replayed+recordBytes <= maxReplayBytes &&
		j.shard.writtenBytes()+recordBytes <= j.medium.bytes
}

// pruneHolders needs Store.mu.
func (j *journal) pruneHolders() {
	j.holders = slices.DeleteFunc(j.holders, func(h holder) bool { return !h.holds() })
}

// checkpointBytes is the most disk that a checkpoint would take. The caller holds Store.mu.
func (j *journal) checkpointBytes() (bytes int64) {
	for _, h := range j.holders {
		run, _ := h.shard.oldest()
		bytes += int64(len(run.frames)) + holderBytes
	}
	return bytes
}

// joinHolders gives each a part in the filling round. One that is being deleted or moved keeps
// the journal from being emptied until that has ended. The caller holds mu.
func (s *Store) joinHolders(r *round) {
	for _, h := range s.journal.holders {
		if h.holds() && !h.log.deleted && h.log.paused == nil {
			s.join(r, h.log)
		}
	}
}

// fillBatch makes the journal's one record of a round, and its files if it has none yet.
func (j *journal) fillBatch(r *round, settled uint64) error {
	if !j.made {
		j.made = true // after an error it is restarted as any Shard is
		if err := j.shard.Restart(0, settled); err != nil {
			return err
		}
		j.medium.makeSpare()
	}
	j.record = j.record[:0]
	var newest int64
	for _, h := range j.holders {
		if !slices.ContainsFunc(r.logs, func(p part) bool { return p.log == h.log }) {
			j.record = (&journalEntry{shard: h.id, next: h.shard.Bounds().Next, epoch: h.shard.epoch}).append(j.record)
		}
	}
	for _, p := range r.logs {
		if !p.journaled {
			continue
		}
		if err := p.log.at().journaled.checkPresent(); err != nil {
			return err
		}
		var last int64
		j.entryRecords = j.entryRecords[:0]
		for record := range p.batch.Records() {
			j.entryRecords, last = j.entryRecords.Append(record.Data, record.Time, last), record.Time
		}
		h, count := p.log.at(), uint64(p.batch.Count)
		j.record = (&journalEntry{h.id, p.batch.First + count, count, h.journaled.epoch, j.entryRecords}).append(j.record)
		newest = max(newest, last)
	}
	j.setBatch(j.record, newest)
	if !r.pacing.hurried {
		j.batch.blockBytes = block.MaxBytes
	}
	return nil
}

// setBatch leaves the Batch's Round and Peers as they are.
func (j *journal) setBatch(record []byte, time int64) {
	b := &j.batch
	b.First, b.Count, b.PieceBytes, b.frames, b.blockBytes = j.log.next, 0, j.medium.bytes, b.frames[:0], 0
	b.add(&Entry{Body: record}, time, false)
}

// noteJournaled follows the commit of the journal's record. The caller holds mu.
func (j *journal) noteJournaled(r *round) {
	j.log.next++
	j.replayed += int64(len(j.record))
	for _, p := range r.logs {
		if h := p.log.at(); p.journaled {
			j.ends[h.id], j.sinceEmptied[h.id] = p.batch.First+uint64(p.batch.Count), p.log
			if !slices.ContainsFunc(j.holders, func(o holder) bool { return o.shard == h.journaled }) {
				j.holders = append(j.holders, holder{p.log, h.journaled, h.id})
			}
		}
	}
}

package wal

import (
	"encoding/binary"
	"iter"

	"github.com/sluice-mq/sluice/wal/block"
)

// maxEntryHeaderBytes is the most that a journalEntry takes beside its records.
const maxEntryHeaderBytes = 16 + 3*binary.MaxVarintLen64

// A journalEntry is one Shard's part of a record in the journal. One with no records only
// gives the Shard's end, so that the loss of records before that does not go unnoticed.
type journalEntry struct {
	shard uint64
	next  uint64
	count uint64
	epoch Epoch
	// records end at next.
	records block.Records
}

func (e *journalEntry) append(b []byte) []byte {
	b = binary.AppendUvarint(le.AppendUint64(b, e.shard), e.next)
	b = binary.AppendUvarint(le.AppendUint64(b, uint64(e.epoch)), e.count)
	if e.count == 0 {
		return b
	}
	b = binary.AppendUvarint(b, uint64(len(e.records)))
	return append(b, e.records...)
}

// journalEntries yields those of a record, up to the first that is malformed.
func journalEntries(data []byte) iter.Seq[journalEntry] {
	return func(yield func(journalEntry) bool) {
		for e, rest, ok := parseJournalEntry(data); ok; e, rest, ok = parseJournalEntry(rest) {
			if !yield(e) {
				return
			}
		}
	}
}

func parseJournalEntry(b []byte) (e journalEntry, rest []byte, ok bool) {
	ok = true
	fixed := func() (n uint64) {
		if ok = ok && len(b) >= 8; ok {
			n, b = le.Uint64(b), b[8:]
		}
		return n
	}
	varying := func() uint64 {
		n, size := binary.Uvarint(b)
		if ok = ok && size > 0; ok {
			b = b[size:]
		}
		return n
	}
	e.shard, e.next, e.epoch, e.count = fixed(), varying(), Epoch(fixed()), varying()
	if e.count == 0 {
		return e, b, ok
	}
	length := varying()
	if !ok || length > uint64(len(b)) || e.count > e.next {
		return e, nil, false
	}
	e.records = b[:length]
	var count uint64
	for range e.records.All() {
		count++
	}
	return e, b[length:], count == e.count
}

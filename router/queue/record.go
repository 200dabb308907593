package queue

import (
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// A record is a kind and then a Message. Between them, all but an original have
// four uvarints: serial, source, time and attempts.
const (
	kindOriginal = iota
	// kindCopy repeats an open entry, so that its old piece can go.
	kindCopy
	// kindMoved repeats an unread Message of a last-value Queue, and replaces it.
	kindMoved
)

var originalPrefix = []byte{kindOriginal}

// recordOverhead is at least what a Message costs in the Shard beyond its stored form.
const recordOverhead = 56

type record struct {
	kind byte
	// offset is the record's own, serial its original's, and source that of the one it was copied from.
	offset, serial, source uint64
	// time is when the original was stored.
	time     int64
	attempts uint32
	hint     uint32
	// stored is the Message. It is empty if the record is malformed.
	stored []byte
}

// size is at least what the record takes uncompressed.
func (r record) size() int64 { return int64(len(r.stored) + recordOverhead) }

func parse(r wal.Record) record {
	p := record{offset: r.Offset, serial: r.Offset, time: r.Time, hint: r.Hint}
	if len(r.Data) == 0 {
		return p
	}
	if p.kind = r.Data[0]; p.kind == kindOriginal {
		p.stored = r.Data[1:]
		return p
	}
	n := uvarint.Reader{Rest: r.Data[1:]}
	p.serial, p.source, p.time, p.attempts = n.Next(), n.Next(), int64(n.Next()), uint32(n.Next())
	p.stored = n.Rest
	return p
}

// StoredMessage returns the Message, in its stored form, that ends a record of a Queue's Log.
func StoredMessage(data []byte) []byte { return parse(wal.Record{Data: data}).stored }

// repeat returns the entry that stores the record again.
func (r record) repeat(l *wal.Log, kind byte) wal.Entry {
	head := uvarint.Append([]byte{kind}, r.serial, r.offset, uint64(r.time), uint64(r.attempts))
	return wal.Entry{Log: l, Head: head, Body: r.stored, Overdraw: true}
}

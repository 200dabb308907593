package control

import (
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

const (
	kindChanges     = 1
	kindSnapshot    = 2 // a value as of an offset
	kindSnapshotEnd = 3 // every value as of that offset has been written
)

type record struct {
	kind    byte
	asOf    uint64
	changes []Change
}

func encodeChanges(changes []Change) []byte {
	return record{kind: kindChanges, changes: changes}.encode()
}

func (r record) encode() []byte {
	b := uvarint.Append([]byte{r.kind}, r.asOf)
	for _, c := range r.changes {
		b = uvarint.AppendSized(b, c.Key)
		b = uvarint.AppendSized(b, c.Value)
	}
	return b
}

// decodeHead returns the record's changes unread. It gives those of kindChanges the asOf that ranks them with snapshots.
func decodeHead(stored *wal.Record) (changes uvarint.Reader, r record) {
	if len(stored.Data) == 0 {
		return uvarint.Reader{Bad: true}, r
	}
	changes = uvarint.Reader{Rest: stored.Data[1:]}
	r.kind, r.asOf = stored.Data[0], changes.Next()
	if r.kind == kindChanges {
		r.asOf = stored.Offset + 1
	}
	return changes, r
}

// decode leaves the values pointing into the record.
func decode(stored *wal.Record) (r record, ok bool) {
	in, r := decodeHead(stored)
	for len(in.Rest) > 0 {
		r.changes = append(r.changes, Change{string(in.Sized()), in.Sized()})
	}
	return r, !in.Bad
}

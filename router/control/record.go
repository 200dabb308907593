package control

import (
	"bytes"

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

// decodeAt gives changes the asOf that ranks them with snapshots.
func decodeAt(stored *wal.Record) (r record, ok bool) {
	r, ok = decode(stored.Data)
	if r.kind == kindChanges {
		r.asOf = stored.Offset + 1
	}
	return r, ok
}

func decode(b []byte) (r record, ok bool) {
	if len(b) == 0 {
		return r, false
	}
	in := uvarint.Reader{Rest: b[1:]}
	r.kind, r.asOf = b[0], in.Next()
	for len(in.Rest) > 0 {
		r.changes = append(r.changes, Change{string(in.Sized()), bytes.Clone(in.Sized())})
	}
	return r, !in.Bad
}

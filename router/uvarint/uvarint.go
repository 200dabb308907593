// Package uvarint writes and reads the rows of numbers that stored forms are made of.
package uvarint

import "encoding/binary"

// Append appends each value as a uvarint.
func Append(b []byte, values ...uint64) []byte {
	for _, v := range values {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

// A Reader reads uvarints. After a bad one, all are zero and nothing is left.
type Reader struct {
	Rest []byte
	Bad  bool
}

// Next takes one from the start of Rest.
func (r *Reader) Next() uint64 {
	v, size := binary.Uvarint(r.Rest)
	if size <= 0 {
		r.Rest, r.Bad = nil, true
		return 0
	}
	r.Rest = r.Rest[size:]
	return v
}

// Package uvarint writes and reads the numbers and sized values that stored forms are made of.
package uvarint

import "encoding/binary"

// Append appends each value as a uvarint.
func Append(b []byte, values ...uint64) []byte {
	for _, v := range values {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

// AppendSized appends a value after its length.
func AppendSized[T string | []byte](b []byte, value T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(value))), value...)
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

// Sized takes what AppendSized wrote, without copying it. One that is cut short is bad.
func (r *Reader) Sized() (value []byte) {
	size := r.Next()
	if size > uint64(len(r.Rest)) {
		r.Rest, r.Bad = nil, true
		return nil
	}
	value, r.Rest = r.Rest[:size:size], r.Rest[size:]
	return value
}

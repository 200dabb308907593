// Package block owns the compressed form of a run of records. docs/storage-format.md has the diagrams.
package block

import (
	"encoding/binary"
	"iter"
)

// Records is records end to end, each with its length and its time, as they are before compression.
type Records []byte

// Append adds a record. Its time is stored as the step from the one before, which is 0 for the first.
func (r Records) Append(data []byte, time, before int64) Records {
	r = binary.AppendUvarint(r, uint64(len(data)))
	r = binary.AppendUvarint(r, uint64(time-before))
	return append(r, data...)
}

// All yields each record's time and data, up to the first that is malformed.
func (r Records) All() iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		var time int64
		for rest := r; len(rest) > 0; {
			length, n := binary.Uvarint(rest)
			if n <= 0 {
				return
			}
			step, m := binary.Uvarint(rest[n:])
			if m <= 0 || length > uint64(len(rest)-n-m) {
				return
			}
			time, rest = time+int64(step), rest[n+m:]
			if !yield(time, rest[:length:length]) {
				return
			}
			rest = rest[length:]
		}
	}
}

package bolt

import (
	"encoding/binary"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// Wrap puts before a value a checksum of it and its key, for the bbolt files whose values are not frames.
func Wrap[T string | []byte](key []byte, value T) []byte {
	b := append(make([]byte, 4, 4+len(value)), value...)
	binary.LittleEndian.PutUint32(b, checksum(key, b[4:]))
	return b
}

// Unwrap undoes Wrap, and reports whether the checksum holds. The value points into stored.
func Unwrap(key, stored []byte) (value []byte, ok bool) {
	if len(stored) < 4 || binary.LittleEndian.Uint32(stored) != checksum(key, stored[4:]) {
		return nil, false
	}
	return stored[4:], true
}

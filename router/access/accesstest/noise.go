package accesstest

import (
	"encoding/binary"
	"math/rand/v2"
)

// Noise gives a payload that does not compress, and so takes its own size on flash. It depends only on the arguments.
func Noise(seed, bytes int) string {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	noise := make([]byte, bytes)
	_, _ = rand.NewChaCha8(key).Read(noise) // it never fails
	return string(noise)
}

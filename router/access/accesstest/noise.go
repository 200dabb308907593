package accesstest

import (
	"hash/crc32"

	"github.com/sluice-mq/sluice/wal/shardtest"
)

// Noise gives a payload that does not compress, and so takes its own size on flash. It depends only on the arguments.
func Noise(seed, bytes int) string { return string(shardtest.Noise(uint64(seed), bytes)) }

// Padded lengthens a text to so many bytes, with Noise that differs from text to text.
func Padded(text string, bytes int) string {
	return text + string(shardtest.Noise(uint64(crc32.ChecksumIEEE([]byte(text))), max(bytes-len(text), 0)))
}

package forward

import (
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// An ID names a stored record for good.
type ID struct {
	Gateway, Namespace, Stream string
	Shard                      int
	Epoch                      wal.Epoch
	Offset                     uint64
}

// Append adds the ID's text to b.
func (id ID) Append(b []byte) []byte {
	for _, name := range [...]string{id.Gateway, id.Namespace, id.Stream} {
		b = append(append(b, name...), '/')
	}
	b = append(strconv.AppendInt(b, int64(id.Shard), 10), '/')
	for shift := 60; shift >= 0; shift -= 4 {
		b = append(b, "0123456789abcdef"[id.Epoch>>shift&15])
	}
	return strconv.AppendUint(append(b, '/'), id.Offset, 10)
}

func (id ID) String() string { return string(id.Append(nil)) }

// ParseID undoes [ID.String].
func ParseID(text string) (ID, bool) {
	parts := strings.SplitN(text, "/", 6)
	if len(parts) != 6 {
		return ID{}, false
	}
	shard, shardErr := strconv.ParseUint(parts[3], 10, 16)
	epoch, epochErr := strconv.ParseUint(parts[4], 16, 64)
	offset, offsetErr := strconv.ParseUint(parts[5], 10, 63)
	return ID{parts[0], parts[1], parts[2], int(shard), wal.Epoch(epoch), offset}, shardErr == nil && epochErr == nil && offsetErr == nil
}

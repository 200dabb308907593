package table

import (
	"math"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// A record is a prefix and then a Message. The prefix is a zero for an original.
// For a copy made by compaction it is one more than the original's offset, as a uvarint.
var originalPrefix = []byte{0}

// recordOverhead is at least what a Message costs in the Shard beyond its stored form.
const recordOverhead = 40

func copyPrefix(serial uint64) []byte { return uvarint.Append(nil, serial+1) }

// split gives the offset at which a record's Message was first stored, and the Message.
func split(r wal.Record) (serial uint64, stored []byte) {
	n := uvarint.Reader{Rest: r.Data}
	if prefix := n.Next(); prefix > 0 {
		return prefix - 1, n.Rest
	}
	return r.Offset, n.Rest
}

// sizeOf is at least what a record takes uncompressed.
func sizeOf(r wal.Record) int64 {
	_, stored := split(r)
	return int64(len(stored) + recordOverhead)
}

const (
	flagKnown = 1 << iota
	// flagGone marks a key whose last record is a deletion, or has expired.
	flagGone
	// flagShadowed says that a copy of an older value lies later in the Shard. It
	// was under way when this one arrived, and must not be left to stand alone.
	flagShadowed
)

// A row is what the index knows of a key's last record. The zero row is no record.
type row struct {
	flags          byte
	serial, offset uint64
	hint, size     uint32
	expires        int64
}

// rowOf decodes a record into the Message, and gives the row that it would make.
func rowOf(record wal.Record, m *router.Message) (r row, ok bool) {
	serial, stored := split(record)
	if m.Decode(stored) != nil {
		return row{}, false
	}
	r = row{flagKnown, serial, record.Offset, record.Hint, uint32(sizeOf(record)), m.Expires}
	if len(m.Payload) == 0 {
		r.flags |= flagGone
	}
	return r, true
}

func (r row) shadowed() row {
	r.flags |= flagShadowed
	return r
}

func (r row) known() bool { return r.flags&flagKnown != 0 }
func (r row) live() bool  { return r.flags&(flagKnown|flagGone) == flagKnown }

// due is the steady time at which the row stops being live by itself.
func (r row) due() int64 {
	if !r.live() || r.expires == 0 {
		return math.MaxInt64
	}
	return r.expires
}

func (r row) encode() string {
	b := append(make([]byte, 0, 48), r.flags)
	return string(uvarint.Append(b, r.serial, r.offset-r.serial, uint64(r.hint), uint64(r.size), uint64(r.expires)))
}

// decodeRow reads what encode wrote, which the index has checked.
func decodeRow(value string) row {
	if value == "" {
		return row{}
	}
	n := uvarint.Reader{Rest: []byte(value[1:])}
	serial := n.Next()
	return row{value[0], serial, serial + n.Next(), uint32(n.Next()), uint32(n.Next()), int64(n.Next())}
}

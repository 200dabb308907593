package session

import (
	"encoding/binary"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// Numbers are uvarints. A recent record's sequence number is its offset.
//
//	recent record    | label length | label | Message |
//	archived record  | sequence number | label length | label | Message |
//	label            | recipient | recipient | ...
//	recipient        | Session number | terms | subscription id | ...
//	terms            bits 0-1 QoS, bit 2 Retain, the rest the count of ids

func appendRecipient(label []byte, number uint64, g *subscription.Grant) []byte {
	terms := uint64(len(g.IDs))<<3 | uint64(g.QoS)
	if g.Retain {
		terms |= 1 << 2
	}
	label = binary.AppendUvarint(binary.AppendUvarint(label, number), terms)
	for _, id := range g.IDs {
		label = binary.AppendUvarint(label, uint64(id))
	}
	return label
}

// cutRecipient reads the first recipient of a label, and its Grant if one is given.
// A malformed number reads as 0, which no Session has.
func cutRecipient(label []byte, g *subscription.Grant) (number uint64, rest []byte) {
	in := uvarint.Reader{Rest: label}
	number, terms := in.Next(), in.Next()
	if g != nil {
		*g = subscription.Grant{QoS: router.QoS(terms & 3), Retain: terms&(1<<2) != 0, IDs: g.IDs[:0]}
	}
	for ids := terms >> 3; ids > 0 && len(in.Rest) > 0; ids-- {
		id := in.Next()
		if g != nil {
			g.IDs = append(g.IDs, uint32(id))
		}
	}
	return number, in.Rest
}

// An entry is a record of either Shard. One that is malformed names nobody.
type entry struct {
	seq            uint64
	label, message []byte
}

func readEntry(r *wal.Record, archived bool) entry {
	l, in := entry{seq: r.Offset}, uvarint.Reader{Rest: r.Data}
	if archived {
		l.seq = in.Next()
	}
	l.label = in.Sized()
	l.message = in.Rest
	return l
}

// grantFor reports whether the entry names a Session, and on what terms.
func (l *entry) grantFor(number uint64, g *subscription.Grant) bool {
	for label := l.label; len(label) > 0; {
		named, rest := cutRecipient(label, nil)
		if named == number {
			cutRecipient(label, g)
			return true
		}
		label = rest
	}
	return false
}

// bytes is about the space that the entry takes when archived for one Session.
func (l *entry) bytes() int64 { return int64(len(l.message)) + 32 }

package uplink

import (
	"context"
	"maps"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A source is a Shard that a Cursor follows, or a replay.
type source interface {
	forward.Source
	// reject accounts for a record that will not be sent.
	reject(ctx context.Context, r wal.Record, cause stream.Cause, detail string) error
	// skipDownlinked accounts for records that came by a downlink.
	skipDownlinked(context.Context, wal.Span) error
}

// A sender sends one source to Kafka.
type sender struct {
	forward.Sender[*pending]
	forward *forwarder
	source  source
	// bounds is set for a Cursor's sender, and replay for any other.
	bounds *boundsReporter
	replay *replay

	// stored holds offsets that Kafka took after one that failed, so that they are not sent twice.
	stored map[uint64]bool
	// suspects holds a record that Kafka refuses. Once it is found alone, rejection says why.
	suspects  wal.Span
	rejection string
}

func newSender(f *forwarder, s source) *sender {
	return &sender{Sender: forward.NewSender[*pending](s, f.pause), forward: f, source: s}
}

// rewind goes back to what is done. keep says that what Kafka took stays taken,
// as it does outside a transaction.
func (l *sender) rewind(keep bool) {
	for f := range l.All() {
		if keep && f.ok {
			if l.stored == nil {
				l.stored = map[uint64]bool{}
			}
			l.stored[f.Slot.Offset] = true
		}
	}
	l.Rewind()
}

// forgetPassed drops what the sender knows of records that it will not meet again.
func (l *sender) forgetPassed() {
	if l.NextOffset() >= l.suspects.Next {
		l.suspects, l.rejection = wal.Span{}, ""
	}
	maps.DeleteFunc(l.stored, func(offset uint64, _ bool) bool { return offset < l.Done().Offset })
	if len(l.stored) == 0 {
		l.stored = nil
	}
}

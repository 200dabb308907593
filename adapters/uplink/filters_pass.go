package uplink

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// These cap one look for records to leave out ahead of a sender's turn, while the link is up and while it is down.
const maxPassUp, maxPassDown = 100 * time.Millisecond, 5 * time.Second

// passLeftOut moves each Cursor up to the first record that is to be sent, whatever keeps its
// sender from a turn. So what is left out is no backlog, and holds no room, while nothing else waits.
func (u *Uplink) passLeftOut() {
	limit := maxPassUp
	if u.link.Fault.Cause() != "" {
		limit = maxPassDown
	}
	for _, f := range u.Forwards {
		for _, s := range f.shards {
			if len(f.filters) > 0 && s.sender.isIdle() {
				s.waiting = s.passLeftOut(u.link.Stopping(), time.Now().Add(limit/time.Duration(len(u.senders))))
				s.sender.Commit()
				s.bounds.update() // before the Stream removes them
			}
		}
	}
}

// passBeforeProbe reports whether it left any records out. A paused forward would otherwise try each by itself, with a commit.
func (s *session) passBeforeProbe(l *sender) bool {
	if l.bounds == nil || len(l.forward.filters) == 0 || !l.isIdle() {
		return false
	}
	from := l.NextOffset()
	l.bounds.shard.passLeftOut(s.ctx, time.Now().Add(maxPassUp))
	s.commitLeftOut(l)
	return l.NextOffset() > from
}

// passLeftOut reports whether it stopped before the Shard's end. Damage and Gaps are left to the sender's turn.
func (s *shard) passLeftOut(ctx context.Context, deadline time.Time) bool {
	l, page := s.sender, wal.Page{MaxBytes: 16 << 10}
	l.Skip(s.Position(), 0) // the Stream may have dropped records
	if l.NextOffset()+1 == s.afterWanted {
		return true
	}
	for end := l.End(); l.NextOffset() < end; {
		if ctx.Err() != nil || time.Now().After(deadline) ||
			s.Log().ReadContext(wal.NoWait, l.NextOffset(), &page) != nil || len(page.Records) == 0 {
			return true
		}
		for _, r := range page.Records {
			var m router.Message
			if r.Offset != l.NextOffset() || m.Decode(r.Data) != nil {
				return true
			}
			if !l.leavesOut(&m) {
				s.afterWanted = r.Offset + 1
				return true
			}
			l.leaveOut(r)
		}
	}
	return false
}

// hasWaiting reports whether any record is to be sent. It goes by the last passLeftOut.
func (f *forwarder) hasWaiting() bool {
	return f.Cursor.Backlog() > 0 && (len(f.filters) == 0 || slices.ContainsFunc(f.shards, func(s *shard) bool { return s.waiting }))
}

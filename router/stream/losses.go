package stream

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal"
)

// RollsByDesign reports whether the Stream holds only the gateway's reports on itself, and is set to
// drop the oldest, as the ledger and a heartbeat's Stream are. What rolls out of it is no loss.
func (o Options) RollsByDesign() bool {
	fromClients := func(filter string) bool { // bridges publish their state under the second
		return !strings.HasPrefix(filter, "$SYS/") || strings.HasPrefix(filter, "$SYS/broker/connection/")
	}
	return o.DropOldest && len(o.Filters) > 0 && !slices.ContainsFunc(o.Filters, fromClients)
}

// CountLoss counts records that a reader will never get. All groups are the one reader "groups", since clients name them.
func (s *Stream) CountLoss(reader string, cause loss.Cause, records uint64) {
	rolled := cause == loss.NoRoom || cause == loss.Expired
	if records > 0 && (!rolled || !s.current().RollsByDesign()) {
		s.storage.Losses.Counter(s.place+", for "+reader, loss.Lost, cause).Add(records)
	}
}

// countGap counts a new Gap. The reader counts what it sets aside.
func (c *Cursor) countGap(g Gap) {
	switch s := c.stream; g.Cause {
	case Dropped:
		cause := loss.NoRoom
		if s.discarding.Load() {
			cause = loss.Discarded
		}
		s.CountLoss(c.name, cause, g.Len()-g.LeftOut)
	case Damaged:
		s.CountLoss(c.name, loss.Damaged, g.Len())
	case Missing:
		s.CountLoss(c.name, loss.Missing, g.Len())
	}
}

// leftOut counts the dropped records of a Gap that the reader's filters pass by, but for any that cannot be read at once.
func (c *Cursor) leftOut(g Gap) (records uint64) {
	filters := c.Filters()
	if len(filters) == 0 || g.Cause != Dropped {
		return 0
	}
	var m router.Message
	page := wal.Page{MaxBytes: 16 << 10}
	for from := g.First; from < g.Next; from = page.Next {
		if c.stream.logs[g.Shard].ReadContext(wal.NoWait, from, &page) != nil || page.Next <= from {
			break
		}
		for _, r := range page.Records {
			if r.Offset < g.Next && m.Decode(r.Data) == nil && !Takes(filters, m.Topic) {
				records++
			}
		}
	}
	return records
}

// trimAndCount is [wal.Log.Trim] that counts what the slowest group had yet to read. Groups hold nothing back.
func (s *Stream) trimAndCount(shard int, before uint64, cause loss.Cause) error {
	l := s.logs[shard]
	first := l.Bounds().First
	err := l.Trim(before)
	s.noteFirst(shard)
	s.countForGroups(shard, wal.Span{First: first, Next: l.Bounds().First}, cause)
	return err
}

func (s *Stream) countForGroups(shard int, removed wal.Span, cause loss.Cause) {
	if groups := namespace.Part[groups](s.home); groups != nil {
		s.CountLoss("groups", cause, groups.NoteRemoved(s.name, s.logs[shard], shard, removed))
	}
}

// OvertakenGroups names the groups whose next record has left the Stream.
func (s *Stream) OvertakenGroups() []string {
	if groups := namespace.Part[groups](s.home); groups != nil {
		return groups.Overtaken(s.name, s.logs)
	}
	return nil
}

// CountDamage counts damaged records of one of the Stream's Logs, unless it has a reader, which will come upon them.
func (s *Stream) CountDamage(l *wal.Log, span wal.Span) {
	if span.Len() > 0 && slices.Contains(s.logs, l) && len(s.holders()) == 0 {
		s.storage.CountDamage(s.place, l, span)
	}
}

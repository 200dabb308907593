package uplink

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// This file accounts for what a forward's filters leave out. Each such offset behind a Cursor is in a
// [state.Tally] that the state file or the state topic has: a Tally is stored before the Cursor
// passes it, and is deleted only once it is reported.

const (
	// maxEnded caps the series that wait for a state topic which cannot be written. Without its Tally, an audit fails.
	maxEnded = 1024
	// maxQuiet is the longest between reports that tell only of more records left out.
	maxQuiet = 15 * time.Minute
)

// A leftOut is what a sender has left out before some offset: in the present series, and since it began.
type leftOut struct {
	state.Tally
	total uint64
}

// A filtered goes with a record in flight. tally is that of its own series before it, and before is the sender's, which may be of another.
type filtered struct {
	tally  state.Tally
	before leftOut
}

// filteredBytes is about what a filtered takes.
const filteredBytes = 112

// An endedSeries is one that the state topic lacks. Until it is saved, the sender may go back into it.
type endedSeries struct {
	state.Tally
	saved bool
}

// leavesOut reports whether the filters apply to a Message, and pass it by. What was set aside had passed them.
func (l *sender) leavesOut(m *router.Message) bool {
	return !stream.Takes(l.forward.filters, m.Topic) && (l.replay == nil || l.replay.shard != nil)
}

// tallyBefore begins a new series after any offset that was neither sent nor left out, as in a Gap.
func (l *sender) tallyBefore(r wal.Record) state.Tally {
	epoch, filters := state.Epoch(r.Epoch), l.forward.checksum
	if t := l.leftOut.Tally; t.Next == r.Offset && t.Epoch == epoch && t.Filters == filters {
		return t
	}
	return state.Tally{Epoch: epoch, Filters: filters, First: r.Offset, Next: r.Offset}
}

// count takes in the next record, with the Tally before it.
func (l *sender) count(t state.Tally, sent bool) {
	if t.First == t.Next && l.bounds != nil {
		l.bounds.shard.end(l.leftOut.Tally, false)
	}
	t.Next++
	if sent {
		t.Run = 0
	} else {
		t.Count, t.Run = t.Count+1, t.Run+1
		l.leftOut.total++
	}
	l.leftOut.Tally = t
}

// note readies a record for count, and returns the value of its header, if it needs one.
func (f *pending) note(r wal.Record) string {
	l := f.sender
	if len(l.forward.filters) == 0 {
		return ""
	}
	f.filtered, f.heapBytes = &filtered{l.tallyBefore(r), l.leftOut}, filteredBytes
	if f.filtered.tally.Run == 0 {
		return ""
	}
	return f.filtered.tally.Header()
}

// leaveOut passes a record. That needs no transaction, since a Cursor may be ahead of the committed one.
func (l *sender) leaveOut(r wal.Record) {
	l.count(l.tallyBefore(r), false)
	l.Skip(forward.After(r), 0)
}

// commitLeftOut follows a page. An open transaction commits what that left out, with the rest.
func (s *session) commitLeftOut(l *sender) {
	if !s.txn.open {
		l.Commit()
	}
	if s.inFlight.Load() == 0 {
		s.client.Progress()
	}
}

// isIdle reports whether all before the sender's next record is done for good.
func (l *sender) isIdle() bool { return l.Len() == 0 && l.Confirmed() == l.Done() }

// confirmedLeftOut goes with Confirmed.
func (l *sender) confirmedLeftOut() leftOut {
	if f := l.Oldest(); f != nil && f.filtered != nil {
		return f.filtered.before
	}
	return l.leftOut
}

// Commit is the Sender's, after the Tallies that go with it are stored.
func (l *sender) Commit() {
	if now := l.confirmedLeftOut(); now != l.doneLeftOut {
		if l.bounds != nil {
			l.bounds.shard.saveTallies(now.Tally)
			l.forward.leftOut.Add(now.total - l.doneLeftOut.total)
		}
		l.doneLeftOut = now
	}
	l.Sender.Commit()
}

func (l *sender) rewindTallies() {
	l.leftOut = l.doneLeftOut
	if l.bounds != nil {
		s := l.bounds.shard
		s.ended = slices.DeleteFunc(s.ended, func(e endedSeries) bool { return !e.saved })
	}
}

func talliesKey(uplink string, shard state.Range) string {
	return fmt.Sprintf("left-out/%s/%s/%s/%d/", shard.Namespace, shard.Stream, uplink, shard.Shard)
}

func encodeTally(t state.Tally) []byte {
	return uvarint.Append(nil, uint64(t.Epoch), uint64(t.Filters), t.First, t.Next, t.Count, t.Run)
}

// storedTallies gives those of an uplink's Shard under either of its names, in order.
func storedTallies(st *storage.Storage, o Options, shard state.Range) (all []state.Tally) {
	for _, name := range []string{o.Name, o.RenamedFrom} {
		for _, value := range st.State.Scan(talliesKey(name, shard)) {
			in := uvarint.Reader{Rest: value}
			all = append(all, state.Tally{
				Epoch: state.Epoch(in.Next()), Filters: uint32(in.Next()), First: in.Next(), Next: in.Next(), Count: in.Next(), Run: in.Next(),
			})
		}
	}
	sorted.InPlace(all, func(a, b state.Tally) int { return cmp.Compare(a.Next, b.Next) })
	return all
}

// openTallies also serves a forward that no longer has filters.
func (s *shard) openTallies(u *Uplink) {
	name := state.Range{Namespace: s.forward.Namespace, Stream: s.forward.Name, Shard: s.Number}
	s.storage, s.talliesKey = u.storage, talliesKey(u.options.Name, name)
	for _, t := range storedTallies(u.storage, u.options, name) {
		s.resume(t)
		u.storage.State.Put(talliesKey(u.options.RenamedFrom, name)+t.Series(), nil)
	}
}

// resume takes up a Tally of an earlier run or session, while the sender is idle.
func (s *shard) resume(t state.Tally) {
	l := s.sender
	s.save(t)
	if t.Next != l.NextOffset() || t.Filters != s.forward.checksum || len(s.forward.filters) == 0 {
		s.end(t, true)
		return
	}
	if was := l.leftOut.Tally; was.Series() != t.Series() {
		s.end(was, true)
	}
	l.leftOut.Tally, l.doneLeftOut.Tally = t, t
}

// adoptTally keeps that of the committed cursors, which the next ones replace, if a power cut has taken the gateway's own.
func (s *shard) adoptTally(t state.Tally) {
	holds := func(e endedSeries) bool { return e.Series() == t.Series() && e.Next >= t.Next }
	if l := s.sender; t.Next > l.leftOut.Next && t.Next <= l.NextOffset() && !slices.ContainsFunc(s.ended, holds) {
		s.resume(t)
	}
}

func (s *shard) end(t state.Tally, saved bool) {
	if t.Count > 0 {
		s.ended = append(s.ended, endedSeries{t, saved})
	}
	if len(s.ended) > maxEnded {
		s.forget(s.ended[0].Tally)
	}
}

func (s *shard) save(t state.Tally) {
	if t.Count > 0 {
		s.storage.State.Put(s.talliesKey+t.Series(), encodeTally(t))
	}
}

// saveTallies stores the present Tally, and those of the series before it.
func (s *shard) saveTallies(present state.Tally) {
	for i, e := range s.ended {
		if !e.saved && e.Next <= present.Next {
			s.save(e.Tally)
			s.ended[i].saved = true
		}
	}
	s.save(present)
}

func (s *shard) forget(t state.Tally) {
	s.ended = slices.DeleteFunc(s.ended, func(e endedSeries) bool { return e.Tally == t })
	if key := s.talliesKey + t.Series(); bytes.Equal(s.storage.State.Get(key), encodeTally(t)) { // or it went on after all
		s.storage.State.Put(key, nil)
	}
}

// tally goes with progress. It is nil if the present series has left nothing out.
func (s *shard) tally() *state.Tally {
	t := s.sender.confirmedLeftOut().Tally
	if s.bounds.template.ExactlyOnce {
		t = s.sender.leftOut.Tally
	}
	if t.Count == 0 {
		return nil
	}
	return &t
}

// endedTallies are those that progress has passed.
func (s *shard) endedTallies() (all []state.Tally) {
	for _, e := range s.ended {
		if e.saved || e.Next <= s.progress().Offset {
			all = append(all, e.Tally)
		}
	}
	return all
}

func (u *Uplink) hasEndedSeries() bool {
	return slices.ContainsFunc(u.senders, func(l *sender) bool { return l.bounds != nil && len(l.bounds.shard.endedTallies()) > 0 })
}

// filterEntries go before a report's Bounds.
func (u *Uplink) filterEntries(rep *report) (entries []state.Entry) {
	add := func(f *forwarder, what state.Filtered, after func(context.Context)) {
		e := u.entry
		what.Namespace, what.Stream, e.Filtered = f.Namespace, f.Name, &what
		entries, rep.after = append(entries, e), append(rep.after, after)
	}
	for _, f := range u.Forwards {
		if len(f.filters) > 0 && !f.toldFilters {
			add(f, state.Filtered{Filters: f.filters}, func(context.Context) { f.toldFilters = true })
		}
		for _, s := range f.shards {
			for _, t := range s.endedTallies() {
				add(f, state.Filtered{Shard: s.Number, LeftOut: &t}, func(context.Context) { s.forget(t) })
			}
		}
		if sent := f.Sent.Load(); sent != f.sentAtReport || f.lastSent.IsZero() {
			f.sentAtReport, f.lastSent = sent, time.Now()
		}
		f.quietUntil = time.Now().Add(min(time.Since(f.lastSent), maxQuiet))
	}
	return entries
}

// canWait reports whether a change of Bounds tells only of records that were left out, and too soon
// after the last. The longer a forward has had nothing to send, the rarer such reports become.
func (s *shard) canWait(e *epochBounds) bool {
	f := s.forward
	return len(f.filters) > 0 && !s.waiting && s.sender.isIdle() && f.Sent.Load() == f.sentAtReport &&
		e.reportedNext == e.reportedSent && time.Now().Before(f.quietUntil)
}

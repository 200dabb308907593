package uplink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

var (
	// errPaused ends a sender's turn when its forward has been paused.
	errPaused   = errors.New("the forward is paused")
	errCameDown = errors.New("the record came by a downlink")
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
	// bounds is set for a Cursor's sender, and replay and resendStamp for any other.
	bounds      *boundsReporter
	replay      *replay
	resendStamp string

	// topicsAhead holds the topics of the records that were read ahead for its last lookup.
	topicsAhead map[string]bool
	// stored holds offsets that Kafka took after one that failed, so that they are not sent twice.
	stored map[uint64]bool
	// suspects holds a record that Kafka refuses. Once it is found alone, rejection says why.
	suspects  wal.Span
	rejection string
	// refusedBytes is the smallest batch that Kafka has refused it as too large, or 0.
	refusedBytes int
	// inTransaction is the size of its records in the open transaction.
	inTransaction int64
	// lostUntil ends the records that it last had to send again.
	lostUntil uint64
	// leftOut goes with NextOffset, and doneLeftOut with Done.
	leftOut, doneLeftOut leftOut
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
	l.inTransaction = 0
	l.Rewind()
	l.rewindTallies()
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

// take gives a sender one turn.
func (s *session) take(l *sender) (err error) {
	l.TakeTurn()
	l.forgetPassed()
	l.forward.transactionBytes = l.forward.Cursor.Stream().WorkingBytes() / 4 // a reload or the disk may change it
	switch {
	case l.Pause.Active() && s.passBeforeProbe(l):
	case l.Pause.Active():
		err = s.sendApart(l, l.NextOffset()+1)
	case l.suspects.Len() == 0:
		err = s.sendPage(l, l.End())
	case l.NextOffset() < l.suspects.First:
		err = s.sendPage(l, l.suspects.First)
	default:
		err = s.sendApart(l, l.NextOffset()+max((l.suspects.Next-l.NextOffset())/2, 1))
	}
	if errors.Is(err, errPaused) || errors.Is(err, wal.ErrNotYet) {
		return nil
	}
	return err
}

// sendApart sends records with nothing else in flight, so that their failure
// says something about them and costs no others.
func (s *session) sendApart(l *sender, until uint64) error {
	if err := s.flush(); err != nil {
		return err
	}
	l.forward.probing = l.Pause.Active()
	s.resends.Probing.Store(l.forward.probing)
	defer s.resends.Probing.Store(false)
	for l.NextOffset() < min(until, l.End()) {
		if err := s.sendPage(l, until); errors.Is(err, wal.ErrNotYet) {
			break
		} else if err != nil {
			return err
		}
	}
	return s.flush()
}

// sendPage sends a few records. They are few so that a sender of higher priority soon gets its turn.
func (s *session) sendPage(l *sender, until uint64) error {
	page := &s.page
	page.MaxBytes, page.MaxRecords = min(s.window.bytes/4, 128<<10), int(min(until-l.NextOffset(), 1024))
	s.fitPageToCap(l, page)
	if err := l.Read(s.ctx, page); errors.Is(err, wal.ErrNotYet) {
		return err
	} else if err != nil {
		return s.localFailure(l, err)
	}
	if len(l.forward.filters) > 0 {
		defer s.commitLeftOut(l)
	}
	now := s.kafkaTime()
	for i, r := range page.Records {
		if r.Offset < l.NextOffset() {
			continue
		}
		err := s.send(l, r, now)
		if errors.Is(err, errCameDown) {
			err = s.skipDownlinked(l, page.Records[i:])
		}
		if err != nil {
			return err
		}
	}
	if l.NextOffset() < page.Next {
		return s.pass(l, l.Source.Log().Position(page.Next), 0)
	}
	return nil
}

func (s *session) localFailure(l *sender, err error) error {
	if s.ctx.Err() != nil {
		return err
	}
	l.forward.pauseFor("the gateway's storage failed: "+err.Error(), 0)
	return errPaused
}

func (s *session) send(l *sender, r wal.Record, now moment) error {
	if l.stored[r.Offset] {
		l.count(l.tallyBefore(r), true)
		return s.pass(l, forward.After(r), 1)
	}
	if l.rejection != "" && r.Offset == l.suspects.First {
		return s.reject(l, r, stream.SetAside, l.rejection)
	}
	var m router.Message
	id, data := l.Source.Open(r)
	if err := m.Decode(data); err != nil {
		return s.reject(l, r, stream.Damaged, err.Error())
	}
	if l.leavesOut(&m) {
		l.leaveOut(r)
		return nil
	}
	if record.CameDown(&m) {
		return errCameDown
	}
	t, err := s.topicFor(l, m.Topic)
	if err != nil {
		return err
	}

	f := newPending(l, r)
	f.Fill(id, &m, l.resendStamp, f.note(r))
	f.session, f.topic = s, t
	// This is the one that Kafka's Java client would pick, but by the uplink's own count, so that the library's refreshes cannot move a key.
	f.Partition = int32(s.partitioner.Partition(&f.Record.Record, t.Partitions))
	if m.Key == nil && (t.Compacted || !t.Described) {
		f.Key = f.Headers[0].Value // the Topic, or compaction would replace a Sparkplug node's births with its data
	}
	f.wireBytes, f.heapBytes = f.WireBytes(), f.heapBytes+pendingBytes+f.HeapBytes()
	f.Topic, f.Timestamp = t.Name, t.timestamp(time.UnixMicro(m.Arrived), now)
	if l.bounds != nil {
		l.bounds.note(r, t.keptFrom(f.Timestamp, now), t.Retention)
	}
	if f.wireBytes > min(t.limit, s.window.most) {
		return s.sendLarge(f, r, now)
	}
	return s.produce(f)
}

// produce hands a record to the producer, once there is room.
func (s *session) produce(f *pending) error {
	t := f.topic
	room := func() bool {
		return s.halted.Load() || s.inFlight.Load() == 0 ||
			s.heapBytes+f.heapBytes <= maxHeapBytes && s.window.admits(f, s.wireBytes, int(s.unwritten.Load()))
	}
	if !room() {
		if err := s.await(room); err != nil {
			return err
		}
	}
	if s.halted.Load() {
		return errHalted
	}
	if err := s.fitTransactionToQuota(); err != nil {
		return err
	}
	if err := s.begin(f.sender); err != nil {
		return err
	}
	if !t.named {
		if err := s.readyMany(); err != nil {
			return err
		}
	}
	if s.inFlight.Add(1) == 1 {
		s.unwritten.Store(0)
		s.sentBefore = s.traffic.Sent.Load()
	}
	s.wireBytes += f.wireBytes
	s.heapBytes += f.heapBytes
	t.inFlight += f.wireBytes
	s.txn.bytes += int64(f.wireBytes)
	f.sender.inTransaction += int64(f.wireBytes)
	s.largest = max(s.largest, f.wireBytes)
	s.unwritten.Add(int64(f.wireBytes))
	f.left, f.halfFull = time.Since(s.began), s.wireBytes >= s.window.bytes/2
	if f.filtered != nil {
		f.sender.count(f.filtered.tally, true)
	}
	f.sender.Push(f)
	s.handOver(f)
	return nil
}

// pass moves a sender over offsets that need no sending. sent counts the records among them that Kafka has already.
func (s *session) pass(l *sender, end wal.Position, sent uint64) error {
	if err := s.begin(l); err != nil {
		return err
	}
	l.Skip(end, sent)
	s.confirm(l)
	s.client.Progress()
	return nil
}

// reject passes a record that will not be sent. One that there is no room to set
// aside stays in the Stream, and its forward waits in front of it.
func (s *session) reject(l *sender, r wal.Record, cause stream.Cause, detail string) error {
	f := l.forward
	err := l.source.reject(s.ctx, r, cause, detail)
	if errors.Is(err, wal.ErrFull) {
		// Kafka is asked again after the pause, as the topic may take it by then.
		l.rejection, f.noRoom = "", true
		f.pauseFor(fmt.Sprintf("there is no room to set a record aside (%v); sluice aside discard makes room, or have Kafka take it: %s", err, detail),
			link.MaxRefusedDelay)
		return errPaused
	} else if err != nil {
		return s.localFailure(l, err)
	}
	if f.noRoom {
		f.resume()
	}
	return s.pass(l, forward.After(r), 0)
}

// skipDownlinked passes the first record, which came by a downlink, and all like it that follow.
func (s *session) skipDownlinked(l *sender, records []wal.Record) error {
	run := wal.Span{Epoch: records[0].Epoch, First: records[0].Offset, Next: records[0].Offset + 1}
	for _, r := range records[1:] {
		var m router.Message
		if _, data := l.Source.Open(r); r.Offset != run.Next || r.Epoch != run.Epoch || m.Decode(data) != nil || !record.CameDown(&m) {
			break
		}
		run.Next++
	}
	if err := l.source.skipDownlinked(s.ctx, run); err != nil {
		return s.localFailure(l, err)
	}
	if err := s.pass(l, wal.Position{Epoch: run.Epoch, Offset: run.Next}, 0); err != nil {
		return err
	}
	if len(l.forward.Cursor.Gaps()) < maxUnreportedGaps {
		return nil
	}
	return s.reportNow()
}

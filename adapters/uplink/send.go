package uplink

import (
	"errors"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

var (
	// errPaused ends a lane's turn when its forward has been paused.
	errPaused   = errors.New("the forward is paused")
	errCameDown = errors.New("the record came by a downlink")
)

// take gives a lane one turn.
func (s *session) take(l *lane) (err error) {
	s.uplink.turns++
	l.turn = s.uplink.turns
	if l.next >= l.suspects.Next {
		l.suspects, l.verdict = wal.Span{}, ""
	}
	switch {
	case l.forward.paused != "":
		err = s.sendApart(l, l.next+1)
	case l.suspects.Len() == 0:
		err = s.sendPage(l, l.end(), false)
	case l.next < l.suspects.First:
		err = s.sendPage(l, l.suspects.First, false)
	default:
		err = s.sendApart(l, l.next+max((l.suspects.Next-l.next)/2, 1))
	}
	if errors.Is(err, errPaused) {
		return nil
	}
	return err
}

// sendApart sends records with nothing else in flight, so that their failure
// says something about them and costs no others.
func (s *session) sendApart(l *lane, until uint64) error {
	if err := s.settle(); err != nil {
		return err
	}
	l.forward.probing = l.forward.paused != ""
	for l.next < min(until, l.end()) {
		if err := s.sendPage(l, until, true); err != nil {
			return err
		}
	}
	return s.settle()
}

// sendPage sends a few records. They are few so that a lane of higher priority soon gets its turn.
// Unless they go apart, a slow database has the lane give up its turn.
func (s *session) sendPage(l *lane, until uint64, apart bool) (err error) {
	u, page := s.uplink, &s.uplink.page
	page.MaxBytes, page.MaxRecords, page.Hint = min(s.window.bytes/4, 128<<10), int(min(until-l.next, 1024)), l.hint
	from, ready := l.next, true
	if read := func(p *wal.Page) error { return l.source.read(s.ctx, from, p) }; apart {
		err = read(page)
	} else {
		ready, err = l.errand.Read(l.log, from, page, read, u.nudge)
	}
	if err != nil {
		return s.localFailure(l, err)
	} else if !ready {
		return nil
	}
	l.hint = page.Hint
	now := u.clock.now()
	for i, r := range page.Records {
		if r.Offset >= l.limit {
			break
		} else if r.Offset < l.next {
			continue
		}
		err := s.send(l, r, now)
		if errors.Is(err, errCameDown) {
			err = s.withhold(l, page.Records[i:])
		}
		if err != nil {
			return err
		}
	}
	if next := min(page.Next, l.limit); l.next < next {
		return s.pass(l, l.log.Position(next), false)
	}
	return nil
}

func (s *session) localFailure(l *lane, err error) error {
	if s.ctx.Err() != nil {
		return err
	}
	s.uplink.pause(l.forward, "the gateway's storage failed: "+err.Error(), 0)
	return errPaused
}

func (s *session) send(l *lane, r wal.Record, now moment) error {
	end := wal.Position{Epoch: r.Epoch, Offset: r.Offset + 1}
	if _, landed := l.landed[r.Offset]; landed {
		delete(l.landed, r.Offset)
		return s.pass(l, end, true)
	}
	if l.verdict != "" && r.Offset == l.suspects.First {
		return s.reject(l, r, stream.SetAside, l.verdict)
	}
	var m router.Message
	id, data := l.source.open(r)
	if err := m.Decode(data); err != nil {
		return s.reject(l, r, stream.Damaged, err.Error())
	}
	if record.CameDown(&m) {
		return errCameDown
	}
	t, err := s.topicFor(l.forward, m.Topic)
	if err != nil {
		return err
	}

	f := newFlight(l, end)
	f.Fill(id, &m, l.replay.mark())
	f.session, f.topic, f.counts = s, t, true
	f.wireBytes, f.heapBytes = f.WireBytes(), flightBytes+f.HeapBytes()
	f.Topic, f.Timestamp = t.Name, t.timestamp(time.UnixMicro(m.Arrived), now)
	if l.books != nil {
		l.books.note(r, t.keptFrom(f.Timestamp, now), t.Retention)
	}
	if f.wireBytes <= t.limit {
		return s.launch(f)
	}
	// It may fit once compressed. If not, it should fail alone.
	if err := s.settle(); err != nil {
		return err
	}
	if err := s.launch(f); err != nil {
		return err
	}
	return s.settle()
}

// launch hands a record to the producer, once there is room.
func (s *session) launch(f *flight) error {
	t := f.topic
	room := func() bool {
		return s.halted.Load() || s.flying.Load() == 0 ||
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
	if err := s.begin(f.lane); err != nil {
		return err
	}
	if s.flying.Add(1) == 1 {
		s.unwritten.Store(0)
	}
	s.wireBytes += f.wireBytes
	s.heapBytes += f.heapBytes
	t.flying += f.wireBytes
	s.txn.bytes += int64(f.wireBytes)
	s.largest = max(s.largest, f.wireBytes)
	s.unwritten.Add(int64(f.wireBytes))
	f.left, f.crowded = time.Since(s.began), s.wireBytes >= s.window.bytes/2
	f.lane.push(f)
	s.client.Produce(s.ctx, &f.Record.Record, f.promise)
	return nil
}

// pass moves a lane over offsets that need no sending. landed says that Kafka has the record already.
func (s *session) pass(l *lane, end wal.Position, landed bool) error {
	if err := s.begin(l); err != nil {
		return err
	}
	f := &flight{trip: trip{lane: l, end: end, heapBytes: flightBytes, ok: true, counts: landed}}
	s.heapBytes += f.heapBytes
	l.push(f)
	s.confirm(l)
	s.client.Progress()
	return nil
}

// withhold passes the first record, which came by a downlink, and all like it that follow.
func (s *session) withhold(l *lane, records []wal.Record) error {
	run := wal.Span{Epoch: records[0].Epoch, First: records[0].Offset, Next: records[0].Offset + 1}
	for _, r := range records[1:] {
		var m router.Message
		if _, data := l.source.open(r); r.Offset != run.Next || r.Epoch != run.Epoch || m.Decode(data) != nil || !record.CameDown(&m) {
			break
		}
		run.Next++
	}
	run.Next = min(run.Next, l.limit)
	if err := l.source.withhold(s.ctx, run); err != nil {
		return s.localFailure(l, err)
	}
	if err := s.pass(l, wal.Position{Epoch: run.Epoch, Offset: run.Next}, false); err != nil {
		return err
	}
	if len(l.forward.cursor.Gaps()) < maxUnreportedGaps {
		return nil
	}
	return s.reportNow()
}

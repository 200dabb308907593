package uplink

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
)

const (
	// Bounds are reported at once after a quiet spell, and at this pace under traffic.
	reportEvery = 10 * time.Second
	reportBurst = 6
	reportGap   = 250 * time.Millisecond
	pollEvery   = 5 * time.Second
	// maxStatePause spaces out the tries of an account that may never get the state topic.
	maxStatePause = 5 * time.Minute
	// maxUnreportedGaps is well below the count at which a Cursor widens its Gaps,
	// after which an audit could not tell a loss from a record that was withheld.
	maxUnreportedGaps = 256
	// announceWait is how long records wait for the state topic to tell the time.
	announceWait = 3 * time.Second

	folderKey = "uplink/folder"
)

// A reporter paces the reports to the state topic, across sessions.
type reporter struct {
	// found is the state topic that any session last found.
	found   target
	pace    *rate.Limiter
	backoff *backoff.ExponentialBackOff
	// notBefore is the earliest time for the next report.
	notBefore time.Time
	// quietUntil is the same for bounds while the data cap is reached.
	quietUntil time.Time
	// pollAt is when to look at what does not wake the Uplink.
	pollAt time.Time
	warned bool
}

// A report is records for the state topic, and what to do once they are in it.
type report struct {
	due    atomic.Int32
	failed atomic.Bool
	// err is the first failure. The producer's promises run one at a time, and it is read only once none is due.
	err   error
	after []func(context.Context)
}

// folderID gives the data folder its id if it has none.
func folderID(st *storage.Storage) string {
	if stored, _ := st.Control.Get(folderKey); len(stored) > 0 {
		return string(stored)
	}
	id := rand.Text()[:10]
	if st.Control.Commit(context.Background(), control.Change{Key: folderKey, Value: []byte(id)}) != nil {
		return "" // which an audit takes for unknown
	}
	return id
}

func (s *session) statePartition() int32 {
	return state.Partition(s.options.Gateway, s.stateTopic.Partitions)
}

// pollIfDue looks for new losses, which therefore cost their counters nothing, and notes when records came.
func (u *Uplink) pollIfDue() {
	if now := time.Now(); len(u.Forwards) > 0 && !now.Before(u.reports.pollAt) {
		u.reports.pollAt = now.Add(u.link.Scaled(pollEvery))
		u.noteLosses()
		u.noteArrivals(false)
		u.passLeftOut()
	}
}

// unreported reports whether the state topic lacks anything.
func (u *Uplink) unreported() bool {
	if u.accountIsDue() || u.hasEndedSeries() {
		return true
	}
	for _, f := range u.Forwards {
		if len(f.Cursor.Gaps()) > 0 {
			return true
		}
		for _, s := range f.shards {
			s.bounds.update()
			if slices.ContainsFunc(s.bounds.epochs, func(e *epochBounds) bool { return e.changed() && !s.canWait(e) }) {
				return true
			}
		}
	}
	return false
}

// dueAt is when bounds may next be reported.
func (r *reporter) dueAt() time.Time {
	now := time.Now()
	if r.quietUntil.After(now) && r.quietUntil.After(r.notBefore) {
		return r.quietUntil
	}
	if short := 1 - r.pace.TokensAt(now); short > 0 {
		if at := now.Add(time.Duration(short / float64(r.pace.Limit()) * float64(time.Second))); at.After(r.notBefore) {
			return at
		}
	}
	return r.notBefore
}

func (r *reporter) isDue() bool { return !time.Now().Before(r.dueAt()) }

func (s *session) findStateTopic() error {
	t, err := state.Ensure(s.client, s.options.StateTopic)
	if err != nil {
		return err
	}
	if s.noteStateTopic(t) && s.up.Load() {
		return errRenew // the producer knows the topic by its old id
	}
	s.stateTopic = &t
	state.NoteGivenUp(s.storage, s.link.Log, s.options.Name, t)
	if t.Retention != cluster.Forever && t.Described && !s.reports.warned {
		s.reports.warned = true
		s.link.Log.Warn("the state topic deletes old records, so cursors and gaps in it will be lost; set its cleanup.policy to compact", "topic", t.Name)
	}
	return nil
}

// startReport sends every Gap, then the account and the Bounds if they are wanted, then the other Entries.
func (s *session) startReport(bounds bool, others ...state.Entry) {
	rep := &report{}
	var entries []state.Entry
	// Bounds are taken first and sent last, so they never pass a Gap that is not on record.
	if bounds {
		s.reports.pace.Allow()
		s.noteBoundsUnderCap(rep)
		s.reports.notBefore = time.Now().Add(s.link.Scaled(reportGap))
		others = slices.Concat(s.accountEntries(rep), s.arrivalEntries(rep), s.filterEntries(rep), s.boundsEntries(rep), others)
	}
	for _, f := range s.Forwards {
		for _, g := range f.Cursor.Gaps() {
			e := s.entry
			e.Gap = gapOf(f.Namespace, f.Name, g)
			entries = append(entries, e)
			// If this fails, the Gap is reported again.
			rep.after = append(rep.after, func(ctx context.Context) { _ = f.Cursor.Forget(ctx, g) })
		}
	}
	records := s.stateRecords(append(entries, others...))
	s.report = rep
	rep.due.Store(int32(len(records)))
	inFlight := 0
	for i, r := range records {
		inFlight = s.awaitRequestRoom(inFlight, r)
		if rep.failed.Load() { // the rest must not overtake it
			rep.due.Add(int32(i - len(records)))
			s.link.Wake()
			return
		}
		s.unwritten.Add(1)
		s.client.Produce(s.ctx, r, func(_ *kgo.Record, err error) {
			rep.err = cmp.Or(rep.err, err)
			rep.failed.Store(rep.err != nil)
			if rep.due.Add(-1) == 0 {
				s.link.Wake()
			}
		})
	}
}

func gapOf(namespace, name string, g stream.Gap) *state.Gap {
	return &state.Gap{
		Range: state.Range{Namespace: namespace, Stream: name, Shard: g.Shard, Epoch: state.Epoch(g.Epoch), First: g.First, Next: g.Next},
		Cause: string(g.Cause), Detail: g.Detail, Widened: g.Widened, Declared: g.Declared, LeftOut: g.LeftOut,
	}
}

func (u *Uplink) boundsEntries(rep *report) (entries []state.Entry) {
	for _, f := range u.Forwards {
		for _, s := range f.shards {
			s.bounds.update()
			for _, b := range s.bounds.epochs {
				if !b.changed() {
					continue
				}
				e := u.entry
				e.Bounds = new(b.Bounds)
				entries = append(entries, e)
				rep.after = append(rep.after, func(context.Context) {
					b.reportedNext, b.reportedSent = e.Bounds.Next, e.Bounds.Sent
					if e.Bounds.Sent > e.Bounds.First {
						u.storage.State.Put(s.bounds.key, binary.AppendUvarint(nil, e.Bounds.Sent))
					}
				})
			}
		}
	}
	return entries
}

func (rep *report) answered() bool { return rep.due.Load() == 0 }

// endReport acts on a report that is now in the state topic.
func (s *session) endReport() {
	for _, do := range s.report.after {
		do(s.ctx)
		s.client.Progress()
	}
	s.report = nil
	s.noteStored(s.options.StateTopic)
	s.reports.backoff.Reset()
	s.stateFault.Set("")
}

// learnTime reads the broker's stamp on a record that was just written, once in a session.
func (s *session) learnTime() {
	if s.stateTopic.AppendTime && !s.askedTime {
		s.askedTime = true
		if t, err := s.client.Newest(s.stateTopic.Name, s.statePartition()); err == nil {
			s.skew.Store(t.UnixMicro() - s.storage.Clock.Now())
			s.dataCap.SetClusterTime(s.skew.Load())
			s.options.Cluster.SetTime(t)
		}
	}
}

// reportIfDue commits or reports if that is due. idle says that there is nothing
// else to send. It returns when it should next be called, if it knows.
func (s *session) reportIfDue(idle bool) (time.Time, error) {
	if s.options.ExactlyOnce {
		return s.commitIfDue(idle)
	}
	if err := s.checkReport(); err != nil || s.report != nil {
		return time.Time{}, err
	}
	if !idle && !s.reports.isDue() || !s.unreported() {
		return time.Time{}, nil
	}
	if !s.reports.isDue() {
		return s.reports.dueAt(), nil
	}
	if s.stateTopic == nil {
		return time.Now(), s.announce()
	}
	s.startReport(true)
	return time.Time{}, nil
}

// checkReport takes in the outcome of a report outside a transaction, if it is known.
func (s *session) checkReport() error {
	if s.report == nil || !s.report.answered() {
		return nil
	}
	if s.report.err != nil {
		return s.stateFailed(s.report.err)
	}
	s.endReport()
	s.learnTime()
	return nil
}

// stateFailed puts off reporting, which at least once holds up nothing else.
func (s *session) stateFailed(err error) error {
	if s.refusedCodec(s.options.StateTopic, err) {
		return errRenew
	}
	if isProducerError(err) || !isAnswer(err) && !errors.Is(err, kgo.ErrRecordRetries) {
		return err
	}
	s.putOffReports(err)
	return nil
}

func (s *session) putOffReports(cause error) {
	s.report, s.stateTopic, s.reports.notBefore = nil, nil, time.Now().Add(s.reports.backoff.NextBackOff())
	s.stateFault.Set(explainTopic(s.options.StateTopic, cause))
}

// announce says that the gateway has connected, and learns the time from the stamp on that.
func (s *session) announce() error {
	if err := s.findStateTopic(); err != nil {
		return s.stateFailed(err)
	}
	s.startReport(false, s.entry)
	rep := s.report
	deadline := s.link.WakeAfter(cmp.Or(s.options.announceWait, announceWait))
	if err := s.await(func() bool { return rep.answered() || !time.Now().Before(deadline) }); err != nil {
		return err
	}
	return s.checkReport()
}

// reportNow puts all that is known in the state topic, if that can be written.
func (s *session) reportNow() error {
	if s.options.ExactlyOnce {
		return s.commit(true)
	}
	for range 2 { // the one in flight may be out of date
		if s.report == nil && s.stateTopic != nil && s.unreported() {
			s.startReport(true)
		}
		if s.report == nil {
			break
		}
		if err := s.await(s.report.answered); err != nil {
			return err
		}
		if err := s.checkReport(); err != nil {
			return err
		}
	}
	return nil
}

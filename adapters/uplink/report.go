package uplink

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/stream"
)

const (
	// Bounds are reported at once after a quiet spell, and at this pace under traffic.
	reportEvery = 10 * time.Second
	reportBurst = 6
	reportGap   = 250 * time.Millisecond
	// maxStatePause spaces out the tries of an account that may never get the state topic.
	maxStatePause = 5 * time.Minute
	// maxUnreportedGaps is well below the count at which a Cursor widens its Gaps,
	// after which an audit could not tell a loss from a record that was withheld.
	maxUnreportedGaps = 256
	// announceWait is how long records wait for the state topic to tell the time.
	announceWait = 3 * time.Second

	folderKey = "uplink/folder"
)

// A reporter keeps the state topic up to date with bounds and gaps.
type reporter struct {
	uplink *Uplink
	folder string
	// topic is nil until this session has found it.
	topic *cluster.Topic
	// found is the state topic that any session last found.
	found   target
	pace    *rate.Limiter
	backoff *backoff.ExponentialBackOff
	// notBefore is the earliest time for the next report.
	notBefore time.Time
	inFlight  *report
	warned    bool
}

// A report is records for the state topic, and what to do once they are in it.
type report struct {
	due   atomic.Int32
	err   atomic.Pointer[error]
	after []func(context.Context)
}

func newReporter(u *Uplink) reporter {
	r := reporter{uplink: u, pace: rate.NewLimiter(rate.Every(u.link.Scaled(reportEvery)), reportBurst), backoff: u.link.NewBackoff(maxStatePause)}
	folder, _ := u.storage.Control.Get(folderKey)
	if r.folder = string(folder); r.folder == "" {
		id := rand.Text()[:10]
		// On a failing disk it stays empty, which an audit takes for unknown.
		if u.storage.Control.Commit(context.Background(), control.Change{Key: folderKey, Value: []byte(id)}) == nil {
			r.folder = id
		}
	}
	return r
}

func (r *reporter) entry() state.Entry {
	u := r.uplink
	return state.Entry{Gateway: u.options.Gateway, Uplink: u.options.Name, RenamedFrom: u.options.RenamedFrom, Folder: r.folder, Run: u.run}
}

func (r *reporter) partition() int32 {
	return state.Partition(r.uplink.options.Gateway, r.topic.Partitions)
}

// changed reports whether the state topic lacks anything.
func (r *reporter) changed() bool {
	for _, f := range r.uplink.forwards {
		if len(f.Cursor.Gaps()) > 0 {
			return true
		}
		for _, s := range f.shards {
			s.bounds.update()
			for _, e := range s.bounds.epochs {
				if e.changed() {
					return true
				}
			}
		}
	}
	return false
}

// dueAt is when bounds may next be reported.
func (r *reporter) dueAt() time.Time {
	now := time.Now()
	if short := 1 - r.pace.TokensAt(now); short > 0 {
		if at := now.Add(time.Duration(short / float64(r.pace.Limit()) * float64(time.Second))); at.After(r.notBefore) {
			return at
		}
	}
	return r.notBefore
}

func (r *reporter) isDue() bool { return !time.Now().Before(r.dueAt()) }

// abandon forgets a report whose fate is unknown. What it held is reported again.
func (r *reporter) abandon() { r.inFlight = nil }

func (s *session) findStateTopic() error {
	r := &s.uplink.reports
	t, err := state.Ensure(s.client, s.uplink.options.StateTopic)
	if err != nil {
		return err
	}
	if r.noteStateTopic(t) && s.up {
		return errRenew // the producer knows the topic by its old id
	}
	r.topic = &t
	if t.Retention != cluster.Forever && t.Described && !r.warned {
		r.warned = true
		s.uplink.link.Log.Warn("the state topic deletes old records, so cursors and gaps in it will be lost; set its cleanup.policy to compact", "topic", t.Name)
	}
	return nil
}

// startReport sends every Gap, then the Bounds if they are wanted, then the other Entries.
func (s *session) startReport(bounds bool, others ...state.Entry) {
	u, r, rep := s.uplink, &s.uplink.reports, &report{}
	var entries []state.Entry
	// Bounds are taken first and sent last, so they never pass a Gap that is not on record.
	if bounds {
		r.pace.Allow()
		r.notBefore = time.Now().Add(u.link.Scaled(reportGap))
		others = append(r.bounds(rep), others...)
	}
	for _, f := range u.forwards {
		for _, g := range f.Cursor.Gaps() {
			e := r.entry()
			e.Gap = gapOf(f.Namespace, f.Name, g)
			entries = append(entries, e)
			// If this fails, the Gap is reported again.
			rep.after = append(rep.after, func(ctx context.Context) { _ = f.Cursor.Forget(ctx, g) })
		}
	}
	entries = append(entries, others...)
	r.inFlight = rep
	rep.due.Store(int32(len(entries)))
	for _, e := range entries {
		s.unwritten.Add(1)
		s.client.Produce(s.ctx, e.Record(r.topic.Name, r.partition()), func(_ *kgo.Record, err error) {
			if err != nil {
				rep.err.CompareAndSwap(nil, &err)
			}
			if rep.due.Add(-1) == 0 {
				u.link.Wake()
			}
		})
	}
}

func gapOf(namespace, name string, g stream.Gap) *state.Gap {
	return &state.Gap{
		Range: state.Range{Namespace: namespace, Stream: name, Shard: g.Shard, Epoch: state.Epoch(g.Epoch), First: g.First, Next: g.Next},
		Cause: string(g.Cause), Detail: g.Detail, Widened: g.Widened, Declared: g.Declared,
	}
}

func (r *reporter) bounds(rep *report) (entries []state.Entry) {
	for _, f := range r.uplink.forwards {
		for _, s := range f.shards {
			s.bounds.update()
			for _, b := range s.bounds.epochs {
				if !b.changed() {
					continue
				}
				e := r.entry()
				e.Bounds = new(b.Bounds)
				entries = append(entries, e)
				rep.after = append(rep.after, func(context.Context) {
					b.reportedNext, b.reportedSent = e.Bounds.Next, e.Bounds.Sent
					if e.Bounds.Sent > e.Bounds.First {
						r.uplink.storage.State.Put(s.bounds.key, binary.AppendUvarint(nil, e.Bounds.Sent))
					}
				})
			}
		}
	}
	return entries
}

func (rep *report) answered() bool { return rep.due.Load() == 0 }

func (rep *report) failure() error {
	if err := rep.err.Load(); err != nil {
		return *err
	}
	return nil
}

// endReport acts on a report that is now in the state topic.
func (s *session) endReport() {
	r := &s.uplink.reports
	for _, do := range r.inFlight.after {
		do(s.ctx)
		s.client.Progress()
	}
	r.inFlight = nil
	r.backoff.Reset()
	s.uplink.stateFault.Set("")
}

// learnTime reads the broker's stamp on a record that was just written, once in a session.
func (s *session) learnTime() {
	if r := &s.uplink.reports; r.topic.AppendTime && !s.askedTime {
		s.askedTime = true
		if t, err := s.client.Newest(r.topic.Name, r.partition()); err == nil {
			s.uplink.clock.set(t)
		}
	}
}

// reportIfDue commits or reports if that is due. idle says that there is nothing
// else to send. It returns when it should next be called, if it knows.
func (s *session) reportIfDue(idle bool) (time.Time, error) {
	if s.uplink.options.ExactlyOnce {
		return s.commitIfDue(idle)
	}
	r := &s.uplink.reports
	if err := s.checkReport(); err != nil || r.inFlight != nil {
		return time.Time{}, err
	}
	if !idle && !r.isDue() || !r.changed() {
		return time.Time{}, nil
	}
	if !r.isDue() {
		return r.dueAt(), nil
	}
	if r.topic == nil {
		return time.Now(), s.announce()
	}
	s.startReport(true)
	return time.Time{}, nil
}

// checkReport takes in the outcome of a report outside a transaction, if it is known.
func (s *session) checkReport() error {
	r := &s.uplink.reports
	if r.inFlight == nil || !r.inFlight.answered() {
		return nil
	}
	if err := r.inFlight.failure(); err != nil {
		return s.stateFailed(err)
	}
	s.endReport()
	s.learnTime()
	return nil
}

// stateFailed puts off reporting, which at least once holds up nothing else.
func (s *session) stateFailed(err error) error {
	r := &s.uplink.reports
	if isProducerError(err) || !isAnswer(err) && !errors.Is(err, kgo.ErrRecordRetries) {
		return err
	}
	r.inFlight, r.topic, r.notBefore = nil, nil, time.Now().Add(r.backoff.NextBackOff())
	s.uplink.stateFault.Set(explainTopic(s.uplink.options.StateTopic, err))
	return nil
}

// announce says that the gateway has connected, and learns the time from the stamp on that.
func (s *session) announce() error {
	r := &s.uplink.reports
	if err := s.findStateTopic(); err != nil {
		return s.stateFailed(err)
	}
	s.startReport(false, r.entry())
	rep := r.inFlight
	deadline := s.uplink.link.WakeAfter(cmp.Or(s.uplink.options.announceWait, announceWait))
	if err := s.await(func() bool { return rep.answered() || !time.Now().Before(deadline) }); err != nil {
		return err
	}
	return s.checkReport()
}

// reportNow puts all that is known in the state topic, if that can be written.
func (s *session) reportNow() error {
	if s.uplink.options.ExactlyOnce {
		return s.commit(true)
	}
	return s.lastReport()
}

func (s *session) lastReport() error {
	r := &s.uplink.reports
	for range 2 { // the one in flight may be out of date
		if r.inFlight == nil && r.topic != nil && r.changed() {
			s.startReport(true)
		}
		if r.inFlight == nil {
			break
		}
		if err := s.await(r.inFlight.answered); err != nil {
			return err
		}
		if err := s.checkReport(); err != nil {
			return err
		}
	}
	return nil
}

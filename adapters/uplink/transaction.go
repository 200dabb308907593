package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

const (
	// A commit leaves the link idle for two round trips, so a drain makes few.
	// A trickle is committed at once, but no more often than minTransaction.
	maxTransaction = 4 * time.Second
	minTransaction = 500 * time.Millisecond
	// transactionTimeout is how long a gateway that dies holds up its partitions' readers.
	transactionTimeout = 30 * time.Second
	// maxTransactionTimeout is within the 15 minutes that a broker allows by default.
	maxTransactionTimeout = 8 * time.Minute
)

// A transaction is the session's open one, if any.
type transaction struct {
	open         bool
	began, ended time.Time
	producer     int64
	epoch        int16
	// bytes is what it holds. A Stream can reclaim none of that, so maxBytes is a share of the smallest.
	bytes, maxBytes int64
	// highest and lowest are the priorities in it.
	highest, lowest int
	// hasMany says that the producer for many topics has sent in it.
	hasMany bool
	// sentBefore is the uplink's count of bytes at its beginning.
	sentBefore uint64
}

func (o Options) transactionalID(name string) string { return "sluice." + o.Gateway + "/" + name }

func (s *session) transactionOptions(name string) []kgo.Opt {
	return append(cluster.Reading(128<<10),
		kgo.TransactionalID(s.options.transactionalID(name)), kgo.TransactionTimeout(s.transactionTimeout()))
}

func (s *session) transactionTimeout() time.Duration {
	return min(s.link.Timeout(cmp.Or(s.options.transactionTimeout, transactionTimeout))+s.quotaAllowance, maxTransactionTimeout)
}

// begin opens a transaction for a sender's records, if they need one.
func (s *session) begin(l *sender) error {
	if !s.options.ExactlyOnce {
		return nil
	}
	t, f := &s.txn, l.forward
	if !t.open {
		if err := s.openTransaction(); err != nil {
			return err
		}
		t.maxBytes, t.highest, t.lowest = s.transactionRoom(f), f.Priority, f.Priority
	}
	t.maxBytes, t.highest, t.lowest = min(t.maxBytes, f.transactionBytes), max(t.highest, f.Priority), min(t.lowest, f.Priority)
	return nil
}

func (s *session) openTransaction() (err error) {
	if err := s.awaitQuota(); err != nil {
		return err
	}
	if err := s.client.BeginTransaction(); err != nil {
		return err
	}
	s.txn = transaction{open: true, began: time.Now(), ended: s.txn.ended, sentBefore: s.traffic.Sent.Load()}
	s.txn.producer, s.txn.epoch, err = s.client.ProducerID(s.ctx)
	return err
}

func (s *session) commitIfDue(idle bool) (time.Time, error) {
	t := &s.txn
	var at time.Time
	switch {
	case !t.open && idle && s.unreported():
		at = s.reports.dueAt()
	case !t.open:
		return time.Time{}, nil
	case t.bytes >= t.maxBytes:
	case idle:
		at = t.ended.Add(s.link.Scaled(minTransaction))
	case t.highest > t.lowest:
		at = t.began.Add(s.link.Scaled(maxTransaction / 4)) // nobody can read the urgent ones until then
	default:
		at = t.began.Add(s.link.Scaled(maxTransaction))
	}
	if time.Now().Before(at) {
		return at, nil
	}
	return time.Now(), s.commit(!t.open)
}

// commit ends the transaction with the cursors that it brings about, and any
// other Entries. bounds asks for those even if they are not due.
func (s *session) commit(bounds bool, others ...state.Entry) error {
	if s.halted.Load() {
		return errHalted
	}
	if !s.txn.open {
		if err := s.openTransaction(); err != nil {
			return err
		}
	}
	// These go behind the records without waiting for them, since all stand or fall together.
	s.startReport(bounds || s.reports.isDue() || s.hasEndedSeries(), append(others, s.cursors())...)
	rep := s.report
	if err := s.await(func() bool { return s.inFlight.Load() == 0 && rep.answered() }); err != nil {
		return err
	}
	if s.halted.Load() {
		return errHalted
	}
	if s.refusedCodec(s.stateTopic.Name, rep.err) {
		return errRenew
	}
	if err := rep.err; isAnswer(err) && !isProducerError(err) {
		return fmt.Errorf("exactly_once needs the state topic: %s", explainTopic(s.stateTopic.Name, err))
	} else if err != nil {
		return err
	}
	s.client.Progress()
	// After some errors the library takes a new epoch by itself, which aborts what went before.
	if producer, epoch, err := s.client.ProducerID(s.ctx); err != nil {
		return err
	} else if producer != s.txn.producer || epoch != s.txn.epoch {
		return kerr.InvalidProducerEpoch
	}
	if err := s.client.EndTransaction(s.ctx, kgo.TryCommit); err != nil {
		return err // the next session reads the outcome from the state topic
	}
	s.client.Progress()
	s.delivered = s.delivered || s.txn.bytes > 0
	s.noteCommitted()
	s.txn = transaction{ended: time.Now()}
	for _, l := range s.senders {
		l.Commit()
	}
	s.endReport()
	return nil
}

func (s *session) abort() error {
	if s.showTransaction() != nil {
		return errRenew
	}
	s.txn = transaction{}
	s.client.Progress()
	// State records may still be on their way, and must not end up in the next transaction.
	if errors.Join(s.client.Flush(s.ctx), s.client.EndTransaction(s.ctx, kgo.TryAbort)) != nil {
		return errRenew
	}
	s.client.Progress()
	// Before Kafka 4, a topic that is denied to a transaction ends the producer too.
	if _, _, err := s.client.ProducerID(s.ctx); err != nil {
		return errRenew
	}
	return nil
}

package transaction

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// idsPerEvent lets one event stand for many transactions, since the ledger takes only so many.
const idsPerEvent = 100

// maintain is the step of the Set's worker.
func (s *Set) maintain(ctx context.Context, _ bool) error {
	s.report(s.expire(ctx))
	s.bodies.trimDecided()
	return nil
}

// expire begins to roll back what is overdue, and has the rest asked about.
func (s *Set) expire(ctx context.Context) (begun map[name]wal.Ticket) {
	s.lock()
	defer s.mu.Unlock()
	defer s.wakeAskers()
	now := s.storage.Clock.Now()
	begun = map[name]wal.Ticket{}
	// What is decided while undo lets go of mu has a step, or has left the map and is not visited.
	for n, t := range s.open {
		if s.steps[n] != nil || now < max(t.prepared+s.options.Timeout.Microseconds(), s.graceEnds) {
			continue
		}
		ticket, err := s.undo(ctx, n, TimedOut)
		if err != nil {
			break // until the next tick
		}
		begun[n] = ticket
	}
	return begun
}

// report puts the rollbacks that were stored in the ledger.
func (s *Set) report(begun map[name]wal.Ticket) {
	byProducer := map[name][]string{}
	for n, ticket := range begun {
		if ticket.Wait() == nil {
			of := name{account: n.account, producer: n.producer}
			byProducer[of] = append(byProducer[of], n.id)
		}
	}
	for of, all := range byProducer {
		slices.Sort(all)
		for ids := range slices.Chunk(all, idsPerEvent) {
			s.storage.Logger.Warn("rolled back transactions that their producer left undecided", "event", "transaction",
				"namespace", s.options.Namespace, "account", of.account, "producer", of.producer, "ids", ids, "timeout", s.options.Timeout.String())
		}
	}
}

// Overdue counts a namespace's undecided transactions that a shorter Timeout would roll back,
// and the earlier one would not. The Set need not be open.
func Overdue(st *storage.Storage, namespace string, timeout, was time.Duration) (count uint64, err error) {
	s := &Set{options: Options{Namespace: namespace}}
	open, err := st.Control.Scan(s.key(openKeys))
	for _, value := range open {
		if len(value) < 2*wordBytes {
			continue
		}
		age := st.Clock.Now() - int64(binary.LittleEndian.Uint64(value[wordBytes:]))
		if age >= timeout.Microseconds() && age < was.Microseconds() {
			count++
		}
	}
	return count, err
}

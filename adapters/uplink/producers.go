package uplink

import (
	"github.com/sluice-mq/sluice/adapters/uplink/internal/manytopics"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/wal"
)

// A session has two producers, which share its connections, producer id and transaction. The
// library's takes the state topic and those that the config names in full. The one for many
// topics takes the rest, which {topic} gives.

// partitionsPerTopic relates the cap on the partitions that the latter remembers to that on topics.
const partitionsPerTopic = 4

// readyMany has the producer for many topics ready for a record of the present transaction, if any.
func (s *session) readyMany() (err error) {
	id, epoch := s.txn.producer, s.txn.epoch
	if s.many != nil && (s.txn.hasMany || !s.txn.open) {
		return nil
	}
	if !s.txn.open {
		if id, epoch, err = s.client.ProducerID(s.ctx); err != nil {
			return err
		}
	}
	if s.many == nil {
		if s.many, err = manytopics.New(s.client); err != nil {
			return err
		}
	}
	s.many.Begin(id, epoch)
	s.txn.hasMany = s.txn.open
	return nil
}

// handOver gives a record to its topic's producer.
func (s *session) handOver(f *pending) {
	r, t := &f.Record.Record, f.topic
	if t.named {
		s.client.Produce(s.ctx, r, f.promise)
	} else {
		s.many.Produce(&t.Layout, r, f.promise)
	}
}

// endLinger has the producers send what they hold.
func (s *session) endLinger() {
	if s.many != nil {
		s.many.Flush()
	}
	_ = s.client.Flush(wal.NoWait)
}

// renewIfFull ends a session whose producer has sent to as many partitions as it can remember.
func (s *session) renewIfFull() error {
	if s.many == nil || s.many.Partitions() < partitionsPerTopic*s.topicCap() {
		return nil
	}
	if err := s.flush(); err != nil {
		return err
	}
	return errRenew
}

// showTransaction makes sure that the library knows the transaction to hold
// something. It would otherwise not abort it, and the next commit would take it along.
func (s *session) showTransaction() error {
	if !s.txn.hasMany {
		return nil
	}
	return s.client.Write(s.stateRecords([]state.Entry{s.entry})[0])
}

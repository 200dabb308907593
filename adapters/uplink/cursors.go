package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/wal"
)

var (
	errNoTransactions = errors.New("this cluster has no working transactions, which exactly_once needs")
	errDuplicateID    = errors.New("another gateway is using the same id")
)

// coordinatorWait is how long a cluster may take to find a coordinator for transactions.
const coordinatorWait = cluster.DefaultTimeout * 3 / 4

// A committedCursors is what the Uplink knows of its cursors in the state topic.
type committedCursors struct {
	// read says that they have been read, and at is where the newest then were, if there were any.
	read bool
	at   *recordPlace
	// written says that this run has committed some.
	written bool
	// left lists the partitions that get a pointer with the session's first commit.
	left   []int32
	search state.Search
	// fencedOldName says that the session has ended the producer of RenamedFrom.
	fencedOldName bool
	// others are the cursors of Streams that are no longer forwarded, kept in case they return.
	others map[string][]state.Position
}

func (f *forwarder) key() string { return f.Namespace + "/" + f.Name }

// cursors is where the senders will be if the open transaction commits.
func (u *Uplink) cursors() state.Entry {
	e := u.entry
	e.Cursors = map[string][]state.Position{}
	maps.Copy(e.Cursors, u.committed.others)
	for _, f := range u.Forwards {
		positions := make([]state.Position, len(f.shards))
		for i, s := range f.shards {
			p := s.progress()
			positions[i] = state.Position{Epoch: state.Epoch(p.Epoch), Offset: p.Offset, LeftOut: s.tally()}
		}
		e.Cursors[f.key()] = positions
	}
	return e
}

// openExactlyOnce fences the last producer, which settles its transaction one
// way or the other, and only then reads which way that was.
func (s *session) openExactlyOnce() error {
	o := s.options
	if err := s.fence(s.client, o.Name); err != nil {
		return err
	}
	if err := s.findStateTopic(); err != nil {
		return s.stateNeeded(err)
	}
	s.committed.fencedOldName = false
	noted, err := s.notedPartitions()
	if err != nil {
		return s.stateNeeded(err)
	}
	all, err := s.findCursors(noted)
	if err != nil {
		return err
	}
	if s.committed.isOthers(all, s.entry.Run) {
		return fmt.Errorf("%w, %q, for uplink %s; give each its own gateway.id. This one keeps its backlog until the other is quiet", errDuplicateID, o.Gateway, o.Name)
	}
	restored := false
	s.committed.others = map[string][]state.Position{}
	for _, found := range all {
		restored = s.adopt(found.Entry) || restored
	}
	if restored {
		if err := s.adoptBounds(noted, cmp.Or(all[len(all)-1].Partitions, s.stateTopic.Partitions)); err != nil {
			return s.stateNeeded(err)
		}
	}
	if err := s.commit(true, s.entry); err != nil {
		return err
	}
	s.committed.written, s.committed.left, s.committed.search = true, nil, state.Search{}
	s.client.Idle()
	state.SaveNote(s.ctx, s.storage.Control, stateNoteKey(o.Name), s.stateTopic)
	s.client.Progress()
	s.learnTime()
	return nil
}

// isOthers reports whether another run has committed since the last read. At the first read, another gateway with this
// id cannot be told from this one's last run. That gateway finds out when it reads next, and stands back for as long as this one writes.
func (c *committedCursors) isOthers(all []foundCursors, run string) bool {
	read, was := c.read, c.at
	c.read, c.at = true, nil
	if len(all) == 0 {
		return false
	}
	newest := all[len(all)-1]
	c.at = &newest.at
	return read && newest.Run != run && (was == nil || *was != newest.at)
}

func (s *session) stateNeeded(err error) error {
	name := s.options.StateTopic
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("exactly_once needs the state topic %s: access denied; grant this account Read and Write on it (%w)", name, err)
	case isAnswer(err):
		return fmt.Errorf("exactly_once needs the state topic %s: %w", name, err)
	}
	return fmt.Errorf("reading the state topic %s: %w", name, err)
}

func (s *session) fence(c *cluster.Client, name string) error {
	id := s.options.transactionalID(name)
	err := c.CheckTransactions(id, s.link.Scaled(coordinatorWait))
	if err == nil {
		_, _, err = c.ProducerID(c.Context())
	}
	c.Progress()
	return explainTransactions(id, err)
}

// explainTransactions says what an error in taking a transactional id means.
func explainTransactions(id string, err error) error {
	const remedy = `set delivery = "at_least_once"`
	switch {
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf("access denied: exactly_once needs Write on the transactional id %q; grant it, or %s (%w)", id, remedy, err)
	case isOneOf(err, kerr.UnsupportedVersion, kerr.UnsupportedForMessageFormat, kerr.InvalidRequest, kerr.PolicyViolation):
		return fmt.Errorf("%w; %s (%w)", errNoTransactions, remedy, err)
	case errors.Is(err, cluster.ErrNoCoordinator):
		return fmt.Errorf("%w: %w; check that transaction.state.log.replication.factor is no more than its brokers, or %s", errNoTransactions, err, remedy)
	}
	return err
}

func (s *session) fenceOldName() error {
	o := s.options
	s.client.Idle()
	defer s.client.Progress()
	old, err := cluster.Connect(s.ctx, o.Cluster, cluster.Hooks{}, s.transactionOptions(o.RenamedFrom)...)
	if err != nil {
		return err
	}
	defer old.Close()
	// Without the right to the old id, reading waits out its last transaction instead.
	if err := s.fence(old, o.RenamedFrom); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		return err
	}
	return nil
}

// adopt moves each Cursor up to what Kafka has committed. A Cursor that is further
// on is right too: it passed a Gap, or sent at least once. It reports whether Kafka
// has records that this folder once had and now lacks, as after a restore from a backup.
func (u *Uplink) adopt(found state.Entry) (restored bool) {
	own := found.Folder == u.entry.Folder
	for _, f := range u.Forwards {
		positions := found.Cursors[f.key()]
		for i, s := range f.shards[:min(len(f.shards), len(positions))] {
			switch p, log := positions[i], s.Log(); {
			case s.adopt(p) || !own:
			case p.Offset <= log.Bounds().First: // sent and since removed, so no Gap
				f.Cursor.Advance(i, wal.Position{Epoch: wal.Epoch(p.Epoch), Offset: p.Offset})
			default:
				restored = restored || f.Cursor.Position(i).Offset < log.Bounds().Next
			}
		}
		for i, s := range f.shards {
			s.sender.Seek(f.Cursor.Position(i))
			if own && i < len(positions) && positions[i].LeftOut != nil {
				s.adoptTally(*positions[i].LeftOut)
			}
		}
		delete(found.Cursors, f.key())
	}
	for key, positions := range found.Cursors {
		// Of cursors that cannot be put in order, the furthest are right.
		for i, p := range u.committed.others[key] {
			if i < len(positions) && p.Offset > positions[i].Offset {
				positions[i] = p
			}
		}
		u.committed.others[key] = positions
	}
	return restored
}

// adopt moves the Cursor up to p, and reports whether the Shard has p's epoch.
func (s *shard) adopt(p state.Position) bool {
	// Resolve also answers for an epoch that it does not know, but then nothing may be skipped.
	at := s.Log().Position(s.Log().Resolve(wal.Position{Epoch: wal.Epoch(p.Epoch), Offset: p.Offset}))
	if at.Epoch != wal.Epoch(p.Epoch) {
		return false
	}
	s.Advance(at, 0)
	s.sender.Seek(s.Position())
	return true
}

// adoptBounds learns from earlier runs' Bounds how much of each epoch was sent.
// It reads all of the gateway's partitions under a range of counts, so it is for when the cursors cannot tell.
func (s *session) adoptBounds(least, most int) error {
	partitions := []int32{state.Partition(s.options.Gateway, most)}
	for count := max(least, 1); count < most; count++ {
		if p := state.Partition(s.options.Gateway, count); !slices.Contains(partitions, p) {
			partitions = append(partitions, p)
		}
	}
	extents, err := s.client.Extents(s.stateTopic.Name, partitions...)
	if err != nil {
		return err
	}
	return s.client.Read(s.stateTopic.Name, extents, func(record *kgo.Record) {
		e, err := state.Decode(record)
		b := e.Bounds
		if err != nil || b == nil || b.Sent <= b.First || e.Gateway != s.options.Gateway || e.Uplink != s.options.Name && e.Uplink != s.options.RenamedFrom {
			return
		}
		for _, f := range s.Forwards {
			if f.Namespace == b.Namespace && f.Name == b.Stream && b.Shard >= 0 && b.Shard < len(f.shards) {
				f.shards[b.Shard].adopt(state.Position{Epoch: b.Epoch, Offset: b.Sent})
			}
		}
	})
}

package pace

import "time"

const (
	// maxCounted bounds the senders that are counted by name.
	maxCounted = 64
	// Counts are kept for slots periods of slotTime each, of which the last is not over.
	slots    = 12
	slotTime = 2 * time.Hour
)

// A Report says who made rounds commit ahead of the budget.
type Report struct {
	// Window is the time that it covers: about the last day, or less since the start.
	Window time.Duration
	// Commits counts them all, whether or not their sender is listed, but for the first few of a client that stayed.
	Commits uint64
	// Senders has those that forced the most, in no order.
	Senders []Forced
}

// Forced is one sender's part of a Report. Connections that each send only a few messages are
// counted together by address and account, and have no Name unless they all had the same.
type Forced struct {
	Who
	Commits uint64
	// Reason is the most frequent of late.
	Reason Reason
}

type counts [slots]uint32

func (c *counts) sum() (n uint64) {
	for _, one := range c {
		n += uint64(one)
	}
	return n
}

type counted struct {
	key  Who
	name string
	// rank decides who makes way. It starts from that of the entry that this one replaced,
	// so that a busy newcomer is not pushed out by a crowd before it has been counted.
	rank     uint64
	commits  counts
	byReason [reasonCount]uint32
}

type tally struct {
	slot    int64
	total   counts
	senders map[Who]*counted
}

func (t *tally) advance(now time.Duration) {
	current := int64(now / slotTime)
	for t.slot = max(t.slot, current-slots); t.slot < current; {
		t.slot++
		t.total[t.slot%slots] = 0
		for key, c := range t.senders {
			c.commits[t.slot%slots] = 0
			c.rank = c.commits.sum()
			if c.rank == 0 {
				delete(t.senders, key)
			}
			for i := range c.byReason {
				c.byReason[i] -= c.byReason[i] / 4
			}
		}
	}
}

func (t *tally) count(s *Sender, why Reason, now time.Duration) {
	t.advance(now)
	var who Who
	if s != nil {
		who = s.Who
	}
	key := who
	if s != nil && s.isNew() && why != Deliveries { // a subscriber may never write, and so stay new
		key.Name, why = "", NewConnections
		s.blamed++
	}
	c := t.senders[key]
	if c == nil {
		c = t.add(key)
		c.name = who.Name
	} else if c.name != who.Name {
		c.name = ""
	}
	c.rank++
	c.commits[t.slot%slots]++
	c.byReason[why]++
	t.total[t.slot%slots]++
}

// retract takes back what a client forced while it was new, since it has stayed connected.
func (t *tally) retract(s *Sender, now time.Duration) {
	t.advance(now)
	key := s.Who
	key.Name = ""
	c := t.senders[key]
	if c == nil {
		return
	}
	left := uint32(s.blamed)
	for slot := t.slot; left > 0 && slot >= max(0, t.slot-slots+1); slot-- {
		n := min(left, c.commits[slot%slots])
		c.commits[slot%slots] -= n
		t.total[slot%slots] -= n
		left -= n
	}
	c.rank = c.commits.sum()
	if c.rank == 0 {
		delete(t.senders, key)
	}
}

func (t *tally) add(key Who) (c *counted) {
	if t.senders == nil {
		t.senders = map[Who]*counted{}
	}
	if len(t.senders) < maxCounted {
		c = new(counted)
	} else {
		for _, other := range t.senders {
			if c == nil || other.rank < c.rank {
				c = other
			}
		}
		delete(t.senders, c.key)
	}
	*c = counted{key: key, rank: c.rank}
	t.senders[key] = c
	return c
}

// Report says who has forced commits.
func (p *Pacer) Report(now time.Duration) Report {
	t := &p.forced
	t.advance(now)
	r := Report{Window: now - time.Duration(max(0, t.slot-slots+1))*slotTime, Commits: t.total.sum()}
	for _, c := range t.senders {
		f := Forced{Who: c.key, Commits: c.commits.sum()}
		f.Name = c.name
		for why, n := range c.byReason {
			if n > c.byReason[f.Reason] {
				f.Reason = Reason(why)
			}
		}
		r.Senders = append(r.Senders, f)
	}
	return r
}

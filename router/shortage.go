package router

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
)

// A shortage is a publish that could not simply be stored: some Destination, or the disk, has no room for it.
//
//  1. Optional Destinations that are full are left out, which may be enough.
//  2. Subscribers get it, from memory if need be, and so do the other Destinations that are not Required.
//  3. The rest wait for room, and get it all together or not at all.
//
// A publish that is AllOrNothing skips the second step.
type shortage struct {
	*Publish
	router *Router
	// staged has the records of all deliveries, which each write picks from.
	staged []wal.Entry
	// culprit is the delivery that made the last write fail, if any did.
	culprit *delivery
	// last is the Ticket that the ack, if it comes to one, depends on so far.
	last wal.Ticket
	// inMemory says that a Subscriber has it only there.
	inMemory bool
}

// IsShortage reports whether an error is one that room, or a disk that works again, would end.
func IsShortage(err error) bool { return errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrFailed) }

func (r *Router) storeShort(ctx context.Context, p *Publish) (wal.Ticket, error) {
	s := shortage{Publish: p, router: r, staged: slices.Clone(p.write.Entries), last: p.After}
	ticket, err := s.store(ctx)
	clear(p.write.Entries[len(p.write.Entries):cap(p.write.Entries)]) // which would keep payloads alive
	if err != nil {
		s.refuse(err)
		return wal.Ticket{}, err
	}
	s.countMissed()
	return ticket, nil
}

func (s *shortage) store(ctx context.Context) (wal.Ticket, error) {
	ticket, err := s.writeRest(ctx, false)
	if !IsShortage(err) {
		return ticket, err
	}
	if !s.AllOrNothing {
		culprit := s.culprit
		s.serve(ctx)
		s.culprit = culprit
		if s.inMemory { // which no ack may rest on
			return wal.Ticket{}, err
		}
	}
	return s.writeRest(ctx, !s.NoWait)
}

// obstacle says why the publish is refused whatever room there is.
func (s *shortage) obstacle() error {
	for i := range s.deliveries {
		if v := &s.deliveries[i]; v.state == due && v.err != nil {
			s.culprit = v
			return v.err
		}
	}
	s.culprit = nil
	if s.After.Resolved() {
		if err := s.After.Wait(); err != nil {
			return err
		}
	}
	if s.Resend != nil {
		return s.router.options.Store.FlushOverflows()
	}
	return nil
}

// writeRest stores all that is still due.
func (s *shortage) writeRest(ctx context.Context, wait bool) (wal.Ticket, error) {
	if err := s.obstacle(); err != nil {
		return wal.Ticket{}, err
	}
	s.write.NoWait = !wait
	s.carry(&s.write)
	ticket, err := s.writeWhere(ctx, func(*delivery) bool { return true }, s.Also)
	if err == nil && ticket == (wal.Ticket{}) && s.last != s.After {
		ticket = s.last
	}
	return ticket, err
}

// writeWhere stores the due deliveries that pass a test, but for the Optional ones that are full or deleted.
func (s *shortage) writeWhere(ctx context.Context, include func(*delivery) bool, also []wal.Entry) (wal.Ticket, error) {
	for {
		w := &s.write
		w.Entries, w.After, w.Refused = w.Entries[:0], s.last, -1
		var owners []*delivery
		for i := range s.deliveries {
			if v := &s.deliveries[i]; v.state == due && include(v) {
				w.Entries = append(w.Entries, s.entriesOf(v)...)
				owners = append(owners, slices.Repeat([]*delivery{v}, len(w.Entries)-len(owners))...)
			}
		}
		w.Entries = append(w.Entries, also...)
		ticket, err := s.router.options.Store.AppendInOrder(ctx, w)
		s.culprit = nil
		if err == nil || w.Refused < 0 || w.Refused >= len(owners) {
			return ticket, err
		}
		s.culprit = owners[w.Refused]
		switch {
		case s.culprit.role() != Optional:
			return ticket, err
		case isOwnCap(err):
			s.setState(s.culprit.to, missed)
		case errors.Is(err, wal.ErrDeleted):
			s.setState(s.culprit.to, done)
		default:
			return ticket, err
		}
	}
}

// isOwnCap tells a Destination that is full from a disk that is.
func isOwnCap(err error) bool { return errors.As(err, new(wal.CapError)) }

func (s *shortage) entriesOf(v *delivery) []wal.Entry { return s.staged[v.first:v.end] }

func (s *shortage) setState(d Destination, state deliveryState) {
	for i := range s.deliveries {
		if v := &s.deliveries[i]; v.to == d && v.state == due && v.role() == Optional {
			v.state = state
		}
	}
}

// serve gives the Messages to all that do not depend on the others' room.
func (s *shortage) serve(ctx context.Context) {
	s.served = cmp.Or(s.Resend, &Served{Arrived: s.Messages[0].Arrived})
	others := *cmp.Or(s.served.others, new(servedOthers))
	others.unstaged = s.serveSubscribers(ctx)
	s.serveIndependent(ctx, &others)
	s.served.others = nil
	s.served.Forgotten = false
	if len(others.unstaged)+len(others.stored) > 0 || others.all {
		s.served.others = &others
	}
	s.countMissed()
}

// serveSubscribers returns those that could not take them.
func (s *shortage) serveSubscribers(ctx context.Context) (unstaged []Destination) {
	w := wal.Write{Time: s.write.Time, Lazy: s.write.Lazy, NoWait: true, Salvage: true, Sender: s.Sender, Pace: s.Pace}
	var served []*delivery
	for i := range s.deliveries {
		switch v := &s.deliveries[i]; {
		case v.state != due || v.role() != Subscriber:
		case v.err != nil:
			unstaged = append(unstaged, v.to)
		default:
			w.Entries, served = append(w.Entries, s.entriesOf(v)...), append(served, v)
		}
	}
	if s.NoteServed != nil && len(served) > 0 {
		w.Entries = append(w.Entries, s.NoteServed(&Served{Arrived: s.served.Arrived, others: &servedOthers{unstaged: unstaged}}))
	}
	if s.isLast(func(v *delivery) bool { return slices.Contains(served, v) }) {
		s.carry(&w)
	}
	store := s.router.options.Store
	if ticket, err := store.AppendInOrder(ctx, &w); err != nil {
		if slices.ContainsFunc(w.Entries, func(e wal.Entry) bool { return e.Log.Pending() && e.Log.Overflow() != nil }) {
			_ = store.Flush() // should that round fail, its records must be in memory before these
		}
		keepInMemory(w.Entries)
		s.inMemory = true
	} else {
		s.follow(ticket)
	}
	for _, v := range served {
		v.deliver()
	}
	return unstaged
}

// isLast reports whether a write of some deliveries leaves nothing to store, so that the ack depends on it.
func (s *shortage) isLast(include func(*delivery) bool) bool {
	for i := range s.deliveries {
		if v := &s.deliveries[i]; v.state == due && (v.first < v.end || v.err != nil) && !include(v) {
			return false
		}
	}
	return len(s.Also) == 0 && !s.inMemory
}

// follow makes the next write, and the ack, depend on a Ticket. One that has failed stays, since it refuses both.
func (s *shortage) follow(ticket wal.Ticket) {
	if failed := s.last.Resolved() && s.last.Wait() != nil; !failed && ticket != (wal.Ticket{}) {
		s.last = ticket
	}
}

func keepInMemory(entries []wal.Entry) {
	for i := range entries {
		entries[i].KeepInMemory()
	}
}

func (s *shortage) serveIndependent(ctx context.Context, others *servedOthers) {
	var full []Destination
	include := func(v *delivery) bool {
		return (v.role() == Independent || v.role() == Optional) && v.err == nil && !slices.Contains(full, v.to)
	}
	lacking := func(v delivery) bool {
		return v.state == due && (v.role() == Independent || v.role() == Optional) && !include(&v)
	}
	if !slices.ContainsFunc(s.deliveries, func(v delivery) bool { return v.state == missed || v.state == due && include(&v) }) {
		return
	}
	var note []wal.Entry
	if s.NoteServed != nil && !slices.ContainsFunc(s.deliveries, lacking) {
		note = append(note, s.NoteServed(&Served{Arrived: s.served.Arrived, Forgotten: s.inMemory, others: &servedOthers{all: true, unstaged: others.unstaged}}))
	}
	s.write.NoWait, s.write.Messages = true, 0
	if s.isLast(include) {
		s.carry(&s.write)
	}
	ticket, err := s.writeWhere(ctx, include, note)
	for ; isOwnCap(err) && s.culprit != nil; ticket, err = s.writeWhere(ctx, include, nil) {
		full, s.write.Messages = append(full, s.culprit.to), 0
	}
	if err != nil {
		return
	}
	s.follow(ticket)
	if others.ticket.Wait() != nil { // that of an earlier try
		others.stored = nil
	}
	others.ticket, others.all = ticket, !slices.ContainsFunc(s.deliveries, lacking)
	for i := range s.deliveries {
		v := &s.deliveries[i]
		if v.state == missed || v.state == due && include(v) {
			others.stored = append(others.stored, v.to)
		}
		if v.state == due && include(v) {
			v.deliver()
		}
	}
}

// countMissed counts what Optional Destinations had no room for.
func (s *shortage) countMissed() {
	for i := range s.deliveries {
		if v := &s.deliveries[i]; v.state == missed {
			v.state = done
			s.router.countAt(v.to, loss.Lost, loss.NoRoom)
		}
	}
}

// refuse counts the publish at each Destination that lacks it, and keeps its sender's later ones behind it.
func (s *shortage) refuse(err error) {
	if !IsShortage(err) {
		return
	}
	var lacking []*delivery
	for i := range s.deliveries {
		if v := &s.deliveries[i]; v.state == due && (v.first < v.end || v.err != nil) {
			lacking = append(lacking, v)
		}
	}
	if s.counted() {
		s.countRefusal(lacking, loss.CauseOf(err))
	}
	// What can never fit would hold up the rest for good.
	if s.Sequence != nil && !errors.As(err, new(wal.SizeError)) {
		s.blockLater(lacking, err)
	}
}

func (s *shortage) countRefusal(lacking []*delivery, cause loss.Cause) {
	outcome, counted := s.outcome(), false
	for _, v := range lacking {
		counted = s.router.countAt(v.to, outcome, cause) || counted
	}
	// What Subscribers alone were to get, they have.
	if !counted && (outcome == loss.Refused || s.AllOrNothing) {
		s.router.options.Losses.Counter(s.router.options.Place, outcome, cause).Add(uint64(len(s.Messages)))
	}
}

// blockLater blocks the Destination that is full or, if it is the disk, all that lack the publish.
func (s *shortage) blockLater(lacking []*delivery, err error) {
	if errors.As(err, new(topicError)) {
		return
	}
	ofDisk := !isOwnCap(err) && (s.culprit == nil || !isRemote(s.entriesOf(s.culprit)))
	if ofDisk {
		s.Sequence.AwaitDisk()
	}
	ofRow := s.culprit != nil && s.culprit.first == s.culprit.end
	blocked := map[Destination][]wal.Entry{}
	for _, v := range lacking {
		switch {
		case v.first == v.end || v.role() == Subscriber:
		case ofDisk, s.culprit != nil && v.to == s.culprit.to,
			ofRow && v.role() == Required && !s.Sequence.blockTopic(v.message.Topic, err):
			blocked[v.to] = append(blocked[v.to], s.entriesOf(v)...)
		}
	}
	for d, entries := range blocked {
		s.Sequence.block(d, err, entries)
	}
}

// isRemote reports whether records go to another machine, whose buffer may be full while the disk is not.
func isRemote(entries []wal.Entry) bool {
	return slices.ContainsFunc(entries, func(e wal.Entry) bool { return e.Log.Traits().Remote })
}

// countAt counts one Message at a Destination, and reports false if that has no place of its own.
func (r *Router) countAt(d Destination, outcome loss.Outcome, cause loss.Cause) bool {
	placed, ok := d.(HasPlace)
	if ok {
		r.options.Losses.Counter(placed.Place(), outcome, cause).Add(1)
	}
	return ok
}

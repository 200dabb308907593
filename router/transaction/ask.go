package transaction

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/topic"
)

// An asker is a Feed of questions. Its fields are guarded by Set.mu.
type asker struct {
	transactor      *Transactor
	producer, topic string
	notifier        *feed.Notifier
	due             []name
}

// Undecided opens a Feed of Messages on the given Topic, each with the id of one
// of a producer's open transactions as its payload, oldest first. One whose Transactor
// has ended comes at once. Until then only that Transactor is asked, since nobody else
// can know whether it is still deciding. Each comes again every CheckEvery.
func (c *Transactor) Undecided(producer, onTopic string, o feed.Options) (feed.Feed, error) {
	if err := topic.CheckName(producer); err != nil {
		return nil, fmt.Errorf("the producer has an %w", err)
	}
	a := &asker{transactor: c, producer: strings.Clone(producer), topic: strings.Clone(onTopic), notifier: feed.NewNotifier(o.Wake)}
	s := c.set
	s.lock()
	defer s.mu.Unlock()
	s.askers[a] = struct{}{}
	for n, t := range s.open {
		if t.owner == nil && a.concerns(n, t) {
			t.askAt = 0 // whoever was asked last may have gone
		}
	}
	return a, nil
}

func (a *asker) concerns(n name, t *transaction) bool {
	return n.producer == a.producer && n.account == a.transactor.account && (t.owner == nil || t.owner == a.transactor)
}

func (a *asker) Next(d *feed.Delivery) (bool, error) {
	s := a.transactor.set
	s.lock()
	defer s.mu.Unlock()
	if _, open := s.askers[a]; !open {
		return false, feed.ErrEnded
	}
	a.notifier.Arm()
	now, wall := s.storage.Clock.Stamp()
	isDue := func(n name) bool {
		t := s.open[n]
		return t != nil && t.askAt <= now && a.concerns(n, t) && s.steps[n] == nil
	}
	for len(a.due) > 0 && !isDue(a.due[0]) {
		a.due = a.due[1:]
	}
	if len(a.due) == 0 {
		a.due = nil
		for n := range s.open {
			if isDue(n) {
				a.due = append(a.due, n)
			}
		}
		sorted.InPlace(a.due, func(x, y name) int { return cmp.Compare(s.open[x].prepared, s.open[y].prepared) })
	}
	if len(a.due) == 0 {
		return false, nil
	}
	t := s.open[a.due[0]]
	t.askAt = now + s.options.CheckEvery.Microseconds()
	*d = feed.Delivery{Attempt: 1, Message: router.Message{
		Topic: a.topic, Payload: []byte(a.due[0].id), Text: true, QoS: router.AtLeastOnce, Arrived: wall - (now - t.prepared),
	}}
	return true, nil
}

// Settle has nothing to do, since only a decision answers the question.
func (*asker) Settle(feed.Receipt, feed.Outcome) error { return nil }

func (a *asker) Close() {
	a.notifier.Stop()
	s := a.transactor.set
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.askers, a)
}

// wakeAskers wakes the askers whose producers have something due. The caller holds mu.
func (s *Set) wakeAskers() {
	due, now := map[name]bool{}, s.storage.Clock.Now()
	for n, t := range s.open {
		if t.askAt <= now {
			due[name{account: n.account, producer: n.producer}] = true
		}
	}
	for a := range s.askers {
		if due[name{account: a.transactor.account, producer: a.producer}] {
			a.notifier.Notify()
		}
	}
}

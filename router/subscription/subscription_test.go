package subscription_test

import (
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/subscription"
)

type sink func(*subscription.Delivery)

func (s sink) Deliver(d *subscription.Delivery) { s(d) }
func (sink) Online() bool                       { return true }
func (sink) Persistent() bool                   { return false }

func (sink) Keep(_ *subscription.Delivery, label []byte) ([]byte, bool) { return label, false }

func TestSubscriptionGetsWhatMatchesUntilItIsClosed(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	var got []string
	s, err := subscription.NewHub(nil).NewSubscriber("", sink(func(d *subscription.Delivery) {
		got = append(got, string(d.Message.Payload))
	})).Subscribe(g.Handle(""), subscription.Options{Filter: "a/+"})
	if err != nil {
		t.Fatal(err)
	}
	g.Send("a/b", "matches")
	g.Send("b", "does not")
	s.Close()
	g.Send("a/b", "too late")
	if !slices.Equal(got, []string{"matches"}) {
		t.Errorf("got %q", got)
	}
}

func TestSinksShareOneCopyWithinTheBudget(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	m := &router.Message{Topic: "a", Payload: []byte("original")}
	limit, hub := subscription.Size(m)*3/2, subscription.NewHub(nil)
	var budget subscription.Budget
	var copies []*subscription.SharedCopy
	keep := sink(func(d *subscription.Delivery) { copies = append(copies, d.SharedCopy(&budget, limit)) })
	for range 2 {
		if _, err := hub.NewSubscriber("", keep).Subscribe(g.Handle(""), subscription.Options{Filter: "a"}); err != nil {
			t.Fatal(err)
		}
	}
	if err := g.Try(m, m); err != nil {
		t.Fatal(err)
	}
	clear(m.Payload)
	first := copies[0]
	if !slices.Equal(copies, []*subscription.SharedCopy{first, first, nil, nil}) || string(first.Payload) != "original" {
		t.Fatalf("got %v", copies)
	}
	first.Release()
	if budget.Used() != first.Bytes {
		t.Error("a SharedCopy that is still held is not counted")
	}
	first.Release()
	if budget.Used() != 0 {
		t.Error("a released SharedCopy is still counted")
	}
}

package queue_test

import (
	"errors"
	"testing"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

func (r *rig) create(name, filter string) error {
	_, err := queue.Create(r.t.Context(), r.Queues(), name, queue.Terms{}, filter)
	return err
}

func TestCreatedQueueSurvivesAPowerCutAndAZeroLimit(t *testing.T) {
	r := start(t, queue.Options{})
	r.AllowCreated(1)
	if err := r.create("mine", "t/#"); err != nil {
		t.Fatal(err)
	}
	r.Send("t/0", "a")
	dir := r.Cut(0)
	loseState(t, dir)
	r = startIn(t, dir, queue.Options{})
	r.AllowCreated(0)
	r.Send("t/1", "b")
	r.consume("mine", 0).Expect("a", "b")
	if err := r.create("other", "t/#"); !errors.Is(err, feed.ErrLimit) {
		t.Error(err)
	}
}

func TestDeletedQueueIsGoneWithItsMessages(t *testing.T) {
	r := start(t, queue.Options{})
	r.AllowCreated(1)
	if err := r.create("mine", "t/#"); err != nil {
		t.Fatal(err)
	}
	r.Send("t/0", "old")
	c := r.consume("mine", 1)
	c.Expect("old")
	for name, want := range map[string]error{"mine": nil, "jobs": feed.ErrConflict, "none": feed.ErrNotFound} {
		if _, err := r.Queues().Delete(t.Context(), name); !errors.Is(err, want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := c.Await(); !errors.Is(err, feed.ErrEnded) {
		t.Error(err)
	}
	for _, r := range []*rig{startIn(t, r.Cut(0), queue.Options{}), r} {
		r.AllowCreated(1)
		if err := r.create("mine", "u/#"); err != nil {
			t.Fatal(err)
		}
		r.Send("u/0", "new")
		r.holds(r.Queues().Get("mine"), "new")
	}
}

func TestConfigTakesOverACreatedQueue(t *testing.T) {
	r := start(t, queue.Options{})
	r.AllowCreated(1)
	if err := r.create("mine", "t/#"); err != nil {
		t.Fatal(err)
	}
	r.Send("t/0", "a")
	r.holds(r.AddQueue(queue.Options{Name: "mine", Filters: []string{"u/#"}}), "a")
	r = r.restart()
	r.AllowCreated(1)
	if r.Queues().Get("mine") != nil {
		t.Error("it came back as a client's")
	}
}

func TestQueueOutOfTheConfigKeepsItsMessagesFromClients(t *testing.T) {
	r := start(t, queue.Options{})
	r.AllowCreated(1)
	r.put("a", "b")
	r.consume("jobs", 0).Expect("a")
	r.CloseQueue("jobs")
	if left := queue.Kind.Leftovers(r.Storage(), r.Namespace); len(left) != 1 || left[0].Name != "jobs" || left[0].Messages != 1 {
		t.Errorf("%+v", left)
	}
	if err := r.create("jobs", "#"); !errors.Is(err, feed.ErrConflict) {
		t.Error(err)
	}
	if _, err := r.OpenQueue(queue.Options{Name: "jobs", Engine: "file"}); err == nil {
		t.Error("opened on an engine that does not have its records")
	}
	r.holds(r.AddQueue(r.jobs.Options()), "b")
	r.CloseQueue("jobs")
	if _, err := r.Queues().Delete(t.Context(), "jobs"); err != nil || len(queue.Kind.Leftovers(r.Storage(), r.Namespace)) > 0 {
		t.Errorf("%v, %v", err, queue.Kind.Leftovers(r.Storage(), r.Namespace))
	}
}

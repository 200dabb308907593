package session_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/session"
)

func TestADeviceCanStartItsSessionAfreshWhenNewOnesAreRefused(t *testing.T) {
	r := start(t, "")
	memory := r.Storage().Memory
	attach := func(id string) error {
		s, _, err := r.store.Attach(t.Context(), r.Handle(""), session.Claim{ID: id, Fresh: true, Expiry: time.Hour, Client: &client{rig: r}})
		if err == nil {
			s.Detach(session.Disconnect{Expiry: time.Hour})
		}
		return err
	}
	for i := range 100 {
		must(t, attach(fmt.Sprint(i)))
	}
	memory.Resize(memory.Used(budget.Stored))
	if attach("new") == nil {
		t.Fatal("a new session was admitted")
	}
	must(t, attach("0"))
}

func TestAClosedStoreGivesBackItsMemory(t *testing.T) {
	r := start(t, "")
	memory := r.Storage().Memory
	before := memory.Total()
	r.attach("", "id", "a").leave()
	r.stop()
	if after := memory.Total(); after > before {
		t.Errorf("%d bytes are still counted", after-before)
	}
}

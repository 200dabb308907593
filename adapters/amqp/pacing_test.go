package amqp

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/pace"
)

func TestAPublisherThatWaitsForItsConfirmsIsNotHeldAndIsNamed(t *testing.T) {
	r := startWith(t, accesstest.Options{Pacing: time.Hour})
	p := r.connect()
	p.declare("q")
	for range 40 {
		p.send("", "q", "1")
	}
	c := r.server.Clients()[0]
	r.WantForcedBy(pace.Who{Name: c.ID, Protocol: "AMQP 0-9-1", Namespace: "default", Account: c.Account, Address: "127.0.0.1"})
}

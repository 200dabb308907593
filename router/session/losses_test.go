package session_test

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/session"
)

func TestASessionThatEndsLosesWhatWaited(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*client)
		want string
	}{
		"clean start": {func(c *client) {
			c.leave()
			_, _, err := c.rig.store.Attach(t.Context(), c.rig.Handle(""), session.Claim{ID: "id", Fresh: true, Client: c})
			must(t, err)
		}, "sessions lost session_ended 3"},
		"no expiry":   {func(c *client) { c.Detach(session.Disconnect{}) }, "sessions lost session_ended 3"},
		"time passes": {func(c *client) { c.Detach(session.Disconnect{Expiry: time.Millisecond}) }, "sessions lost expired 3"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, "")
			client := r.attach("", "id", "a")
			r.send("a", 1, 2, 3)
			r.Until("they wait", func() bool { return client.Waiting() == 3 })
			c.end(client)
			r.AwaitLosses(c.want)
		})
	}
}

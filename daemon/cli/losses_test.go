package cli

import (
	"testing"

	"github.com/sluice-mq/sluice/daemon"
)

func TestStatusShowsWhatWasLostAndWhere(t *testing.T) {
	t.Parallel()
	p := newPlant(t, "[queues.jobs]\nfilters = ['jobs/#']\nmax_age = '1ms'\n", nil)
	p.connect("", nil).send("jobs/1", false)
	p.await("the job expires", func(s daemon.Status) bool { return len(s.Losses) > 0 })
	p.sluice("status").expect(t, 0, "LOST SINCE THE START", "queue jobs            expired  1")
}

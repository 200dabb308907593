package daemon

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// warning is the line's problem of a Stream that will fill, or is empty.
func (l *line) warning() string {
	s := &Status{Storage: StorageStatus{FreeBytes: l.free}}
	l.forecast(l.now.at, []*buffer{l.stream}, l.free)
	s.reportBuffers([]*buffer{l.stream})
	return problemWith(s.sortedProblems(), "will be full")
}

func problemWith(problems []string, text string) string {
	if i := slices.IndexFunc(problems, func(p string) bool { return strings.Contains(p, text) }); i >= 0 {
		return problems[i]
	}
	return ""
}

// warnings passes time, and counts the samples at which the line had a warning.
func (l *line) warnings(d time.Duration, arriving, leaving uint64) (count int) {
	for range d / sampleEvery {
		l.pass(sampleEvery, arriving, leaving)
		if l.warning() != "" {
			count++
		}
	}
	return count
}

func TestAStreamThatWillFillWithinSixHoursIsAProblem(t *testing.T) {
	l := newLine()
	if count := l.warnings(time.Hour, 100, 100); count > 0 {
		t.Errorf("%d warnings while the link keeps up", count)
	}
	l.pass(time.Minute, 100, 0)
	want := "the Stream s will be full in 1 hour 18 minutes at the present rate, and will then refuse messages; get its link to send them, or raise its max_size"
	if got := l.warning(); !strings.HasPrefix(got, want) {
		t.Errorf("a minute into an outage: %q", got)
	}
	if count := l.warnings(10*time.Minute, 100, 0); count != 60 {
		t.Errorf("it was a problem at %d samples of 60", count)
	}
	if count := l.warnings(10*time.Minute, 100, 300); count > 1 {
		t.Errorf("%d warnings while the backlog drains", count)
	}
}

func TestALongOutageIsWarnedOfSixHoursAhead(t *testing.T) {
	l := newLine()
	for l.warning() == "" {
		l.pass(sampleEvery, 10, 0)
	}
	if left := float64(l.stream.Capacity-l.stream.Unsent) / 2000; left < 6*3600 || left > 6.5*3600 {
		t.Errorf("the warning came %.0f s ahead", left)
	}
}

func TestALinkThatIsTooSlowIsWarnedOfByWhatItLeaves(t *testing.T) {
	l := newLine()
	l.pass(5*time.Minute, 200, 150)
	if l.warning() == "" || !errsShort(l.stream.fullIn, float64(l.stream.Capacity-l.stream.Unsent)/200/50) {
		t.Errorf("%q, with %d bytes unsent", l.warning(), l.stream.Unsent)
	}
}

func TestOneShortBurstIsNoWarningButRecurringOnesAre(t *testing.T) {
	l := newLine()
	count := l.warnings(10*time.Minute, 1, 0)
	count += l.warnings(30*time.Second, 500, 0)
	count += l.warnings(4*time.Minute, 1, 0)
	if count > 0 {
		t.Errorf("%d warnings for one burst", count)
	}
	l.warnings(30*time.Second, 500, 0)
	if count := l.warnings(4*time.Minute, 0, 0); count != 24 {
		t.Errorf("after the second burst it was a problem at %d samples of 24", count)
	}
}

func TestBurstsThatALinkWorksOffAreNoWarning(t *testing.T) {
	l := newLine()
	for range 10 {
		if count := l.warnings(20*time.Second, 2000, 200) + l.warnings(4*time.Minute, 0, 200); count > 0 {
			t.Fatalf("%d warnings", count)
		}
	}
}

func TestStreamsThatShareTheDiskFillItTogether(t *testing.T) {
	sharer := func() *buffer {
		return &buffer{Options: stream.Options{SharesDisk: true}, Sizes: stream.Sizes{Capacity: 900e6, Guaranteed: 100e6}, onDisk: true}
	}
	got := secondsToFill([]*buffer{sharer(), sharer(), sharer()}, []float64{5e3, 4e3, 100}, 10e9)
	if !errsShort(whole(got[0]), 1e5) || !errsShort(whole(got[1]), 1e5) || !errsShort(whole(got[2]), 1e6) {
		t.Errorf("they last %.0f s", got)
	}
}

func TestAFullStreamOrQueueIsAProblemUntilItHasRoom(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		q := c.gateway.AddQueue(queue.Options{Name: "jobs", Filters: []string{"jobs"}, MaxBytes: 4 << 20})
		c.d.components = append(c.d.components, &reporter{add: func(s *Status) { reportQueues(c.d, s) }})
		problems := func() []string {
			c.d.Status() // which has room reclaimed
			c.pass(time.Second)
			return c.d.Status().Problems
		}
		for _, topic := range []string{"in/x", "jobs"} {
			var err error
			for err == nil {
				err = c.gateway.Try(&router.Message{Topic: topic, Payload: []byte(accesstest.Noise(1, 60<<10))})
			}
			c.want("refused", errors.Is(err, wal.ErrFull), true)
		}
		if got := problems(); problemWith(got, "the Stream all is full") == "" || problemWith(got, "the Queue jobs is full") == "" {
			t.Errorf("the problems are %q", got)
		}
		shard := c.stream.Shards()[0]
		c.stream.Cursor("cloud").Advance(0, shard.Position(shard.Bounds().Next))
		c.want("purged", q.Discard(t.Context()), nil)
		c.want("with room, a problem", problemWith(problems(), "full"), "")
	})
}

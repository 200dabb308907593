package clock_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/clock"
)

const year = 365 * 24 * time.Hour

var today = time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)

// A wall is a clock that can be set.
type wall struct {
	offset time.Duration
	steps  []time.Duration
}

func (w *wall) now() time.Time  { return time.Now().Add(w.offset) }
func (w *wall) set(t time.Time) { w.offset = time.Until(t) }

func (w *wall) start(saved clock.Saved) *clock.Clock {
	return clock.New(clock.Options{Saved: saved, Wall: w.now, OnStep: func(d time.Duration) { w.steps = append(w.steps, d) }})
}

func TestSteadyTimeIgnoresStepsAndStampsFollowThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		w.set(today)
		c := w.start(clock.Saved{})
		began := c.Now()
		for i, step := range []time.Duration{year, -2 * year} {
			w.offset += step
			time.Sleep(time.Second)
			if steady, stamp := c.Stamp(); steady != began+int64(i+1)*1e6 || stamp != w.now().UnixMicro() {
				t.Errorf("after a step of %v, steady time moved %d and the stamp is %v", step, steady-began, time.UnixMicro(stamp))
			}
		}
		if !slices.Equal(w.steps, []time.Duration{year, -2 * year}) {
			t.Errorf("reported %v", w.steps)
		}
	})
}

func TestRestartsDoNotPushOutTheSettingsThatMatter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		w.set(today)
		c := w.start(clock.Saved{})
		time.Sleep(time.Second)
		w.offset += time.Hour
		want := c.Save().Settings
		for range 100 {
			saved := c.Save()
			time.Sleep(time.Second)
			c = w.start(saved)
		}
		if got := c.Settings(); len(want) != 2 || len(got) > 32 || !slices.Equal(got[:2], want) || got[len(got)-1].Start != c.Now() {
			t.Errorf("got %v, want it to begin with %v", got, want)
		}
	})
}

func TestOnlyACredibleStopCounts(t *testing.T) {
	for stop, counted := range map[time.Duration]time.Duration{time.Hour: time.Hour, year: 0, -year: 0, -56 * year: 0} {
		synctest.Test(t, func(t *testing.T) {
			var w wall
			w.set(today)
			saved := w.start(clock.Saved{}).Save()
			w.offset += stop
			if got := w.start(saved).Now() - saved.Steady; got < 0 || (time.Duration(got)*time.Microsecond).Round(time.Second) != counted {
				t.Errorf("a stop of %v counted as %d µs", stop, got)
			}
		})
	}
}

func TestTimeNeverFallsBelowStoredRecords(t *testing.T) {
	floor := today.UnixMicro()
	if now := clock.New(clock.Options{Floor: floor, Wall: func() time.Time { return time.Unix(5, 0) }}).Now(); now < floor {
		t.Errorf("with no saved state and the clock at 1970, it is %d", now)
	}
}

func TestMomentsAreFoundByTheirTrueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w, truth wall
		truth.set(today)
		moments := map[int64]int64{}
		live := func(c *clock.Clock) {
			time.Sleep(time.Minute)
			moments[truth.now().UnixMicro()] = c.Now()
			time.Sleep(time.Minute)
		}
		w.set(today)
		c := w.start(clock.Saved{})
		live(c)

		// A month without power, then a boot at 1970 that is set later.
		saved := c.Save()
		truth.offset += 30 * 24 * time.Hour
		w.set(time.Unix(0, 0))
		c = w.start(saved)
		live(c)
		w.set(truth.now())
		live(c)

		// Two more boots at 1970, and only the second is ever set.
		for range 2 {
			saved = c.Save()
			w.set(time.Unix(0, 0))
			c = w.start(saved)
			live(c)
		}
		w.set(truth.now())
		for at, want := range moments {
			if got := c.Steady(at); got < want-1 || got > want+1 {
				t.Errorf("%v is found %d µs off", time.UnixMicro(at).UTC(), got-want)
			}
		}
	})
}

// A board with no battery boots at the time it last knew, and is set later.
func TestSettingAStaleClockDoesNotMoveEarlierRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w wall
		w.set(today)
		c := w.start(clock.Saved{})
		time.Sleep(time.Hour)
		friday, before := w.now().UnixMicro(), c.Now()
		time.Sleep(time.Hour)

		c = w.start(c.Save())
		time.Sleep(time.Minute)
		unset := c.Now()
		w.offset += 60 * time.Hour
		monday := w.now().UnixMicro()
		for range 2 {
			if early, late := c.Steady(friday)-before, c.Steady(monday)-unset; early != 0 || late != 0 {
				t.Errorf("Friday is found %d µs off, and Monday %d", early, late)
			}
			c = w.start(c.Save())
		}
	})
}

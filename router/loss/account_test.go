package loss_test

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
)

var (
	noon    = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	expired = loss.Kind{Where: "queue plant/jobs", Outcome: loss.Lost, Cause: loss.Expired}
)

// A state is a loss.State that saves only when it is told to.
type state struct {
	mu            sync.Mutex
	values, saved map[string][]byte
	hook          func()
	writes        int
}

func (s *state) Get(key string) []byte { return s.Scan(key)[""] }

func (s *state) Scan(prefix string) map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string][]byte{}
	for key, value := range s.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			found[rest] = value
		}
	}
	return found
}

func (s *state) Put(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[key] = value
}

func (s *state) Changed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !reflect.DeepEqual(s.values, s.saved)
}

func (s *state) BeforeSave(hook func()) { s.hook = hook }

func (s *state) Save() error {
	s.hook()
	if s.Changed() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.saved = maps.Clone(s.values)
		s.writes++
	}
	return nil
}

type noCopy struct{}

func (noCopy) Scan(string) map[string][]byte { return nil }
func (noCopy) Put(map[string][]byte) bool    { return false }

// A run is an open Account, whose wall clock a test can set. It is for a synctest bubble.
type run struct {
	loss.Account
	t     *testing.T
	state *state
	skew  atomic.Int64
}

func start(t *testing.T, saved map[string][]byte, wall time.Time, past loss.Past) *run {
	r := &run{t: t, state: &state{values: maps.Clone(saved), saved: maps.Clone(saved)}}
	r.setClock(wall)
	stamp := func() (steady, wall int64) { return time.Now().UnixMicro(), time.Now().UnixMicro() + r.skew.Load() }
	r.Open(loss.Options{State: r.state, Copy: noCopy{}, Stamp: stamp, Logger: slog.New(slog.DiscardHandler), Past: past})
	t.Cleanup(func() { r.Close(true) })
	r.save()
	return r
}

func fresh(t *testing.T, wall time.Time) *run {
	return start(t, map[string][]byte{}, wall, loss.Past{})
}

func (r *run) setClock(wall time.Time) { r.skew.Store(wall.UnixMicro() - time.Now().UnixMicro()) }

func (r *run) save() {
	synctest.Wait()
	_ = r.state.Save()
}

func (r *run) add(k loss.Kind, n uint64) {
	r.Counter(k.Where, k.Outcome, k.Cause).Add(n)
	time.Sleep(time.Second / 5)
	synctest.Wait()
}

// crash starts again with what is saved.
func (r *run) crash(wall time.Time) *run {
	return start(r.t, r.state.saved, wall, loss.Past{Used: true})
}

func (r *run) restart(wall time.Time) *run {
	r.Close(true)
	r.save()
	return r.crash(wall)
}

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestCountsAreExactAfterACleanStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, noon)
		r.add(expired, 2)
		r.setClock(noon.Add(26 * time.Hour))
		own := r.Counter(expired.Where, expired.Outcome, expired.Cause)
		own.Add(3)
		want(t, "the Counter's own", own.Load(), 3)

		got := r.restart(noon.Add(48 * time.Hour)).Report()
		last := noon.Add(26 * time.Hour)
		want(t, "totals", got.Totals, []loss.Total{{Kind: expired, Count: 5, Unacknowledged: 5, Problem: true, First: noon, Last: last}})
		want(t, "history", got.History[expired], []loss.Period{{First: noon, Last: noon, Count: 2}, {First: last, Last: last, Count: 3}})
		want(t, "stretches", got.Incomplete, []loss.Stretch{})
	})
}

func TestCrashLeavesTheProblemAndNamesTheStretch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, noon.Add(-time.Hour))
		r.setClock(noon)
		r.add(expired, 1)
		r.add(expired, 10)
		r = r.crash(noon.Add(time.Hour))
		want(t, "unacknowledged", r.List()[0].Unacknowledged, 1)
		stretches := []loss.Stretch{{From: noon, To: noon.Add(time.Hour), Reason: loss.UncleanStop}}
		want(t, "stretches", r.Incomplete(), stretches)

		r.Acknowledge(expired, 1)
		r.save()
		r.add(expired, 4)
		want(t, "after an ack and another crash", r.crash(noon.Add(2 * time.Hour)).List()[0].Unacknowledged, 4)
		want(t, "after a clean stop", r.restart(noon.Add(2*time.Hour)).Incomplete(), stretches)
	})
}

func TestOnlyTheFirstOfATrickleIsWorthAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, noon)
		time.Sleep(time.Hour)
		r.save()
		want(t, "writes of an idle hour, with the start's", r.state.writes, 1)
		for range 100 {
			r.add(expired, 1)
		}
		want(t, "writes", r.state.writes, 2)
		counter := r.Counter(expired.Where, expired.Outcome, expired.Cause)
		r.Close(true)
		want(t, "allocations", testing.AllocsPerRun(100, func() { counter.Add(1) }), 0)
	})
}

func TestAckMarksOnlyWhatWasShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, noon)
		r.add(expired, 5)
		shown := r.List()[0]
		r.add(expired, 2)
		want(t, "marked", r.Acknowledge(shown.Kind, shown.Count), 5)
		want(t, "marked by a repeat", r.Acknowledge(shown.Kind, shown.Count), 0)
		r = r.restart(noon)
		want(t, "left", r.List()[0].Unacknowledged, 2)
		want(t, "marked by too high a count", r.Acknowledge(expired, 1000), 2)
		want(t, "after the ack", r.List(), []loss.Total{{Kind: expired, Count: 7, First: noon, Last: noon}})
		r.add(expired, 1)
		want(t, "a problem again", r.List()[0].Problem, true)
	})
}

func TestWhichKindsAreProblemsAndForHowLong(t *testing.T) {
	for _, c := range []struct {
		outcome         loss.Outcome
		cause           loss.Cause
		repeated, later bool
	}{
		{loss.Refused, loss.NoRoom, true, true},
		{loss.Refused, loss.NoMemory, true, true},
		{loss.Refused, loss.DiskFault, true, true},
		{loss.Lost, loss.Invalid, true, true},
		{loss.SetAside, loss.Rejected, true, true},
		{loss.Refused, loss.Invalid, true, false},
		{loss.Refused, loss.Denied, true, false},
		{loss.Lost, loss.SlowSubscriber, true, false},
		{loss.Lost, loss.Discarded, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, k := fresh(t, noon), loss.Kind{Where: "here", Outcome: c.outcome, Cause: c.cause}
			r.add(k, 1)
			want(t, fmt.Sprint(k, " once"), r.List()[0].Problem, c.later)
			r.add(k, 2)
			want(t, fmt.Sprint(k, " repeated"), r.List()[0].Problem, c.repeated)
			time.Sleep(time.Minute)
			want(t, fmt.Sprint(k, " later"), r.List()[0].Problem, c.later)
			want(t, fmt.Sprint(k, " after a restart"), r.restart(noon).List()[0].Problem, c.later)
		})
	}
}

func TestWhatWasCountedBeforeTheClockWasSetGetsItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, noon.Add(-24*time.Hour)).crash(time.Unix(0, 0))
		time.Sleep(time.Minute)
		r.add(expired, 1)
		want(t, "the time while the clock is not set", r.List()[0].First, time.Time{})
		time.Sleep(time.Hour)
		r.setClock(noon)
		got := r.restart(noon).Report()
		then := noon.Add(-time.Hour)
		want(t, "history", got.History[expired], []loss.Period{{First: then, Last: then, Count: 1}})
		want(t, "the stretch's end", got.Incomplete[0].To, then.Add(-time.Minute))
	})
}

func TestWhatARunWithNoClockCountedStaysUndated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, time.Unix(0, 0))
		r.add(expired, 1)
		r.add(expired, 1)
		r = r.restart(noon)
		r.add(expired, 5)
		want(t, "history", r.restart(noon).Report().History[expired], []loss.Period{{Count: 2}, {First: noon, Last: noon, Count: 5}})
	})
}

func TestRunsThatKeptNoAccountAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, map[string][]byte{}, noon, loss.Past{Used: true})
		want(t, "after an upgrade", r.Incomplete(), []loss.Stretch{{To: noon, Reason: loss.EarlierRelease}})

		r = start(t, map[string][]byte{}, noon, loss.Past{Used: true, StateLost: true}).restart(noon)
		want(t, "stretches", r.Incomplete(), []loss.Stretch{{To: noon, Reason: loss.StateLost}})
	})
}

func TestTenYearsStaySmallAndKeepTheLatestDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, end := fresh(t, noon), noon.AddDate(10, 0, 0)
		var added uint64
		for now := noon; now.Before(end); now = now.Add(8 * time.Hour) {
			r.setClock(now)
			r.add(expired, 3)
			added += 3
		}
		r = r.restart(end)
		for range 200 {
			r = r.crash(end)
		}
		got, bytes := r.Report(), 0
		for _, value := range r.state.saved {
			bytes += len(value)
		}
		if bytes > 20<<10 || len(got.Incomplete) > 128 {
			t.Errorf("the state has %d bytes and %d stretches", bytes, len(got.Incomplete))
		}
		want(t, "count", got.Totals[0].Count, added)
		want(t, "first", got.Totals[0].First, noon)
		for _, p := range got.History[expired] {
			if p.Last.After(end.AddDate(0, 0, -120)) && p.First.YearDay() != p.Last.YearDay() || p.First.Year() != p.Last.Year() {
				t.Errorf("%v is too coarse", p)
			}
		}
	})
}

func TestPlacesAreBounded(t *testing.T) {
	var a loss.Account
	for i := range 1000 {
		a.Counter(fmt.Sprint("queue ", i), loss.Lost, loss.Expired).Add(1)
	}
	list := a.List()
	want(t, "totals", len(list), 257)
	want(t, "the rest", fmt.Sprint(list[0].Where, " ", list[0].Count), "other places 744")
}

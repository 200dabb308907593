package flash

import (
	"math"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/hw"
)

// card8 is the Life of 8 GB that say nothing of their wear.
var card8 = Rate(8e9, hw.Card{}, nil, nil)

// A gateway feeds a Meter, and judges it as the daemon does.
type gateway struct {
	Meter
	now     Sample
	problem bool
	// changes counts how often the problem has begun or ended.
	changes int
}

func newGateway() *gateway {
	g := new(gateway)
	g.start()
	return g
}

// start writes what a start does.
func (g *gateway) start() {
	g.Meter, g.now, g.problem = ParseMeter(g.Append(nil)), Sample{Bytes: 2 << 20}, false
	g.Add(g.now)
}

// run writes for a time at so many times the budget, half of it as the pages of commits.
func (g *gateway) run(d time.Duration, budgets float64) {
	for range d / SampleEvery {
		bytes := int64(budgets * float64(card8.Budget) / float64(day/SampleEvery))
		g.now = Sample{g.now.Uptime + SampleEvery, g.now.Bytes + bytes, g.now.Commits + bytes/8192}
		g.Add(g.now)
		if card8.TooShort(g.Load().Established, g.problem) != g.problem {
			g.problem, g.changes = !g.problem, g.changes+1
		}
	}
}

func (g *gateway) years() float64 { return card8.Days(g.Load().Likely) / DaysPerYear }

func near(got, want float64) bool { return math.Abs(got-want) <= 0.02*want }

func TestPacedLoadShowsTenYearsFromTheStartOn(t *testing.T) {
	g := newGateway()
	for range 3 * day / SampleEvery {
		g.run(SampleEvery, pacedShare)
		if g.years() < 10 || g.problem {
			t.Fatalf("after %v: %.1f years", g.Served, g.years())
		}
	}
	if !near(g.years(), 10/pacedShare) {
		t.Errorf("%.2f years", g.years())
	}
}

func TestABurstIsExplainedAndIsNoProblem(t *testing.T) {
	for _, before := range []time.Duration{0, 15 * time.Second, 2 * time.Hour, 2 * day} {
		g := newGateway()
		g.run(before, 0.5)
		g.run(time.Minute, 1000)
		if !card8.Short(g.Load().Likely) {
			t.Errorf("after %v, a burst leaves %.1f years", before, g.years())
		}
		g.run(25*time.Hour, 0.5)
		if g.changes > 0 || !near(g.years(), 20) {
			t.Errorf("after %v, the problem changed %d times, and %.1f years are left", before, g.changes, g.years())
		}
	}
}

func TestASustainedFloodIsAProblemUntilItEnds(t *testing.T) {
	for before, budgets := range map[time.Duration]float64{0: 2.5, 10 * time.Minute: 2.5, 3 * time.Hour: 3, 3 * day: 25} {
		g := newGateway()
		g.run(before, 0.5)
		g.run(100*time.Second, budgets)
		if !g.problem || g.years() >= 5 {
			t.Errorf("after %v: %.1f years, and no problem", before, g.years())
		}
		g.run(time.Minute, 0.5)
		if g.changes != 2 {
			t.Errorf("after %v, the problem changed %d times", before, g.changes)
		}
	}
}

func TestALoadInPulsesIsAProblemWithinMinutes(t *testing.T) {
	g := newGateway()
	for minute := range 120 {
		g.run(10*time.Second, 30)
		g.run(50*time.Second, 0)
		if minute >= 4 && g.changes != 1 {
			t.Fatalf("in minute %d the problem has changed %d times", minute, g.changes)
		}
	}
}

func TestALoadNearTheLimitDoesNotFlap(t *testing.T) {
	g := newGateway()
	for range 200 {
		g.run(10*time.Minute, 1.95)
		g.run(10*time.Minute, 2.05)
	}
	if g.changes != 1 {
		t.Errorf("the problem changed %d times", g.changes)
	}
}

func TestTheLastDayOutlastsRestartsAndThenDropsOut(t *testing.T) {
	g := newGateway()
	g.run(30*time.Hour, 0.5)
	g.run(time.Hour, 60)
	for range 11 {
		g.start()
		g.run(2*time.Hour, 0.5)
		if want := 10 / (60.0/24 + 0.5*23/24); !g.problem || !near(g.years(), want) {
			t.Fatalf("after %v: %.2f years, want %.2f as a problem", g.Served, g.years(), want)
		}
	}
	g.run(2*time.Hour, 0.5)
	if g.problem || g.years() < 19 {
		t.Errorf("a day later: %.1f years", g.years())
	}
}

func TestAMeterThatCannotBeReadStartsAnew(t *testing.T) {
	g := newGateway()
	g.run(time.Hour, 1)
	stored := g.Append(nil)
	for size := range stored {
		if m := ParseMeter(stored[:size]); m.Served != 0 || m.Written != 0 {
			t.Fatalf("%d bytes gave %+v", size, m)
		}
	}
}

package route

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
)

// A model is an aggregate with no storage, which is told of each reading and each step as it happens.
type model struct {
	window  int64 // in milliseconds
	open    map[string]*result
	done    []result
	stepped int64 // the wall time after the last step, while its window lasts
}

func (m *model) closeIf(over func(*result) bool) {
	for topic, r := range m.open {
		if over(r) {
			r.Mean /= float64(max(r.Count, 1))
			m.done = append(m.done, *r)
			delete(m.open, topic)
		}
	}
}

func (m *model) reach(wall int64) { m.closeIf(func(r *result) bool { return r.End <= wall }) }

func (m *model) step(from, to int64) {
	m.reach(from)
	m.closeIf(func(r *result) bool { r.Partial = true; return true })
	m.stepped = to
}

func (m *model) add(wall int64, topic string, value float64, bad bool) {
	m.reach(wall)
	r := m.open[topic]
	if r == nil {
		start := wall / m.window * m.window
		r = &result{Topic: topic, Start: start, End: start + m.window, Partial: start < m.stepped}
		m.open[topic] = r
	}
	if bad {
		r.Bad++
		return
	} else if r.Count == 0 {
		r.Min, r.Max = value, value
	}
	r.Count, r.Min, r.Max, r.Mean, r.Last = r.Count+1, min(r.Min, value), max(r.Max, value), r.Mean+value, value
}

// Each seed's input goes to a Route that keeps up, one that stops now and then, and one that reads it all as a backlog.
func TestAggregatesEqualAModelThroughPowerCutsAndSteps(t *testing.T) {
	t.Parallel()
	for seed := range uint64(9) {
		for _, reader := range []string{"live", "fitful", "backlog"} {
			t.Run(fmt.Sprint(seed, reader), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { compareWithModel(t, seed, reader) })
			})
		}
	}
}

func compareWithModel(t *testing.T, seed uint64, reader string) {
	rng := rand.New(rand.NewPCG(seed, 19))
	window := []time.Duration{time.Second, 10 * time.Second, time.Minute}[seed%3]
	upTo := func(most time.Duration) time.Duration {
		return time.Duration(1+rng.Int64N(most.Milliseconds())) * time.Millisecond
	}
	var offset atomic.Int64
	wall := func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	offset.Store(int64(time.Until(time.Unix(1000, 0)))) // it has not been set

	o := stages(Stage{Split: "json"}, summing("json.value", window))
	o.FromStream, o.FromQueue = []string{"", "s", ""}[seed/3], []string{"", "", "q"}[seed/3]
	r := (&rig{t: t, gateway: accesstest.Options{Wall: wall}, paused: reader == "backlog"}).open(o)
	m := model{window: window.Milliseconds(), open: map[string]*result{}}
	texts, stepped := 0, time.Time{}
	for i := range 120 {
		time.Sleep(upTo(window / 8))
		switch dice := rng.IntN(100); {
		case i > 0 && dice < 5:
			from, by := wall().UnixMilli(), time.Second+upTo(3*window)
			if wall().Year() == 1970 && rng.IntN(2) == 0 {
				by += 56 * 365 * 24 * time.Hour
			} else if rng.IntN(2) == 0 && from > by.Milliseconds() {
				by = -by
			}
			offset.Add(int64(by))
			r.Storage().Clock.Stamp() // as the daemon does each second
			m.step(from, wall().UnixMilli())
			time.Sleep(upTo(time.Second))
			stepped = time.Now()
		case i > 0 && dice < 10:
			time.Sleep(time.Until(stepped.Add(10 * time.Second))) // by when the step is saved
			r = r.cutFor(rng.Uint64(), upTo(window))
		case i > 0 && dice < 15:
			time.Sleep(upTo(3 * window))
		case i > 0 && dice < 25:
			if reader == "fitful" && r.paused {
				r.resume()
			} else if reader == "fitful" {
				r.pause()
			}
		default:
			topic := fmt.Sprint("in/", rng.IntN(40))
			elements := []string{}
			for range 1 + rng.IntN(5) {
				// The sums of eighths are exact, so the model needs no care.
				value, kind := float64(rng.IntN(16000)-8000)/8, rng.IntN(10)
				text := fmt.Sprint(value)
				if kind == 0 && len(elements) > 0 {
					text, texts = `"n/a"`, texts+1
				} else if m.add(wall().UnixMilli(), topic, value, kind == 1); kind == 1 {
					text = "null"
				}
				elements = append(elements, `{"value":`+text+"}")
			}
			r.send(topic, "["+strings.Join(elements, ",")+"]")
		}
	}
	r.resume()
	time.Sleep(window + 2*time.Second)
	m.reach(wall().UnixMilli())

	got := r.results()
	for _, results := range [][]result{got, m.done} {
		slices.SortStableFunc(results, func(a, b result) int { return cmp.Compare(a.Topic, b.Topic) })
	}
	for i := range min(len(got), len(m.done)) {
		if got[i] != m.done[i] {
			t.Fatalf("got %+v, want %+v", got[i], m.done[i])
		}
	}
	if dead := len(r.payloads(r.dead)); len(got) != len(m.done) || dead != texts {
		t.Errorf("%d results and %d dead letters, want %d and %d", len(got), dead, len(m.done), texts)
	}
}

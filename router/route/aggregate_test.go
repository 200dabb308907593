package route

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

func summing(value string, window time.Duration) Stage {
	return Stage{Aggregate: &Aggregate{Value: value, Window: window}}
}

// A result has 0 for a null.
type result struct {
	Topic                string
	Count, Bad           int
	Min, Max, Mean, Last float64
	Start                int64 `json:"start_ms"`
	End                  int64 `json:"end_ms"`
	Partial              bool
}

func (r *rig) results() (all []result) {
	r.t.Helper()
	settle()
	for _, m := range r.Stored(r.out) {
		one := result{Topic: strings.TrimPrefix(m.Topic, "out/")}
		if err := json.Unmarshal(m.Payload, &one); err != nil {
			r.t.Fatal(err)
		}
		all = append(all, one)
	}
	return all
}

// counted takes each result's count and length, and a ! if it is partial.
func (r *rig) counted(want ...string) {
	r.t.Helper()
	var got []string
	for _, one := range r.results() {
		text := fmt.Sprintf("%d in %v", one.Count, time.Duration(one.End-one.Start)*time.Millisecond)
		if one.Partial {
			text += "!"
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("got %q, want %q; %+v", got, want, r.route.Stats())
	}
}

// held counts the records that the inbox keeps for the Route.
func (r *rig) held() uint64 {
	c := r.route.cursor()
	return c.Stream().Shards()[0].Bounds().Next - c.Position(0).Offset
}

// sendEach publishes a reading for each of many Topics, as a source does.
func (r *rig) sendEach(keys int, payload func(key int) string) {
	r.t.Helper()
	for first := 0; first < keys; first += 500 {
		p := router.Publish{Pace: pace.Patient}
		for key := first; key < min(first+500, keys); key++ {
			name := fmt.Sprintf("in/plant-stuttgart/hall-2/line-%02d/press/hydraulics/point-%05d", key%17, key)
			p.Messages = append(p.Messages, &router.Message{Topic: name, Payload: []byte(payload(key))})
		}
		if _, err := r.Trusted().Publish(r.t.Context(), &p); err != nil {
			r.t.Fatal(err)
		}
	}
}

func TestWhatAnAggregateMakesOfEachValue(t *testing.T) {
	for _, c := range []struct {
		value, payloads string
		want            string
	}{
		{"json.v", `{"v":70.0} {"v":null} {"v":72} {} {"v":-1}`, `{"count":3,"min":-1,"max":72,"mean":47,"last":-1,"start_ms":60000,"end_ms":120000,"bad":2,"partial":false}`},
		{"json.v", `{"v":null}`, `{"count":0,"min":null,"max":null,"mean":null,"last":null,"start_ms":60000,"end_ms":120000,"bad":1,"partial":false}`},
		{"float(json.v) * 2", `{"v":null} {"v":"2"}`, `"last":4,"start_ms":60000,"end_ms":120000,"bad":1`},
		{"json.v / 10", `{"v":null} {"v":5}`, `"last":0.5,"start_ms":60000,"end_ms":120000,"bad":1`},
		{"json", "true false false true", `"min":0,"max":1,"mean":0.5,"last":1`},
		{"json", "9007199254740993 9007199254740992 18446744073709551615 18446744073709551614", `"min":9007199254740992,"max":18446744073709551615,`},
		{"json", "9007199254740993 9007199254740993", `"mean":9007199254740993,"last":9007199254740993`},
		{"json", "1 1.5e308 1.5e308 1", `"mean":7.5e+307`},
		{"json", "1e100 4 -1e100 4", `"mean":2,`},
		{"json", "5e-324 1.5e-323", `"mean":1e-323,`},
		{"json", strings.Repeat("0.1 0.3 ", 5000), `"mean":0.2,`},
		{"json", "1e999", "dead letter: json is not a finite number"},
		{"1 / json", "0", "dead letter: "},
		{"payload", "21.5", `dead letter: payload is the text "21.5"; for the number, write float(payload)`},
		{"json", `"RUNNING"`, `dead letter: json is text, and not a number; to leave such readings out, write where = 'type(json) != "string"'`},
		{"json", "[1]", "dead letter: json is a list, and not a number"},
	} {
		got := tried(t, stages(summing(c.value, time.Minute)), strings.Fields(c.payloads)...)
		if len(got) != 1 || !strings.Contains(got[0], c.want) {
			t.Errorf("%s of %.60s gives %q, want %s", c.value, c.payloads, got, c.want)
		}
	}
}

func TestByGivesTheKeyAndTheFirstTopic(t *testing.T) {
	o := Options{To: "out/{key}/{topic}", Stages: []Stage{{Aggregate: &Aggregate{Value: "json.v", By: "json.id", Window: time.Minute}}}}
	bubble(t, o, func(r *rig) {
		r.send("in/a", `{"id":7,"v":1}`, `{"v":1}`)
		r.send("in/b", `{"id":7.0,"v":3}`, `{"id":"x","v":5}`)
		time.Sleep(time.Minute)
		if got := r.results(); len(got) != 2 || got[0].Topic != "7/in/a" || got[0].Mean != 2 || got[1].Topic != "x/in/b" {
			t.Errorf("%+v", got)
		}
		r.deadLettered(`{"v":1}`, "aggregate", "json.id has no value")
	})
}

func TestAWindowClosesOnTimeWithAllThatIsNotYetSynced(t *testing.T) {
	for _, o := range []Options{{}, {FromStream: "s"}, {FromQueue: "q"}} {
		o.Stages = []Stage{summing("json", time.Minute)}
		pacedBubble(t, o, func(r *rig) {
			one := func(int) string { return "1" }
			r.sendEach(1, one)
			time.Sleep(time.Minute - time.Millisecond)
			r.sendEach(1, one)
			if s := r.route.Stats(); s.OpenSets != 1 || s.Received != 1 || s.Sent != 0 {
				t.Errorf("%+v", s)
			}
			time.Sleep(3 * time.Second)
			r.counted("2 in 1m0s")
		})
	}
}

func TestMinutesAddUpToHours(t *testing.T) {
	for _, live := range []bool{true, false} {
		bubble(t, stages(summing("json", time.Minute), summing("json.count", time.Hour)), func(r *rig) {
			if !live {
				r.pause()
			}
			time.Sleep(58 * time.Minute)
			for range 8 {
				r.send("in/a", "1")
				time.Sleep(30 * time.Second)
			}
			time.Sleep(time.Hour)
			r.resume()
			r.counted("2 in 1h0m0s", "2 in 1h0m0s")
		})
	}
}

func TestAReloadKeepsAWindowUnlessItChangesTheStage(t *testing.T) {
	bubble(t, Options{FromStream: "s", Stages: []Stage{summing("json", time.Minute)}}, func(r *rig) {
		o := r.route.options
		reload := func(s ...Stage) {
			r.send("in/a", "1")
			settle()
			o.Stages = s
			r.reopen(o)
			settle()
		}
		reload(Stage{Where: "true"}, summing("json", time.Minute))
		r.counted()
		reload(summing("json", time.Hour))
		r.counted("2 in 1m0s!")
		reload(summing("json * 2", time.Hour))
		r.send("in/a", "1")
		time.Sleep(time.Hour)
		r.send("in/a", "1")
		time.Sleep(time.Hour)
		r.counted("2 in 1m0s!", "1 in 1h0m0s!", "1 in 1h0m0s!", "1 in 1h0m0s")

		r.send("in/b", "1")
		settle()
		r.route.Stop()
		if left, err := Tidy(t.Context(), r.Storage(), nil); left["r"] != 1 || err != nil {
			t.Errorf("without the route: %v, %v", left, err)
		}
		o.Stages = nil
		for range 2 {
			r.reopen(o)
			r.deadLettered(`{"count":1,"min":2,"max":2,"mean":2,"last":2,"start_ms":946692000000,"end_ms":946695600000,"bad":0,"partial":true}`,
				"aggregate", "the aggregate that held it was removed")
		}
		if left, err := r.Storage().Control.Scan(statePrefix); len(left) > 0 || err != nil || len(r.results()) != 4 {
			t.Errorf("the state has %q (%v)", left, err)
		}
	})
}

func TestTheHistoryOfANewSourceGoesIntoItsOwnWindows(t *testing.T) {
	bubble(t, Options{FromStream: "s", Stages: []Stage{summing("json", time.Minute)}}, func(r *rig) {
		r.AddStream(stream.Options{Name: "other", Filters: []string{"other"}, Readers: []stream.Reader{{Name: Reader("r"), Local: true}}})
		for range 2 {
			r.send("other", "1", "2")
			time.Sleep(time.Minute)
		}
		r.send("in/a", "1")
		settle()
		o := r.route.options
		o.FromStream = "other"
		r.reopen(o)
		time.Sleep(time.Minute)
		r.send("other", "1")
		time.Sleep(time.Minute)
		r.counted("1 in 1m0s!", "2 in 1m0s!", "2 in 1m0s!", "1 in 1m0s")
	})
}

func TestADeadLetterIsNotAlsoCountedIfItPassesWhenReadAgain(t *testing.T) {
	const keys = 100 // whose state is not worth storing for one dead letter
	enrich := Stage{Enrich: &Enrich{Table: "rows", By: `"rows/" + json.row`, Into: "found", Missing: "dead_letter"}}
	bubble(t, stages(enrich, summing("1", time.Minute)), func(r *rig) {
		r.send("rows/known", "1")
		r.sendEach(keys, func(int) string { return `{"row":"known"}` })
		r.send("in/a", `{"row":"late"}`)
		time.Sleep(2 * time.Second)
		r.send("rows/late", "1")
		r = r.cut(1)
		time.Sleep(time.Minute)
		notes, err := r.Storage().Control.Scan(statePrefix + "r/" + partsTitle)
		if results, dead := len(r.results()), len(r.payloads(r.dead)); results != keys || dead != 1 || len(notes) > 0 || err != nil {
			t.Errorf("%d results, %d dead letters and %d notes (%v)", results, dead, len(notes), err)
		}
	})
}

func TestAStepEndsAWindowInASilenceAsInABacklog(t *testing.T) {
	for _, o := range []Options{{}, {FromQueue: "q"}} {
		for _, live := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				var offset atomic.Int64
				o.Stages = []Stage{summing("json", time.Hour)}
				r := openOn(t, accesstest.Options{Wall: func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }}, o)
				if !live {
					r.pause()
				}
				time.Sleep(10 * time.Minute)
				r.send("in/a", "1", "2")
				settle()
				offset.Store(int64(5 * time.Minute))
				time.Sleep(2 * stepPoll)
				if live {
					r.counted("2 in 1h0m0s!")
				}
				r.Storage().Clock.Stamp() // as the daemon does each second
				time.Sleep(time.Hour)
				r.send("in/a", "3")
				time.Sleep(time.Hour)
				r.resume()
				r.counted("2 in 1h0m0s!", "1 in 1h0m0s")
			})
		}
	}
}

// A publisher may be held up between reading the clock and writing.
func TestNoRecordIsStoredWithATimeInAWindowThatWasClosed(t *testing.T) {
	bubble(t, Options{Stages: []Stage{summing("json", time.Minute), {Where: "false"}}}, func(r *rig) {
		r.send("in/a", "1")
		early, inbox := r.Storage().Clock.Now(), r.route.cursor().Stream().Shards()[0]
		time.Sleep(time.Minute)
		settle()
		m := router.Message{Topic: "in/a", Arrived: early}
		late := wal.Write{Time: early, Entries: []wal.Entry{{Log: inbox, Head: m.AppendHead(nil), Body: []byte("2")}}}
		var page wal.Page
		if err := cmp.Or(wal.Await(r.Storage().Store.Append(t.Context(), &late)), inbox.Read(1, &page)); err != nil {
			t.Fatal(err)
		}
		if stored := time.UnixMicro(page.Records[0].Time); stored.Minute() != 1 {
			t.Errorf("it was stored as of %v", stored)
		}
	})
}

func TestTheRemedyForTextPointsLeavesOutOnlyThose(t *testing.T) {
	o := stages(Stage{Where: `type(json.value) != "string"`}, summing("json.value", time.Minute))
	got := tried(t, o, `{"value":"RUN"}`, `{"value":null}`, `{"value":true}`, `{"value":9007199254740993}`)
	if len(got) != 1 || !strings.Contains(got[0], `"count":2`) || !strings.Contains(got[0], `"bad":1`) {
		t.Errorf("%q", got)
	}
}

func TestAggregateAndSplitBytesAreVersion1(t *testing.T) {
	s := &summary{topic: "t", key: "k", bad: 3}
	s.add(formula.Quantity{Float: 2})
	p := page{start: 4, end: 5, arrived: 6, closed: true, summaries: []*summary{s}}
	if got, want := string(p.encode()), "\x01\x04\x05\x06"+"\x01t\x01k\x01\x03"+"\x40\x00\x40\x00\x40\x00"+"\x40\x00"; got != want {
		t.Errorf("a page is %q, want %q", got, want)
	}
	lists := splitter{lists: []*openList{{parent: item{Message: router.Message{Topic: "t"}, time: 1}, rest: []byte("7]"), index: 3}}}
	const since = "\x01\x01\x00\x00\x00\x00\x00\x00\x00"
	got := fmt.Sprintf("%s", lists.appendChanges(nil, ""))
	if want := "[{0000000000000000 " + since + "\x00\x00\x01\x01t\x007]} {0000000000000000+ " + since + "\x03\x02}]"; got != want {
		t.Errorf("a list is %q, want %q", got, want)
	}
}

func TestASlewedClockDoesNotCutAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		slow := func() time.Time { return time.Now().Add(-time.Since(began) / 2000) }
		r := openOn(t, accesstest.Options{Wall: slow}, stages(summing("json", time.Hour)))
		for range 2 {
			r.send("in/a", "1")
			time.Sleep(50 * time.Minute)
		}
		r.counted("2 in 1h0m0s")
	})
}

func TestTenThousandWindowsCloseOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	const keys = 10_000
	bubble(t, Options{MaxStateBytes: 8 << 20, Stages: []Stage{summing("json", time.Minute)}}, func(r *rig) {
		r.Storage().Memory.Resize(22 << 20) // that of a gateway with 48 MiB
		r.sendEach(keys, func(key int) string { return fmt.Sprint(key) })
		time.Sleep(2 * time.Second)
		if s := r.route.Stats(); s.OpenSets != keys || s.Evicted > 0 || s.Backlog > 0 || r.Storage().Memory.Short(budget.Routes) {
			t.Fatalf("%+v", s)
		}
		r.pause()
		time.Sleep(time.Minute)
		for cut := range 3 {
			before := len(r.results())
			r = r.cutOnceSent(uint64(cut), 0)
			if more := len(r.results()) - before; more == 0 || more > keys/3 {
				t.Fatalf("%d more results were stored before the cut", more)
			}
		}
		r.resume()
		time.Sleep(time.Second)
		got := r.results()
		for key, one := range got {
			if one.Count != 1 || one.Last != float64(key) || one.Partial {
				t.Fatalf("result %d is %+v", key, one)
			}
		}
		if len(got) != keys {
			t.Errorf("%d results", len(got))
		}
	})
}

func TestAFullStateSendsWindowsEarlyAndLosesNoReading(t *testing.T) {
	const keys, rounds = 400, 3
	bubble(t, Options{MaxStateBytes: 128 << 10, Stages: []Stage{summing("json", time.Minute)}}, func(r *rig) {
		for range rounds {
			r.sendEach(keys, func(int) string { return "1" })
			time.Sleep(2 * time.Second)
		}
		if s := r.route.Stats(); !s.StateFull || s.StateBytes > 128<<10 {
			t.Errorf("%+v", s)
		}
		time.Sleep(time.Minute)
		readings, whole := 0, 0
		for _, one := range r.results() {
			readings += one.Count
			if one.Count == rounds {
				whole++
			} else if !one.Partial {
				t.Errorf("%+v is not marked", one)
			}
		}
		if readings != keys*rounds || whole < keys/3 {
			t.Errorf("the results have %d readings, and %d are whole", readings, whole)
		}
	})
}

func TestReadingsAndDeadLettersDoNotRewriteTheState(t *testing.T) {
	t.Parallel()
	const keys, seconds = 200, 20
	bubble(t, stages(summing("json", time.Hour)), func(r *rig) {
		for range seconds {
			r.sendEach(keys, func(int) string { return "1" })
			r.send("in/text", `"RUNNING"`)
			time.Sleep(time.Second)
		}
		stored, err := r.Storage().Control.Scan(statePrefix + "r/aggregate")
		if s := r.route.Stats(); len(stored) > 0 || err != nil || s.Backlog != 0 || s.Received != (keys+1)*seconds || s.DeadLetters != seconds {
			t.Errorf("%d entries are stored (%v); %+v", len(stored), err, s)
		}
		// The gateway would take this for a backlog that grows, and warn that the inbox will fill.
		if u := r.route.cursor().Stream().Usage(); u.Backlog > 0 || r.held() == 0 {
			t.Errorf("it holds %d records, and the inbox has %+v", r.held(), u)
		}
		r = r.cut(1)
		time.Sleep(maxUnsaved + time.Second)
		if held := r.held(); held > 0 {
			t.Errorf("the route still holds %d records", held)
		}
		r = r.cutFor(2, time.Hour)
		got := r.results()
		if len(got) != keys || slices.ContainsFunc(got, func(one result) bool { return one.Count != seconds }) || len(r.payloads(r.dead)) != seconds {
			t.Errorf("%d results and %d dead letters", len(got), len(r.payloads(r.dead)))
		}
	})
}

func TestARouteThatIsToFinishLetsGoOfWhatItHasRead(t *testing.T) {
	bubble(t, stages(summing("json", time.Hour)), func(r *rig) {
		r.send("in/a", "1")
		settle()
		r.route.Finish()
		settle()
		if held, s := r.held(), r.route.Stats(); held > 0 || s.Received != 1 {
			t.Errorf("it holds %d records; %+v", held, s)
		}
	})
}

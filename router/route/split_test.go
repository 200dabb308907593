package route

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

// tried gives what a dry run sends, as Topic and payload, and why it gives up on the rest.
func tried(t *testing.T, o Options, payloads ...string) (got []string) {
	t.Helper()
	o.ToStream, o.MaxBytes, o.MaxStateBytes = "s", 1<<20, 1<<20
	var samples []*router.Message
	for _, payload := range payloads {
		samples = append(samples, &router.Message{Topic: "t", Payload: []byte(payload), Arrived: 61_000_000})
	}
	steps, err := DryRun{}.Run(t.Context(), o, topic.Limits{MaxLength: 4096, MaxDepth: 64}, samples)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range steps {
		if s.Reason != "" {
			got = append(got, s.Outcome+": "+s.Reason)
		} else if s.Stage == "to" {
			got = append(got, s.Message.Topic+" "+string(s.Message.Payload))
		}
	}
	return got
}

func TestWhatASplitMakesOfEachValue(t *testing.T) {
	for _, c := range []struct {
		split, payload string
		want           []string
	}{
		{"json.r", `{"r":[70.0, 9007199254740993 ,{"b":1e2, "a":[]},null,true]}`, []string{"0 70.0", "1 9007199254740993", `2 {"b":1e2, "a":[]}`, "3 null", "4 true"}},
		{"json", "[\"a\\nb\",\"M\xfcller\",\"\"]\x00", []string{"0 a\nb", "1 M\xfcller", "2 "}},
		{"json.a?.b", `{"a":{"b":{"temp":71.50,"r\u00e9":{}}}}`, []string{"temp 71.50", "ré {}"}},
		{"filter(json.r, #.ok)", `{"r":[{"ok":true,"v":1.0},{"ok":false}]}`, []string{`0 {"ok":true,"v":1.0}`}},
		{`split(payload, ";")`, "a;b", []string{"0 a", "1 b"}},
		{"json.r", `{"r":[ ]}`, []string{"dropped: it has no elements"}},
		{"json.r ?? []", `{}`, []string{"dropped: it has no elements"}},
		{"json.r", `{"r":null}`, []string{"dead letter: json.r has no value; if it may be missing, add ?? [] to it"}},
		{"json.r", `{"r":"[1]"}`, []string{"dead letter: json.r is text, and not a list or an object"}},
		{"json.r", `{"r":7}`, []string{"dead letter: json.r is a number, and not a list or an object"}},
		{"json.r", `{"r":[1,`, []string{"dead letter: the payload is not JSON"}},
		{"json.r", `{"r":[1],"r":[2]}`, []string{`dead letter: the JSON has the member "r" twice, with different values`}},
		{"json", `["\ud800",1]`, []string{`dead letter: the JSON has \ud800, which is half of a surrogate pair and no character`, "1 1"}},
		{"json", "{\"\xfc\":1,\"a\":2}", []string{`dead letter: the member's name: "\xfc" is not UTF-8, which a key, a tag or a header must be`, "a 2"}},
	} {
		got := tried(t, Options{To: `{headers["sluice-element"]}`, Stages: []Stage{{Split: c.split}}}, c.payload)
		if !slices.EqualFunc(got, c.want, strings.HasPrefix) || len(got) > 0 && !strings.HasPrefix(got[0], "dead") && !slices.Equal(got, c.want) {
			t.Errorf("%s of %q gives %q, want %q", c.split, c.payload, got, c.want)
		}
	}
}

func TestAnElementKeepsItsParentsHeadersAndFailsAlone(t *testing.T) {
	bubble(t, stages(Stage{Map: &Map{Headers: "{line: json.line}"}}, Stage{Split: "json.r"}, Stage{Where: "json.v > 0"}), func(r *rig) {
		r.send("in/a", `{"line":"l2","r":[{"v":1},{"w":2},{"v":3}]}`)
		r.sent(`{"v":1}`, `{"v":3}`)
		sent, dead := r.Stored(r.out)[1], r.Stored(r.dead)
		if !slices.Equal(sent.Headers, []router.Header{{Name: "line", Value: "l2"}}) {
			t.Errorf("the headers are %v", sent.Headers)
		}
		if len(dead) != 1 || string(dead[0].Payload) != `{"w":2}` || header(&dead[0], elementHeader) != "1" {
			t.Errorf("the dead letters are %+v", dead)
		}
	})
}

func listOf(count int, element string) string {
	return "[" + strings.Repeat(element+",", count-1) + element + "]"
}

func TestTheLargestMessageIsSplitTwiceWithNothingPilingUp(t *testing.T) {
	t.Parallel()
	const outer, inner = 4, 30_000
	o := stages(Stage{Split: "json.r"}, Stage{Split: "json"}, summing("json", time.Minute))
	bubble(t, o, func(r *rig) {
		r.send("in/a", `{"r":`+listOf(outer, listOf(inner, "1234567"))+"}")
		time.Sleep(2 * time.Minute)
		if got := r.results(); len(got) != 1 || got[0].Count != outer*inner {
			t.Errorf("%+v, %+v", got, r.route.Stats())
		}
	})
}

func TestASplitThatWouldMakeTooMuchIsRefusedAtOnce(t *testing.T) {
	bubble(t, stages(Stage{Split: "json"}), func(r *rig) {
		wide := []router.Header{{Name: "h", Value: strings.Repeat("x", 60_000)}}
		if err := r.Try(&router.Message{Topic: "in/a", Headers: wide, Payload: []byte(listOf(5000, "1"))}); err != nil {
			t.Fatal(err)
		}
		r.finished(0, 1)
		if got := r.route.Stats().LastFailure; !strings.Contains(got, "past 256 MiB") {
			t.Error(got)
		}
	})
}

func TestElementsAreStoredOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	const outer, inner = 3, 300
	var lists, want []string
	for i := range outer {
		element := strconv.Itoa(i) + strings.Repeat("x", 1000) // alike within a list
		lists, want = append(lists, listOf(inner, strconv.Quote(element))), append(want, slices.Repeat([]string{element}, inner)...)
	}
	// If the message were read again, deduplicate would drop it.
	pipeline := []Stage{{Deduplicate: &Deduplicate{By: "payload", Window: time.Hour}}, {Split: "json"}, {Split: "json"}}
	for _, o := range []Options{{Stages: pipeline}, {FromStream: "s", Stages: pipeline}, {FromQueue: "q", Stages: pipeline}} {
		bubble(t, o, func(r *rig) {
			r.pause()
			r.send("in/a", "["+strings.Join(lists, ",")+"]")
			cuts := 0
			for ; len(r.payloads(r.out)) < len(want) && cuts < 20; cuts++ {
				r = r.cutOnceSent(uint64(cuts), 0)
			}
			r.resume()
			r.sent(want...)
			left, err := r.Storage().Control.Scan(statePrefix + "r/split")
			if cuts < 2 || len(left) > 0 || err != nil {
				t.Errorf("after %d cuts, %d entries are left (%v)", cuts, len(left), err)
			}
		})
	}
}

func TestElementsThatFitOnlyApartAreStoredOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	const count = 16
	element := strconv.Quote(base64.StdEncoding.EncodeToString([]byte(accesstest.Noise(1, 45_000))))
	bubble(t, Options{FromStream: "s", ToStream: "small", Stages: []Stage{{Split: "json"}}}, func(r *rig) {
		r.pause()
		r.send("in/a", listOf(count, element))
		var stored, cuts, noted uint64
		for ; cuts == 0 || r.route.Stats().Backlog > 0 && cuts < 30; cuts++ {
			r = r.cut(cuts)
			// Its reader keeps it full after a few elements, so the next cut comes between two writes.
			target := r.AddStream(stream.Options{Name: "small", MaxBytes: 256 << 10, Readers: []stream.Reader{{Name: "slow", Local: true}}})
			l := target.Shards()[0]
			target.Cursor("slow").Advance(0, l.Position(l.Bounds().Next))
			r.route.Start()
			settle()
			notes, _ := r.Storage().Control.Scan(statePrefix + "r/" + partsTitle)
			stored, noted = l.Bounds().Next, noted+uint64(len(notes))
		}
		left, err := r.Storage().Control.Scan(statePrefix)
		if stored != count || noted == 0 || len(left) > 0 || err != nil {
			t.Errorf("%d are stored after %d cuts that found %d notes, and %d entries are left (%v)", stored, cuts, noted, len(left), err)
		}
	})
}

func TestElementsAreAskedAboutInOrderAndJoined(t *testing.T) {
	join := &Join{Topics: []string{"in/a", "in/b"}, Names: []string{"a", "b"}, By: `headers["sluice-element"]`, Window: time.Minute, Incomplete: DeadLetter}
	bubble(t, stages(Stage{Split: "json"}, Stage{RPC: &RPC{Topic: "ask", Timeout: time.Second, Concurrency: 2}}, Stage{Join: join}), func(r *rig) {
		r.respond(func(request string) *router.Message { return &router.Message{Payload: []byte(request + "0")} })
		r.send("in/a", "[1,2,3]")
		r.send("in/b", "[4,5,6]")
		time.Sleep(time.Second)
		r.sent(`{"a":10,"b":40}`, `{"a":20,"b":50}`, `{"a":30,"b":60}`)
	})
}

func TestRemovingASplitMakesDeadLettersOfTheRestOfItsList(t *testing.T) {
	const count = 900
	bubble(t, Options{FromStream: "s", Stages: []Stage{{Split: "json"}}}, func(r *rig) {
		r.pause()
		r.send("in/a", listOf(count, fmt.Sprintf("%q", strings.Repeat("x", 1000))))
		r = r.cutOnceSent(1, 0)
		if left, err := Tidy(t.Context(), r.Storage(), nil); left["r"] != 1 || err != nil {
			t.Errorf("without the route: %v, %v", left, err)
		}
		o := r.route.options
		o.Stages, r.paused = nil, false
		r.reopen(o)
		if sent, dead := len(r.payloads(r.out)), len(r.payloads(r.dead)); dead == 0 || sent+dead != count {
			t.Errorf("%d were sent, and %d are dead letters", sent, dead)
		}
	})
}

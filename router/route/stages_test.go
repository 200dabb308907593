package route

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/subscription"
)

func TestAFailureIsADeadLetterAndTheRestGoOn(t *testing.T) {
	for name, o := range map[string]Options{"filters": {}, "stream": {FromStream: "s"}, "queue": {FromQueue: "q"}} {
		t.Run(name, func(t *testing.T) {
			o.Stages = []Stage{{Where: "json > 1"}, {Map: &Map{Payload: "json * 2"}}, {Where: "json < 10 ? true : nil"}}
			bubble(t, o, func(r *rig) {
				r.send("in/a", "1", "2", "oops", "9", "3")
				r.sent("4", "6")
				r.deadLettered("oops", "where", "the payload is not JSON", "9", "where 2", "the expression gave neither true nor false")
				want := Stats{Received: 5, Sent: 2, Dropped: 1, DeadLetters: 2, LastFailure: "where 2: the expression gave neither true nor false"}
				if got := r.route.Stats(); got != want {
					t.Errorf("got %+v", got)
				}
			})
		})
	}
}

func TestMapChangesOnlyItsOwnCopy(t *testing.T) {
	bubble(t, stages(Stage{Map: &Map{Key: "nil", Tags: `concat(tags, [7])`, Headers: `{a: nil, c: key}`}}), func(r *rig) {
		fresh := func() *router.Message {
			return &router.Message{
				Topic: "in/a", Key: []byte("k"), Tags: []string{"t"}, Headers: []router.Header{{Name: "a", Value: "1"}, {Name: "b"}}, NullHeaders: []int{1},
			}
		}
		m, want := fresh(), fresh()
		if err := r.Try(m); err != nil {
			t.Fatal(err)
		}
		want.Arrived, want.QoS = m.Arrived, m.QoS
		if !reflect.DeepEqual(m, want) {
			t.Errorf("the original became %+v", m)
		}
		want.Topic, want.Key, want.Tags, want.Payload = "out/in/a", nil, []string{"t", "7"}, []byte{}
		want.Headers, want.NullHeaders = []router.Header{{Name: "b"}, {Name: "c", Value: "k"}}, []int{0}
		if got := r.Stored(r.out); !reflect.DeepEqual(got, []router.Message{*want}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestMapCannotMakeWhatNoClientCouldSend(t *testing.T) {
	bubble(t, stages(Stage{Map: &Map{Headers: "json"}}), func(r *rig) {
		r.send("in/a", `{"Sluice-Id":1}`, `{"a":"\u0000"}`)
		r.deadLettered(`{"Sluice-Id":1}`, "map", "headers: names that start with sluice- are the gateway's own",
			`{"a":"\u0000"}`, "map", "headers: it is not text of at most 65535 bytes, with no NUL")
	})
}

func TestDuplicatesDoNotExtendTheWindow(t *testing.T) {
	bubble(t, stages(Stage{Deduplicate: &Deduplicate{By: "payload", Window: time.Minute}}), func(r *rig) {
		for range 3 {
			r.send("in/a", "x")
			time.Sleep(40 * time.Second)
		}
		r.sent("x", "x")
	})
}

func TestStateIsCappedAndWhatIsForgottenPasses(t *testing.T) {
	o := stages(Stage{Deduplicate: &Deduplicate{By: "payload", Window: time.Hour}})
	o.MaxStateBytes = 2 * entryOverhead
	bubble(t, o, func(r *rig) {
		r.send("in/a", "a", "b", "c", "c", "a")
		r.sent("a", "b", "c", "a")
		stored, _ := r.Storage().Control.Scan(statePrefix)
		if s := r.route.Stats(); s.Evicted != 2 || !s.StateFull || s.StateBytes != 2*entryOverhead || len(stored) != 2 {
			t.Errorf("%+v, with %d stored", s, len(stored))
		}
	})
}

func TestStateStopsGrowingAtItsShareOfMemory(t *testing.T) {
	o := stages(Stage{Deduplicate: &Deduplicate{By: "payload", Window: time.Hour}})
	o.MaxStateBytes = 64 << 20
	bubble(t, o, func(r *rig) {
		memory := r.Storage().Memory
		memory.Resize(1 << 20)
		for i := range 1000 {
			r.send("in/a", strconv.Itoa(i))
		}
		synctest.Wait()
		if s := r.route.Stats(); !s.StateFull || s.StateBytes > 300<<10 || memory.Used(budget.Routes) != s.StateBytes/2 {
			t.Errorf("%+v, with %d bytes counted", s, memory.Used(budget.Routes))
		}
		r.route.Close()
		if used := memory.Used(budget.Routes); used != 0 {
			t.Errorf("%d bytes outlast the Route", used)
		}
	})
}

func TestDeadbandReportsChangeDriftAndSilence(t *testing.T) {
	bubble(t, stages(Stage{Deadband: &Deadband{By: "topic", Value: "json", Change: 0.1, MaxSilence: time.Minute}}), func(r *rig) {
		r.send("in/a", "20.1", "20.14", "20.18", "20.2", "20.15", `"fault"`, `"fault"`, "20.2")
		r.send("in/b", "20.21")
		time.Sleep(59 * time.Second)
		r.send("in/a", "20.22")
		time.Sleep(time.Second)
		r.send("in/a", "20.23", "20.24")
		r.sent("20.1", "20.2", `"fault"`, "20.2", "20.21", "20.23")
	})
}

func TestIncompleteSetsFollowTheirRule(t *testing.T) {
	for _, rule := range []Rule{Send, Drop, DeadLetter} {
		bubble(t, stages(pairing(rule)), func(r *rig) {
			r.send("in/a", "1", "2", "2.0")
			time.Sleep(59 * time.Second)
			r.send("in/b", "2")
			r.sent(`{"a":2.0,"b":2}`)
			time.Sleep(time.Second)
			sent, deadLettered, dropped := []string{`{"a":2.0,"b":2}`}, []string(nil), uint64(1)
			switch rule {
			case Send:
				sent = append(sent, `{"a":1}`)
			case Drop:
				dropped++
			case DeadLetter:
				deadLettered = []string{`{"a":1}`, "join", "the set lacked b when the window ended"}
			}
			r.sent(sent...)
			r.deadLettered(deadLettered...)
			if s := r.route.Stats(); s.Dropped != dropped || s.OpenSets != 0 || s.StateBytes != 0 {
				t.Errorf("%s: %+v", rule, s)
			}
		})
	}
}

func TestAJoinOverItsCapEndsTheOldestSet(t *testing.T) {
	o := stages(pairing(DeadLetter))
	o.MaxStateBytes = 2 * entryOverhead
	bubble(t, o, func(r *rig) {
		r.send("in/a", "1", "2")
		r.send("in/b", "2")
		r.sent(`{"a":2,"b":2}`)
		r.deadLettered(`{"a":1}`, "join", "the set lacked b when max_state was reached")
	})
}

func TestASetThatTheCapEndsAndItsRuleDropsIsLost(t *testing.T) {
	o := stages(pairing(Drop))
	o.MaxStateBytes = 2 * entryOverhead
	bubble(t, o, func(r *rig) {
		r.send("in/a", "1", "2")
		time.Sleep(2 * stateFullFor) // the second set's window ends, which is no loss
		r.AwaitLosses("route " + r.route.options.Name + " lost no_room 1")
		if r.route.Stats().StateFull {
			t.Error("the state still counts as full")
		}
	})
}

func TestABacklogGivesWhatLiveTrafficWould(t *testing.T) {
	for _, o := range []Options{{FromStream: "s"}, {FromQueue: "q"}} {
		o.Stages = []Stage{pairing(Send)}
		bubble(t, o, func(r *rig) {
			r.route.Stop()
			r.send("in/a", "1", "2")
			r.send("in/b", "2")
			time.Sleep(2 * time.Minute)
			r.send("in/b", "1", "3")
			r.send("in/a", "3")
			time.Sleep(2 * time.Minute)
			r.route.Start()
			r.sent(`{"a":2,"b":2}`, `{"a":1}`, `{"a":3,"b":3}`, `{"b":1}`)
		})
	}
}

func TestRecordsOfOneMicrosecondKeepTheirOrderAcrossShards(t *testing.T) {
	bubble(t, Options{FromStream: "s"}, func(r *rig) {
		r.route.Stop() // so that every Shard has a backlog to merge
		var want []string
		for i := range 30 { // the clock stands still meanwhile
			want = append(want, fmt.Sprint(i))
			r.send("in/"+want[i], want[i])
		}
		for i, l := range r.Stream("s").Shards() {
			if l.Bounds().Next == 0 {
				r.t.Fatalf("Shard %d got no record", i)
			}
		}
		r.route.Start()
		r.sent(want...)
	})
}

func TestEnrichTakesThePresentRow(t *testing.T) {
	bubble(t, stages(Stage{Enrich: &Enrich{Table: "rows", By: `"rows/" + levels[1]`, Into: "row", Missing: DeadLetter}}), func(r *rig) {
		for _, row := range []string{`{"n":1}`, "text", ""} {
			r.Send("rows/a", row)
			r.Send("in/a", "{}")
			settle()
		}
		r.sent(`{"row":{"n":1}}`, `{"row":"text"}`)
		r.deadLettered("{}", "enrich", `the Table rows has no row "rows/a"`)
	})
}

type sink func(*subscription.Delivery)

func (s sink) Deliver(d *subscription.Delivery) { s(d) }
func (sink) Online() bool                       { return true }
func (sink) Persistent() bool                   { return false }

func (sink) Keep(_ *subscription.Delivery, label []byte) ([]byte, bool) { return label, false }

// respond answers each request, on a goroutine of its own, unless the function gives nil.
func (r *rig) respond(answer func(request string) *router.Message) {
	_, err := subscription.NewHub(nil).NewSubscriber("", sink(func(d *subscription.Delivery) {
		request, to, id := string(d.Message.Payload), d.Message.ReplyTo, slices.Clone(d.Message.Correlation)
		go func() {
			if m := answer(request); m != nil {
				m.Topic, m.Correlation = to, id
				_ = r.Try(m)
			}
		}()
	})).Subscribe(r.Handle(""), subscription.Options{Filter: "ask"})
	if err != nil {
		r.t.Fatal(err)
	}
}

func TestRPCRetriesThenGivesUp(t *testing.T) {
	bubble(t, stages(Stage{RPC: &RPC{Topic: "ask", Timeout: time.Second, Retries: 2, Concurrency: 1}}), func(r *rig) {
		var asked atomic.Int32
		r.respond(func(request string) *router.Message {
			switch n := asked.Add(1); {
			case request == "never" || request == "third" && n < 3:
				return nil
			case request == "fail":
				return &router.Message{Headers: []router.Header{{Name: errorHeader, Value: "no model"}}}
			}
			return &router.Message{Payload: []byte(strings.ToUpper(request))}
		})
		r.send("in/a", "third", "never", "fail", "ok")
		time.Sleep(time.Minute)
		r.sent("THIRD", "OK")
		r.deadLettered("never", "rpc", "no answer came on ask within 1s (requests sent: 3)", "fail", "rpc", `the responder failed: "no model"`)
		if asked.Load() != 8 {
			t.Errorf("%d requests", asked.Load())
		}
	})
}

func TestRPCKeepsOrderWithinItsConcurrency(t *testing.T) {
	bubble(t, stages(Stage{RPC: &RPC{Topic: "ask", Timeout: time.Minute, Concurrency: 3}}), func(r *rig) {
		var out, most atomic.Int32
		r.respond(func(request string) *router.Message {
			if n := out.Add(1); n >= 3 {
				most.Store(n)
			}
			time.Sleep(time.Duration('9'-request[0]) * time.Second)
			out.Add(-1)
			return &router.Message{Payload: []byte(request)}
		})
		var want []string
		for i := range 9 {
			want = append(want, fmt.Sprint(i))
		}
		r.send("in/a", want...)
		time.Sleep(time.Minute)
		r.sent(want...)
		if most.Load() != 3 {
			t.Errorf("%d at once", most.Load())
		}
	})
}

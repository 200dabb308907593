package route

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func TestTheAckCoversWhatARouteWritesAtOnce(t *testing.T) {
	bubble(t, stages(Stage{Where: "true"}), func(r *rig) {
		r.send("in/a", "1")
		r.cut(1).sent("1")
	})
}

// fill opens the Stream "full", and fills it until its reader catches up.
func (r *rig) fill() (makeRoom func()) {
	o := stream.Options{Name: "full", Filters: []string{"fill"}, MaxBytes: 4 << 20, Readers: []stream.Reader{{Name: "slow"}}}
	s := r.AddStream(o)
	for size := 64 << 10; size > 0; size /= 16 {
		for seed := 0; r.Try(&router.Message{Topic: "fill", Payload: []byte(accesstest.Noise(seed, size))}) == nil; seed++ {
		}
	}
	return func() {
		l := s.Shards()[0]
		s.Cursor("slow").Advance(0, l.Position(l.Bounds().Next))
	}
}

func TestAFullTargetRefusesThePublisherForEveryone(t *testing.T) {
	bubble(t, Options{ToStream: "full"}, func(r *rig) {
		r.fill()
		raw := r.AddStream(stream.Options{Name: "raw", Filters: []string{"in/#"}})
		err := r.Try(&router.Message{Topic: "in/a", Payload: make([]byte, 100)})
		if !errors.Is(err, wal.ErrFull) || len(r.Stored(raw)) > 0 || r.route.Stats().Sent > 0 {
			t.Errorf("%v, with %d stored; %+v", err, len(r.Stored(raw)), r.route.Stats())
		}
	})
}

func TestAWorkerWaitsForAFullTarget(t *testing.T) {
	bubble(t, Options{ToStream: "full", Stages: []Stage{{Deduplicate: &Deduplicate{By: "payload", Window: time.Hour}}}}, func(r *rig) {
		makeRoom := r.fill()
		r.send("in/a", strings.Repeat("x", 100))
		time.Sleep(5 * time.Second)
		if s := r.route.Stats(); !errors.Is(s.Err, wal.ErrFull) || s.Backlog != 1 {
			t.Fatalf("%+v", s)
		}
		r.reopen(r.route.options) // what it had seen and not stored must not count as seen
		makeRoom()
		time.Sleep(5 * time.Second)
		if s := r.route.Stats(); s.Err != nil || s.Backlog != 0 || s.Sent != 1 {
			t.Errorf("%+v", s)
		}
	})
}

func TestAFailedSyncLosesAndRepeatsNothing(t *testing.T) {
	bubble(t, stages(pairing(DeadLetter)), func(r *rig) {
		r.route.Stop()
		r.send("in/a", "1")
		r.send("in/b", "1")
		r.Disk.FailSyncs("/journal") // which takes the result, with the route's state
		r.route.Start()
		time.Sleep(3 * time.Second)
		if r.route.Stats().Err == nil {
			t.Error("the route reports no fault")
		}
		r.Disk.OnSync(nil)
		time.Sleep(20 * time.Second)
		r.sent(`{"a":1,"b":1}`)
	})
}

func TestPowerCutsInTheMiddleOfWindows(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"", "s"} {
		once := Stage{Deduplicate: &Deduplicate{By: "[topic, payload]", Window: time.Hour}}
		bubble(t, Options{FromStream: from, Stages: []Stage{once, pairing(DeadLetter)}}, func(r *rig) {
			var want []string
			for i := range 6 {
				part := fmt.Sprint(i)
				r.send("in/a", part)
				if i%2 == 0 {
					settle() // so that the cut finds the part in the join, and not only in the Shard
				}
				r = r.cut(uint64(i))
				r.send("in/b", part)
				r.send("in/a", part)
				want = append(want, fmt.Sprintf(`{"a":%d,"b":%[1]d}`, i))
			}
			time.Sleep(2 * time.Minute)
			r.sent(want...)
			r.deadLettered()
		})
	}
}

func TestRemovingAJoinBuriesWhatItHeld(t *testing.T) {
	bubble(t, Options{FromStream: "s", Stages: []Stage{pairing(Drop)}}, func(r *rig) {
		r.send("in/a", "1")
		settle()
		if left, err := Tidy(t.Context(), r.Storage(), nil); left["r"] != 1 || err != nil {
			t.Errorf("without the route: %v, %v", left, err)
		}
		o := r.route.options
		o.Stages = nil
		for range 2 {
			r.reopen(o)
			r.deadLettered("1", "join", errOrphan.Error())
		}
	})
}

func TestAMessageThatComesBackThroughAQueueIsADeadLetter(t *testing.T) {
	bubble(t, Options{FromQueue: "q", To: "in/again"}, func(r *rig) {
		r.send("in/a", "1")
		r.deadLettered("1", "from", "it has been through this route already; remove the binding that brings it back")
	})
}

func TestACycleWithinAPublishIsRefused(t *testing.T) {
	bubble(t, Options{To: "in/again"}, func(r *rig) {
		if err := r.Try(&router.Message{Topic: "in/a"}); err == nil {
			t.Error("it was accepted")
		}
	})
}

func TestStateBytesAreVersion1(t *testing.T) {
	s := set{"7", []part{{"a", router.Message{Topic: "t", Payload: []byte("1")}}}}
	for got, want := range map[string]string{
		string((&entry{since: 258, value: s.encode()}).encode()): "\x01\x02\x01\x00\x00\x00\x00\x00\x00" + "\x017\x01a\x07\x00\x00\x01\x01t\x001",
		string(encodePlace(wal.Position{Epoch: 2, Offset: 3})):   "\x01\x02\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00",
		digest("abc"): "ungWv48Bz-pBQUDeXa4i",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A refuser refuses every publish that reaches it.
type refuser struct{}

func (refuser) Stage(*router.Publish, *router.Message, []*router.Binding) error { return wal.ErrFull }
func (refuser) Deliver(*router.Message, []*router.Binding)                      {}

func TestARefusedPublishIsNotCounted(t *testing.T) {
	o := Options{Stages: []Stage{{Where: "json.n > 0"}, {Map: &Map{Key: "topic"}}, {Where: "json.n > 1"}}}
	bubble(t, o, func(r *rig) {
		payloads := []string{`{"n":0}`, `{"n":1}`, `{"n":2}`, "no JSON"}
		b, err := r.Router().Bind(refuser{}, "in/#", nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, payload := range payloads {
			if err := r.Try(&router.Message{Topic: "in/a", Payload: []byte(payload)}); !errors.Is(err, wal.ErrFull) {
				t.Fatalf("%s: %v", payload, err)
			}
		}
		if got := r.route.Stats(); got != (Stats{}) {
			t.Errorf("after refusals only: %+v", got)
		}
		b.Remove()
		r.send("in/a", payloads...)
		if got := r.route.Stats(); got.Received != 4 || got.Dropped != 2 || got.Sent != 1 || got.DeadLetters != 1 || got.LastFailure == "" {
			t.Errorf("after the repeats: %+v", got)
		}
	})
}

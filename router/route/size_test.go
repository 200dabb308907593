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

// small opens a Stream that takes about 250 KB at once.
func (r *rig) small(filters ...string) *stream.Stream {
	return r.AddStream(stream.Options{Name: "small", Filters: filters, MaxBytes: 512 << 10})
}

func (r *rig) finished(sent, dead uint64) {
	r.t.Helper()
	time.Sleep(time.Minute)
	if s := r.route.Stats(); s.Err != nil || s.Backlog != 0 || s.Sent != sent || s.DeadLetters != dead {
		r.t.Fatalf("%+v", s)
	}
}

func TestAResultThatCanNeverFitDoesNotBlockTheRest(t *testing.T) {
	for _, o := range []Options{{FromStream: "s", ToStream: "small"}, {FromQueue: "q", ToStream: "small"}} {
		bubble(t, o, func(r *rig) {
			small := r.small()
			r.route.Stop()
			r.send("in/a", "1", strings.Repeat("x", 600<<10), "2")
			r.route.Start()
			r.finished(2, 1)
			if got, dead := r.payloads(small), r.Stored(r.dead); fmt.Sprint(got) != "[1 2]" || len(dead) != 1 || len(dead[0].Payload) != 600<<10 {
				t.Errorf("sent %.9q, with %d dead letters", got, len(dead))
			}
		})
	}
}

func TestARequestThatCanNeverFitDoesNotBlockTheRest(t *testing.T) {
	bubble(t, stages(Stage{RPC: &RPC{Topic: "ask", Timeout: time.Second, Concurrency: 2}}), func(r *rig) {
		r.small("ask")
		r.respond(func(string) *router.Message { return &router.Message{Payload: []byte("ok")} })
		r.send("in/a", strings.Repeat("x", 600<<10), "1")
		r.finished(1, 1)
	})
}

func TestAnswersThatFitOnlyApartAreAllSent(t *testing.T) {
	bubble(t, Options{ToStream: "small", Stages: []Stage{{RPC: &RPC{Topic: "ask", Timeout: time.Second, Concurrency: 8}}}}, func(r *rig) {
		r.small()
		r.respond(func(string) *router.Message { return &router.Message{Payload: make([]byte, 100<<10)} })
		r.route.Stop()
		r.send("in/a", strings.Fields("1 2 3 4 5 6 7 8")...)
		r.route.Start()
		r.finished(8, 0)
	})
}

// In a backlog, one late message ends every window that is open.
func TestWindowsThatEndTogetherAreStoredAFewAtATime(t *testing.T) {
	const sets, rowBytes = 20, 40 << 10
	bubble(t, stages(pairing(Send), Stage{Enrich: &Enrich{Table: "rows", By: `"rows/x"`, Into: "row"}}), func(r *rig) {
		r.route.Stop()
		r.send("rows/x", strings.Repeat("x", rowBytes))
		for i := range sets {
			r.send("in/a", fmt.Sprint(i))
		}
		time.Sleep(2 * time.Minute)
		r.send("in/a", "99")

		// The disk fails part of the way, and then the power.
		out := r.out.Shards()[0]
		r.Disk.OnSync(func(string) error {
			if out.Bounds().Next > 0 {
				return errors.New("EIO")
			}
			return nil
		})
		r.route.Start()
		settle()
		if n := out.Bounds().Next; n == 0 || n*rowBytes > commitBytes+rowBytes {
			t.Errorf("the first write had %d results", n)
		}
		r = r.cut(1)
		time.Sleep(2 * time.Minute)
		if n := len(r.payloads(r.out)); n != sets+1 {
			t.Errorf("%d results", n)
		}
	})
}

func TestAnswersThatFitOnlyApartAreStoredOnceThroughPowerCuts(t *testing.T) {
	const answerBytes = 100 << 10
	o := Options{FromStream: "s", ToStream: "small", Stages: []Stage{{RPC: &RPC{Topic: "ask", Timeout: time.Second, Concurrency: 8}}}}
	bubble(t, o, func(r *rig) {
		r.route.Stop()
		var batch []*router.Message
		for _, payload := range strings.Fields("1 1 2 1 3 4 5 6") { // alike even in their arrival
			batch = append(batch, &router.Message{Topic: "in/a", Payload: []byte(payload)})
		}
		if err := r.Try(batch...); err != nil {
			t.Fatal(err)
		}
		var got []string
		for cuts := uint64(0); len(got) < len(batch); cuts++ {
			r.route.Stop()
			// Its reader keeps it full after a few answers, so the cut comes between two writes.
			target := r.AddStream(stream.Options{Name: "small", MaxBytes: 512 << 10, Readers: []stream.Reader{{Name: "slow", Local: true}}})
			r.respond(func(request string) *router.Message {
				return &router.Message{Payload: []byte(accesstest.Padded(request, answerBytes))}
			})
			l := target.Shards()[0]
			next := l.Bounds().Next
			target.Cursor("slow").Advance(0, l.Position(next))
			r.route.Start()
			settle()
			for page := (wal.Page{}); next < l.Bounds().Next; next = page.Next {
				if err := l.Read(next, &page); err != nil {
					t.Fatal(err)
				}
				for _, record := range page.Records {
					got = append(got, string(record.Data[len(record.Data)-answerBytes]))
				}
			}
			if cuts == 0 && len(got) == len(batch) || cuts > 8 {
				t.Fatalf("after %d cuts it has %v", cuts, got)
			}
			r = r.cut(cuts)
		}
		if fmt.Sprint(got) != "[1 1 2 1 3 4 5 6]" {
			t.Errorf("the results are %v", got)
		}
		if left, err := r.Storage().Control.Scan(statePrefix); len(left) > 0 || err != nil {
			t.Errorf("the state has %q (%v)", left, err)
		}
	})
}

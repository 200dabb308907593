package uplink

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/kafka"
)

// publishKinds stores a Message under factory/KIND for each letter, with the keys of several partitions.
func (r *rig) publishKinds(kinds string, padding int) {
	r.t.Helper()
	for part := range slices.Chunk([]byte(kinds), 200) {
		var batch []*router.Message
		for _, kind := range part {
			batch = append(batch, &router.Message{
				Topic: "factory/" + string(kind), Key: []byte(strconv.Itoa(r.published % devices)), Payload: noise(padding),
			})
			r.published++
		}
		must(r.t, r.Try(batch...))
	}
}

func (r *rig) filter(kinds string) *rig {
	r.filters = nil
	for _, kind := range kinds {
		r.filters = append(r.filters, "factory/"+string(kind))
	}
	return r
}

func (r *rig) holes() (holes []audit.Offsets) {
	r.t.Helper()
	r.auditWith(audit.Options{EachHole: func(h audit.Hole) { holes = append(holes, h.Offsets) }})
	return holes
}

func (r *rig) mendHoles(holes []audit.Offsets) Mended {
	r.t.Helper()
	r.start().drain()
	mended, err := r.uplink.Mend(r.t.Context(), Mending{Gateway: r.options.Gateway, Stream: "telemetry", Holes: holes})
	must(r.t, err)
	return mended
}

// The model knows which offsets were to be sent. Filters change only while no record's fate is open.
func TestAuditOfAFilteredForwardAgreesWithAModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBothModes(t, func(_ *testing.T, r *rig) { r.followModel(rand.New(rand.NewPCG(seed, 19))) })
		})
	}
}

func (r *rig) followModel(random *rand.Rand) {
	var wanted []uint64
	publish := func() {
		var kinds string
		for range 1 + random.IntN(8) {
			kinds += strings.Repeat([]string{"a", "b", "c", "ac", "cbc"}[random.IntN(5)], 1+random.IntN([]int{1, 3, 400}[random.IntN(3)]))
		}
		for i, kind := range kinds {
			if stream.Takes(r.filters, "factory/"+string(kind)) {
				wanted = append(wanted, uint64(r.published+i))
			}
		}
		r.publishKinds(kinds, 0)
	}
	r.filter("a").start()
	for range 10 {
		publish()
		switch random.IntN(6) {
		case 0:
			r.cutPower(random.Uint64())
			r.start()
		case 1:
			r.drain()
			r.cutPower(random.Uint64())
			r.start()
		case 2:
			r.link.Cut()
			publish()
			r.stop()
			r.start()
			publish()
			r.link.Restore()
		case 3:
			r.drain()
			r.stop()
			r.filter([]string{"a", "ab", "b", "", "x"}[random.IntN(5)]).start()
		}
	}
	r.drain()
	stored, sent := uint64(r.published), uint64(len(wanted))
	check := func(missing uint64) {
		r.t.Helper()
		r.uplink.Close()
		for _, report := range []*audit.Report{r.auditWith(audit.Options{}), r.auditGateway(), r.auditWith(audit.Options{Since: time.Now().Add(-48 * time.Hour)})} {
			got := report.Total
			r.wantCounts(report, audit.Counts{
				Stored: stored, Arrived: sent - missing, LeftOut: stored - sent, Unexplained: missing, Duplicates: got.Duplicates, Resent: got.Resent,
			})
		}
	}
	check(0)

	// Some go alone, and some with their neighbours.
	gone := []uint64{wanted[0], wanted[len(wanted)-1]}
	for range 12 {
		first := random.IntN(len(wanted))
		gone = append(gone, wanted[first:min(first+1+random.IntN(2)*random.IntN(9), len(wanted))]...)
	}
	gone = slices.Compact(slices.Sorted(slices.Values(gone)))
	r.remove(gone...)
	r.Compact()
	check(uint64(len(gone)))
	holes := r.holes()
	for _, offset := range gone {
		if !slices.ContainsFunc(holes, func(h audit.Offsets) bool { return h.First <= offset && offset < h.Next }) {
			r.t.Fatalf("offset %d is in none of the holes %v", offset, holes)
		}
	}
}

func TestMissingRecordIsToldFromThoseLeftOutAndIsMended(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().publishKinds(strings.Repeat("cca", 30)+"ccc", 0)
		if s := r.drain().Forwards[0]; s.Sent != 30 || s.LeftOut != 63 {
			t.Errorf("the status is %+v", s)
		}
		if !r.wantAudit(audit.Counts{Stored: 93, Arrived: 30, LeftOut: 63}).OK() {
			t.Error("what is left out is taken for a loss")
		}

		r.remove(2, 41, 89)
		r.wantAudit(audit.Counts{Stored: 93, Arrived: 27, LeftOut: 63, Unexplained: 3})
		if holes := r.holes(); len(holes) != 3 || holes[1].First != 41 || holes[1].Next != 42 {
			t.Fatalf("the holes are %+v", holes)
		}

		r.remove(44, 47)
		r.wantAudit(audit.Counts{Stored: 93, Arrived: 25, LeftOut: 63, Unexplained: 5})
		r.start().drain()
		if again, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry", From: 43, To: new(uint64(44))}); err != nil || again[0].Replayed != (Replayed{Sent: 1, LeftOut: 1}) {
			t.Fatalf("a resend gave %+v, %v", again, err)
		}
		r.wantAudit(audit.Counts{Stored: 93, Arrived: 26, LeftOut: 63, Unexplained: 4, Resent: 1})
		if mended := r.mendHoles(r.holes()); mended.Sent != 4 || mended.Unreadable != 0 {
			t.Errorf("a mend gave %+v", mended)
		}
		r.wantAudit(audit.Counts{Stored: 93, Arrived: 30, LeftOut: 63, Resent: 5})
	})
}

func TestResendUnderOtherFiltersHidesNoMissingRecord(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().publishKinds(strings.Repeat("bca", 10), 0)
		r.drain()
		r.remove(11, 14, 17)
		r.stop()
		r.filter("b").start().drain()
		_, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry"})
		must(t, err)
		r.wantAudit(audit.Counts{Stored: 30, Arrived: 17, LeftOut: 10, Unexplained: 3, Resent: 10})
		holes := r.holes()
		r.stop()
		r.filter("ab").mendHoles(holes)
		r.wantAudit(audit.Counts{Stored: 30, Arrived: 20, LeftOut: 10, Resent: 13})
	})
}

func TestRecordsPassedUnderTwoListsOfFiltersHideNoMissingRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.filter("a").open().publishKinds("acc", 0)
	r.start().drain()
	r.uplink.Close()
	r.publishKinds("aca", 0)
	r.stop()
	// As after a power cut that has taken the Cursor, but not the report.
	r.open()
	for _, prefix := range []string{"cursor/", "reported/", "left-out/"} {
		for key := range r.Storage().State.Scan(prefix) {
			r.Storage().State.Put(prefix+key, nil)
		}
	}
	r.stop()
	r.filter("ab").start().drain()
	r.remove(3)
	r.wantAudit(audit.Counts{Stored: 6, Arrived: 2, LeftOut: 3, Unexplained: 1, Duplicates: 1})
}

func TestCommittedCursorsDoNotReplaceALaterTally(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), true)
	r.filter("a").start().publishKinds("cac", 0)
	r.drain()
	r.uplink.Close()
	r.link.Cut()
	r.start().publishKinds("cccc", 0)
	r.await("the backlog to be passed", func(s Status) bool { return s.Forwards[0].Backlog == 0 })
	r.stop()
	fault := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "sluice.state", Err: kerr.TopicAuthorizationFailed, Count: -1})
	r.link.Restore()
	r.filter("b").start().awaitDown("exactly_once needs the state topic")
	r.stop()
	fault.Remove()
	r.start().drain()
	r.wantAudit(audit.Counts{Stored: 7, Arrived: 1, LeftOut: 6})
}

func TestRecordsTellWhatEarlierFiltersLeftOutToANewStateTopic(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().publishKinds(strings.Repeat("acc", 10)+"a", 0)
		r.drain()
		r.stop()
		r.filter("ab").start().drain()
		r.stop()
		must(t, r.DeleteTopic("sluice.state"))
		r.start().publishKinds("cac", 0)
		r.drain()
		r.wantAudit(audit.Counts{Stored: 34, Arrived: 12, LeftOut: 22})
	})
}

func TestWhatIsLeftOutHoldsNoRoomInAnOutageAndIsAccountedForAfterPowerCuts(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.link.Cut()
		r.filter("a")
		for seed := range uint64(3) {
			r.start().publishKinds(strings.Repeat("c", 100), 0)
			r.await("the backlog to be passed", func(s Status) bool { return s.Forwards[0].Backlog == 0 })
			must(t, r.Storage().State.Save())
			r.Stream("telemetry").TrimSent()
			r.cutPower(seed)
		}
		r.link.Restore()
		r.open()
		r.wantCounts(r.auditGateway(), audit.Counts{Stored: 300, LeftOut: 300})
		r.stop()
		r.options.Name, r.options.RenamedFrom = "renamed", "cloud"
		r.filter("").start().publishKinds("c", 0)
		r.drain()
		r.wantAudit(audit.Counts{Stored: 301, Arrived: 1, LeftOut: 300})
		if kept := r.Storage().State.Scan("left-out/"); len(kept) > 0 {
			t.Errorf("the state file keeps %q", kept)
		}
	})
}

func TestGapsOfAFilteredForwardCountOnlyWhatItWouldHaveSent(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.streams[0].MaxBytes, r.streams[0].DropOldest = 4<<20, true
		r.link.Cut()
		r.filter("a").start().publishKinds(strings.Repeat("acc", 400), 5000)
		r.link.Restore()
		sent := r.drain().Forwards[0].Sent
		report := r.wantAudit(audit.Counts{Stored: 1200, Arrived: sent, LeftOut: 800, InGaps: 400 - sent})
		if sent == 400 || len(report.Missing) != 1 || report.Missing[0].Count != 400-sent || report.Accounts[0].Gaps[0].First != 0 {
			t.Errorf("with %d sent, the audit gives %+v", sent, report)
		}
	})
}

func TestRecordsSetAsideOrDownlinkedAmongThoseLeftOutAreAccountedFor(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		must(t, r.CreateTopic("telemetry", 3, map[string]string{"max.message.bytes": "10000"}))
		r.filter("a").open()
		for range 3 {
			r.publishKinds("cacc", 0)
			r.publishKinds("a", 20_000)
			r.publishKinds("c", 0)
			must(t, r.Try(&router.Message{Topic: "factory/a", Headers: []router.Header{{Name: record.DownlinkHeader, Value: "cloud/c/0/0"}}}))
		}
		r.start().drain()
		r.wantAudit(audit.Counts{Stored: 21, Arrived: 3, LeftOut: 12, InGaps: 6, Downlinked: 3})
		r.configure("telemetry", "max.message.bytes", "100000")
		r.start().drain()
		_, err := r.uplink.RetryAsides(t.Context(), "telemetry")
		must(t, err)
		r.remove(8)
		r.wantAudit(audit.Counts{Stored: 21, Arrived: 5, LeftOut: 12, InGaps: 3, Downlinked: 3, Unexplained: 1, Resent: 3})
	})
}

func TestRecordsThatAgedOutAreToldFromThoseLeftOut(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		r.filter("a").start().publishKinds(strings.Repeat("acc", 50), 0)
		r.drain()
		r.rewrite(func(records []*kgo.Record) []*kgo.Record {
			return slices.DeleteFunc(records, func(got *kgo.Record) bool {
				id, _ := forward.ParseID(kafka.Header(got, record.IDHeader))
				return id.Offset < 60
			})
		})
		r.configure("telemetry", "cleanup.policy", "compact")
		r.wantAudit(audit.Counts{Stored: 150, Arrived: 30, LeftOut: 100, AgedOut: 20})
	})
}

func TestResendToANewClusterAccountsForWhatWasLeftOut(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().publishKinds(strings.Repeat("acc", 10), 0)
		r.drain()
		r.stop()
		r.start().publishKinds(strings.Repeat("acc", 10), 0)
		r.drain()
		r.stop()
		r.cloud = newCloud(t)
		r.options.Cluster.Brokers = []string{r.link.Addr()}
		r.start().publishKinds("cac", 0)
		r.drain()
		_, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry"})
		must(t, err)
		r.uplink.Close()
		if got := r.auditWith(audit.Options{}).Total; got.Arrived != 21 || got.Stored != got.Arrived+got.LeftOut {
			t.Errorf("the audit gives %+v", got)
		}
	})
}

func TestOnlyARecordAfterSomeThatWereLeftOutHasTheHeader(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	r.filter("a").start().publishKinds("aaccaa", 0)
	r.drain()
	for _, got := range r.read("telemetry") {
		id, _ := forward.ParseID(kafka.Header(got, record.IDHeader))
		if (len(got.Headers) == 4) != (id.Offset == 4) {
			t.Errorf("offset %d has the headers %q", id.Offset, got.Headers)
		}
	}
}

func TestRecordsThatAreLeftOutCostNoBytes(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().drain()
		for range 100 {
			r.publishKinds(strings.Repeat("c", 100), 100)
			r.drain()
		}
		// Reports double their interval, so even an hour would make few.
		if sent := r.drain().SentBytes; sent > 40_000 {
			t.Errorf("a megabyte that was left out cost %d bytes", sent)
		}
		r.wantAudit(audit.Counts{Stored: 10_000, LeftOut: 10_000})
	})
}

func TestPausedForwardPassesWhatItLeavesOutAndKeepsTheRest(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		r.filter("a").start().publishKinds("a", 0)
		r.drain()
		fault := r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "telemetry", Err: kerr.TopicAuthorizationFailed, Count: -1})
		r.publishKinds(strings.Repeat("c", 50)+"acc", 0)
		r.await("the pause", func(s Status) bool { return s.Forwards[0].Paused != "" && s.Forwards[0].Backlog == 3 })
		fault.Remove()
		r.drain()
		r.wantAudit(audit.Counts{Stored: 54, Arrived: 2, LeftOut: 52})
	})
}

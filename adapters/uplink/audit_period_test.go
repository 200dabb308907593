package uplink

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
)

// withClock gives the gateway a wall clock that the returned function sets.
func (r *rig) withClock() (set func(time.Time)) {
	var offset atomic.Int64
	r.gateway.Wall = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	return func(t time.Time) { offset.Store(int64(time.Until(t))) }
}

// india's days begin in the middle of an hour of UTC.
var india = time.FixedZone("IST", 330*60)

// daysAgo is a time of day in india.
func daysAgo(days int, timeOfDay time.Duration) time.Time {
	year, month, day := started.In(india).Date()
	return time.Date(year, month, day-days, 0, 0, 0, 0, india).Add(timeOfDay)
}

// started keeps a test's days the same if it runs over midnight.
var started = time.Now()

func (r *rig) wantDays(since, until time.Time, verdict audit.Verdict, want ...string) {
	r.t.Helper()
	ago := func(date string) any {
		day, err := time.ParseInLocation(time.DateOnly, date, india)
		if err != nil {
			return "?"
		}
		return int(daysAgo(0, 0).Sub(day) / (24 * time.Hour))
	}
	r.fromBothSides(audit.Options{Since: since, Until: until, Zone: india}, func(report *audit.Report) {
		r.t.Helper()
		var got []string
		var stored uint64
		for _, d := range report.Period.Days {
			stored += d.Stored
			got = append(got, fmt.Sprintf("%v-%v %s: stored %d arrived %d aged %d unexplained %d %v",
				ago(d.Day), ago(d.LastDay), d.Verdict, d.Stored, d.Arrived, d.AgedOut, d.Unexplained, d.Missing))
		}
		if diff := cmp.Diff(want, got); diff != "" || report.Verdict != verdict || stored != report.Total.Stored {
			r.t.Fatalf("%s\n%+v", diff, report)
		}
	})
}

// runAt starts the gateway at a time, lets it work, and stops it.
func (r *rig) runAt(setClock func(time.Time), at time.Time, work func()) {
	setClock(at)
	r.start()
	work()
	r.stop()
}

func TestPeriodPutsEachRecordAndLossUnderItsDay(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		setClock := r.withClock()
		r.runAt(setClock, daysAgo(4, 23*time.Hour+45*time.Minute), func() { r.publish(10, 0); r.drain() })
		r.runAt(setClock, daysAgo(3, time.Minute), func() {
			r.publish(20, 0)
			r.drain()
			r.lose("stream telemetry", loss.Lost, loss.NoRoom, 5)
			r.lose("stream telemetry", loss.Refused, loss.NoRoom, 6)
		})
		r.runAt(setClock, daysAgo(2, time.Hour), func() { r.publish(30, 0); r.drain() })
		r.runAt(setClock, daysAgo(1, time.Hour), func() {
			r.publish(40, 0)
			r.drain()
			r.lose("storage", loss.Refused, loss.DiskFault, 1)
		})
		setClock(time.Now())
		r.start().drain()
		r.remove(9) // its neighbours in Kafka are of different days

		first, second := "4-4 failed: stored 10 arrived 9 aged 0 unexplained 1 []", "3-3 lost: stored 20 arrived 20 aged 0 unexplained 0 [{lost no_room false 5} {refused no_room false 6}]"
		third := "2-2 ok: stored 30 arrived 30 aged 0 unexplained 0 []"
		r.wantDays(time.Time{}, daysAgo(1, 0), audit.Failed, first, second, third)
		r.wantDays(daysAgo(3, 0), daysAgo(1, 0), audit.Lost, second, third)
		r.wantDays(daysAgo(2, 0), daysAgo(1, 0), audit.Complete, third)
		r.wantDays(daysAgo(2, 0), time.Time{}, audit.Refused, "1-1 refused: stored 0 arrived 0 aged 0 unexplained 0 [{refused disk_fault false 1}]",
			third, "1-1 unvouched: stored 40 arrived 40 aged 0 unexplained 0 []")
	})
}

func TestPeriodDatesRecordsThatHaveAgedOutOfKafka(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	must(t, r.CreateTopic("telemetry", 1, map[string]string{"retention.bytes": "1000000"}))
	setClock := r.withClock()
	r.runAt(setClock, daysAgo(3, time.Hour), func() { r.publish(10, 0); r.drain() })
	r.runAt(setClock, daysAgo(2, time.Hour), func() { r.publish(20, 0); r.drain() })
	setClock(time.Now())
	r.start().drain()
	must(t, r.DeleteRecords("telemetry", 0, 25))
	r.wantDays(daysAgo(5, 0), time.Time{}, audit.Complete,
		"3-3 ok: stored 10 arrived 0 aged 10 unexplained 0 []", "2-2 ok: stored 20 arrived 5 aged 15 unexplained 0 []")
}

func TestPeriodDatesRecordsThatWereDroppedInAnOutage(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig) {
		r.streams[0].MaxBytes, r.streams[0].DropOldest = 2<<20, true
		setClock := r.withClock()
		r.link.Cut()
		for day := 3; day > 0; day-- {
			r.runAt(setClock, daysAgo(day, time.Hour), func() {
				for range 30 {
					r.publish(10, 10<<10)
				}
			})
		}
		r.link.Restore()
		setClock(time.Now())
		r.start().drain()
		kept := 900 - r.Stream("telemetry").Shards()[0].Bounds().First
		gone := "lost: stored 300 arrived 0 aged 0 unexplained 0 [{lost no_room true 300}]"
		r.wantDays(daysAgo(3, 0), time.Time{}, audit.Lost, "3-3 "+gone, "2-2 "+gone,
			fmt.Sprintf("1-1 lost: stored 300 arrived %d aged 0 unexplained 0 [{lost no_room true %d}]", kept, 300-kept))
		r.wantDays(time.Time{}, daysAgo(3, 0), audit.Complete)
		r.wantDays(daysAgo(0, 0), time.Time{}, audit.Complete)
	})
}

func TestPeriodGivesARangeOfDaysWhereTheGatewayNeverSaid(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	setClock := r.withClock()
	r.runAt(setClock, daysAgo(3, time.Hour), func() { r.publish(10, 0); r.drain() })
	r.runAt(setClock, daysAgo(1, time.Hour), func() { r.publish(10, 0); r.drain() })
	setClock(time.Now())
	r.start().drain()
	r.remove(9)
	r.editState(func(got *kgo.Record) bool { return !strings.Contains(string(got.Key), "/arrivals/") })
	r.wantDays(daysAgo(1, 0), time.Time{}, audit.Failed,
		"3-1 failed: stored 1 arrived 0 aged 0 unexplained 1 []", "1-1 unvouched: stored 10 arrived 10 aged 0 unexplained 0 []")
}

func TestArrivalsDivideOneRunAtEachHalfHour(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	setClock := r.withClock()
	r.open()
	// Only the steady time orders a Shard, so it has to pass for real.
	midnight := daysAgo(1, 0)
	setClock(midnight.Add(-200 * time.Millisecond))
	for r.publish(1, 0); r.gateway.Wall().Before(midnight); {
		r.publish(1, 0)
	}
	r.publish(3, 0)
	var want []state.Slot
	for offset, m := range r.Stored(r.Stream("telemetry")) {
		at := time.UnixMicro(m.Arrived).UnixMilli()
		if n := len(want); n == 0 || want[n-1].To < midnight.UnixMilli() && at >= midnight.UnixMilli() {
			want = append(want, state.Slot{First: uint64(offset), From: at})
		}
		want[len(want)-1].Next, want[len(want)-1].To = uint64(offset)+1, at
	}
	if diff := cmp.Diff(want, Holdings(t.Context(), r.Storage(), r.options, true).Shards[0].Arrivals[0].Slots); diff != "" {
		t.Error(diff)
	}
}

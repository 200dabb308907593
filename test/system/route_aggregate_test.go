//go:build system

package system

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func aggregating(minute string) string {
	return fmt.Sprintf(`
[streams.batches]
filters = ["logger/#"]
[streams.elements]
[streams.minutes]
[streams.moments]

[routes.elements]
from = ["logger/#"]
to_stream = "elements"
stage = [{ split = "json.readings" }]

[routes.minutes]
from = ["logger/#"]
to_stream = "minutes"
[[routes.minutes.stage]]
split = "json.readings"
[[routes.minutes.stage]]
aggregate = { value = "json.value", window = %q }

[routes.moments]
from_stream = "batches"
to_stream = "moments"
stage = [{ split = "json.readings" }, { aggregate = { value = "json.value", window = "200ms" } }]
`, minute)
}

type aggregateReading struct{ Value *float64 }

type aggregateResult struct {
	Count, Bad           int
	Min, Max, Mean, Last float64
	Start                int64 `json:"start_ms"`
	End                  int64 `json:"end_ms"`
	Partial              bool
}

func TestPowerCutsLeaveEachReadingInOneAggregate(t *testing.T) {
	t.Parallel()
	volume, rng := newDisk(t, 512<<20), seeded(t)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: aggregating("1m")})
	var acked atomic.Int64
	for range scaled(4, 30) {
		topics, payloads := make([]string, 300), make([]string, 300)
		for i := range payloads {
			readings := make([]string, 1+rng.IntN(20))
			for j := range readings {
				readings[j] = fmt.Sprintf(`{"value":%v}`, float64(rng.IntN(8000))/8) // whose sums are exact
				if rng.IntN(10) == 0 {
					readings[j] = `{"value":null}`
				}
			}
			topics[i], payloads[i] = fmt.Sprint("logger/", rng.IntN(30)), `{"readings":[`+strings.Join(readings, ",")+"]}"
		}
		client, err := accessLogin{id: "logger"}.try(t, daemon)
		must(t, err)
		goal, done := acked.Load()+50+rng.Int64N(150), make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer close(done)
			for i, payload := range payloads {
				if _, err := client.Publish(ctx, &paho.Publish{Topic: topics[i], QoS: 1, Payload: []byte(payload)}); err != nil {
					return
				}
				acked.Add(1)
			}
		}()
		awaitStatus(t, daemon, "acks", func(sluice.Status) bool { return acked.Load() >= goal })
		cutPower(t, volume, daemon)
		cancel()
		<-done
		must(t, daemon.Start())
	}

	// Another window lets out the minute that is still open.
	awaitStatus(t, daemon, "the routes", sluice.Status.Routed)
	must(t, daemon.Stop())
	must(t, daemon.Configure(aggregating("1ms")))
	must(t, daemon.Start())
	valuesSend(t, daemon, "logger/end", `{"readings":[]}`) // which shows that the routes have taken up their state
	awaitStatus(t, daemon, "the end of every window", func(s sluice.Status) bool {
		return s.Routed() && s.Routes[1].OpenSets+s.Routes[2].OpenSets == 0
	})
	must(t, daemon.Stop())

	readings, batches := map[string][]aggregateReading{}, 0
	var elements, split []string
	must(t, daemon.Export("batches", func(record sluice.Record) {
		var batch struct{ Readings []json.RawMessage }
		must(t, json.Unmarshal(record.Bytes(), &batch))
		for _, text := range batch.Readings {
			var r aggregateReading
			must(t, json.Unmarshal(text, &r))
			readings[record.Topic], elements = append(readings[record.Topic], r), append(elements, string(text))
		}
		batches++
	}))
	must(t, daemon.Export("elements", func(record sluice.Record) { split = append(split, record.Payload) }))
	if int64(batches) < acked.Load() || !slices.Equal(split, elements) {
		t.Errorf("%d batches of %d, and %d elements of %d", batches, acked.Load(), len(split), len(elements))
	}
	for stream, window := range map[string]int64{"minutes": 60_000, "moments": 200} {
		checkAggregates(t, daemon, stream, window, readings)
	}
}

// checkAggregates wants each Topic's results to take its readings in turn, with none left over.
func checkAggregates(t *testing.T, daemon *sluice.Daemon, stream string, window int64, readings map[string][]aggregateReading) {
	t.Helper()
	taken, last := map[string]int{}, map[string]aggregateResult{}
	must(t, daemon.Export(stream, func(record sluice.Record) {
		var got aggregateResult
		must(t, json.Unmarshal(record.Bytes(), &got))
		left, before := readings[record.Topic][taken[record.Topic]:], last[record.Topic]
		start := got.Start / window * window
		want := aggregateResult{Start: start, End: start + window, Partial: got.Partial && stream == "minutes"}
		for _, r := range left[:min(got.Count+got.Bad, len(left))] {
			if r.Value == nil {
				want.Bad++
				continue
			} else if want.Count == 0 {
				want.Min = *r.Value
			}
			want.Count, want.Mean, want.Last = want.Count+1, want.Mean+*r.Value, *r.Value
			want.Min, want.Max = min(want.Min, *r.Value), max(want.Max, *r.Value)
		}
		want.Mean /= float64(max(want.Count, 1))
		if got != want || got.Start < before.End || before.Partial {
			t.Fatalf("%s, %s: after %+v came %+v, want %+v", stream, record.Topic, before, got, want)
		}
		taken[record.Topic], last[record.Topic] = taken[record.Topic]+got.Count+got.Bad, got
	}))
	for topic, all := range readings {
		if taken[topic] != len(all) {
			t.Errorf("%s has %d of the %d readings of %s", stream, taken[topic], len(all), topic)
		}
	}
}

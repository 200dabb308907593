package route

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// flashFor gives the bytes that are written for a reading a second from each key, with a Route that is paused if the window is 0.
func flashFor(t *testing.T, keys, seconds int, window time.Duration) (bytes int64) {
	bubble(t, Options{MaxStateBytes: 8 << 20, Stages: []Stage{summing("json.value", max(window, time.Second))}}, func(r *rig) {
		if window == 0 {
			r.pause()
		}
		rng, tenths, volume := rand.New(rand.NewPCG(1, 1)), make([]int, keys), r.Storage().Store.Volume()
		for key := range tenths {
			tenths[key] = rng.IntN(2000)
		}
		before := volume.Wear().Total
		for range seconds {
			r.sendEach(keys, func(key int) string {
				tenths[key] += rng.IntN(7) - 3
				return fmt.Sprintf(`{"value":%v,"quality":"good","timestamp_ms":%d}`, float64(tenths[key])/10, time.Now().UnixMilli())
			})
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Second)
		bytes = volume.Wear().Total - before
	})
	return bytes
}

// With -flash, it gives the figures of docs/routes.md.
func TestAnAggregateWritesLessThanItsReadings(t *testing.T) {
	t.Parallel()
	keys, seconds, windows := 1500, 20, []time.Duration{20 * time.Second}
	if *flashFigures {
		keys, seconds, windows = 5000, 120, []time.Duration{time.Hour, time.Minute, 10 * time.Second}
	}
	readings := flashFor(t, keys, seconds, 0)
	for _, window := range windows {
		more := flashFor(t, keys, seconds, window) - readings
		t.Logf("the readings take %d bytes, and windows of %v take %d more", readings, window, more)
		if more >= readings {
			t.Fail()
		}
	}
}

var flashFigures = flag.Bool("flash", false, "measure an aggregate's writes at full size")

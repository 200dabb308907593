package wal_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/test/rig/readings"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// putReadings stores a second's readings of every device in each round.
func putReadings(r *shardtest.Rig, l *wal.Log, rounds int) {
	for seq := range rounds {
		var records [][]byte
		for device := range readings.Devices {
			records = append(records, readings.Three.Payload(device, seq))
		}
		r.Put(l, int64(seq), records...)
	}
}

func TestCopyThatOutgrowsItsCapWaitsForALargerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inRAM := func(*wal.Volume) wal.Engine { return memory.New() }
		r := shardtest.OpenOn(t, shardtest.NewDisk(t, t.TempDir()), wal.NewEngine, wal.VolumeOptions{}, wal.Options{}, inRAM)
		l := r.Shard("a")
		q := r.NewQuota(wal.QuotaOptions{MaxBytes: 2 << 20}, l)
		putReadings(r, l, 400)
		estimate, err := l.BytesOn(t.Context(), r.Traits("memory"))
		r.Must(err)

		var held atomic.Value
		moved := make(chan error)
		go func() {
			moved <- l.Move(t.Context(), "memory", func(_ uint64, cause error) {
				if cause != nil {
					held.Store(cause.Error())
				}
			})
		}()
		time.Sleep(10 * time.Second)
		if cause, _ := held.Load().(string); l.Engine() != "wal" || !strings.Contains(cause, "would pass max_size") {
			t.Errorf("it is on %s, and held by %q", l.Engine(), cause)
		}
		q.SetMaxBytes(8 << 20)
		r.Must(<-moved)
		if b := l.Bounds(); l.Engine() != "memory" || b.Len() != 400*readings.Devices || estimate < b.Bytes*95/100 || estimate > b.Bytes*105/100 {
			t.Errorf("%s has %+v, of which the estimate was %d bytes", l.Engine(), b, estimate)
		}
	})
}

func TestIntakeForetellsTheSpaceTaken(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Shard("a")
	q := r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20}, l)
	putReadings(r, l, 10) // which only the journal has
	_, early := q.Intake()
	putReadings(r, l, 1000)
	written, late := q.Intake()
	taken := float64(l.Bounds().Bytes) / float64(written)
	for _, expansion := range []float64{early, late} {
		if taken > 0.4 || expansion < taken*0.8 || expansion > taken*1.2 {
			t.Errorf("a byte takes %.3f; the figure was %.3f early and %.3f late", taken, early, late)
		}
	}
	for seed := range uint64(60) {
		r.Put(l, 1000, shardtest.Noise(seed, 40<<10))
	}
	if _, now := q.Intake(); now < 0.9 {
		t.Errorf("after a change to payloads that do not compress, the figure is %.3f", now)
	}
}

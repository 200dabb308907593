package stream_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/lookup/lookuptest"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestIndexStaysWithinTheQuotaAndAgesWithItsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, o := accesstest.Start(t, accesstest.Options{}), options()
		o.Index, o.MaxAge = lookup.Fields{Keys: true, Tags: true}, time.Hour
		s := g.AddStream(o)
		found := func(key int) int { return len(lookuptest.Find(t, s.Index(), lookup.Query{Key: fmt.Append(nil, key)})) }
		indexed := func() int64 { return shardtest.Usage(filepath.Join(g.Dir, "index")) }

		const count = 20_000
		for sent := 0; sent < count; time.Sleep(time.Second) {
			batch := make([]*router.Message, 500)
			for i := range batch {
				batch[i] = &router.Message{Topic: "t", Key: fmt.Append(nil, sent), Tags: []string{"a", "b", "c"}, Payload: []byte(accesstest.Noise(sent, 250))}
				sent++
			}
			if err := g.Try(batch...); err != nil {
				t.Fatal(err)
			}
			if used := indexed() + s.Shards()[0].Bounds().Bytes; used > quota {
				t.Fatalf("after %d records, the Stream and its index take %d bytes", sent, used)
			}
		}
		if found(0) != 0 || found(count-1) != 1 || indexed() < quota/10 {
			t.Errorf("the oldest is found %d times and the newest %d, in %d bytes", found(0), found(count-1), indexed())
		}
		time.Sleep(2 * time.Hour)
		if files, _ := filepath.Glob(filepath.Join(g.Dir, "index/*/*/*/*/*")); found(count-1) != 0 || len(files) > 0 {
			t.Errorf("after max_age, the newest is found %d times, and there are %q", found(count-1), files)
		}
	})
}

func TestRecordsOfOneMicrosecondAreFoundNewestFirstAcrossShards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, o := accesstest.Start(t, accesstest.Options{}), options()
		o.Shards, o.Index = 3, lookup.Fields{Tags: true}
		o.MaxBytes = 64 << 20
		s := g.AddStream(o)
		o.Name = "second" // the log keeps one copy of large payloads that two Streams take, on a path of its own
		g.AddStream(o)
		var want, got []string
		for i, count := range []int{1, 1, 1, 1, 1, 1, 10, 1, 10, 10} { // the clock stands still meanwhile
			payloadBytes := 0
			if i == 9 {
				payloadBytes = 60 << 10
			}
			var batch []*router.Message
			for range count {
				want = slices.Insert(want, 0, fmt.Sprint(len(want)))
				batch = append(batch, &router.Message{Topic: "t", Payload: make([]byte, payloadBytes), Key: []byte(want[0]), Tags: []string{"lot"}, QoS: router.AtLeastOnce})
			}
			if err := g.Try(batch...); err != nil {
				t.Fatal(err)
			}
		}
		err := s.Index().Find(t.Context(), lookup.Query{Tag: new("lot")}, func(m *router.Message, _ int, _ uint64) error {
			got = append(got, string(m.Key))
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("found %v (%v)", got, err)
		}
	})
}

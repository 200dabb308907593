package stream_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestExpiryDoesNotCostASegmentForEachMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, o := accesstest.Start(t, accesstest.Options{}), options()
		o.MaxAge = 2 * time.Second
		s, segments := g.AddStream(o), map[string]bool{}
		for i := range 20 {
			send(g, i, i+1)
			time.Sleep(5 * time.Second)
			if b := s.Shards()[0].Bounds(); b.Len() > 0 {
				t.Fatalf("it has %+v", b)
			}
			for _, path := range shardtest.Files(filepath.Join(g.Dir, "wal/default/streams/s")) {
				segments[path] = true
			}
		}
		if len(segments) != 1 {
			t.Errorf("it went through %d segments", len(segments))
		}
	})
}

func TestALowerCapOnALargeIndexRemovesNoMoreThanWasForetold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, from := accesstest.Start(t, accesstest.Options{}), options()
		from.MaxBytes, from.Index = 2*quota, lookup.Fields{Keys: true, Tags: true}
		s, sent := g.AddStream(from), 0
		for ; s.Bytes() < quota*3/2; synctest.Wait() {
			batch := make([]*router.Message, 2000)
			for i := range batch {
				batch[i] = &router.Message{Topic: "t", Key: fmt.Append(nil, sent), Tags: []string{"lot"}, Payload: []byte("ok")}
				sent++
			}
			if err := g.Try(batch...); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		u := s.Usage()
		if foretold := int64(float64(u.Written) * u.Expansion); s.Index().Status().Bytes < s.Bytes()*2/3 || foretold < s.Bytes()*9/10 || foretold > s.Bytes()*11/10 {
			t.Errorf("it takes %d bytes, %d of them in the index, and its Usage says %d", s.Bytes(), s.Index().Status().Bytes, foretold)
		}

		from = s.Options()
		to := from
		to.MaxBytes = quota
		change := stream.Change{From: from, To: to, Acked: func(l *wal.Log, _ int) (uint64, error) { return l.Bounds().Next, nil }}
		removals, err := change.Removals(g.Storage())
		if err != nil || len(removals) != 1 {
			t.Fatal(removals, err)
		}
		s = g.AddStream(to)
		g.Send("t", "one more")
		if removed := first(s); removed == 0 || removed > removals[0].Messages || removed > uint64(sent)*2/3 {
			t.Errorf("of %d records, %d went, and %+v were to", sent, removed, removals[0])
		}
	})
}

package wal_test

import (
	"bytes"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestARoundKeepsOneCopyOfABodyForManyShards(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		logs := make([]*wal.Log, 12)
		for i := range logs {
			logs[i] = r.Shard(fmt.Sprint("s", i))
		}
		slow := r.Shard("slow")
		r.Put(slow, 0, []byte("x"))
		outcome := holdSyncs(r, "slow")
		begin(r, write([]byte("x"), slow))
		synctest.Wait()

		begin(r, write([]byte("before"), logs...))
		body := bytes.Repeat([]byte("b"), 256<<10)
		w := write(body, logs...)
		w.Entries = append(w.Entries, write([]byte("after"), logs...).Entries...)
		w.Entries[1].Head = []byte("head")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ticket := begin(r, w)
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc > 2*uint64(len(body)) {
			t.Errorf("it took %d bytes", after.TotalAlloc-before.TotalAlloc)
		}
		kept := string(body)
		clear(body) // the caller's again
		clear(w.Entries[1].Head)
		close(outcome)
		r.Must(ticket.Wait())

		r = r.Reopen()
		for i := range logs {
			want := kept
			if i == 1 {
				want = "head" + kept
			}
			got, _ := r.ReadAll(r.Shard(fmt.Sprint("s", i)))
			if len(got) != 3 || string(got[0].Data) != "before" || string(got[1].Data) != want || string(got[2].Data) != "after" {
				t.Fatalf("Shard %d has other records, %d of them", i, len(got))
			}
		}
	})
}

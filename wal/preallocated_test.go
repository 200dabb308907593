package wal_test

import (
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestAShardsSpaceIsInStepWithItsData(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{NoJournal: true})
	a := r.Shard("a")
	r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 30}, a)
	record, sizes := shardtest.Noise(0, 3000), map[int64]bool{}
	for data := int64(0); data < 1<<20; data += int64(len(record)) {
		r.Must(try(r, write(record, a)))
		bytes := a.Bounds().Bytes
		if bytes > 8*data+32<<10 {
			t.Fatalf("%d bytes of records take %d", data, bytes)
		}
		sizes[bytes] = true
	}
	if len(sizes) > 4 {
		t.Errorf("the Shard grew %d times in its first MiB", len(sizes))
	}
}

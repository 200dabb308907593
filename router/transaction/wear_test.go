package transaction_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/transaction"
)

func TestOccasionalTransactionsDoNotEachCostASegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "", transaction.Options{})
		for i := range 20 {
			r.must(r.prepare(fmt.Sprint(i), "x"))
			r.must(r.commit(fmt.Sprint(i)))
			time.Sleep(3 * time.Second)
		}
		l, err := r.Storage().Store.Log("wal", "default/transactions")
		r.must(err)
		if pieces, b := l.Pieces(), l.Bounds(); b.Next != 20 || b.First != 0 || len(pieces) != 1 {
			t.Errorf("the Shard was trimmed to %+v, in %d pieces", b, len(pieces))
		}
	})
}

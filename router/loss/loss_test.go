package loss_test

import (
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router/loss"
)

func TestTotalOutlastsTheCountersThatAddToIt(t *testing.T) {
	var totals loss.Totals
	totals.Counter("queue jobs", loss.Expired).Add(2)
	reopened := totals.Counter("queue jobs", loss.Expired)
	reopened.Add(3)
	totals.Counter("queue jobs", loss.Dropped).Add(1)
	totals.Counter("queue idle", loss.Dropped)

	want := []loss.Total{{Where: "queue jobs", Cause: loss.Dropped, Count: 1}, {Where: "queue jobs", Cause: loss.Expired, Count: 5}}
	if got := totals.List(); !slices.Equal(got, want) {
		t.Errorf("the totals are %v, want %v", got, want)
	}
	if got := reopened.Load(); got != 3 {
		t.Errorf("the Counter has %d of its own, want 3", got)
	}
}

package daemon

import (
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router/loss"
)

func TestWhatIsGoneIsShownBeforeLargerRefusals(t *testing.T) {
	total := func(outcome loss.Outcome, unacknowledged uint64) loss.Total {
		return loss.Total{Kind: loss.Kind{Outcome: outcome}, Unacknowledged: unacknowledged}
	}
	want := []loss.Total{total(loss.Lost, 2), total(loss.Lost, 1), total(loss.Refused, 900), total(loss.SetAside, 5), total(loss.Lost, 0)}
	got := slices.Clone(want)
	slices.Reverse(got)
	if slices.SortFunc(got, worstLossFirst); !slices.Equal(got, want) {
		t.Errorf("%+v", got)
	}
}

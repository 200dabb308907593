package audit

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

func TestAPeriodListsEachPauseOfOverAMinuteBetweenRuns(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2027, 3, 1, 12, minute, 0, 0, time.UTC) }
	a := &audit{gateways: map[string]*gateway{}}
	a.Since, a.Zone = at(15), time.UTC
	g := a.gateway("line-1")
	for run, minutes := range map[string][2]int{"early": {0, 5}, "long": {10, 30}, "other uplink": {12, 20}, "restart": {31, 40}, "late": {50, 55}} {
		var c stateRecord
		c.Run, c.stamp = run, at(minutes[1])
		c.Account = &state.Account{Started: at(minutes[0]).UnixMilli(), Time: c.stamp.UnixMilli()}
		g.noteReport(c)
	}
	g.audited = true
	r := a.report()
	if got := r.Period.Pauses; len(got) != 1 || !got[0].From.Equal(at(40)) || !got[0].To.Equal(at(50)) {
		t.Errorf("the pauses are %+v", got)
	}
}

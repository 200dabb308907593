package daemon

import (
	"strings"
	"testing"
	"time"
)

func TestOutlookTakesNoDrainFromWhatPassesADataCap(t *testing.T) {
	l := newLine()
	l.pass(100*time.Second, 100, 0)
	l.pass(time.Minute, 100, 600)
	for range 30 {
		b := l.stream
		b.Records, b.Written, b.Backlog, b.Unsent = b.Records+1000, b.Written+200e3, b.Backlog+1000, b.Unsent+200e3
		l.now = reading{l.now.at.Add(sampleEvery), l.now.published + 1001, l.now.sent + 1, b.Backlog, 0, true} // one alarm goes
		l.add(l.now, []*buffer{b})
	}
	left := float64(l.stream.Capacity-l.stream.Unsent) / 20e3
	l.forecast(l.now.at, []*buffer{l.stream}, l.free)
	if o := l.estimate(); *o.DrainPerSecond < 100 || o.CatchUpSeconds != nil || !errsShort(o.BufferSeconds, left) || !errsShort(l.stream.fullIn, left) {
		t.Errorf("%+v, with a drain of %v", o, *o.DrainPerSecond)
	}
}

func TestForecastOfADataCapIsAProblemOnlyIfWellFounded(t *testing.T) {
	c := &DataCapStatus{SizeBytes: 2e9, Period: "month", ReachedInSeconds: new(int64(5 * secondsPerDay)), ResetsInSeconds: 12 * secondsPerDay}
	s := new(Status)
	s.addDataCapProblem(UplinkStatus{Name: "cloud", DataCap: c})
	c.WellFounded = true
	s.addDataCapProblem(UplinkStatus{Name: "cloud", DataCap: c})
	problems := s.sortedProblems()
	if len(problems) != 1 || !strings.Contains(problems[0], "2.0 GB a month in about 5 days") || !strings.Contains(problems[0], "starts in 12 days") {
		t.Errorf("%q", problems)
	}
}

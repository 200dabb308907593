package pace_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

// force commits a round of one write, ahead of the budget.
func force(p *pace.Pacer, who pace.Who, h pace.Hint, now time.Duration) {
	r := new(pace.Round)
	p.Add(r, &pace.Sender{Who: who}, h, now)
	p.Take(r, now, true)
	p.Commit(r, now)
}

func TestTheReportIsBoundedAndKeepsABusyNewcomer(t *testing.T) {
	var p pace.Pacer
	for i := range 20_000 {
		force(&p, pace.Who{Name: strconv.Itoa(i % 1000)}, pace.AtOnce, 0)
		if i >= 10_000 && i%10 == 0 {
			force(&p, pace.Who{Name: "busy"}, pace.AtOnce, 0)
		}
	}
	report := p.Report(time.Minute)
	i := slices.IndexFunc(report.Senders, func(f pace.Forced) bool { return f.Name == "busy" })
	if len(report.Senders) > 64 || report.Commits != 21_000 || i < 0 || report.Senders[i].Commits < 900 {
		t.Errorf("the report is %+v", report)
	}
}

func TestTheReportCoversTheLastDay(t *testing.T) {
	var p pace.Pacer
	force(&p, pace.Who{Name: "early"}, pace.AtOnce, time.Hour)
	force(&p, pace.Who{Name: "late"}, pace.AtOnce, 20*time.Hour)
	if r := p.Report(21 * time.Hour); r.Commits != 2 || r.Window != 21*time.Hour {
		t.Errorf("after 21 hours it is %+v", r)
	}
	if r := p.Report(27 * time.Hour); r.Commits != 1 || len(r.Senders) != 1 || r.Senders[0].Name != "late" || r.Window != 23*time.Hour {
		t.Errorf("after 27 hours it is %+v", r)
	}
	if r := p.Report(1000 * time.Hour); r.Commits != 0 || len(r.Senders) != 0 {
		t.Errorf("long after it is %+v", r)
	}
}

func TestConnectionsOfOneMessageAreCountedByAddressAndAccount(t *testing.T) {
	var p pace.Pacer
	for i := range 100 {
		force(&p, pace.Who{Name: strconv.Itoa(i), Protocol: "MQTT 5", Address: "10.0.0.1"}, pace.ByHistory, 0)
		force(&p, pace.Who{Name: "scale", Protocol: "MQTT 5", Address: "10.0.0.1", Account: "line-2"}, pace.ByHistory, 0)
	}
	got := p.Report(0).Senders
	for _, who := range []pace.Who{{Protocol: "MQTT 5", Address: "10.0.0.1"}, {Name: "scale", Protocol: "MQTT 5", Address: "10.0.0.1", Account: "line-2"}} {
		if len(got) != 2 || !slices.Contains(got, pace.Forced{Who: who, Commits: 100, Reason: pace.NewConnections}) {
			t.Errorf("%+v lacks %+v", got, who)
		}
	}
}

func TestAPatientWriteForcesNothing(t *testing.T) {
	var p pace.Pacer
	force(&p, pace.Who{Name: "route"}, pace.Patient, 0)
	if r := p.Report(0); r.Commits != 0 {
		t.Errorf("the report is %+v", r)
	}
}

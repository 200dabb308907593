package flash

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/wal/pace"
)

// load is a Meter after a minute of so many commits a second, each with some bytes of data.
func load(commits, bytes int64) *Meter {
	m := new(Meter)
	for second := int64(0); second <= 60; second += 5 {
		m.Add(Sample{time.Duration(second) * time.Second, second * commits * (4096 + bytes), second * commits})
	}
	return m
}

func forcedBy(senders int, each uint64) (r pace.Report) {
	for i := range senders {
		who := pace.Who{Name: fmt.Sprint("plc-", i), Protocol: "MQTT", Address: "10.0.0.7"}
		r.Senders, r.Commits = append(r.Senders, pace.Forced{Who: who, Commits: each, Reason: pace.WaitsForAcks}), r.Commits+each
	}
	return r
}

func TestEachCauseIsToldApart(t *testing.T) {
	restarted := ParseMeter(load(500, 100).Append(nil))
	restarted.Add(Sample{})
	ended := load(500, 100)
	for second := 65; second < 200; second += 5 {
		ended.Add(Sample{time.Duration(second) * time.Second, ended.Written, 30000})
	}
	sd := hw.Card{Device: "mmcblk0", Bytes: 32e9, ID: "a"}
	for _, c := range []struct {
		*Meter
		Facts
		cause Cause
		words string
	}{
		{load(500, 100), Facts{Forced: forcedBy(1, 30000)}, Clients, `MQTT client "plc-0" at 10.0.0.7 waits for each ack before it sends again; have it`},
		{load(500, 100), Facts{Forced: forcedBy(50, 600)}, Clients, `"plc-10" at 10.0.0.7 and 47 more waits`},
		{ended, Facts{Forced: forcedBy(1, 30000)}, Clients, "plc-0"},
		{load(500, 100_000), Facts{Forced: forcedBy(1, 30000)}, Volume, "volume of data"},
		{load(2, 100_000), Facts{Off: true}, Volume, "volume of data"},
		{load(2, 8000), Facts{Forced: forcedBy(50, 1)}, Volume, "volume of data"},
		{load(500, 100), Facts{Off: true}, Settings, `write_budget is "off"`},
		{load(50, 100), Facts{SetBudget: 20e9}, Settings, "write_budget allows more than the 1.5 GiB"},
		{load(50, 100), Facts{MaxAckDelay: 20 * time.Millisecond, Forced: forcedBy(50, 3)}, Settings, "max_ack_delay is 20ms"},
		{load(500, 100), Facts{MaxAckDelay: 20 * time.Millisecond, Forced: forcedBy(1, 30000)}, Clients, "plc-0"},
		{load(1, 100), Facts{Life: Rate(256<<20, sd, nil, nil), Card: sd, Forced: forcedBy(1, 2)}, SmallDisk, "of the card's 30 GiB; grow its partition"},
		{load(1, 50_000), Facts{Bolt: true}, Volume, "migrate to the wal engine"},
		{load(2, 100_000), Facts{Life: firstSeen(8e9, chip(60, "normal")), Card: chip(60, "normal")}, Volume, "up to 60% of its life"},
		{&restarted, Facts{}, Earlier, "before the last start"},
	} {
		if c.Life.Size == 0 {
			c.Life = card8
		}
		e := Explain(c.Meter, c.Facts)
		if e.Cause != c.cause || !strings.Contains(e.Why, c.words) || (len(e.Clients) > 0) != (c.cause == Clients) || len(e.Clients) > maxClients {
			t.Errorf("want %s and %q, got %s with %d clients: %s", c.cause, c.words, e.Cause, len(e.Clients), e.Why)
		}
	}
}

func TestAClientThatForcesLittleIsNotBlamed(t *testing.T) {
	r := forcedBy(5, 4)
	r.Senders[3].Commits, r.Commits = 30000, 30016
	if e := Explain(load(500, 100), Facts{Life: card8, Forced: r}); len(e.Clients) != 1 || e.Clients[0].Name != "plc-3" {
		t.Errorf("%+v", e)
	}
}

func TestLifeIsRoundedDown(t *testing.T) {
	for days, want := range map[float64]string{0.5: "less than a day", 286.9: "about 286 days", 3650: "about 9.9 years", 1e9: "over 100 years"} {
		if got := LifeText(days); got != want {
			t.Errorf("%v days are %q", days, got)
		}
	}
}

func TestAPulsedLoadThatOutlastsARestartIsNotCalledEarlier(t *testing.T) {
	g := newGateway()
	pulses := func(d time.Duration) { // 10 s in every two minutes; four budgets in the mean
		for range d / (2 * time.Minute) {
			g.run(10*time.Second, 48)
			g.run(110*time.Second, 0)
		}
	}
	pulses(2 * day)
	g.start()
	pulses(8 * time.Hour)
	e := Explain(&g.Meter, Facts{Life: card8, Forced: forcedBy(1, uint64(g.now.Commits))})
	if e.Cause == Earlier {
		t.Errorf("problem %v, %.1f years, the load is unchanged, and the cause is %s: %s; %d clients", g.problem, g.years(), e.Cause, e.Why, len(e.Clients))
	}
}

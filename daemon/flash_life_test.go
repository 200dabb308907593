package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/flash"
)

func TestWriteBudgetIsWorkedOutUnlessItIsSetOrOff(t *testing.T) {
	t.Parallel()
	f := newConfigFile(t)
	for text, want := range map[string]struct {
		word   string
		perDay int64
	}{
		"":                                  {word: "auto"},
		"storage.write_budget = 'Auto'":     {word: "auto"},
		"storage.write_budget = 'off'":      {"off", 0},
		"storage.write_budget = '2GiB/day'": {"set", 2 << 30},
	} {
		d := f.start(text)
		s, v := d.Status(), d.storage.Store.Volume()
		if want.word == "auto" {
			want.perDay = only[*flashLife](d).life.Budget
			if most := diskSize(v.Dir()) * flash.Rewrites / 3652; want.perDay > most || want.perDay < most/21 { // this machine may have an eMMC
				t.Errorf("%q gives a budget of %d, for a disk that can take %d", text, want.perDay, most)
			}
		}
		if s.Flash.Budget != want.word || s.Storage.BudgetPerDay != want.perDay || v.BudgetGivesWay() != (want.word == "auto") || s.Outlook.FlashLifeDays == nil {
			t.Errorf("%q gives %+v and %+v", text, s.Flash, s.Storage)
		}
		f.must(d.Stop())
	}
}

func TestAFolderInRAMIsNotPaced(t *testing.T) {
	c := &config.Config{Gateway: config.Gateway{DataDir: config.Path(t.TempDir())}, Storage: config.Storage{WriteBudget: config.AutoBudget}}
	if inRAM, onDisk := budgetOptions(c, true), budgetOptions(c, false); inRAM.BudgetPerDay != 0 || onDisk.BudgetPerDay == 0 {
		t.Errorf("in RAM: %+v; on a disk: %+v", inRAM, onDisk)
	}
}

func (c *cabinet) watchFlash() *flashLife {
	f := &flashLife{base: base{d: c.d}, board: c.board.Board}
	change, _ := f.prepare(&reload{config: &config.Config{}})
	change.commit()
	return f
}

// wear writes for a time at so many times the default budget.
func (c *cabinet) wear(f *flashLife, d time.Duration, budgets int64) *Status {
	perSecond := diskSize(f.volume.Dir()) * flash.Rewrites / 3652 / secondsPerDay
	for range d / time.Second {
		f.volume.Charge(budgets * perSecond)
		c.pass(time.Second)
	}
	var s Status
	f.report(&s)
	s.Problems = s.sortedProblems()
	return &s
}

func TestAShortLifeIsExplainedAndThenAProblem(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		f := c.watchFlash()
		defer f.close()
		s := c.wear(f, 15*time.Second, 10)
		c.want("the cause after 15 s", s.Flash.Cause, flash.Volume)
		c.want("problems after 15 s", len(s.Problems), 0)
		for range 3 {
			s = c.wear(f, 2*time.Minute, 10)
			c.want("a problem under the load", len(s.Problems) == 1 && strings.Contains(s.Problems[0], "volume of data") && s.Flash.Problem, true)
			c.want("problems after it", len(c.wear(f, 11*time.Minute, 0).Problems), 0)
		}
		c.want("events", strings.Count(c.gateway.Log(), "event=budget"), 1)
	})
}

func TestTheLoadAndTheChipsReadingsOutlastARestart(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.board.Write("block/mmcblk0/device", "life_time", "0x01 0x06")
		f := c.watchFlash()
		before := c.wear(f, 10*time.Minute, 1)
		c.want("a new chip's budget is too much for this one", before.Flash.Short && strings.Contains(before.Flash.Why, "mmcblk0"), true)
		_ = f.close()

		c.board.Write("block/mmcblk0/device", "life_time", "0x01 0x07")
		f = c.watchFlash()
		defer f.close()
		after := c.wear(f, 0, 0)
		c.want("the load is kept", after.Storage.BytesPerDay > before.Storage.BytesPerDay*9/10, true)
		c.want("the step is noticed", f.history.First.Percent, 70)
	})
}

func TestFollowingTheLoadWritesNothingItself(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		f := c.watchFlash()
		defer f.close()
		c.pass(3 * time.Minute)
		before := f.volume.Wear().Total
		c.pass(50 * time.Minute)
		c.want("bytes written while idle", f.volume.Wear().Total-before, int64(0))
	})
}

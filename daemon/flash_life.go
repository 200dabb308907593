package daemon

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/flash"
	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/hw/ram"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Keys in the state. They sort beside the clock and the cursors, whose page is written anyway.
const (
	loadKey = "card/load"
	wearKey = "card/wear"
)

const (
	// keepLoadEvery spaces out the times that the load joins a save of the state.
	keepLoadEvery = 50 * time.Second
	// readCardEvery is for the kernels that ask an eMMC again after the boot.
	readCardEvery = time.Hour
	// warnOfLifeEvery keeps a load that comes and goes from filling the ledger.
	warnOfLifeEvery = 24 * time.Hour
)

// A FlashStatus says whether the card will last. The Outlook has its life in days.
type FlashStatus struct {
	// Device is the disk under the data folder, if that is known.
	Device string `json:"device"`
	// Budget is auto, set or off.
	Budget string `json:"budget"`
	// Short says that the card will last under ten years at the last day's load. The Explanation is empty otherwise.
	Short bool `json:"short"`
	// Problem says that it will last under five, and that more than a burst shows it.
	Problem bool `json:"problem"`
	flash.Explanation
}

// budgetOptions gives the default budget as far as it is known before the state is read.
func budgetOptions(c *config.Config, inRAM bool) wal.VolumeOptions {
	switch {
	case c.Storage.WriteBudget != config.AutoBudget:
		return wal.VolumeOptions{BudgetPerDay: int64(c.Storage.WriteBudget)}
	case inRAM:
		return wal.VolumeOptions{}
	}
	life := flash.Rate(diskSize(ram.NearestFolder(string(c.Gateway.DataDir))), hw.Card{}, nil, nil)
	return wal.VolumeOptions{BudgetPerDay: life.Paced(), BudgetGivesWay: life.Paced() > 0}
}

// flashLife follows what is written to the card, keeps the default budget in line with its wear, and reports its life.
type flashLife struct {
	base
	board    hw.Board
	volume   *wal.Volume // nil until the start has opened it
	settings config.Storage
	inRAM    bool
	opened   time.Time

	mu               sync.Mutex // guards the rest; only the state's lock is taken under it
	meter            flash.Meter
	history          flash.History
	card             hw.Card
	life             flash.Life
	problem          bool
	keptAt, warnedAt time.Time
}

func (f *flashLife) prepare(r *reload) (change, error) {
	if !r.isStart() {
		return change{}, nil
	}
	st := f.d.storage
	f.volume, f.settings, f.inRAM = st.Store.Volume(), r.config.Storage, only[*dataFolder](f.d).inRAM != ""
	return change{commit: func() {
		f.restore()
		f.readCard()
		f.sample()
		f.excuseStart()
		st.State.BeforeSave(f.joinSave)
		f.run(f.watch)
	}}, nil
}

func (f *flashLife) restore() {
	f.mu.Lock()
	defer f.mu.Unlock()
	state := f.d.storage.State
	f.meter, f.opened = flash.ParseMeter(state.Get(loadKey)), time.Now()
	_ = json.Unmarshal(state.Get(wearKey), &f.history) // without it, the history begins now
}

// excuseStart keeps the files that a start makes from slowing the first minute's acks.
func (f *flashLife) excuseStart() {
	if f.volume.BudgetGivesWay() {
		f.volume.ResetPacing()
	}
}

func (f *flashLife) watch(ctx context.Context) {
	cardRead := time.Now()
	for first := true; worker.Sleep(ctx, flash.SampleEvery); first = false {
		if first { // some are made with the first records
			f.excuseStart()
		}
		if time.Since(cardRead) >= readCardEvery {
			f.readCard()
			cardRead = time.Now()
		}
		f.sample()
		f.warn()
	}
	f.sample()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keep()
}

func (f *flashLife) readCard() {
	if f.inRAM {
		return
	}
	card := f.board.CardUnder(f.volume.Dir())
	f.mu.Lock()
	defer f.mu.Unlock()
	f.card = card
}

func (f *flashLife) sample() {
	// The size is measured each time, since a file system can be grown while it is mounted.
	size := diskSize(f.volume.Dir())
	now := flash.Sample{Uptime: time.Since(f.opened), Bytes: f.volume.Wear().Total, Commits: int64(f.d.storage.Store.Stats().Rounds)}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.meter.Add(now)
	f.history.Note(f.card, &f.meter)
	if size > 0 {
		f.life = flash.Rate(size, f.card, &f.history, &f.meter)
	}
	if f.volume.BudgetGivesWay() {
		f.volume.AdjustBudget(f.life.Paced())
	}
	f.problem = f.wears() && f.life.TooShort(f.meter.Load().Established, f.problem)
}

// wears reports whether there is flash of a known size. It needs mu.
func (f *flashLife) wears() bool { return !f.inRAM && f.life.Size > 0 }

// joinSave adds the load only to a save that has something else to write.
func (f *flashLife) joinSave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.d.storage.State.Changed() && time.Since(f.keptAt) >= keepLoadEvery {
		f.keep()
	}
}

// keep needs mu.
func (f *flashLife) keep() {
	f.keptAt = time.Now()
	state := f.d.storage.State
	state.Put(loadKey, f.meter.Append(nil))
	if f.history != (flash.History{}) {
		value, _ := json.Marshal(f.history) // plain fields
		state.Put(wearKey, value)
	}
}

func (f *flashLife) warn() {
	f.mu.Lock()
	due := f.problem && (f.warnedAt.IsZero() || time.Since(f.warnedAt) >= warnOfLifeEvery)
	if due {
		f.warnedAt = time.Now()
	}
	f.mu.Unlock()
	if due {
		var s Status
		f.report(&s)
		f.d.log.Warn("the load will wear out the card early", "event", "budget", "per_day", humanize.IBytes(uint64(s.Storage.BytesPerDay)),
			"life", flash.LifeText(float64(*s.Outlook.FlashLifeDays)), "cause", s.Flash.Why)
	}
}

// rates gives the last day's load and the budget, in bytes a day.
func (f *flashLife) rates() (load, budget int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	budget = max(0, int64(f.settings.WriteBudget))
	if f.volume.BudgetGivesWay() {
		budget = f.life.Budget
	}
	return int64(f.meter.Load().Likely), budget
}

func (f *flashLife) report(s *Status) {
	s.Storage.BytesPerDay, s.Storage.BudgetPerDay = f.rates()
	s.Flash = FlashStatus{Budget: "set", Explanation: flash.Explanation{Clients: []flash.Client{}}}
	facts := flash.Facts{MaxAckDelay: f.settings.MaxAckDelay}
	switch {
	case f.volume.BudgetGivesWay():
		s.Flash.Budget = "auto"
	case s.Storage.BudgetPerDay == 0:
		s.Flash.Budget, facts.Off = "off", true
	default:
		facts.SetBudget = s.Storage.BudgetPerDay
	}
	store := f.d.storage.Store
	facts.Forced = store.ForcedCommits()
	facts.Bolt = slices.ContainsFunc(store.Logs(), func(l *wal.Log) bool { return l.Engine() == "bolt" })

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Size == 0 {
		return
	}
	load := float64(s.Storage.BytesPerDay)
	s.Outlook.FlashLifeDays = whole(f.life.Days(load))
	s.Flash.Device, s.Flash.Problem = f.card.Device, f.problem
	s.Flash.Short = f.problem || f.wears() && f.life.Short(load)
	if s.Flash.Short {
		facts.Life, facts.Card = f.life, f.card
		s.Flash.Explanation = flash.Explain(&f.meter, facts)
	}
	if f.problem {
		s.addProblemAt(minor, "the card will last %s at the last day's load of %s a day; %s",
			flash.LifeText(f.life.Days(load)), humanize.IBytes(uint64(load)), s.Flash.Why)
	}
}

func (*flashLife) metrics(s *Status, p *metrics.Page) {
	m := p.About()
	m.Flag("flash_life_short", s.Flash.Short, "1 while the card would last under ten years at the last day's load; sluice status says why.")
	m.Flag("flash_life_problem", s.Flash.Problem, "1 while it would last under five, by more than a burst.")
	var forced uint64
	for _, c := range s.Flash.Clients {
		forced += c.Commits
	}
	m.Add("flash_forced_commits", float64(forced), "Commits of the last day that were forced by the clients which sluice status names.")
}

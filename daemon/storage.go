package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Keys in the state.
const (
	configKey = "config"
	idKey     = "gateway"
)

// A DatabaseStatus is the condition of the mysql engine.
type DatabaseStatus struct {
	Address string `json:"address"`
	// Waiting counts the records that are on flash, and not yet in the database.
	Waiting uint64 `json:"waiting"`
	Error   string `json:"error"`
}

// An engineSource is a component that gives the Store a remote engine. It does so whatever
// the config, since recovery needs the engine's buffers.
type engineSource interface {
	newEngine(*wal.Volume, *slog.Logger) wal.Engine
	// connect lets the engine read from the config's remote. It writes nothing there.
	connect(*config.Config) error
}

func (d *Daemon) engines(v *wal.Volume, log *slog.Logger) ([]wal.Engine, error) {
	all := []wal.Engine{wal.NewEngine(v), file.New(v), bolt.New(v), memory.New()}
	for source := range each[engineSource](d) {
		all = append(all, source.newEngine(v, log))
	}
	for _, name := range config.RemoteEngines() {
		if slices.ContainsFunc(all, func(e wal.Engine) bool { return e.Name() == name }) {
			continue
		}
		// Their records would be out of sight, and recovery could not tell whether the last round is whole.
		if buffers, err := wal.NewSegmentEngine(v, wal.Preallocated(v, name)).List(); err != nil {
			return nil, err
		} else if len(buffers) > 0 {
			return nil, fmt.Errorf("the data folder has %s on the %s engine, which this core build of Sluice leaves out; run the full build, and migrate or delete it there", buffers[0], name)
		}
	}
	return all, nil
}

// A dataFolder holds the Storage that all else is kept in.
type dataFolder struct {
	base
	volume *wal.Volume
	inRAM  string
}

// prepare opens the folder at a start, since the components that follow need it to prepare.
func (f *dataFolder) prepare(r *reload) (_ change, err error) {
	if !r.isStart() {
		return change{}, nil
	}
	d, c := f.d, r.config
	if f.inRAM, err = c.CheckDataDir(); err != nil {
		return change{}, err
	} else if f.inRAM != "" {
		d.log.Warn("the data folder is in RAM, so an ack does not mean that a message is on flash", "event", "storage", "on", f.inRAM)
	}
	f.volume, err = wal.OpenVolume(string(c.Gateway.DataDir), wal.VolumeOptions{BudgetPerDay: int64(c.Storage.WriteBudget)})
	switch {
	case errors.Is(err, wal.ErrLocked):
		return change{}, fmt.Errorf("%w and holds its lock; stop that one, or set another gateway.data_dir", err)
	case err != nil:
		return change{}, fmt.Errorf("%w; set gateway.data_dir to a folder that this user can write", err)
	}
	engines, err := d.engines(f.volume, d.log)
	if err == nil {
		d.storage, err = storage.Open(f.volume, storage.Options{
			Store:  wal.Options{Engines: engines, FullWait: c.Storage.FullWait, MaxDelay: c.Storage.MaxAckDelay},
			Logger: d.log,
		})
	}
	if errors.Is(err, fs.ErrPermission) {
		return change{}, fmt.Errorf("%w; another user has run Sluice on this folder, so give it back with: chown -R %d %s", err, os.Geteuid(), c.Gateway.DataDir)
	}
	return change{commit: func() { f.noteStart(c) }}, err
}

func (f *dataFolder) noteStart(c *config.Config) {
	state := f.d.storage.State
	if last := string(state.Get(configKey)); last != "" && last != c.Digest() {
		f.d.log.Info("the config has changed since the last start", "event", "config", "from", last, "to", c.Digest())
	}
	state.Put(configKey, []byte(c.Digest()))
	state.Put(idKey, []byte(c.Gateway.ID))
	_ = state.Save() // tried again in the background
}

func (f *dataFolder) report(s *Status) {
	s.Storage = f.d.storageStatus()
	s.Storage.InRAM = f.inRAM
	s.Healthy = s.Storage.Error == ""
	s.Losses = f.d.storage.Losses.List()
	if !s.Healthy {
		s.addProblemAt(grave, "messages cannot be stored: %s", s.Storage.Error)
	}
	faults := f.volume.Faults()
	for _, job := range slices.Sorted(maps.Keys(faults)) {
		s.addProblem("%s: %v", job, faults[job])
	}
	if s.Storage.OverBudget {
		s.addProblemAt(minor, "the load does not fit storage.write_budget")
	}
}

func (*dataFolder) metrics(s *Status, p *metrics.Page) {
	m := p.About()
	m.Add("storage_free_bytes", float64(s.Storage.FreeBytes), "Free space on the data folder's disk.")
	m.Add("storage_written_bytes_total", float64(s.Storage.WrittenBytes), "An estimate of what has reached the flash.")
	m.Add("storage_commits_total", float64(s.Storage.Commits), "Rounds of writing and syncing.")
	m.Add("storage_daily_write_bytes", float64(s.Storage.BytesPerDay), "What the present load writes in a day.")
	m.Add("storage_daily_budget_bytes", float64(s.Storage.BudgetPerDay), "The write budget for a day, or 0 for none.")
	m.Flag("storage_over_budget", s.Storage.OverBudget, "1 while the load does not fit the write budget.")
}

func (f *dataFolder) close() (err error) {
	if f.d.storage != nil {
		err = f.d.storage.Close()
	}
	if f.volume != nil {
		err = errors.Join(err, f.volume.Close())
	}
	return err
}

// LastID is the id of the gateway that last used a data folder, or "unknown".
func LastID(st *storage.Storage) string { return cmp.Or(string(st.State.Get(idKey)), "unknown") }

// Inspect opens the data folder of a stopped gateway, which it does not change,
// and calls read with it. It logs what a start would mend. The config, which may be
// nil, says where the records of remote engines are.
func Inspect(dataDir string, c *config.Config, log *slog.Logger, read func(*storage.Storage) error) error {
	v, err := wal.OpenVolume(dataDir, wal.VolumeOptions{ReadOnly: true})
	if errors.Is(err, wal.ErrLocked) {
		return fmt.Errorf("%w; stop it first", err)
	} else if err != nil {
		return err
	}
	defer v.Close()
	c = cmp.Or(c, new(config.Config))
	d := offline(c)
	all, err := d.engines(v, log)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dataDir, all[0].Name())); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not a Sluice data folder; give the one that holds %q", dataDir, all[0].Name())
	}
	st, err := storage.Open(v, storage.Options{Store: wal.Options{Engines: all}, Logger: log})
	if err != nil {
		return err
	}
	for source := range each[engineSource](d) {
		err = errors.Join(err, source.connect(c))
	}
	if err == nil {
		err = read(st)
	}
	return errors.Join(err, st.Close())
}

const (
	watchEvery = time.Second
	// refusalsEvery spaces out the reports while refusals go on.
	refusalsEvery = time.Minute
)

// storageEvents turns changes in the Storage's condition into events. It looks from
// outside, so that the write path never logs.
type storageEvents struct {
	base
	jobs      map[string]error // the background work that is failing
	last      StorageStatus
	counted   MessageStatus
	countedAt time.Time
}

func (w *storageEvents) prepare(r *reload) (change, error) {
	return r.atStart(func() {
		w.run(w.watch)
		w.run(w.watchCommitter) // apart, since the rest may hang with the disk
	})
}

func (w *storageEvents) watch(ctx context.Context) {
	defer w.checkRefusals(0)
	for worker.Sleep(ctx, watchEvery) {
		w.d.storage.Clock.Stamp() // which notices a step
		w.checkStorage()
		w.checkRefusals(refusalsEvery)
		w.d.storage.Store.RetryTrims()
		w.checkJobs()
	}
}

// watchCommitter notices a disk that hangs, which gives the Store no error to report.
func (w *storageEvents) watchCommitter(ctx context.Context) {
	d := w.d
	for last, still := d.storage.Store.Turns(), time.Duration(0); worker.Sleep(ctx, watchEvery); {
		still += watchEvery
		if turns := d.storage.Store.Turns(); turns != last {
			last, still = turns, 0
		}
		d.stalled.Store(still >= staleAfter)
	}
}

func (w *storageEvents) checkJobs() {
	before := w.jobs
	w.jobs = w.d.storage.Store.Volume().Faults()
	for job, cause := range w.jobs {
		if before[job] == nil {
			w.d.log.Error(job, "event", "storage", "cause", cause)
		}
	}
	for job := range before {
		if w.jobs[job] == nil {
			w.d.log.Info("a fault of the disk has ended", "event", "storage", "fault", job)
		}
	}
}

func (w *storageEvents) checkStorage() {
	s := w.d.storageStatus()
	switch {
	case s.Error != "" && w.last.Error == "":
		w.d.log.Error("cannot store messages", "event", "storage", "cause", s.Error)
	case s.Error == "" && w.last.Error != "":
		w.d.log.Info("storing again", "event", "storage")
	}
	switch {
	case s.OverBudget && !w.last.OverBudget:
		w.d.log.Warn("the load does not fit the write budget; raise storage.write_budget or storage.max_ack_delay, or store less",
			"event", "budget", "per_day", humanize.IBytes(uint64(s.BytesPerDay)), "budget", humanize.IBytes(uint64(s.BudgetPerDay)))
	case !s.OverBudget && w.last.OverBudget:
		w.d.log.Info("the load fits the write budget again", "event", "budget")
	}
	w.last = s
}

func (w *storageEvents) checkRefusals(every time.Duration) {
	now := w.d.messageStatus()
	refused, notStored := now.Refused-w.counted.Refused, now.NotStored-w.counted.NotStored
	if refused+notStored > 0 && time.Since(w.countedAt) >= every {
		w.d.log.Warn("messages were not stored", "event", "refusal", "refused", refused, "not_stored", notStored, "cause", now.LastCause)
		w.counted, w.countedAt = now, time.Now()
	}
}

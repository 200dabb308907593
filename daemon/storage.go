package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/memory"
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
	f.volume, err = wal.OpenVolume(string(c.Gateway.DataDir), budgetOptions(c, f.inRAM != ""))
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
			Memory: d.memory,
			Spare:  newSpareLosses(string(c.Gateway.DataDir), c.File),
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
	f.d.noteDigest(c)
	state.Put(idKey, []byte(c.Gateway.ID)) // the retentionCheck's commit saves the state
}

func (d *Daemon) noteDigest(c *config.Config) {
	d.storage.State.Put(configKey, []byte(c.Digest()))
}

func (f *dataFolder) report(s *Status) {
	s.Storage = f.d.storageStatus()
	s.Storage.InRAM = f.inRAM
	s.Healthy = s.Storage.Error == ""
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
	st, err := storage.Open(v, storage.Options{Store: wal.Options{Engines: all}, Logger: log, Spare: newSpareLosses(dataDir, c.File)})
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

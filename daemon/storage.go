package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/mysql"
)

// Keys in the state.
const (
	configKey = "config"
	idKey     = "gateway"
)

func engines(v *wal.Volume, database *mysql.Engine) []wal.Engine {
	return []wal.Engine{wal.NewEngine(v), file.New(v), bolt.New(v), memory.New(), database}
}

func (d *Daemon) openStorage() error {
	c := d.config
	inRAM, err := c.CheckDataDir()
	if err != nil {
		return err
	} else if inRAM != "" {
		d.log.Warn("the data folder is in RAM, so an ack does not mean that a message is on flash", "event", "storage", "on", inRAM)
		d.onStatus(func(s *Status) { s.Storage.InRAM = inRAM })
	}
	v, err := wal.OpenVolume(string(c.Gateway.DataDir), wal.VolumeOptions{BudgetPerDay: int64(c.Storage.WriteBudget)})
	switch {
	case errors.Is(err, wal.ErrLocked):
		return fmt.Errorf("%w and holds its lock; stop that one, or set another gateway.data_dir", err)
	case err != nil:
		return fmt.Errorf("%w; set gateway.data_dir to a folder that this user can write", err)
	}
	d.onStop(v.Close)
	d.database = mysql.New(v, d.log)
	d.storage, err = storage.Open(v, storage.Options{
		Store:  wal.Options{Engines: engines(v, d.database), FullWait: c.Storage.FullWait, MaxDelay: c.Storage.MaxAckDelay},
		Logger: d.log,
	})
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; another user has run Sluice on this folder, so give it back with: chown -R %d %s", err, os.Geteuid(), c.Gateway.DataDir)
	} else if err != nil {
		return err
	}
	d.onStop(d.storage.Close)

	if last := string(d.storage.State.Get(configKey)); last != "" && last != c.Digest() {
		d.log.Info("the config has changed since the last start", "event", "config", "from", last, "to", c.Digest())
	}
	d.storage.State.Put(configKey, []byte(c.Digest()))
	d.storage.State.Put(idKey, []byte(c.Gateway.ID))
	_ = d.storage.State.Save() // tried again in the background
	d.watchFaults()
	return nil
}

// LastID is the id of the gateway that last used a data folder, or "unknown".
func LastID(st *storage.Storage) string { return cmp.Or(string(st.State.Get(idKey)), "unknown") }

// Inspect opens the data folder of a stopped gateway, which it does not change,
// and calls read with it. It logs what a start would mend. The config, which may be
// nil, says where the rows of the mysql engine are.
func Inspect(dataDir string, c *config.Config, log *slog.Logger, read func(*storage.Storage) error) error {
	v, err := wal.OpenVolume(dataDir, wal.VolumeOptions{ReadOnly: true})
	if errors.Is(err, wal.ErrLocked) {
		return fmt.Errorf("%w; stop it first", err)
	} else if err != nil {
		return err
	}
	defer v.Close()
	database := mysql.New(v, log)
	all := engines(v, database)
	if _, err := os.Stat(filepath.Join(dataDir, all[0].Name())); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not a Sluice data folder; give the one that holds %q", dataDir, all[0].Name())
	}
	st, err := storage.Open(v, storage.Options{Store: wal.Options{Engines: all}, Logger: log})
	if err != nil {
		return err
	}
	if err = connect(database, c, ""); err == nil {
		err = read(st)
	}
	return errors.Join(err, st.Close())
}

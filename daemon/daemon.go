// Package daemon wires the config to storage, Destinations and adapters. Each part is a
// component in a file of its own, and a start, a reload and a stop walk the list of them.
package daemon

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/ledger"
	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// A Daemon is a running gateway.
type Daemon struct {
	config    *config.Config // as at the start; see reloader for the present one
	fileFault error          // why the file was refused at the start, if config is a copy of an earlier one
	reloader  reloader
	level     slog.LevelVar
	log       *slog.Logger
	ledger    *ledger.Ledger
	started   time.Time
	memory    *budget.Budget
	storage   *storage.Storage
	gate      *access.Gate
	api       *admin.API
	ports     listen.Ports
	accounts  uplinkAccounts
	stalled   atomic.Bool // see watchCommitter

	components []component
}

// Start starts a gateway on a config file, or on the defaults if that is empty.
// If the file will not do, its last good copy runs. Once Start returns, clients can connect.
func Start(file string, logs io.Writer) (*Daemon, error) {
	// Before too, so that the peak is not that of loading the program and of starting together.
	mapProgramInParts(usualPartBytes)
	defer releaseProgramPages()
	if file == "" {
		return startOn(file, logs)
	}
	// The files are watched before they are read, so that an edit during the start is seen.
	w, cannotWatch := config.NewWatcher()
	if cannotWatch == nil {
		w.Watch(config.Files(file))
	}
	d, err := startOn(file, logs)
	switch {
	case err == nil && cannotWatch == nil:
		d.reloadOnChange(w)
	case err == nil:
		d.log.Warn("cannot watch the config's files, so only SIGHUP reloads them", "cause", cannotWatch)
	case cannotWatch == nil:
		_ = w.Close()
	}
	return d, err
}

func startOn(file string, logs io.Writer) (*Daemon, error) {
	events := ledger.New() // shared, as only the first try sees what the last run left
	c, err := config.Load(file)
	releaseLoadMemory()
	if err == nil {
		d := newDaemon(c, nil, events, logs)
		if err = d.start(); err == nil {
			return d, nil
		} else if errors.Is(err, wal.ErrLocked) {
			return nil, err
		}
	}
	copies, copyFault := copiesIn(config.LastDataDir(file), file)
	for _, copied := range copies {
		// The same settings would fail in the same way, unless their limits were the cause.
		if c != nil && c.Digest() == copied.Digest() && !errors.As(err, new(*RemovalError)) {
			continue
		}
		d := newDaemon(copied, err, events, logs)
		if copyFault != nil {
			d.fileFault = fmt.Errorf("%w\nthe config that ran last cannot be used either, so the latest edits may be missing: %s", err, copyFault.Error())
		}
		if copyFault = d.start(); copyFault == nil {
			return d, nil
		}
	}
	if copyFault != nil && copyFault.Error() != err.Error() {
		return nil, fmt.Errorf("%w\nthe last good copy does not start either: %s", err, copyFault.Error())
	}
	return nil, err
}

func newDaemon(c *config.Config, fileFault error, events *ledger.Ledger, logs io.Writer) *Daemon {
	d := &Daemon{config: c, fileFault: fileFault, ledger: events, started: time.Now(), memory: new(budget.Budget), api: admin.NewAPI()}
	d.log = slog.New(events.Handler(logHandler(c.Log, logs, &d.level)))
	d.reloader.live.Store(c)
	d.reloader.status.Store(&ConfigStatus{File: c.File, RestartNeeded: []string{}})
	d.components = components(d)
	return d
}

// offline gives a Daemon that is never started, whose components can be asked about a config.
func offline(c *config.Config) *Daemon { return newDaemon(c, nil, ledger.New(), io.Discard) }

func (d *Daemon) start() error {
	c := d.config
	d.log.Info("starting", "event", "start", "gateway", c.Gateway.ID, "version", Build().Version, "data_dir", string(c.Gateway.DataDir))
	for _, warning := range c.Warnings() {
		d.log.Warn(warning)
	}
	if d.fileFault != nil {
		d.reloader.update(func(s *ConfigStatus) { s.Error = d.fileFault.Error() })
	} else if c.File == "" {
		d.log.Info(`no config file was given, so every Topic is kept in the Stream "all"`, "data_dir", string(c.Gateway.DataDir))
	}
	// This concerns the whole process, and comes before any component opens a file, as hw.Local asks.
	if c.Hardware.UsesGPIO() {
		_, _ = hw.Local().Lines() // each user of a line reports the trouble
	}
	d.reloader.mu.Lock()
	err := d.apply(&reload{config: c})
	d.reloader.mu.Unlock()
	if err != nil {
		return errors.Join(err, d.close())
	}
	if d.fileFault != nil {
		d.log.Error("the config was refused, so its last good copy runs", "event", "config", "cause", d.fileFault)
	}
	d.log.Info("ready")
	return nil
}

// Stop sends the acks that are due, syncs, and saves cursors.
func (d *Daemon) Stop() error {
	defer d.storage.Store.SuspendPacing()()
	d.storage.Store.PrepareToStop()
	d.log.Info("stopping", "event", "stop")
	return d.close()
}

func (d *Daemon) close() (err error) {
	if !d.reloader.stop() {
		return nil
	}
	for _, c := range slices.Backward(d.components) {
		err = errors.Join(err, c.close())
	}
	return err
}

func logHandler(c config.Log, to io.Writer, level *slog.LevelVar) slog.Handler {
	level.Set(c.SlogLevel())
	options := &slog.HandlerOptions{Level: level}
	if c.Format == "json" {
		return slog.NewJSONHandler(to, options)
	}
	return slog.NewTextHandler(to, options)
}

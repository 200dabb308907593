// Package daemon wires the config to storage, Destinations and adapters, and
// starts and stops them in order. Each part's wiring has a file of its own.
package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/amqp"
	"github.com/sluice-mq/sluice/adapters/bridge"
	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/downlink"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/web"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/ledger"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/mysql"
)

// A Daemon is a running gateway.
type Daemon struct {
	config    *config.Config // as at the start; see reloader for the present one
	isCopy    bool           // of an earlier config, as the file was refused
	confirmed []Removal      // by that config
	reloader  reloader
	history   history
	level     slog.LevelVar
	log       *slog.Logger
	ledger    *ledger.Ledger
	started   time.Time
	storage   *storage.Storage
	database  *mysql.Engine
	gate      *access.Gate
	namespace *access.Namespace // the default one
	amqp      *amqp.Server
	mqtt      *broker
	kafka     kafkaListener
	uplinks   links[config.Uplink, *uplink.Uplink]
	downlinks links[downlinkConfig, *downlink.Downlink]
	bridges   links[config.Bridge, *bridge.Bridge]
	routes    routeSet
	api       *admin.API
	web       *web.Server
	stalled   atomic.Bool // see watchCommitter

	stops   []func() error
	reports []func(*Status)
}

// Start starts a gateway on a config file, or on the defaults if that is empty.
// If the file will not do, its last good copy runs. Once Start returns, clients can connect.
func Start(file string, logs io.Writer) (*Daemon, error) {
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

func startOn(file string, logs io.Writer) (d *Daemon, err error) {
	events := ledger.New() // shared, as only the first try sees what the last run left
	c, err := config.Load(file)
	if err == nil {
		if d, err = start(c, nil, events, logs); err == nil || errors.Is(err, wal.ErrLocked) {
			return d, err
		}
	}
	for _, copied := range fallbacks(file) {
		// The same settings would fail in the same way, unless their limits were the cause.
		if c != nil && c.Digest() == copied.Digest() && !errors.As(err, new(*RemovalError)) {
			continue
		}
		if d, failure := start(copied, err, events, logs); failure == nil {
			return d, nil
		}
	}
	return nil, err
}

// start takes the fault of the file, if the config is a copy of an earlier one.
func start(c *config.Config, fault error, events *ledger.Ledger, logs io.Writer) (*Daemon, error) {
	d := &Daemon{config: c, isCopy: fault != nil, ledger: events, started: time.Now(), api: admin.NewAPI()}
	d.level.Set(c.Log.SlogLevel())
	options := &slog.HandlerOptions{Level: &d.level}
	var handler slog.Handler = slog.NewTextHandler(logs, options)
	if c.Log.Format == "json" {
		handler = slog.NewJSONHandler(logs, options)
	}
	d.log = slog.New(d.ledger.Handler(handler))
	d.log.Info("starting", "event", "start", "gateway", c.Gateway.ID, "version", Build().Version, "data_dir", string(c.Gateway.DataDir))
	for _, warning := range c.Warnings() {
		d.log.Warn(warning)
	}
	status := &ConfigStatus{File: c.File, RestartNeeded: []string{}}
	if fault != nil {
		status.Error = fault.Error()
		d.log.Error("the config was refused, so its last good copy runs", "event", "config", "cause", fault)
	} else if c.File == "" {
		d.log.Info(`no config file was given, so every Topic is kept in the Stream "all"`, "data_dir", string(c.Gateway.DataDir))
	}
	d.reloader.live.Store(c)
	d.reloader.status.Store(status)
	d.reloader.starting.Add(1)

	// They stop in reverse, so publishers go first and the disk last.
	for _, start := range []func() error{
		d.findLines,
		d.limitMemory,
		d.openStorage,
		d.startDatabase,
		d.checkStart,
		d.notePreviousFolder,
		d.openNamespaces,
		d.openDestinations,
		d.startLedger,
		d.openTransactions,
		d.startWatching,
		d.startUplinks,
		d.startMQTT, // before the bridges, so that stored sessions miss nothing that those bring in
		d.startKafka,
		d.startBridges,
		d.startAMQP,
		d.prepareWeb,
		d.startHardware,
		d.startDownlinks,
		d.startRoutes,
		d.startHistory,
		d.startMigrations,
		d.serveRemovals,
		d.serveHolds,
		d.startAdmin,
		d.startWeb,
		d.startHeartbeat,
		d.startReloading,
		d.shed,
		d.startSupervision,
	} {
		if err := start(); err != nil {
			d.reloader.starting.Done()
			return nil, errors.Join(err, d.unwind())
		}
	}
	d.reloader.starting.Done()
	d.log.Info("ready")
	return d, nil
}

// Stop sends the acks that are due, syncs, and saves cursors.
func (d *Daemon) Stop() error {
	d.log.Info("stopping", "event", "stop")
	return d.unwind()
}

func (d *Daemon) unwind() (err error) {
	for _, stop := range slices.Backward(d.stops) {
		err = errors.Join(err, stop())
	}
	d.stops = nil
	return err
}

// onStop adds a step to Stop, before those added earlier.
func (d *Daemon) onStop(stop func() error) { d.stops = append(d.stops, stop) }

// onStatus adds a function that fills in a part of the Status.
func (d *Daemon) onStatus(report func(*Status)) { d.reports = append(d.reports, report) }

// run runs a function until Stop, which ends its context and waits for it.
func (d *Daemon) run(f func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	d.onStop(func() error { cancel(); running.Wait(); return nil })
}

package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/daemon/config"
)

// A ConfigStatus says whether the files on disk are what the gateway runs on.
type ConfigStatus struct {
	File string `json:"file"`
	// Error says why they are not, and the last good ones are in force.
	Error string `json:"error"`
	// RestartNeeded lists the changed keys that only a restart applies.
	RestartNeeded []string `json:"restart_needed"`
	Reloads       uint64   `json:"reloads"`
	// AwaitedLinks must work again before the running config replaces the last good one.
	AwaitedLinks []string `json:"awaited_links,omitempty"`
}

// A reloader holds the config that is in force.
type reloader struct {
	live     atomic.Pointer[config.Config]
	status   atomic.Pointer[ConfigStatus]
	starting sync.WaitGroup

	mu      sync.Mutex // held through a reload
	allowed bool
	links   linkCheck
	// A reload runs these in this order.
	steps, lastSteps, closings []func(*config.Config) error
}

// follow runs a step that brings a part in line with a config: now, and at each
// reload after those added earlier. After a failure, all run again with the config before.
func (d *Daemon) follow(step func(*config.Config) error) error {
	d.reloader.steps = append(d.reloader.steps, step)
	return step(d.config)
}

// followLast is follow for a step that clients or remote ends would notice, even if
// it were undone. At a reload it runs only once all others have succeeded.
func (d *Daemon) followLast(step func(*config.Config) error) error {
	d.reloader.lastSteps = append(d.reloader.lastSteps, step)
	return step(d.config)
}

// followListeners is follow for a step that serves addresses. Those that a reload
// drops stay open until all else has succeeded, so a refused one turns no client away.
func (d *Daemon) followListeners(step func(*config.Config) error) error {
	d.reloader.closings = append(d.reloader.closings, step)
	return d.follow(func(c *config.Config) error { return step(c.WithListenersOf(d.reloader.live.Load())) })
}

// Reload applies the config file and the files that it names. After an error,
// the running config is still in force.
func (d *Daemon) Reload() error {
	r := &d.reloader
	r.starting.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.config.File == "" {
		return nil
	} else if !r.allowed {
		return errors.New("the daemon is stopping")
	}
	status := *r.status.Load()
	defer func() { r.status.Store(&status) }()

	c, err := config.Load(d.config.File)
	var confirmed []Removal
	if err == nil {
		d.endOtherConfirmation(c)
		err = d.checkEngines(c)
	}
	if err == nil {
		confirmed, err = d.checkRemovals(c)
	}
	if err == nil {
		d.noteWorkingLinks()
		if err = d.apply(c); err != nil {
			err = errors.Join(err, d.apply(r.live.Load()))
			d.acceptStreams()
		}
	}
	if err != nil {
		// A fault elsewhere must not keep a revoked right alive.
		running := r.live.Load().WithFreshAccounts()
		r.live.Store(running)
		d.admit(running)
		status.Error = err.Error()
		d.log.Error("the config was refused, and the running one stays in force", "event", "config", "cause", err)
		return err
	}
	old := r.live.Swap(c)
	d.admit(c)
	status.Error, status.RestartNeeded = "", d.config.RestartKeys(c)
	status.Reloads++
	d.log.Info("reloaded the config", "event", "config", "from", old.Digest(), "to", c.Digest())
	for _, warning := range c.Warnings() {
		d.log.Warn(warning)
	}
	if len(status.RestartNeeded) > 0 {
		d.log.Warn("some changes wait for a restart", "event", "config", "keys", status.RestartNeeded)
	}
	d.accept(c, confirmed)
	d.remember(c, &status)
	return nil
}

func (d *Daemon) apply(c *config.Config) error {
	d.level.Set(c.Log.SlogLevel())
	for _, step := range slices.Concat(d.reloader.steps, d.reloader.lastSteps, d.reloader.closings) {
		if err := step(c); err != nil {
			return err
		}
	}
	return nil
}

// startReloading comes last, as a config is good only once all has started.
func (d *Daemon) startReloading() error {
	r := &d.reloader
	r.mu.Lock()
	defer r.mu.Unlock()
	d.accept(d.config, d.confirmed)
	if d.config.File == "" {
		return nil
	}
	if !d.isCopy {
		status := *r.status.Load()
		d.remember(d.config, &status)
		r.status.Store(&status)
	}
	r.allowed = true
	d.onStop(func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.allowed = false
		return nil
	})
	return nil
}

func (d *Daemon) reloadOnChange(w *config.Watcher) {
	d.onStop(w.Close)
	// The files of both count: a refused config's, and the running one's.
	watch := func() { w.Watch(slices.Concat(config.Files(d.config.File), d.reloader.live.Load().Files())) }
	watch()
	d.run(func(ctx context.Context) {
		for w.Wait(ctx) == nil {
			watch()        // first, so that a change during the reload is seen
			_ = d.Reload() // it reports for itself
		}
	})
}

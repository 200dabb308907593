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
	live   atomic.Pointer[config.Config]
	status atomic.Pointer[ConfigStatus]
	// watching ends the reloads that a change of the files sets off.
	watching base

	mu      sync.Mutex // held through a start or a reload, and by whatever must not overlap one
	stopped bool
}

// update needs mu.
func (r *reloader) update(edit func(*ConfigStatus)) {
	status := *r.status.Load()
	edit(&status)
	r.status.Store(&status)
}

// stop waits for a reload that is under way, and allows no more. It reports whether this was the first call.
func (r *reloader) stop() bool {
	_ = r.watching.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.stopped
	r.stopped = true
	return first
}

// Reload applies the config file and the files that it names. After an error,
// the running config is still in force.
func (d *Daemon) Reload() error {
	r := &d.reloader
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.config.File == "" {
		return nil
	} else if r.stopped {
		return errors.New("the daemon is stopping")
	}
	defer d.storage.Store.SuspendPacing()()
	running := r.live.Load()
	c, err := config.Load(d.config.File)
	if err == nil {
		d.endConfirmation(c.Digest())
		err = d.apply(&reload{config: c, running: running})
	}
	if err != nil {
		// A fault elsewhere must not keep a revoked right alive.
		r.live.Store(running.WithFreshAccounts())
		d.admit(r.live.Load())
		d.rememberAccounts()
		r.update(func(s *ConfigStatus) { s.Error = err.Error() })
		d.log.Error("the config was refused, and the running one stays in force", "event", "config", "cause", err)
		return err
	}
	waiting := d.config.RestartKeys(c)
	r.update(func(s *ConfigStatus) { s.Error, s.RestartNeeded, s.Reloads = "", waiting, s.Reloads+1 })
	d.log.Info("reloaded the config", "event", "config", "from", running.Digest(), "to", c.Digest())
	for _, warning := range c.Warnings() {
		d.log.Warn(warning)
	}
	if len(waiting) > 0 {
		d.log.Warn("some changes wait for a restart", "event", "config", "keys", waiting)
	}
	return nil
}

// apply prepares every component, and commits their changes only if none has failed. It needs the reloader's lock.
func (d *Daemon) apply(r *reload) error {
	var changes []change
	for _, c := range d.components {
		prepared, err := c.prepare(r)
		if err != nil {
			for _, c := range slices.Backward(changes) {
				call(c.abandon)
			}
			return err
		}
		changes = append(changes, prepared)
	}
	for _, c := range slices.Backward(changes) {
		call(c.retire)
	}
	d.reloader.live.Store(r.config)
	d.level.Set(r.config.Log.SlogLevel())
	for _, c := range changes {
		call(c.commit)
	}
	return nil
}

func call(step func()) {
	if step != nil {
		step()
	}
}

func (d *Daemon) reloadOnChange(w *config.Watcher) {
	// The files of both count: a refused config's, and the running one's.
	watch := func() { w.Watch(slices.Concat(config.Files(d.config.File), d.reloader.live.Load().Files())) }
	if d.fileFault == nil {
		w.Watch(d.config.Files())
	} else {
		watch()
	}
	d.reloader.watching.run(func(ctx context.Context) {
		defer w.Close()
		for w.Wait(ctx) == nil {
			watch()        // first, so that a change during the reload is seen
			_ = d.Reload() // it reports for itself
		}
	})
}

package daemon

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

const (
	// maxFeedEvery keeps nearly all of a long timeout in hand for a slow sync.
	maxFeedEvery = 5 * time.Second
	turnPoll     = 10 * time.Millisecond
)

// supervision tells systemd, if that started the daemon, how it is doing.
type supervision struct{ base }

func (s *supervision) prepare(r *reload) (change, error) { return r.atStart(s.start) }

func (s *supervision) start() {
	d := s.d
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	timeout, err := systemd.SdWatchdogEnabled(false)
	if err != nil { // as on 32 bits, past 35 minutes
		timeout = time.Minute
	}
	line := d.statusLine()
	if err := notify(systemd.SdNotifyReady + "\nSTATUS=" + line); err != nil {
		d.log.Warn("cannot tell systemd that Sluice is ready", "cause", err)
	}
	s.run(func(ctx context.Context) {
		for sleep(ctx, conditionEvery) {
			if now := d.statusLine(); now != line && notify("STATUS="+now) == nil {
				line = now
			}
		}
		_ = notify(systemd.SdNotifyStopping + "\nSTATUS=stopping") // it will see the exit
	})
	if timeout > 0 {
		s.run(func(ctx context.Context) {
			d.feed(ctx, "systemd", timeout, func() error { return notify(systemd.SdNotifyWatchdog) })
		})
	}
}

func notify(state string) error {
	_, err := systemd.SdNotify(false, state)
	return err
}

// A healthChecker is a component that serves clients. Its check fails, or hangs, if it cannot.
type healthChecker interface{ checkHealth() error }

func (d *Daemon) checkListeners() (err error) {
	for c := range each[healthChecker](d) {
		err = errors.Join(err, c.checkHealth())
	}
	return err
}

// feed feeds a watchdog, systemd's or the board's, each time that the committer and the listeners
// have made progress, until the context ends. It asks only what a restart could cure: not
// the links, nor whether the disk has room.
func (d *Daemon) feed(ctx context.Context, watchdog string, timeout time.Duration, feedOnce func() error) {
	every := min(timeout/4, maxFeedEvery)
	var unfed atomic.Bool
	reportUnfed := func(cause error) {
		if !unfed.Swap(true) {
			d.log.Error("the watchdog is not being fed", "event", "watchdog", "watchdog", watchdog, "timeout", timeout.String(), "cause", cause)
		}
	}
	for ctx.Err() == nil {
		turn, done := context.WithTimeout(ctx, every)
		err := d.awaitCommitter(turn)
		if err == nil {
			hung := time.AfterFunc(every, func() { reportUnfed(errors.New("the listeners are stuck")) })
			err = d.checkListeners()
			hung.Stop()
		}
		if err == nil {
			err = feedOnce()
		}
		if err == nil && unfed.Swap(false) {
			d.log.Info("the watchdog is fed again", "event", "watchdog", "watchdog", watchdog)
		} else if err != nil && ctx.Err() == nil {
			reportUnfed(err)
		}
		<-turn.Done()
		done()
	}
}

func (d *Daemon) awaitCommitter(ctx context.Context) error {
	for from := d.storage.Store.Turns(); sleep(ctx, turnPoll); {
		if d.storage.Store.Turns() != from {
			return nil
		}
	}
	return errors.New("the committer is stuck, as it is when the disk does not answer")
}

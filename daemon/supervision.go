package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/worker"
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
		for worker.Sleep(ctx, conditionEvery) {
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
	turns := d.storage.Store.Turns()
	for ctx.Err() == nil {
		turn, done := context.WithTimeout(ctx, every)
		err := d.awaitCommitter(turn, &turns)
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

// awaitCommitter waits for a turn after the last that was seen, which on a slow disk may have come between two calls.
func (d *Daemon) awaitCommitter(ctx context.Context, seen *uint64) error {
	for worker.Sleep(ctx, turnPoll) {
		if turns := d.storage.Store.Turns(); turns != *seen {
			*seen = turns
			return nil
		}
	}
	return errors.New("the committer is stuck, as it is when the disk does not answer")
}

const (
	conditionEvery = time.Second
	maxCauseRunes  = 200
)

// statusLine sums up the Status for `systemctl status`, with the worst first.
func (d *Daemon) statusLine() string {
	s := d.counts()
	var parts []string
	if cause := fault(s); cause != "" {
		parts = append(parts, fmt.Sprintf("fault: %.*s", maxCauseRunes, cause))
	}
	if what := d.nearlyFull(s); what != "" {
		parts = append(parts, "nearly full: "+what)
	}
	if down := linksDown(s); len(down) > 0 {
		parts = append(parts, "offline: "+strings.Join(down, ", "))
	}
	if len(parts) == 0 {
		parts = append(parts, "running")
	}
	var records uint64
	for _, st := range d.forwardedStreams() {
		records += backlog(st)
	}
	parts = append(parts, fmt.Sprintf("backlog %d", records), humanize.IBytes(uint64(s.Storage.FreeBytes))+" free")
	if n := len(s.Hardware.Problems); n > 0 {
		parts = append(parts, fmt.Sprintf("hardware problems: %d", n))
	}
	// A cause may come from a broker, and a line break would start another order to systemd.
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, strings.Join(parts, "; "))
}

// fault gives a problem, or is empty. It leaves out a link that is down and
// room that is running out, which the LEDs and the status line show apart.
func fault(s *Status) string {
	switch {
	case s.Hardware.PowerFailing:
		return "the power is failing"
	case s.Storage.Error != "":
		return s.Storage.Error
	case s.Config.Error != "":
		return "the config was refused: " + s.Config.Error
	}
	for _, l := range s.Links {
		for _, f := range l.Forwards {
			if f.Paused != "" {
				return fmt.Sprintf("%s %s has paused Stream %s: %s", l.Kind, l.Name, f.Stream, f.Paused)
			}
		}
	}
	for level, problems := range s.problems {
		for _, problem := range problems {
			if severity(level) != urgent && !slices.ContainsFunc(s.Links, func(l LinkStatus) bool { return l.downProblem() == problem }) {
				return problem
			}
		}
	}
	return ""
}

func (d *Daemon) forwardedStreams() []*stream.Stream {
	return slices.DeleteFunc(d.streams(), func(s *stream.Stream) bool { return !isForwarded(s) })
}

// backlog is that of the Stream's slowest link, or all that has come since a backlog that is held.
func backlog(s *stream.Stream) (records uint64) {
	for _, r := range s.Options().Links() {
		records = max(records, s.Cursor(r.Name).Backlog())
	}
	for _, h := range s.Holds() {
		if h.Backlog > 0 {
			records = max(records, h.Records)
		}
	}
	return records
}

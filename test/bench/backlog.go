package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A backlog is a gateway whose uplink is down, and the figures taken from it.
type backlog struct {
	daemon *sluice.Daemon
	bytes  int64
	acked  int

	fillRSS      float64
	startup, rss samples
}

// measureBacklog shows that neither start-up time nor memory depends on how much is waiting.
func measureBacklog(ctx context.Context, b *bench) error {
	small, large := &backlog{bytes: scaled(b, int64(200*mib))}, &backlog{bytes: scaled(b, int64(2048*mib))}
	both := []*backlog{small, large}
	for _, l := range both {
		if err := l.fill(ctx, b, filepath.Join(b.dir, fmt.Sprint(l.bytes))); err != nil {
			return err
		}
	}
	// Start-up goes first, since the load of the second pass adds to the backlog.
	if err := b.alternate(ctx, len(both), func(i int) error { return both[i].timeStartup() }); err != nil {
		return err
	}
	if err := b.alternate(ctx, len(both), func(i int) error { return both[i].weighUnderLoad(scaled(b, 100_000)) }); err != nil {
		return err
	}

	table := [][]string{{"Backlog", "Start to first ack, ms", "Peak RSS while filling, MiB", "Peak RSS at 8×64 after a restart, MiB"}}
	for _, l := range both {
		if _, err := l.daemon.Verify(); err != nil {
			return err
		}
		size := humanize.IBytes(uint64(l.bytes))
		b.lower("Start to first ack with "+size+", ms", l.startup...)
		b.lower("Peak RSS while filling "+size+", MiB", l.fillRSS)
		b.lower("Peak RSS after a restart with "+size+", MiB", l.rss...)
		table = append(table, []string{size, l.startup.text(1), fmt.Sprintf("%.1f", l.fillRSS), l.rss.text(1)})
	}
	printTable(table)
	wantAtMost("start-up with the large backlog over that with the small", large.startup.median()/small.startup.median(), 2)
	wantAtMost("peak RSS with the large backlog over that with the small", large.rss.median()/small.rss.median(), 1.1)
	wantAtMost("peak RSS with the large backlog in MiB", max(large.fillRSS, large.rss.median()), maxRSSInMiB)
	return nil
}

// fill publishes until the Stream holds l.bytes, then kills the daemon.
func (l *backlog) fill(ctx context.Context, b *bench, dir string) error {
	nowhere, err := loopback.Addr()
	if err != nil {
		return err
	}
	uplink := fmt.Sprintf("[uplinks.cloud]\nbrokers = [%q]\n[[uplinks.cloud.forward]]\nstream = 'telemetry'\n", nowhere)
	if l.daemon, err = b.startDaemon(dir, sluice.Options{TOML: streamConfig + uplink}); err != nil {
		return err
	}
	defer l.daemon.Close()
	for ctx.Err() == nil {
		status, err := l.daemon.Status()
		if err != nil {
			return err
		}
		missing := l.bytes - status.Stream("telemetry").Bytes
		if missing <= 0 {
			l.fillRSS, err = l.peakRSS()
			return err
		}
		// A record takes less than twice its payload, so this closes in without passing the mark.
		if err := l.publish(pipelined, int(min(missing/(2*payloadBytes)+1000, 500_000))); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (l *backlog) publish(shape shape, total int) error {
	fleet := shape.fleet()
	err := fleet.Publish(l.daemon.Addr, shape.options(total))
	l.acked += fleet.Acked()
	return err
}

// peakRSS also checks that all that was ever acknowledged is waiting to be sent.
func (l *backlog) peakRSS() (float64, error) {
	status, err := l.daemon.Status()
	if err != nil {
		return 0, err
	}
	if status.Backlog() != l.acked {
		return 0, fmt.Errorf("the backlog is %d records, but %d were acknowledged", status.Backlog(), l.acked)
	}
	return inMiB(l.daemon.PeakRSS())
}

// timeStartup starts as after a power cut: the last run was killed, and its files are not cached.
func (l *backlog) timeStartup() error {
	if err := evict(l.daemon.DataDir); err != nil {
		return err
	}
	began := time.Now()
	if err := l.daemon.Launch(); err != nil {
		return err
	}
	defer l.daemon.Kill()
	// wait.Until backs off, which would blur a time this short.
	for loopback.Answers(l.daemon.Addr) != nil && l.daemon.Alive() == nil && time.Since(began) < wait.Timeout {
		time.Sleep(500 * time.Microsecond)
	}
	if err := l.publish(lone, 1); err != nil {
		return errors.Join(err, l.daemon.Alive())
	}
	l.startup.add(time.Since(began).Seconds() * 1000)
	return nil
}

func (l *backlog) weighUnderLoad(messages int) error {
	defer l.daemon.Close()
	if err := l.daemon.Start(); err != nil {
		return err
	}
	if err := l.publish(pipelined, messages); err != nil {
		return err
	}
	peak, err := l.peakRSS()
	l.rss.add(peak)
	return err
}

// evict drops the files under dir from the page cache.
func evict(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

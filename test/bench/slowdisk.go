package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-mq/sluice/test/rig/disk"
)

// flushDelay makes a sync take about 7 ms, as one that commits the journal flushes twice.
const flushDelay = 3 * time.Millisecond

// measureSlowDisk shows how nearly 100 clients share each sync of slow flash. It needs root.
func measureSlowDisk(ctx context.Context, b *bench) error {
	var syncs, overwrites, rates, rss samples
	if err := b.alternate(ctx, 1, func(int) error {
		return b.inScratch(func(dir string) (err error) {
			volume, err := disk.NewSlow(dir, 256*mib, flushDelay)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, volume.Close()) }()
			// The second pass writes over the first, as Sluice's journal does, which spares it a commit of ext4's.
			for _, pass := range []*samples{&syncs, &overwrites} {
				took, err := medianSync(filepath.Join(volume.Dir, "bare.dat"), scaled(b, 100))
				if err != nil {
					return err
				}
				pass.add(took)
			}
			broker, err := startSluiceOn(b, dir, volume.Dir)
			if err != nil {
				return err
			}
			defer broker.Kill()
			return timeLoad(broker, crowd, scaled(b, 2*runTime), &rates, &rss)
		})
	}); err != nil {
		return err
	}
	b.higher("Messages a second at 100×1", rates...)
	printTable([][]string{
		{"A bare write and sync, ms", "The same over written blocks", "Messages a second at 100×1"},
		{syncs.text(2), overwrites.text(2), rates.text(0)},
	})
	limit := float64(crowd.clients) * 1000 / syncs.median()
	wantAtLeast("the rate over that of 100 messages a sync", rates.median()/limit, 0.7)
	return nil
}

// medianSync gives the milliseconds to write and sync a message from each client, into a preallocated file.
func medianSync(path string, count int) (float64, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	round := make([]byte, crowd.clients*payloadBytes)
	if err := errors.Join(syscall.Fallocate(int(file.Fd()), 0, 0, int64(count*len(round))), file.Sync()); err != nil {
		return 0, err
	}
	var times samples
	for range count {
		began := time.Now()
		_, err := file.Write(round)
		if err := errors.Join(err, syscall.Fdatasync(int(file.Fd()))); err != nil {
			return 0, err
		}
		times.add(microseconds(time.Since(began)) / 1000)
	}
	return times.median(), nil
}

package main

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	// cardBytes is the size of an 8 GB card, from which the default write budget follows.
	cardBytes = 8_000_000_000
	// warmUp is left out of the figures: a start's own writes, and the time in which pacing learns its senders.
	warmUp = 20 * time.Second
)

// A cardGateway has its data folder on an ext4 image of cardBytes. It needs root.
type cardGateway struct {
	*sluice.Daemon
	volume *disk.Disk
}

// onCard calls use with a gateway that has just started on an empty image.
func (b *bench) onCard(options sluice.Options, use func(cardGateway) error) error {
	return b.inScratch(func(dir string) (err error) {
		volume, err := disk.New(dir, cardBytes)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, volume.Close()) }()
		options.DataDir = filepath.Join(volume.Dir, "data")
		daemon, err := b.startDaemon(dir, options)
		if err != nil {
			return err
		}
		defer daemon.Close()
		return use(cardGateway{daemon, volume})
	})
}

// checkStream kills the daemon, and fails unless the Stream holds exactly what was acknowledged to the fleet.
func (g cardGateway) checkStream(stream string, fleet *load.Fleet) error {
	g.Kill()
	tally := fleet.Tally()
	if err := g.Export(stream, func(record sluice.Record) { tally.Add(record.Bytes()) }); err != nil {
		return err
	}
	return tally.Counts().ExactlyOnce()
}

// sleep ends early, with an error, if the benchmark is interrupted.
func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// runToEnd is Fleet.Publish for a run that takes minutes, or that is meant to be refused. It calls meanwhile, if there is one.
func runToEnd(ctx context.Context, fleet *load.Fleet, addr string, options load.Options, meanwhile func() error) error {
	run, err := fleet.Start(addr, options)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = run.Stop() })() // Wait reports the dropped connections
	if meanwhile != nil {
		if err := meanwhile(); err != nil {
			return errors.Join(err, run.Stop())
		}
	}
	return run.Wait()
}

package main

import (
	"context"
	"errors"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/load"
)

// measureWear counts the bytes that reach a block device for each message. It needs root.
func measureWear(ctx context.Context, b *bench) error {
	// Each count spans more than one segment, so that the cost of starting a segment is in it.
	cases := []struct {
		shape    shape
		messages int
		written  samples
	}{
		{shape: lone, messages: 20_000},
		{shape: pipelined, messages: 200_000},
	}
	if err := b.alternate(ctx, len(cases), func(i int) error {
		return b.inScratch(func(dir string) error {
			volume, err := disk.New(dir, 256*mib+scaled(b, int64(256*mib)))
			if err != nil {
				return err
			}
			written, err := writtenForEach(b, dir, volume, cases[i].shape, scaled(b, cases[i].messages))
			cases[i].written.add(written)
			return errors.Join(err, volume.Close())
		})
	}); err != nil {
		return err
	}

	table := [][]string{{"Clients × in flight", "Bytes to the device for each message"}}
	for _, c := range cases {
		table = append(table, []string{c.shape.String(), c.written.text(0)})
		b.lower("Bytes to the device for each message at "+c.shape.String(), c.written...)
	}
	printTable(table)
	wantAtMost("KiB for a lone message", cases[0].written.median()/1024, 6)
	wantAtMost("bytes for each payload byte at 8×64", cases[1].written.median()/payloadBytes, 2)
	return nil
}

func writtenForEach(b *bench, dir string, volume *disk.Disk, shape shape, messages int) (float64, error) {
	broker, err := startSluiceOn(b, dir, volume.Dir)
	if err != nil {
		return 0, err
	}
	defer broker.Kill()
	before, err := volume.Written()
	if err != nil {
		return 0, err
	}
	fleet := load.NewRandomFleet("factory", shape.clients) // so that compression hides none of the cost
	if err := fleet.Publish(broker.addr, shape.options(messages)); err != nil {
		return 0, err
	}
	after, err := volume.Written()
	if err != nil {
		return 0, err
	}
	return float64(after-before) / float64(fleet.Acked()), broker.checkStored(fleet)
}

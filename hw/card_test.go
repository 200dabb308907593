package hw_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/hw/hwtest"
)

func TestCardIsFoundThroughPartitionsAndMappedDevices(t *testing.T) {
	emmc := hw.Card{Device: "mmcblk1", Bytes: 8e9, ID: "chip", Wear: hw.EMMC{Device: "mmcblk1", LifeUsedPercent: 30, Reserve: "warning"}}
	for device, want := range map[string]hw.Card{
		"mmcblk1":           emmc,
		"mmcblk1/mmcblk1p3": emmc,
		"dm-0":              emmc,
		"dm-1":              emmc,
		"mmcblk0/mmcblk0p1": {Device: "mmcblk0", Bytes: 512000, ID: "sd"},
		"dm-2":              {Device: "dm-2"},
		"out of sight":      {Device: "mmcblk1", Wear: emmc.Wear},
	} {
		b, dir := hwtest.New(t), t.TempDir()
		link := func(path, to string) {
			b.Write(filepath.Dir(path))
			if err := os.Symlink(filepath.Join(b.Sysfs, "block", to), filepath.Join(b.Sysfs, path)); err != nil {
				t.Fatal(err)
			}
		}
		b.Write("block/mmcblk0", "size", "1000")
		b.Write("block/mmcblk0/device", "cid", "sd")
		b.Write("block/mmcblk0/mmcblk0p1", "partition", "1")
		b.Write("block/mmcblk1", "size", "15625000")
		b.Write("block/mmcblk1/device", "cid", "chip", "life_time", "0x01 0x03", "pre_eol_info", "02")
		b.Write("block/mmcblk1/mmcblk1p3", "partition", "3", "size", "1000")
		link("block/dm-0/slaves/mmcblk1p3", "mmcblk1/mmcblk1p3")
		link("block/dm-1/slaves/mmcblk0p1", "mmcblk0/mmcblk0p1")
		link("block/dm-1/slaves/dm-0", "dm-0")
		link("block/dm-2/slaves/dm-2", "dm-2")
		var file unix.Stat_t
		if err := unix.Stat(dir, &file); err != nil {
			t.Fatal(err)
		}
		number := uint64(file.Dev) //nolint:unconvert // its size differs between machines
		link(fmt.Sprintf("dev/block/%d:%d", unix.Major(number), unix.Minor(number)), device)
		if got := b.CardUnder(dir); got != want {
			t.Errorf("%s is on %+v, want %+v", device, got, want)
		}
	}
}

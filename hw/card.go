package hw

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// sectorBytes is the unit of a disk's size in sysfs, whatever its real sectors are.
	sectorBytes = 512
	// maxLayers is far above any real stack of devices and overlays, and ends a loop among their paths.
	maxLayers = 8
)

// A Card is the disk under a folder. What is not known is zero.
type Card struct {
	// Device is the kernel's name, such as mmcblk0.
	Device string
	Bytes  int64
	// ID tells one SD card or eMMC from another.
	ID string
	// Wear is zero unless the Card is an eMMC that gives an estimate.
	Wear EMMC
}

// CardUnder finds the Card that a folder's files are written to, through partitions, device-mapper,
// disk images and overlays. Of several, it gives the most worn.
func (b Board) CardUnder(dir string) (card Card) {
	disks := b.disksUnder(dir, maxLayers)
	if len(disks) == 0 {
		// As in a container, whose overlay's layers are out of sight. The board's eMMC is the likely one,
		// but too much of a guess to count on its size.
		for _, chip := range b.EMMCs() {
			if chip.LifeUsedPercent > card.Wear.LifeUsedPercent {
				card = Card{Device: chip.Device, Wear: chip}
			}
		}
	}
	for _, disk := range disks {
		wear, _ := readEMMC(disk)
		if card.Device == "" || wear.LifeUsedPercent > card.Wear.LifeUsedPercent {
			sectors, _ := strconv.ParseInt(attribute(disk, "size"), 10, 64)
			card = Card{filepath.Base(disk), sectors * sectorBytes, attribute(disk, "device/cid"), wear}
		}
	}
	return card
}

// disksUnder gives the folders in sysfs of the whole disks that hold a path.
func (b Board) disksUnder(path string, layers int) []string {
	var file unix.Stat_t
	if layers == 0 || unix.Stat(path, &file) != nil {
		return nil
	}
	if disks := b.disksOf(b.blockDevice(uint64(file.Dev)), layers-1); len(disks) > 0 { //nolint:unconvert // its size differs between machines
		return disks
	}
	// Overlays and btrfs make up device numbers, so their mounts have to tell.
	mount := mountOf(path)
	if mount == nil {
		return nil
	}
	for option := range strings.SplitSeq(mount.VFSOptions, ",") {
		if upper, ok := strings.CutPrefix(option, "upperdir="); ok && filepath.IsAbs(upper) {
			return b.disksUnder(upper, layers-1)
		}
	}
	if !filepath.IsAbs(mount.Source) || unix.Stat(mount.Source, &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil
	}
	return b.disksOf(b.blockDevice(uint64(file.Rdev)), layers-1) //nolint:unconvert // its size differs between machines
}

func (b Board) blockDevice(number uint64) string {
	return filepath.Join(b.Sysfs, fmt.Sprintf("dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
}

// mountOf gives the innermost mount that has a path, or nil.
func mountOf(path string) (found *mountinfo.Info) {
	resolved, _ := filepath.EvalSymlinks(path)
	path = cmp.Or(resolved, path) + "/"
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(path, strings.TrimSuffix(m.Mountpoint, "/")+"/"), false
	})
	for _, m := range mounts {
		if found == nil || len(m.Mountpoint) >= len(found.Mountpoint) {
			found = m
		}
	}
	return found
}

// disksOf takes a link to a block device's folder in sysfs.
func (b Board) disksOf(link string, layers int) (disks []string) {
	device, err := filepath.EvalSymlinks(link)
	if err != nil || layers == 0 {
		return nil
	}
	if attribute(device, "partition") != "" {
		device = filepath.Dir(device)
	}
	if image := attribute(device, "loop/backing_file"); image != "" {
		disks = b.disksUnder(filepath.Dir(image), layers-1)
	}
	parts, _ := filepath.Glob(filepath.Join(device, "slaves", "*"))
	for _, part := range parts {
		disks = append(disks, b.disksOf(part, layers-1)...)
	}
	if len(disks) == 0 {
		return []string{device}
	}
	return disks
}

// Package ram tells whether a folder's files would outlast a power cut.
package ram

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLayers is far above any real stack of devices and overlays, and ends a loop among their paths.
const maxLayers = 8

// Backing names what keeps a folder's files in RAM even once they are synced, as in "tmpfs".
// It is empty if nothing is known to. A folder that does not exist goes by where it would be made.
func Backing(dir string) string { return backing(NearestFolder(dir), maxLayers) }

// NearestFolder is the folder itself if it exists, or else its nearest parent that does.
func NearestFolder(dir string) string {
	for {
		_, err := os.Stat(dir)
		if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

func backing(path string, layers int) string {
	var system unix.Statfs_t
	var file unix.Stat_t
	if layers == 0 || unix.Statfs(path, &system) != nil || unix.Stat(path, &file) != nil {
		return ""
	}
	major, minor := unix.Major(uint64(file.Dev)), unix.Minor(uint64(file.Dev)) //nolint:unconvert // its size differs between machines
	switch uint32(system.Type) {
	case unix.TMPFS_MAGIC:
		return "tmpfs"
	case unix.RAMFS_MAGIC:
		return "ramfs"
	case unix.OVERLAYFS_SUPER_MAGIC:
		return overlayBacking(path, system, mountOptions(major, minor), layers-1)
	}
	return deviceBacking(fmt.Sprintf("/sys/dev/block/%d:%d", major, minor), layers-1)
}

// deviceBacking looks at a block device's folder in sysfs, and at what the device is made of.
func deviceBacking(link string, layers int) string {
	device, err := filepath.EvalSymlinks(link)
	if err != nil || layers == 0 {
		return ""
	}
	if _, err := os.Stat(filepath.Join(device, "partition")); err == nil {
		device = filepath.Dir(device)
	}
	if name := filepath.Base(device); strings.HasPrefix(name, "zram") || strings.HasPrefix(name, "ram") {
		return "the RAM disk " + name
	}
	if image, err := os.ReadFile(filepath.Join(device, "loop", "backing_file")); err == nil {
		return layered("a disk image", backing(filepath.Dir(string(image)), layers-1))
	}
	parts, _ := filepath.Glob(filepath.Join(device, "slaves", "*"))
	for _, part := range parts {
		if found := deviceBacking(part, layers-1); found != "" {
			return found
		}
	}
	return ""
}

func layered(top, below string) string {
	if below == "" {
		return ""
	}
	return top + " on " + below
}

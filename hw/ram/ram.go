// Package ram tells whether a folder's files would outlast a power cut.
package ram

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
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

func mountOptions(major, minor uint32) []string {
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := m.Major == int(major) && m.Minor == int(minor)
		return !found, found
	})
	if len(mounts) == 0 {
		return nil
	}
	return strings.Split(mounts[0].VFSOptions, ",")
}

// overlayBacking classifies an overlay by its upper layer, which takes all its writes and gives it its statfs figures.
func overlayBacking(dir string, overlay unix.Statfs_t, options []string, layers int) string {
	if slices.Contains(options, "volatile") || slices.Contains(options, "fsync=volatile") {
		return "an overlay that is mounted volatile, and so never syncs"
	}
	for _, option := range options {
		// The path is as it was at the mount. In a container, or after a change of root, it may lead elsewhere.
		path, isUpper := strings.CutPrefix(option, "upperdir=")
		var upper unix.Statfs_t
		if isUpper && filepath.IsAbs(path) && unix.Statfs(path, &upper) == nil &&
			upper.Type != overlay.Type && upper.Blocks == overlay.Blocks && upper.Bsize == overlay.Bsize {
			return layered("an overlay", backing(path, layers))
		}
	}
	// RAM keeps no blocks in reserve, so most disks need no probe.
	if overlay.Bfree == overlay.Bavail && keepsSyncedPages(dir) {
		return "an overlay on RAM"
	}
	return ""
}

// keepsSyncedPages reports whether the kernel cannot drop a synced page from memory, as it has no other copy.
func keepsSyncedPages(dir string) bool {
	f, err := os.CreateTemp(dir, "probe*~")
	if err != nil {
		return false
	}
	defer f.Close()
	_ = os.Remove(f.Name()) // it stays open
	fd, size := int(f.Fd()), os.Getpagesize()
	if _, err := f.WriteAt([]byte{1}, int64(size)-1); err != nil {
		return false
	}
	page, err := unix.Mmap(fd, 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	defer unix.Munmap(page) //nolint:errcheck // fails only for a bad address

	// A disk's page may be busy for a moment.
	for range 5 {
		if f.Sync() != nil || unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) != nil {
			return false
		}
		var resident byte
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&page[0])), uintptr(size), uintptr(unsafe.Pointer(&resident)))
		if errno != 0 || resident&1 == 0 {
			return false
		}
	}
	return true
}

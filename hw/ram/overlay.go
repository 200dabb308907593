package ram

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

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

package ram

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestDevicesAreToldByWhatTheyAreMadeOf(t *testing.T) {
	sys := t.TempDir()
	add := func(path, linkTo string) {
		t.Helper()
		path = filepath.Join(sys, path)
		err := os.MkdirAll(filepath.Dir(path), 0o750)
		if linkTo == "" {
			err = errors.Join(err, os.WriteFile(path, nil, 0o600))
		} else {
			err = errors.Join(err, os.Symlink(filepath.Join(sys, linkTo), path))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	add("zram1/size", "")
	add("ram0/ram0p1/partition", "")
	add("mmcblk0/mmcblk0p3/partition", "")
	add("252:1", "zram1")
	add("dm-0/slaves/zram1", "zram1")
	add("dm-1/slaves/mmcblk0p3", "mmcblk0/mmcblk0p3")
	add("dm-2/slaves/dm-2", "dm-2")
	for device, want := range map[string]string{
		"252:1":             "the RAM disk zram1",
		"ram0/ram0p1":       "the RAM disk ram0",
		"dm-0":              "the RAM disk zram1",
		"mmcblk0/mmcblk0p3": "",
		"dm-1":              "",
		"dm-2":              "",
		"0:23":              "",
	} {
		if got := deviceBacking(filepath.Join(sys, device), maxLayers); got != want {
			t.Errorf("%s is on %q, want %q", device, got, want)
		}
	}
}

func TestTheProbeAgreesWithTheFileSystemsType(t *testing.T) {
	for _, dir := range []string{"/dev/shm", t.TempDir()} {
		if got, on := keepsSyncedPages(dir), Backing(dir); on == "tmpfs" && !got || on == "" && got {
			t.Errorf("%s is on %q, and the probe for RAM says %v", dir, on, got)
		}
	}
}

//go:build system

package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func ramMount(t *testing.T, source, kind, options string) string {
	t.Helper()
	dir := scratchDir(t)
	must(t, unix.Mount(source, dir, kind, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }) // the test may have done so
	return dir
}

func ramOverlay(t *testing.T, upper, options string) string {
	t.Helper()
	must(t, errors.Join(os.Mkdir(upper+"/upper", 0o755), os.Mkdir(upper+"/work", 0o755)))
	return ramMount(t, "overlay", "overlay", fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work%s", scratchDir(t), upper, options))
}

// ramHiddenOverlay is as a container sees its root: the upper layer has no path.
func ramHiddenOverlay(t *testing.T, upper string) string {
	t.Helper()
	bound := scratchDir(t)
	must(t, unix.Mount(upper, bound, "", unix.MS_BIND, ""))
	defer func() { must(t, unix.Unmount(bound, unix.MNT_DETACH)) }()
	return ramOverlay(t, bound, "")
}

func wantRefusalOfRAM(t *testing.T, daemon *sluice.Daemon, words ...string) {
	t.Helper()
	err := daemon.Start()
	if err == nil {
		t.Fatal("the daemon started")
	}
	wantText(t, err.Error(), append(words, "is in RAM", "data_in_ram")...)
}

func TestADataFolderInRAMDoesNotStart(t *testing.T) {
	t.Parallel()
	tmpfs := func(t *testing.T) string { return ramMount(t, "none", "tmpfs", "") }
	for name, mount := range map[string]func(*testing.T) string{
		"tmpfs":               tmpfs,
		"ramfs":               func(t *testing.T) string { return ramMount(t, "none", "ramfs", "") },
		"an overlay on tmpfs": func(t *testing.T) string { return ramOverlay(t, tmpfs(t), "") },
		"an overlay on RAM":   func(t *testing.T) string { return ramHiddenOverlay(t, tmpfs(t)) },
		"mounted volatile":    func(t *testing.T) string { return ramOverlay(t, scratchDir(t), ",volatile") },
	} {
		t.Run(name, func(t *testing.T) {
			// As on OpenWrt, where /var is a link into RAM.
			link := filepath.Join(scratchDir(t), "var")
			must(t, os.Symlink(mount(t), link))
			daemon := newDaemon(t, sluice.Options{DataDir: link + "/lib/sluice", NeedsFlash: true})
			wantRefusalOfRAM(t, daemon, name)
			if _, err := os.Stat(link + "/lib"); err == nil {
				t.Error("the refused start made its folder")
			}
			report, err := daemon.Run("doctor")
			wantExitCode(t, 1, err)
			wantText(t, report, "is in RAM")
			_, err = daemon.Run("check")
			wantExitCode(t, 1, err)
			wantText(t, err.Error(), "is in RAM")
		})
	}
}

func TestAnOverlayOnADiskStarts(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{ramOverlay(t, scratchDir(t), ""), ramHiddenOverlay(t, scratchDir(t))} {
		startDaemon(t, sluice.Options{DataDir: dir + "/data", NeedsFlash: true})
	}
}

func TestADataPartitionThatIsNotMountedIsWaitedFor(t *testing.T) {
	t.Parallel()
	mountPoint := ramMount(t, "none", "tmpfs", "")
	daemon := newDaemon(t, sluice.Options{DataDir: mountPoint + "/sluice", NeedsFlash: true})
	wantRefusalOfRAM(t, daemon)
	must(t, unix.Mount(scratchDir(t), mountPoint, "", unix.MS_BIND, ""))
	defer func() { _ = unix.Unmount(mountPoint, unix.MNT_DETACH) }()
	must(t, daemon.Start())
}

func TestRAMThatIsMeantStartsUntilTheKeyIsTakenOut(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{DataDir: ramMount(t, "none", "tmpfs", "") + "/data"})
	for command, want := range map[string]string{"check": "ok", "status": "an ack does not mean flash", "doctor": "an ack does not mean flash"} {
		report, err := daemon.Run(command)
		must(t, err)
		wantText(t, report, want)
	}
	must(t, daemon.Stop())

	// The last good copy has the key. It stands in for a broken file, and not for one without the key.
	config, err := os.ReadFile(daemon.Config)
	must(t, err)
	must(t, os.WriteFile(daemon.Config, append(config, "[broken"...), 0o600))
	must(t, daemon.Start())
	must(t, daemon.Stop())
	must(t, os.WriteFile(daemon.Config, []byte(strings.Replace(string(config), "data_in_ram = true", "", 1)), 0o600))
	wantRefusalOfRAM(t, daemon)
}

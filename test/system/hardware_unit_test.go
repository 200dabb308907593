//go:build system

package system

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// systemdFile returns one of the files that the packages ship.
func systemdFile(t *testing.T, name string) string {
	t.Helper()
	root, err := sluice.Root()
	must(t, err)
	text, err := os.ReadFile(filepath.Join(root, "systemd", name))
	must(t, err)
	return string(text)
}

func TestUnitIsValidAndConfined(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"systemd", "udev", "procps"} { // verify looks for the unit's programs
		must(t, install.Debian(pkg))
	}
	binary, err := hostBinary()
	must(t, err)
	unit := strings.ReplaceAll(systemdFile(t, "sluice.service"), "/usr/bin/sluice", binary)
	analyze := func(unit string, args ...string) (string, error) {
		path := filepath.Join(t.TempDir(), "sluice.service")
		must(t, os.WriteFile(path, []byte(unit), 0o644))
		out, err := process.Command(append(append([]string{"systemd-analyze"}, args...), path)...).CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	verify := []string{"verify", "--recursive-errors=no"}
	security := []string{"security", "--offline=true", "--threshold=25"} // in tenths

	if out, err := analyze(unit, verify...); err != nil || out != "" {
		t.Errorf("verify: %v\n%s", err, out)
	}
	out, err := analyze(unit, security...)
	if err != nil {
		t.Errorf("security: %v\n%s", err, out)
	}
	t.Log(out[strings.LastIndex(out, "\n")+1:])

	// Each gate can fail.
	if _, err := analyze(strings.Replace(unit, "WatchdogSec", "WatchdogSecs", 1), verify...); err == nil {
		t.Error("verify passes a mistyped key")
	}
	if _, err := analyze(strings.Replace(unit, "CapabilityBoundingSet=\n", "", 1), security...); err == nil {
		t.Error("security passes a unit with every capability")
	}
}

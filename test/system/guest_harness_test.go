//go:build system

package system

import (
	"testing"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// newGuest prepares a machine that ends with the test, and shows its console if the test fails.
// A guest that shares a core does not boot in time, so its test belongs to `make test-release`, which runs two at once.
func newGuest(t *testing.T, options guest.Options) *guest.Guest {
	t.Helper()
	machine, err := guest.New(scratchDir(t), options)
	must(t, err)
	t.Cleanup(func() {
		machine.Close()
		if t.Failed() {
			t.Logf("the guest's console ends:\n%s", process.LogTail(machine.Log))
		}
	})
	return machine
}

// inGuest runs a script that must succeed, and returns what it printed.
func inGuest(t *testing.T, machine *guest.Guest, script string) string {
	t.Helper()
	out, err := machine.Run(script)
	must(t, err)
	return out
}

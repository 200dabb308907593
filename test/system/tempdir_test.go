//go:build system

package system

import (
	"os"

	"github.com/sluice-mq/sluice/hw/ram"
)

// Where the temporary folder is in RAM, another is used: the tests are about disks, and
// the last release does not know the key that allows RAM.
func init() {
	const onDisk = "/var/tmp"
	if ram.Backing(os.TempDir()) != "" && ram.Backing(onDisk) == "" {
		_ = os.Setenv("TMPDIR", onDisk) // the name is valid
	}
}

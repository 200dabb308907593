package sluice

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sluice-mq/sluice/test/rig/process"
)

// Root returns the top folder of the source tree that the working directory is in.
func Root() (string, error) {
	out, err := process.Output(process.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/sluice-mq/sluice"))
	if err != nil {
		return "", fmt.Errorf("run this from a clone of Sluice: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Build makes the binary for this machine in dir, just as a release is made, and returns its path.
func Build(dir string) (string, error) {
	return filepath.Join(dir, "sluice"), runCrossMk("host", "BIN="+dir)
}

// Released is the commit of the last release.
const Released = "4a81cbd"

// BuildReleased makes the last release's binary under dir, from the repository's history, and returns its path.
func BuildReleased(dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	source := filepath.Join(dir, Released)
	err = errors.Join(
		process.Run("git", "-C", root, "archive", "--prefix", Released+"/", "--output", source+".tar", Released),
		process.Run("tar", "-C", dir, "-xf", source+".tar"),
	)
	if err != nil {
		return "", err
	}
	return filepath.Join(source, "sluice"), process.Run("make", "-C", source, "-f", "cross.mk", "host", "BIN="+source)
}

// CrossBuild makes the binary for one of cross.mk's architectures under dir, and returns its path.
func CrossBuild(dir, arch string, tags ...string) (string, error) {
	return filepath.Join(dir, "linux-"+arch, "sluice"), runCrossMk(arch, "DIST="+dir, "TAGS="+strings.Join(tags, ","))
}

func runCrossMk(args ...string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	return process.Run(append([]string{"make", "-C", root, "-f", "cross.mk"}, args...)...)
}

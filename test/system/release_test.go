//go:build system

package system

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestRelease_BinariesAreStaticStrippedAndReproducible(t *testing.T) {
	root, err := sluice.Root()
	must(t, err)
	elsewhere := t.TempDir()
	must(t, process.Run("cp", "-r", root+"/.", elsewhere))
	first, second := t.TempDir(), t.TempDir()
	release := func(source, dist string, args ...string) {
		must(t, process.Run(append([]string{"make", "-C", source, "-f", "cross.mk", "DIST=" + dist, "VERSION=1.2.3", "COMMIT=c0ffee"}, args...)...))
	}
	release(root, first)
	release(elsewhere, second, "armv6", "arm64", "amd64")
	// One is compiled from nothing, so that the build cache cannot be what makes them equal.
	release(elsewhere, second, "armv7", "GOCACHE="+t.TempDir())

	for arch, level := range map[string]debug.BuildSetting{
		"armv6": {Key: "GOARM", Value: "6"},
		"armv7": {Key: "GOARM", Value: "7"},
		"arm64": {Key: "GOARM64", Value: "v8.0"},
		"amd64": {Key: "GOAMD64", Value: "v1"},
	} {
		t.Run(arch, func(t *testing.T) {
			binary, err := os.ReadFile(filepath.Join(first, "linux-"+arch, "sluice"))
			must(t, err)
			again, err := os.ReadFile(filepath.Join(second, "linux-"+arch, "sluice"))
			must(t, err)
			if !bytes.Equal(binary, again) {
				t.Error("a build in another folder gave other bytes")
			}

			file, err := elf.NewFile(bytes.NewReader(binary))
			must(t, err)
			if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
				t.Error("it is linked dynamically")
			}
			if file.Section(".symtab") != nil || file.Section(".debug_info") != nil {
				t.Error("it is not stripped")
			}

			info, err := buildinfo.Read(bytes.NewReader(binary))
			must(t, err)
			if !slices.Contains(info.Settings, level) {
				t.Errorf("built with %v, want %v", info.Settings, level)
			}
			if slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == "github.com/twmb/franz-go/pkg/kfake" }) {
				t.Error("the stand-in for Kafka is linked in")
			}
		})
	}

	version, err := process.Output(process.Command(filepath.Join(first, "linux-"+runtime.GOARCH, "sluice"), "version"))
	must(t, err)
	if !bytes.Contains(version, []byte("1.2.3")) || !bytes.Contains(version, []byte("c0ffee")) {
		t.Errorf("`sluice version` lacks the version or commit that it was built with: %s", version)
	}
}

package daemon

import (
	"cmp"
	"runtime/debug"

	"github.com/sluice-mq/sluice/wal"
)

// Set by cross.mk.
var version, commit string

// A BuildInfo identifies the program.
type BuildInfo struct {
	Version       string `json:"version"`
	Commit        string `json:"commit"`
	StorageFormat int    `json:"storage_format"`
	// Core says that the program was built with the core tag.
	Core bool `json:"core,omitempty"`
}

// Build identifies the program, by what the Go tool recorded where cross.mk did not build it.
func Build() BuildInfo {
	b := BuildInfo{version, commit, wal.Format, len(builtIn) == 0}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				b.Commit = cmp.Or(b.Commit, s.Value)
			}
		}
	}
	b.Commit = cmp.Or(b.Commit, "unknown")
	return b
}

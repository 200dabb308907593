package daemon

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseStartupMemory gives up the memory that only the start needed. The kernel maps the
// program in runs of pages around each one touched, so by now most of it counts
// as resident. What is still needed comes back from the page cache.
func releaseStartupMemory() {
	debug.FreeOSMemory()
	program, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps")
	maps, _ := os.ReadFile("/proc/self/maps")
	for _, m := range cleanMappings(string(smaps), string(maps), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED) // it is only a saving
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings lists a file's read-only mappings in which no page was ever
// changed, as by relocation, and which therefore lose nothing by being dropped.
// Each must be in maps too: under user-mode QEMU, smaps has the emulator's addresses,
// at which the program may keep its variables.
func cleanMappings(smaps, maps, file string) (clean []mapping) {
	var m mapping
	wanted := false
	for line := range strings.Lines(smaps) {
		var start, end uintptr
		var mode string
		if n, _ := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode); n == 3 {
			m, wanted = mapping{start, end}, !strings.Contains(mode, "w") && file != "" && strings.HasSuffix(line, " "+file+"\n")
			wanted = wanted && strings.Contains("\n"+maps, fmt.Sprintf("\n%08x-%08x %s ", start, end, mode))
		} else if size, ok := strings.CutPrefix(line, "Anonymous:"); ok && wanted && strings.TrimSpace(size) == "0 kB" {
			clean = append(clean, m)
		}
	}
	return clean
}

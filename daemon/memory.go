package daemon

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// garbagePercent is a quarter of Go's default. The write path allocates almost
// nothing, so collecting more often costs little and lowers every peak.
const garbagePercent = 25

// limitMemory tells the Go runtime how much memory to use, unless GOGC and GOMEMLIMIT have.
func (d *Daemon) limitMemory() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}
	cgroup, _ := memlimit.FromCgroup() // without a cgroup there is no limit to follow
	if limit := runtimeLimit(int64(d.config.Limits.MaxMemory), cgroup); limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
		d.log.Info("limiting the Go runtime's memory", "limit", humanize.IBytes(uint64(limit)))
	}
}

// runtimeLimit is the runtime's share of the lower limit, or 0 if there is none.
// The rest is for the program's code and the kernel's buffers, which it does not count.
func runtimeLimit(configured int64, cgroup uint64) int64 {
	limit := configured
	if cgroup > 0 && cgroup < math.MaxInt64 && (limit == 0 || int64(cgroup) < limit) {
		limit = int64(cgroup)
	}
	const codeBytes = 14 << 20
	return min(limit/4*3, max(limit-codeBytes, limit/2))
}

// releaseProgramPages gives up the program's own pages. The kernel maps them in runs around each one
// touched, so after a start most count as resident. What is still needed comes back from the page cache.
func releaseProgramPages() {
	for _, m := range programMappings() {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED) // it is only a saving
	}
}

var programMappings = sync.OnceValue(func() []mapping {
	program, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps")
	maps, _ := os.ReadFile("/proc/self/maps")
	return cleanMappings(string(smaps), string(maps), program)
})

type mapping struct{ start, end uintptr }

// cleanMappings lists a file's read-only mappings in which no page was ever
// changed, as by relocation, and which therefore lose nothing by being dropped.
// Each must be in maps too: under user-mode QEMU, smaps has the emulator's addresses,
// at which the program may keep its variables.
func cleanMappings(smaps, maps, file string) (clean []mapping) {
	var m mapping
	wanted := false
	for line := range strings.Lines(smaps) {
		if file != "" && strings.HasSuffix(line, " "+file+"\n") {
			var mode string
			_, _ = fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &mode) // or else maps does not have it
			wanted = !strings.Contains(mode, "w") && strings.Contains("\n"+maps, fmt.Sprintf("\n%08x-%08x %s ", m.start, m.end, mode))
		} else if size, ok := strings.CutPrefix(line, "Anonymous:"); ok {
			if wanted && strings.TrimSpace(size) == "0 kB" {
				clean = append(clean, m)
			}
			wanted = false
		}
	}
	return clean
}

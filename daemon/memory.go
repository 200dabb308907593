package daemon

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

// garbagePercent is a quarter of Go's default. The write path allocates almost
// nothing, so collecting more often costs little and lowers every peak.
const garbagePercent = 25

// A memoryLimit tells the Go runtime how much memory to use, unless GOGC and GOMEMLIMIT have.
type memoryLimit struct{ base }

func newMemoryLimit(d *Daemon) component { return &memoryLimit{base{d: d}} }

// prepare does not wait for the commit, since opening the data folder must keep to the limit too.
func (m *memoryLimit) prepare(r *reload) (change, error) {
	d := m.d
	if !r.isStart() {
		return change{}, nil
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}
	cgroup, _ := memlimit.FromCgroup() // without a cgroup there is no limit to follow
	if limit := runtimeLimit(int64(d.config.Limits.MaxMemory), cgroup); limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
		d.log.Info("limiting the Go runtime's memory", "limit", humanize.IBytes(uint64(limit)))
	}
	return change{}, nil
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

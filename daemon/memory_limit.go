package daemon

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// A memoryLimit is the memory that the gateway really has.
type memoryLimit struct {
	bytes  int64
	source string
}

// The sources of a memoryLimit.
const (
	fromConfig  = "max_memory"
	fromCgroup  = "cgroup"
	fromMachine = "machine"
)

// findMemoryLimit takes in the limits of the cgroup's ancestors too.
func findMemoryLimit(configured int64) memoryLimit {
	cgroup, _ := memlimit.FromCgroup() // without a cgroup there is no limit to follow
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine)                                                                  // it fails only for a bad pointer
	return chooseMemoryLimit(configured, cgroup, uint64(machine.Totalram)*uint64(machine.Unit)) //nolint:unconvert // their types depend on the architecture
}

// chooseMemoryLimit takes the lower of those that are set, which are 0 otherwise. Where nobody
// has given it a share that the machine can hold, the gateway leaves half to the system.
func chooseMemoryLimit(configured int64, cgroup, machine uint64) memoryLimit {
	const addressable = math.MaxInt / 4 * 3 // which matters on 32 bits
	if machine == 0 {
		machine = addressable
	}
	limit := memoryLimit{int64(min(machine/2, addressable)), fromMachine}
	if cgroup > 0 && cgroup < machine {
		limit = memoryLimit{int64(min(cgroup, addressable)), fromCgroup}
	}
	if configured > 0 && uint64(configured) < machine && (limit.source == fromMachine || configured <= limit.bytes) {
		limit = memoryLimit{min(configured, addressable), fromConfig}
	}
	return limit
}

// boundsRSS reports whether all of the program's resident pages must fit. A cgroup takes them back near
// its limit, and so does a machine that is short of memory, but nothing does so for max_memory.
func (l memoryLimit) boundsRSS() bool { return l.source == fromConfig }

// partBytes is the size of the parts in which the program is mapped. With small ones, up to
// 12 MiB of it is resident instead of 16, but the kernel spends 0.7 MiB to keep track of them.
func (l memoryLimit) partBytes() uintptr {
	if l.boundsRSS() {
		return 8 << 10
	}
	return usualPartBytes
}

// shared is what the shares below are taken from. The runtime passes its limit between collections,
// for which a margin is needed where the program's pages do not give way.
func (l memoryLimit) shared() int64 {
	const marginBytes = 3 << 20
	if l.boundsRSS() {
		return l.bytes - marginBytes
	}
	return l.bytes
}

// forRuntime is the Go runtime's share. The rest is for the program's code and the kernel's buffers, which it does not count.
func (l memoryLimit) forRuntime() int64 {
	const codeBytes = 14 << 20
	return min(l.bytes/4*3, max(l.shared()-codeBytes, l.bytes/2))
}

// forClients is the size of the Budget. The rest is for the program, for storage and
// the links, whose buffers have fixed sizes, and for garbage that awaits collection.
func (l memoryLimit) forClients() int64 {
	const ownBytes, least = 20 << 20, 8 << 20
	return max((l.shared()-ownBytes)/100*78, least)
}

// remedy says how to give the gateway more.
func (l memoryLimit) remedy() string {
	switch l.source {
	case fromConfig:
		return "raise limits.max_memory"
	case fromCgroup:
		return "raise the cgroup's limit, which is MemoryMax in the systemd unit"
	}
	return "set limits.max_memory to more than half of the machine's"
}

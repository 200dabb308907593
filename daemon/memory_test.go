package daemon

import (
	"math"
	"testing"
)

func TestMemoryLimitIsTheLowestThatIsSetOrElseHalfTheMachine(t *testing.T) {
	const machine = 512 << 20
	for _, c := range []struct {
		configured int64
		cgroup     uint64
		want       memoryLimit
		forRuntime int64
	}{
		{0, 0, memoryLimit{256 << 20, fromMachine}, 192 << 20},
		{0, math.MaxUint64, memoryLimit{256 << 20, fromMachine}, 192 << 20},
		{1 << 30, 1 << 30, memoryLimit{256 << 20, fromMachine}, 192 << 20},
		{400 << 20, 0, memoryLimit{400 << 20, fromConfig}, 300 << 20},
		{0, 64 << 20, memoryLimit{64 << 20, fromCgroup}, 48 << 20},
		{32 << 20, 64 << 20, memoryLimit{32 << 20, fromConfig}, 16 << 20},
		{48 << 20, 0, memoryLimit{48 << 20, fromConfig}, 31 << 20},
		{0, 48 << 20, memoryLimit{48 << 20, fromCgroup}, 34 << 20},
		{1 << 30, 64 << 20, memoryLimit{64 << 20, fromCgroup}, 48 << 20},
		{16 << 20, 0, memoryLimit{16 << 20, fromConfig}, 8 << 20},
	} {
		if got := chooseMemoryLimit(c.configured, c.cgroup, machine); got != c.want || got.forRuntime() != c.forRuntime {
			t.Errorf("%+v: got %+v, and %d for the runtime", c, got, got.forRuntime())
		}
	}
}

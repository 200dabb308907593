package daemon

import (
	"math"
	"slices"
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
		{32 << 20, 64 << 20, memoryLimit{32 << 20, fromConfig}, 18 << 20},
		{1 << 30, 64 << 20, memoryLimit{64 << 20, fromCgroup}, 48 << 20},
		{16 << 20, 0, memoryLimit{16 << 20, fromConfig}, 8 << 20},
	} {
		if got := chooseMemoryLimit(c.configured, c.cgroup, machine); got != c.want || got.forRuntime() != c.forRuntime {
			t.Errorf("%+v: got %+v, and %d for the runtime", c, got, got.forRuntime())
		}
	}
}

func TestOnlyUnchangedPagesOfTheProgramAreReleased(t *testing.T) {
	const smaps = `00400000-00500000 r-xp 00000000 fe:00 7    /usr/bin/sluice
Anonymous:             0 kB
00500000-00600000 r--p 00100000 fe:00 7    /usr/bin/sluice
Anonymous:            12 kB
00600000-00700000 rw-p 00200000 fe:00 7    /usr/bin/sluice
Anonymous:             0 kB
00700000-00800000 r--p 00000000 fe:00 8    /opt/usr/bin/sluice
Anonymous:             0 kB
00800000-00900000 ---p 00000000 00:00 0 
Anonymous:             0 kB
`
	if got := cleanMappings(smaps, smaps, "/usr/bin/sluice"); !slices.Equal(got, []mapping{{0x400000, 0x500000}}) {
		t.Errorf("got %x", got)
	}
	if got := cleanMappings(smaps, "003f0000-004f0000 r-xp 00000000 fe:00 7    /usr/bin/sluice\n", "/usr/bin/sluice"); got != nil {
		t.Errorf("under an emulator, got %x", got)
	}
	if got := cleanMappings(smaps, smaps, ""); got != nil {
		t.Errorf("with no program, got %x", got)
	}
}

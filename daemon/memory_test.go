package daemon

import (
	"math"
	"slices"
	"testing"
)

func TestRuntimeGetsMostOfTheLowerMemoryLimit(t *testing.T) {
	for _, c := range []struct {
		configured int64
		cgroup     uint64
		want       int64
	}{{0, 0, 0}, {0, math.MaxUint64, 0}, {0, 64 << 20, 48 << 20}, {32 << 20, 64 << 20, 18 << 20}, {1 << 30, 64 << 20, 48 << 20}, {16 << 20, 0, 8 << 20}} {
		if got := runtimeLimit(c.configured, c.cgroup); got != c.want {
			t.Errorf("%+v: got %d", c, got)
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

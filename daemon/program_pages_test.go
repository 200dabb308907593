package daemon

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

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

func TestAFaultMapsNoMoreThanItsPart(t *testing.T) {
	if len(programMappings()) == 0 {
		t.Skip("under an emulator, which ignores this advice, the daemon splits nothing")
	}
	const size = 8 << 20
	// One write leaves the file in the page cache's largest folios.
	path := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(path, bytes.Repeat([]byte{1}, size), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	start := uintptr(unsafe.Pointer(&mapped[0]))

	for _, part := range []int{usualPartBytes, 8 << 10, usualPartBytes} {
		mapping{start, start + size}.split(uintptr(part))
		if err := unix.Madvise(mapped, unix.MADV_DONTNEED); err != nil {
			t.Fatal(err)
		}
		touched := 0
		for at := 0; at < size; at += 1 << 20 {
			touched += int(mapped[at])
		}
		part = max(part, os.Getpagesize())
		parts, resident := residentOf(t, path)
		if parts < size/part || parts > size/part+1 || resident == 0 || resident > touched*part {
			t.Errorf("in %d parts of %d bytes, %d faults made %d bytes resident", parts, part, touched, resident)
		}
	}
}

// residentOf counts this process's mappings of a file, and the bytes of them that are resident.
func residentOf(t *testing.T, path string) (mappings, resident int) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(regexp.QuoteMeta(path)+`\n(?s:.*?)Rss: +(\d+) kB`).FindAllSubmatch(smaps, -1) {
		kib, err := strconv.Atoi(string(match[1]))
		if err != nil {
			t.Fatal(err)
		}
		mappings, resident = mappings+1, resident+kib<<10
	}
	return mappings, resident
}

package daemon

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// releaseProgramPages gives up the program's own pages. The kernel maps them in runs around each one
// touched, so after a start most count as resident. What is still needed comes back from the page cache.
func releaseProgramPages() {
	for _, m := range programMappings() {
		advise(m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

// usualPartBytes is half of what the kernel maps around a fault by default.
const usualPartBytes = 32 << 10

// mapProgramInParts bounds how much of the program counts as resident around each page that is touched from now on.
func mapProgramInParts(partBytes uintptr) {
	for _, m := range programMappings() {
		m.split(partBytes)
	}
	releaseProgramPages()
}

// programPages gives them up again whenever the daemon's own memory has grown, which marks a new kind of
// work, such as a drain after an outage. The pages that only the earlier work needed then stop counting.
type programPages struct{ ownBytes int64 }

func (p *programPages) follow(ownBytes int64) {
	const step = 1 << 20
	if ownBytes >= p.ownBytes+step {
		p.ownBytes = ownBytes
		releaseProgramPages()
	}
}

var programMappings = sync.OnceValue(func() []mapping {
	program, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps")
	maps, _ := os.ReadFile("/proc/self/maps")
	return cleanMappings(string(smaps), string(maps), program)
})

type mapping struct{ start, end uintptr }

// split cuts the mapping into parts, since a fault maps no more than its part. Otherwise it maps 64 KiB, and
// since Linux 6.18 a whole folio of the page cache, which is up to 2 MiB of a file that was just written.
// Neighbours stay apart if a flag differs, and this flag changes nothing: core dumps omit such pages anyway.
func (m mapping) split(partBytes uintptr) {
	partBytes = max(partBytes, uintptr(os.Getpagesize()))
	advise(m.start, m.end-m.start, unix.MADV_DODUMP)
	for at := (m.start + partBytes - 1) / partBytes * partBytes; at < m.end; at += 2 * partBytes {
		advise(at, min(partBytes, m.end-at), unix.MADV_DONTDUMP)
	}
}

func advise(start, bytes, advice uintptr) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, bytes, advice) // it is only a saving
}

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

package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// garbagePercent is a quarter of Go's default. The write path allocates almost
	// nothing, so collecting more often costs little and lowers every peak.
	garbagePercent = 25
	// ownHeapBytes is the live memory that storage and the links are expected to take.
	ownHeapBytes = 8 << 20
	// limitEvery is how often the limit is read again, since a cgroup's can change.
	limitEvery = time.Minute
)

// A MemoryStatus says how much memory the gateway has, and how much its clients take.
type MemoryStatus struct {
	LimitBytes int64 `json:"limit_bytes"`
	// Source is "max_memory", "cgroup" or "machine".
	Source string `json:"source"`
	// BudgetBytes is the part of the limit that clients share, and UsedBytes an estimate of what they take.
	BudgetBytes int64 `json:"budget_bytes"`
	UsedBytes   int64 `json:"used_bytes"`
	// Refusals count what was turned away for lack of it.
	Refusals []budget.Refusal `json:"refusals"`
}

// A memoryWatch sizes the Budget, corrects it by what the runtime measures, and reports its refusals.
type memoryWatch struct {
	base
	limit atomic.Pointer[memoryLimit]
	// forRuntime is the runtime's limit, or 0 if GOMEMLIMIT has set it.
	forRuntime atomic.Int64
	// collecting lets one goroutine at a time collect, and guards afterCollection.
	collecting      sync.Mutex
	afterCollection int64

	// These are the watching goroutine's. mostCounted is since the last collection that it asked for.
	mostCounted int64
	logged      map[string]uint64
	loggedAt    time.Time
	pages       programPages
}

// prepare sets the limits at once, since the components that follow read what is stored.
func (w *memoryWatch) prepare(r *reload) (change, error) {
	if r.isStart() {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(garbagePercent)
		}
		w.d.memory.AwaitCollection = w.awaitCollection
		w.followLimit()
	}
	return r.atStart(func() {
		w.d.memory.NoteRestored()
		w.limitRuntime()
		w.run(w.watch)
	})
}

func (w *memoryWatch) followLimit() {
	limit := findMemoryLimit(int64(w.d.config.Limits.MaxMemory))
	if old := w.limit.Swap(&limit); old != nil && *old == limit {
		return
	}
	mapProgramInParts(limit.partBytes())
	w.d.memory.Resize(limit.forClients())
	w.limitRuntime()
	w.d.log.Info("limiting memory", "limit", humanize.IBytes(uint64(limit.bytes)), "source", limit.source, "for_clients", humanize.IBytes(uint64(limit.forClients())))
}

// limitRuntime gives more to the runtime of an overfilled gateway, which would otherwise collect without pause.
func (w *memoryWatch) limitRuntime() {
	limit := w.limit.Load()
	bytes := min(limit.forRuntime()+w.d.memory.Excess(), max(limit.forRuntime(), limit.bytes/100*80))
	if os.Getenv("GOMEMLIMIT") == "" && w.forRuntime.Swap(bytes) != bytes {
		debug.SetMemoryLimit(bytes)
	}
}

// awaitCollection collects if the runtime has passed its limit. The runtime lets that happen
// rather than spend over half the CPU on it, which ends in a kill.
func (w *memoryWatch) awaitCollection() {
	const slackBytes = 1 << 20
	limit := w.forRuntime.Load()
	// Garbage must also give way to the kernel's buffers of senders that wait, which the runtime does not see.
	used := func() int64 { return runtimeBytes() + w.d.memory.Used(budget.Waiting) }
	if limit == 0 || used() <= limit+slackBytes {
		return
	}
	w.collecting.Lock()
	defer w.collecting.Unlock()
	if used() > max(limit, w.afterCollection)+slackBytes { // or else there is little to collect
		debug.FreeOSMemory()
		w.afterCollection = used()
	}
}

// releaseLoadMemory follows the reading of a config. One with thousands of points takes 15 MiB
// while it is read, which would otherwise stay resident beside the work.
func releaseLoadMemory() {
	const usualBytes = 16 << 20
	if runtimeBytes() > usualBytes {
		runtime.GC() // the TOML parser's buffers are in a sync.Pool, which takes two collections to empty
		debug.FreeOSMemory()
		releaseProgramPages()
	}
}

func (w *memoryWatch) watch(ctx context.Context) {
	defer w.logRefusals(0)
	w.pages.ownBytes = runtimeBytes()
	for limitAt := time.Now(); worker.Sleep(ctx, watchEvery); {
		if time.Since(limitAt) >= limitEvery {
			limitAt = time.Now()
			w.followLimit()
		}
		w.pages.follow(runtimeBytes())
		w.measure()
		w.limitRuntime()
		w.logRefusals(refusalsEvery)
	}
}

// measure tells the Budget of memory that is in use and that nothing has counted.
func (w *memoryWatch) measure() {
	memory := w.d.memory
	counted := memory.Total()
	uncounted := func() int64 { return max(liveBytes()-ownHeapBytes-counted, 0) }
	w.mostCounted = max(w.mostCounted, counted)
	// The measure is that of the last collection, and after a crowd has left nothing prompts another.
	if slack := memory.Size() / 32; uncounted() > slack && w.mostCounted-counted > slack {
		runtime.GC()
		w.mostCounted = counted
	}
	memory.SetUncounted(uncounted())
}

func liveBytes() int64 {
	heap, stacks := readRuntime("/gc/heap/live:bytes", "/memory/classes/heap/stacks:bytes")
	return heap + stacks
}

// runtimeBytes is what the runtime's limit applies to.
func runtimeBytes() int64 {
	mapped, released := readRuntime("/memory/classes/total:bytes", "/memory/classes/heap/released:bytes")
	return mapped - released
}

func readRuntime(first, second string) (int64, int64) {
	samples := []runtimemetrics.Sample{{Name: first}, {Name: second}}
	runtimemetrics.Read(samples)
	return int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
}

func (w *memoryWatch) logRefusals(every time.Duration) {
	if time.Since(w.loggedAt) < every {
		return
	}
	counts := map[string]uint64{}
	for _, r := range w.d.memory.Refusals() {
		counts[r.What] = r.Count
		if n := r.Count - w.logged[r.What]; n > 0 {
			w.d.log.Warn("refused clients for lack of memory", "event", "memory", "what", r.What, "count", n, "limit", humanize.IBytes(uint64(w.limit.Load().bytes)))
			w.loggedAt = time.Now()
		}
	}
	w.logged = counts
}

func (w *memoryWatch) report(s *Status) {
	memory, limit := w.d.memory, w.limit.Load()
	s.Memory = MemoryStatus{LimitBytes: limit.bytes, Source: limit.source, BudgetBytes: memory.Size(), UsedBytes: memory.Total(), Refusals: memory.Refusals()}
	var refused []string
	for _, r := range s.Memory.Refusals {
		if time.Since(r.Last) < refusalShownFor {
			refused = append(refused, fmt.Sprintf("%s × %s", humanize.Comma(int64(r.Count)), r.What))
		}
	}
	size := humanize.IBytes(uint64(limit.bytes))
	if len(refused) > 0 {
		s.addProblem("clients were refused for lack of memory, as Sluice may use only %s (refused since the start: %s); look for the cause in %s and %s, or %s. "+
			"This clears ten minutes after the last refusal", size, strings.Join(refused, ", "), s.command("clients"), s.command("sessions"), limit.remedy())
	}
	if memory.Excess() > 0 {
		s.addProblem("more is stored than %s of memory is meant for, so new sessions are refused until some expire; %s", size, limit.remedy())
	}
}

func (*memoryWatch) metrics(s *Status, p *metrics.Page) {
	m := p.About()
	m.Add("memory_limit_bytes", float64(s.Memory.LimitBytes), "The memory that the daemon has, from max_memory, its cgroup or the machine.")
	m.Add("memory_budget_bytes", float64(s.Memory.BudgetBytes), "The part of the limit that clients share.")
	m.Add("memory_used_bytes", float64(s.Memory.UsedBytes), "An estimate of what clients take of the budget.")
	var refused uint64
	for _, r := range s.Memory.Refusals {
		refused += r.Count
	}
	m.Add("memory_refusals_total", float64(refused), "Connections, sessions, subscriptions and the like that were refused for lack of memory.")
}

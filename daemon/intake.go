package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/stream"
)

const (
	maxIntervals = int(30 * time.Minute / sampleEvery)
	// A backlog is growing once it has done so for this many intervals. One short burst does not span them.
	growingIntervals = 4
	// lagIntervals is further behind than a link that keeps up ever is.
	lagIntervals = 2
)

// An interval is what a Stream took in between two samples, and what that added to its backlog.
type interval struct {
	seconds, bytes, records, growth float32
	// emptied says that it ended with no backlog.
	emptied bool
}

func (i interval) bytesPerSecond() float64   { return float64(i.bytes / max(i.seconds, 1)) }
func (i interval) recordsPerSecond() float64 { return float64(i.records / max(i.seconds, 1)) }

func byRate(a, b interval) int { return cmp.Compare(a.bytesPerSecond(), b.bytesPerSecond()) }

// joined adds up intervals. It is emptied if any of them is.
func joined(intervals ...interval) (all interval) {
	for _, i := range intervals {
		all = interval{all.seconds + i.seconds, all.bytes + i.bytes, all.records + i.records, all.growth + i.growth, all.emptied || i.emptied}
	}
	return all
}

// An intake is the last half hour of one Stream's load. It keeps nothing for a Stream that is idle.
type intake struct {
	at        time.Time
	last      stream.Usage
	intervals []interval
	// warned says that the Stream was last reported as filling.
	warned bool
}

// since is the interval from the last sample.
func (in *intake) since(at time.Time, u stream.Usage) interval {
	written := u.Written - in.last.Written
	if written < 0 { // the Stream was opened again
		written = u.Written
	}
	return interval{
		seconds: float32(at.Sub(in.at).Seconds()), bytes: float32(written), records: float32(u.Records - min(u.Records, in.last.Records)),
		growth: float32(int64(u.Backlog - in.last.Backlog)), emptied: u.Backlog == 0,
	}
}

func (in *intake) add(at time.Time, u stream.Usage) {
	in.intervals = append(in.intervals[max(0, len(in.intervals)-maxIntervals+1):], in.since(at, u))
	in.at, in.last = at, u
	if joined(in.intervals...).records == 0 {
		in.intervals = nil
	}
}

func (in *intake) latest(count int) []interval { return in.intervals[max(0, len(in.intervals)-count):] }

// bursts gives the interval in which each burst began, if the load has been coming in bursts and still is.
func (in *intake) bursts() (starts []int) {
	quiet, wasBusy, longest := joined(in.intervals...).bytesPerSecond()/2, false, 0
	for n, i := range in.intervals {
		busy := i.bytesPerSecond() > quiet
		if busy && !wasBusy {
			if len(starts) > 0 {
				longest = max(longest, n-starts[len(starts)-1])
			}
			starts = append(starts, n)
		}
		wasBusy = busy
	}
	if len(starts) < 2 || len(in.intervals)-starts[len(starts)-1] > 2*longest {
		return nil
	}
	return starts
}

// cycles spans the whole cycles of a load that comes in bursts. For any other it is empty.
func (in *intake) cycles() interval {
	starts := in.bursts()
	if starts == nil {
		return interval{}
	}
	return joined(in.intervals[starts[0]:starts[len(starts)-1]]...)
}

// load is the busiest of the last 20 to 30 seconds, of the last minute, and of the cycles.
// So it follows a rise within half a minute and a fall within one, and errs high.
func (in *intake) load(at time.Time, u stream.Usage) interval {
	current := in.since(at, u)
	recent, minute := joined(joined(in.latest(2)...), current), joined(joined(in.latest(5)...), current)
	return slices.MaxFunc([]interval{recent, minute, in.cycles()}, byRate)
}

// lastingRate is the bytes a second without those of one short burst.
func (in *intake) lastingRate() float64 {
	withoutBusiest := func(intervals []interval) float64 {
		inOrder := sorted.Collect(slices.Values(intervals), byRate)
		return joined(inOrder[:max(0, len(inOrder)-growingIntervals+1)]...).bytesPerSecond()
	}
	fiveMinutes := int(5 * time.Minute / sampleEvery)
	return max(withoutBusiest(in.latest(growingIntervals)), withoutBusiest(in.latest(fiveMinutes)), in.cycles().bytesPerSecond())
}

// unsentShare is the part of the load that stays as backlog. It is 0 while the readers keep up.
func (in *intake) unsentShare(u stream.Usage) float64 {
	if len(in.intervals) < growingIntervals || u.Backlog == 0 || float32(in.last.Backlog) <= joined(in.latest(lagIntervals)...).records {
		return 0
	}
	latest := in.latest(growingIntervals)
	stalled := func(i interval) bool { return i.growth <= 0 }
	span := joined(latest...)
	if !slices.ContainsFunc(latest, stalled) || in.warned && span.growth > 0 {
		return min(float64(span.growth/span.records), 1)
	}
	starts := in.bursts()
	if starts == nil {
		return 0
	}
	previous, last := starts[len(starts)-2], starts[len(starts)-1]
	cycle, since := joined(in.intervals[previous:last]...), joined(in.intervals[previous:]...)
	if since.emptied || since.growth <= 0 {
		return 0
	}
	return min(max(float64(cycle.growth/cycle.records), 0), 1)
}

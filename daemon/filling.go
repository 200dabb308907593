package daemon

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// A Stream that will fill within warnAhead is a problem, and stays one until it would last warnUntil.
	warnAhead = 6 * time.Hour
	warnUntil = 7 * time.Hour
	// estimateShare makes each estimate of time err short.
	estimateShare = 0.95
	// nearlyFullShare is how much of its room a backlog may take before anyone is told.
	nearlyFullShare = 0.8
	// lowDiskBytes is too little room whatever the backlog.
	lowDiskBytes = 8 << 20
	// droppingShare is the least that a full Stream holds under drop_oldest, as it drops a sixteenth at a time.
	droppingShare = 0.92
)

// A buffer is how full one Stream is, and how soon it will be.
type buffer struct {
	stream.Options
	stream.Usage
	stream.Sizes
	// forwarded says that it has a link, or is held for one.
	forwarded, onDisk, refusing bool
	bytes                       int64

	// fullIn is in seconds, and is nil unless the backlog is growing. filling says that this is a problem.
	fullIn  *int64
	filling bool
}

func (b *buffer) key() string { return b.Namespace + "/" + b.Name }

// limit is the Capacity as the user knows it: a max_size includes the engine's own margin.
func (b *buffer) limit() int64 {
	if b.SharesDisk && b.onDisk {
		return b.Capacity
	}
	return max(b.Capacity, b.MaxBytes)
}

// full says that the Stream refuses messages, or drops unsent records.
func (b *buffer) full() bool {
	return b.refusing || b.DropOldest && float64(b.Unsent) >= droppingShare*float64(b.Capacity)
}

func (b *buffer) nearlyFull() bool {
	return !b.RollsByDesign() && float64(b.Unsent) >= nearlyFullShare*float64(b.limit())
}

func isForwarded(s *stream.Stream) bool { return len(s.Options().Links()) > 0 || len(s.Holds()) > 0 }

// buffers has one for each open Stream.
func (d *Daemon) buffers() []*buffer {
	streams, byStream := d.streams(), map[*stream.Stream]*buffer{}
	for _, s := range streams {
		byStream[s] = &buffer{
			Options: s.Options(), Usage: s.Usage(), forwarded: isForwarded(s), onDisk: s.OnDisk(), refusing: s.Shards()[0].Full(), bytes: s.Bytes(),
		}
	}
	unsent := func(s *stream.Stream) int64 {
		if b := byStream[s]; b != nil {
			return b.Unsent
		}
		return 0 // it has just been closed
	}
	var all []*buffer
	for _, s := range streams {
		byStream[s].Sizes = s.Sizes(unsent)
		all = append(all, byStream[s])
	}
	return all
}

// diskRoom is what backlogs could yet take of the disk, where sent records give way.
func diskRoom(buffers []*buffer, freeBytes int64) int64 {
	for _, b := range buffers {
		if b.forwarded && b.onDisk && !b.RollsByDesign() {
			freeBytes += b.bytes - b.Unsent
		}
	}
	return freeBytes
}

// secondsToFill says how long each Stream lasts if the backlogs grow by so many bytes a second.
func secondsToFill(buffers []*buffer, rates []float64, freeBytes int64) (seconds []float64) {
	var onDisk, sharing float64
	for i, b := range buffers {
		if b.onDisk {
			onDisk += rates[i]
		}
		if b.onDisk && b.SharesDisk {
			sharing += rates[i]
		}
	}
	disk := float64(diskRoom(buffers, freeBytes)-wal.FloorBytes) / onDisk
	for i, b := range buffers {
		if rates[i] == 0 {
			seconds = append(seconds, math.Inf(1))
			continue
		}
		lasts := float64(b.Guaranteed-b.Unsent) / rates[i]
		if b.onDisk && b.SharesDisk {
			lasts = max(lasts, float64(b.Capacity-b.Unsent)/sharing)
		}
		if b.onDisk {
			lasts = min(lasts, disk)
		}
		seconds = append(seconds, lasts*estimateShare)
	}
	return seconds
}

// forecast works out which backlogs are growing, and when each will have filled its Stream.
func (h *history) forecast(at time.Time, buffers []*buffer, freeBytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	present, lasting := make([]float64, len(buffers)), make([]float64, len(buffers))
	for i, b := range buffers {
		in := h.intakes[b.key()]
		if in == nil || b.RollsByDesign() {
			continue
		}
		if share := in.unsentShare(b.Usage) * b.Expansion; share > 0 {
			present[i] = share * in.load(at, b.Usage).bytesPerSecond()
			lasting[i] = min(share*in.lastingRate(), present[i])
		}
	}
	soonest, surely := secondsToFill(buffers, present, freeBytes), secondsToFill(buffers, lasting, freeBytes)
	for i, b := range buffers {
		if in := h.intakes[b.key()]; in != nil {
			in.warned = surely[i] <= warnAhead.Seconds() || in.warned && soonest[i] <= warnUntil.Seconds()
			b.fullIn, b.filling = whole(soonest[i]), in.warned
		}
	}
}

// nearlyFull names a Stream, or the disk, that unsent records have nearly filled or soon will.
// Sent ones do not count, since they give way.
func (d *Daemon) nearlyFull(s *Status) string {
	buffers := d.buffers()
	only[*outlook](d).history.forecast(time.Now(), buffers, s.Storage.FreeBytes)
	for _, b := range buffers {
		if b.filling || b.nearlyFull() {
			return "Stream " + b.Name
		}
	}
	if diskNearlyFull(buffers, s.Storage.FreeBytes) {
		return "the disk"
	}
	return ""
}

func diskNearlyFull(buffers []*buffer, freeBytes int64) bool {
	room, unsent := diskRoom(buffers, freeBytes), int64(0)
	for _, b := range buffers {
		if b.onDisk && !b.RollsByDesign() {
			unsent += b.Unsent
		}
	}
	return room < lowDiskBytes || float64(unsent) >= nearlyFullShare*float64(unsent+room)
}

// reportBuffers adds each Stream's room to its status, and the problems of those that lack it.
func (s *Status) reportBuffers(buffers []*buffer) {
	for _, b := range buffers {
		if i := slices.IndexFunc(s.Streams, func(st StreamStatus) bool { return st.Name == b.Name && st.Namespace == b.Namespace }); i >= 0 {
			s.Streams[i].addRoom(b)
		}
		name, then := namespace.Qualified(b.Namespace, b.Name), "refuse messages"
		if b.DropOldest {
			then = "drop its oldest unsent records"
		}
		switch {
		case b.RollsByDesign():
		case b.full():
			s.addProblemAt(grave, "the Stream %s is full of unsent records, and has to %s; %s", name, then, b.remedy())
		case b.filling:
			s.addProblemAt(urgent, "the Stream %s will be full in %s at the present rate, and will then %s; %s", name, roughly(*b.fullIn), then, b.remedy())
		}
		if b.nearlyFull() && !b.full() {
			s.addProblemAt(urgent, "unsent records have nearly filled Stream %s: they take %s of %s", name,
				humanize.IBytes(uint64(b.Unsent)), humanize.IBytes(uint64(b.limit())))
		}
	}
	if s.Storage.Error == "" && diskNearlyFull(buffers, s.Storage.FreeBytes) {
		s.addProblemAt(urgent, "the disk is nearly full, with %s free; make room on it, or get the backlog sent", humanize.IBytes(uint64(s.Storage.FreeBytes)))
	}
}

func (st *StreamStatus) addRoom(b *buffer) {
	st.SharesDisk, st.RollsAtBytes = b.SharesDisk && b.onDisk, b.RollsAt
	st.UnsentBytes, st.CapacityBytes, st.FullInSeconds = b.Unsent, b.Capacity, b.fullIn
	if b.SharesDisk && st.Bytes > st.MaxBytes {
		st.MaxBytes = max(b.Capacity, st.Bytes)
	}
}

func (b *buffer) remedy() string {
	send := "get its route going"
	if b.forwarded {
		send = "get its link to send them"
	}
	switch {
	case b.SharesDisk && b.onDisk:
		return send + ", or make room on the disk"
	case b.RollsAt < b.MaxBytes:
		return send + ", or make room on the disk and raise its max_size"
	case b.Internal || !b.onDisk:
		return send + ", or raise its max_size"
	}
	return send + ", or raise its max_size, or remove that so that it may use the free disk"
}

// roughly rounds down, so that the time left is never overstated.
func roughly(seconds int64) string {
	switch minutes := seconds / 60; {
	case minutes == 0:
		return "less than a minute"
	case minutes < 60:
		return some(minutes, "minute")
	case minutes%60 == 0:
		return some(minutes/60, "hour")
	default:
		return fmt.Sprintf("%s %s", some(minutes/60, "hour"), some(minutes%60, "minute"))
	}
}

func (s *Status) addFullQueueProblem(home string, q *queue.Queue) {
	if !q.Shards()[0].Full() {
		return
	}
	o := q.Options()
	name := namespace.Qualified(home, o.Name)
	if o.Created {
		s.addProblemAt(grave, "the Queue %s, which a client made, is full and misses new messages; start its consumer, or delete it with: sluice queues delete %s%s",
			name, name, configFlag(s.Config.File))
	} else {
		s.addProblemAt(grave, "the Queue %s is full, and has to refuse messages; start a consumer, or raise its max_size", name)
	}
}

package daemon

import (
	"context"
	"errors"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// HistoryPath is the API's route to the last hour's Samples.
const HistoryPath = "/api/v1/history"

const (
	sampleEvery = 10 * time.Second
	maxSamples  = int(time.Hour / sampleEvery)
	// The load is averaged over one to two of these.
	loadWindow = 30 * time.Minute
	// drainBacklog is enough of a backlog for its draining to show the link's speed.
	drainBacklog = 1000
	// Flash is taken to last this many rewrites of the whole file system: 3,000
	// cycles, less a write amplification of 4.
	flashRewrites = 750
	secondsPerDay = 24 * 60 * 60
	// recordOverhead is what a record takes on flash besides its data.
	recordOverhead = 25
)

// An Outlook estimates from the real load. What cannot be estimated is nil.
type Outlook struct {
	// These are the load on the forwarded Streams.
	MessagesPerSecond float64 `json:"messages_per_second"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	// BufferSeconds is how long it would be until one of them, or the disk, is full of unsent records.
	BufferSeconds *int64 `json:"buffer_seconds"`
	// DrainPerSecond is how fast a backlog was last seen to leave, and
	// CatchUpSeconds how long the present one would take at that.
	DrainPerSecond *float64 `json:"drain_per_second"`
	CatchUpSeconds *int64   `json:"catch_up_seconds"`
	FlashLifeDays  *int64   `json:"flash_life_days"`
}

// A Sample has rates a second, and the backlog of all forwards.
type Sample struct {
	Time      time.Time `json:"time"`
	Published float64   `json:"published"`
	Sent      float64   `json:"sent"`
	Backlog   uint64    `json:"backlog"`
}

// A reading holds the counts at one time.
type reading struct {
	at                       time.Time
	published, sent, backlog uint64
	stored                   map[string]uint64 // for each Stream, all the records that it ever took
}

func read(s *Status, at time.Time) reading {
	r := reading{at: at, published: s.Messages.Published, stored: map[string]uint64{}}
	for _, st := range s.Streams {
		for _, shard := range st.Shards {
			r.stored[st.Namespace+"/"+st.Name] += shard.Next
		}
	}
	for _, l := range s.Links {
		for _, f := range l.Forwards {
			r.sent, r.backlog = r.sent+f.Sent, r.backlog+f.Backlog
		}
	}
	return r
}

// perSecond takes a count that has fallen, as at a link's restart, for no rate.
func perSecond(from, to uint64, over time.Duration) float64 {
	return float64(to-min(from, to)) / max(over, time.Second).Seconds()
}

type history struct {
	mu      sync.Mutex
	samples []Sample
	last    reading
	loads   map[string]window // for each Stream, since a reload may add one
	drain   *float64
}

// A window has two earlier counts of a Stream's records. Its load is measured from the older.
type window struct{ older, newer tally }

type tally struct {
	at      time.Time
	records uint64
}

func (h *history) moveWindows(now reading) {
	loads := map[string]window{}
	for name, records := range now.stored {
		w, known := h.loads[name]
		t := tally{now.at, records}
		if !known || records < w.newer.records { // deleted, and made again
			w = window{t, t}
		} else if now.at.Sub(w.newer.at) >= loadWindow {
			w = window{w.newer, t}
		}
		loads[name] = w
	}
	h.loads = loads
}

func (h *history) add(now reading) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.moveWindows(now)
	last := h.last
	h.last = now
	if last.at.IsZero() {
		return
	}
	over := now.at.Sub(last.at)
	s := Sample{now.at.UTC().Truncate(time.Second), perSecond(last.published, now.published, over), perSecond(last.sent, now.sent, over), now.backlog}
	h.samples = append(h.samples[max(0, len(h.samples)-maxSamples+1):], s)
	if last.backlog >= drainBacklog && s.Sent > 0 {
		// A drain that began or ended within the sample was at least this fast.
		if h.drain == nil || s.Sent > *h.drain || now.backlog >= drainBacklog && len(h.samples) > 1 && h.samples[len(h.samples)-2].Sent > 0 {
			h.drain = &s.Sent
		}
	}
}

// A bufferUsage is how full a forwarded Stream is.
type bufferUsage struct {
	name                       string
	readers                    int
	bytes, maxBytes, perRecord float64
	unsent                     uint64
	onDisk                     bool
}

func (h *history) outlook(now reading, streams []bufferUsage, freeBytes int64) (o Outlook) {
	h.mu.Lock()
	defer h.mu.Unlock()
	buffer, diskRoom, diskRate, toSend := math.Inf(1), float64(freeBytes), 0.0, 0.0
	for _, s := range streams {
		w, known := h.loads[s.name]
		if !known {
			continue
		}
		rate := perSecond(w.older.records, now.stored[s.name], now.at.Sub(w.older.at))
		bytes, unsent := rate*s.perRecord, min(s.bytes, float64(s.unsent)*s.perRecord)
		o.MessagesPerSecond, o.BytesPerSecond, toSend = o.MessagesPerSecond+rate, o.BytesPerSecond+bytes, toSend+rate*float64(s.readers)
		if bytes > 0 {
			buffer = min(buffer, (s.maxBytes-unsent)/bytes)
		}
		if s.onDisk { // sent records give way
			diskRoom, diskRate = diskRoom+s.bytes-unsent, diskRate+bytes
		}
	}
	if diskRate > 0 {
		buffer = min(buffer, diskRoom/diskRate)
	}
	o.BufferSeconds, o.DrainPerSecond = whole(buffer), h.drain
	if now.backlog == 0 {
		o.CatchUpSeconds = whole(0)
	} else if h.drain != nil && *h.drain > toSend {
		o.CatchUpSeconds = whole(float64(now.backlog) / (*h.drain - toSend))
	}
	return o
}

func whole(estimate float64) *int64 {
	if !(estimate < math.MaxInt64) { // also for NaN
		return nil
	}
	return new(int64(max(0, estimate)))
}

// An outlook samples the load, and estimates from it.
type outlook struct {
	base
	history history
}

func newOutlook(d *Daemon) component {
	o := &outlook{base: base{d: d}}
	admin.Handle(d.api, "GET "+HistoryPath, func(context.Context, struct{}) ([]Sample, error) {
		o.history.mu.Lock()
		defer o.history.mu.Unlock()
		return append([]Sample{}, o.history.samples...), nil
	})
	return o
}

func (k *outlook) prepare(r *reload) (change, error) {
	sample := func() { k.history.add(read(k.d.counts(), time.Now())) }
	return r.atStart(func() {
		sample()
		k.run(func(ctx context.Context) {
			for worker.Sleep(ctx, sampleEvery) {
				sample()
			}
		})
	})
}

// estimate is apart from report, since it reads records, and needs the rest of the Status.
func (k *outlook) estimate(s *Status) Outlook {
	d := k.d
	var streams []bufferUsage
	for _, st := range d.bufferStreams() {
		o := st.Options()
		streams = append(streams, bufferUsage{
			name: o.Namespace + "/" + o.Name, readers: len(o.Links()), bytes: float64(st.Bytes()), maxBytes: float64(o.MaxBytes),
			perRecord: recordBytes(st), unsent: backlog(st), onDisk: st.Shards()[0].Traits().OnDisk(),
		})
	}
	o := k.history.outlook(read(s, time.Now()), streams, s.Storage.FreeBytes)
	var fs syscall.Statfs_t
	if syscall.Statfs(s.Storage.Dir, &fs) == nil {
		left := 1.0
		for _, chip := range s.Hardware.EMMC {
			left = min(left, 1-float64(chip.LifeUsedPercent-5)/100) // the middle of its band
		}
		o.FlashLifeDays = whole(float64(fs.Blocks) * float64(fs.Bsize) * flashRewrites * left / float64(s.Storage.BytesPerDay))
	}
	return o
}

// recordBytes is the mean size of a Stream's newest records.
func recordBytes(s *stream.Stream) float64 {
	const sample = 64
	bytes, records, page := 0, 0, wal.Page{MaxBytes: 16 << 10}
	for _, l := range s.Shards() {
		if records >= sample {
			break
		}
		b := l.Bounds()
		err := l.ReadContext(wal.NoWait, b.Next-min(sample, b.Next-b.First), &page)
		if errors.Is(err, wal.ErrNotYet) { // the Status must not wait for another machine
			bytes, records = bytes+int(b.Bytes/int64(max(b.Next-b.First, 1))), records+1
		} else if err == nil {
			for _, r := range page.Records {
				bytes, records = bytes+len(r.Data)+recordOverhead, records+1
			}
		}
	}
	return float64(bytes) / float64(max(records, 1))
}

// metrics leaves out an estimate that cannot be made, since 0 would raise an alarm.
func (*outlook) metrics(s *Status, p *metrics.Page) {
	estimate := func(name string, value *int64, unit float64, help string) {
		if value != nil {
			p.About().Add(name, float64(*value)*unit, help)
		}
	}
	estimate("outlook_buffer_seconds", s.Outlook.BufferSeconds, 1, "How long the gateway could go on with no link, at the present load.")
	estimate("outlook_catch_up_seconds", s.Outlook.CatchUpSeconds, 1, "How long the backlog would take to send.")
	estimate("outlook_flash_life_seconds", s.Outlook.FlashLifeDays, secondsPerDay, "How long the flash would last at the present load.")
}

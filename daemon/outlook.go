package daemon

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/wal/worker"
)

// HistoryPath is the API's route to the last hour's Samples.
const HistoryPath = "/api/v1/history"

const (
	sampleEvery = 10 * time.Second
	maxSamples  = int(time.Hour / sampleEvery)
	// drainBacklog is enough of a backlog for its draining to show the link's speed.
	drainBacklog  = 1000
	secondsPerDay = 24 * 60 * 60
)

// An Outlook estimates from the real load. What cannot be estimated is nil.
type Outlook struct {
	// These are the load on the forwarded Streams. Bytes are those that it takes on flash.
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
	leftOut                  uint64
	// capped says that a data cap holds some of the backlog, so what is sent shows no drain.
	capped bool
}

func read(s *Status, at time.Time) reading {
	r := reading{at: at, published: s.Messages.Published}
	for _, l := range s.Links {
		for _, f := range l.Forwards {
			r.sent, r.leftOut, r.backlog = r.sent+f.Sent, r.leftOut+f.LeftOut, r.backlog+f.Backlog
			r.capped = r.capped || f.Backlog > 0 && f.Paused == uplink.CapReached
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
	intakes map[string]*intake // for each Stream, since a reload may add one
	drain   *float64
}

func (h *history) addIntakes(at time.Time, buffers []*buffer) {
	intakes := map[string]*intake{}
	for _, b := range buffers {
		in := h.intakes[b.key()]
		switch {
		case len(b.Readers) == 0 && !b.forwarded: // it only rolls
			continue
		case in == nil || b.Records < in.last.Records: // or deleted, and made again
			in = &intake{at: at, last: b.Usage}
		default:
			in.add(at, b.Usage)
		}
		intakes[b.key()] = in
	}
	h.intakes = intakes
}

func (h *history) add(now reading, buffers []*buffer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.addIntakes(now.at, buffers)
	last := h.last
	h.last = now
	if last.at.IsZero() {
		return
	}
	over := now.at.Sub(last.at)
	s := Sample{now.at.UTC().Truncate(time.Second), perSecond(last.published, now.published, over), perSecond(last.sent, now.sent, over), now.backlog}
	h.samples = append(h.samples[max(0, len(h.samples)-maxSamples+1):], s)
	if last.backlog >= drainBacklog && s.Sent > 0 && !last.capped && !now.capped {
		// A drain that began or ended within the sample was at least this fast.
		drain := s.Sent + perSecond(last.leftOut, now.leftOut, over) // a backlog counts both
		if h.drain == nil || drain > *h.drain || now.backlog >= drainBacklog && len(h.samples) > 1 && h.samples[len(h.samples)-2].Sent > 0 {
			h.drain = &drain
		}
	}
}

func (h *history) outlook(now reading, buffers []*buffer, freeBytes int64) (o Outlook) {
	h.mu.Lock()
	defer h.mu.Unlock()
	rates, toSend := make([]float64, len(buffers)), 0.0
	for i, b := range buffers {
		if in := h.intakes[b.key()]; in != nil && b.forwarded && !b.RollsByDesign() {
			load := in.load(now.at, b.Usage)
			o.MessagesPerSecond += load.recordsPerSecond()
			toSend += load.recordsPerSecond() * float64(len(b.Links()))
			rates[i] = load.bytesPerSecond() * b.Expansion
			o.BytesPerSecond += rates[i]
		}
	}
	o.BufferSeconds = whole(slices.Min(append(secondsToFill(buffers, rates, freeBytes), math.Inf(1))))
	if slices.ContainsFunc(buffers, func(b *buffer) bool { return b.forwarded && !b.RollsByDesign() && b.full() }) {
		o.BufferSeconds = whole(0) // its load cannot be seen, since nothing is stored
	}
	o.DrainPerSecond = h.drain
	if now.backlog == 0 {
		o.CatchUpSeconds = whole(0)
	} else if h.drain != nil && *h.drain > toSend && !now.capped {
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
	return r.atStart(func() {
		k.sample()
		k.run(func(ctx context.Context) {
			for worker.Sleep(ctx, sampleEvery) {
				k.sample()
			}
		})
	})
}

func (k *outlook) sample() { k.history.add(read(k.d.counts(), time.Now()), k.d.buffers()) }

// estimate adds each Stream's room, and its problems. It is apart from report, since it needs the rest of the Status.
func (k *outlook) estimate(s *Status) Outlook {
	now, buffers := read(s, time.Now()), k.d.buffers()
	k.history.forecast(now.at, buffers, s.Storage.FreeBytes)
	s.reportBuffers(buffers)
	o := k.history.outlook(now, buffers, s.Storage.FreeBytes)
	if s.Storage.Error != "" && slices.ContainsFunc(buffers, func(b *buffer) bool { return b.forwarded && b.onDisk }) {
		o.BufferSeconds = whole(0)
	}
	o.FlashLifeDays = s.Outlook.FlashLifeDays // the flashLife has reported it
	return o
}

// metrics leaves out an estimate that cannot be made, since 0 would raise an alarm.
func (*outlook) metrics(s *Status, p *metrics.Page) {
	estimate := func(name string, value *int64, unit float64, help string) {
		if value != nil {
			p.About().Add(name, float64(*value)*unit, help)
		}
	}
	estimate("outlook_buffer_seconds", s.Outlook.BufferSeconds, 1, "How long the gateway could go on with no link, at the present load; 0 if a Stream is full or the disk takes nothing.")
	estimate("outlook_catch_up_seconds", s.Outlook.CatchUpSeconds, 1, "How long the backlog would take to send.")
	estimate("outlook_flash_life_seconds", s.Outlook.FlashLifeDays, secondsPerDay, "How long the flash would last at the present load.")
}

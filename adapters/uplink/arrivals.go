package uplink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// slotLength is such that a day begins with a slot in nearly every time zone.
	slotLength  = 30 * time.Minute
	slotsPerDay = int(24 * time.Hour / slotLength)
	// maxUnreportedDays caps what a long outage keeps in memory and in the state file.
	maxUnreportedDays = 35
)

// An arrivals notes which of a Shard's offsets came in each half hour. A record that is
// dropped, or that ages out of Kafka, can then still be put under its day.
type arrivals struct {
	storage *storage.Storage
	log     *wal.Log
	shard   state.Range
	key     string
	// next is the first offset that has not been looked at.
	next uint64
	// The records from seenNext on came after the time seenAt.
	seenNext uint64
	seenAt   int64
	// days end with the present one. The others are those that the state topic lacks.
	days []*arrivalDay
	// savedSlots counts the Slots in the state file.
	savedSlots int
}

// An arrivalDay is up to a day's Slots of one epoch.
type arrivalDay struct {
	state.Arrivals
	// reportedSlots and reportedNext are what the state topic has.
	reportedSlots int
	reportedNext  uint64
}

func arrivalsKey(uplink string, shard state.Range) string {
	return fmt.Sprintf("arrivals/%s/%s/%s/%d", shard.Namespace, shard.Stream, uplink, shard.Shard)
}

// openArrivals goes on from the last record that was sent, since an earlier run has reported those before.
func openArrivals(st *storage.Storage, o Options, shard state.Range, log *wal.Log, sent uint64) *arrivals {
	a := &arrivals{storage: st, log: log, shard: shard, key: arrivalsKey(o.Name, shard), next: max(sent, 1) - 1}
	a.seenAt, a.seenNext = wallMilli(st), log.Bounds().Next
	var saved []state.Arrivals
	value := st.State.Get(a.key)
	if old := arrivalsKey(o.RenamedFrom, shard); value == nil && st.State.Get(old) != nil {
		value = st.State.Get(old)
		st.State.Put(a.key, value)
		st.State.Put(old, nil)
	}
	_ = json.Unmarshal(value, &saved) // without them, an audit gives a range of days
	for _, day := range saved {
		if len(day.Slots) > 0 {
			a.days = append(a.days, &arrivalDay{Arrivals: day})
			a.next, a.savedSlots = max(a.next, day.Next), a.savedSlots+len(day.Slots)
		}
	}
	return a
}

// update looks at what was stored since, and stops after the given number of Slots.
func (a *arrivals) update(ctx context.Context, maxSlots int) {
	now := wallMilli(a.storage)
	for _, span := range a.log.Spans() {
		if first := max(a.next, a.seenNext); first < span.First { // already dropped
			a.add(state.Epoch(span.Epoch), state.Slot{First: first, Next: span.First, From: a.seenAt, To: now})
		}
		for a.next = max(a.next, span.First); a.next < span.Next; maxSlots-- {
			if maxSlots == 0 {
				return
			}
			slot, ok := a.readSlot(ctx, span.Next)
			if !ok {
				a.next = span.Next // an audit dates these by their neighbours
				break
			}
			a.add(state.Epoch(span.Epoch), slot)
			a.next = slot.Next
		}
	}
	a.seenAt, a.seenNext = now, a.next
}

// readSlot finds the records from next on, and before end, that came in the same half hour.
func (a *arrivals) readSlot(ctx context.Context, end uint64) (slot state.Slot, ok bool) {
	first, ok := a.read(ctx, a.next)
	if !ok || first.offset >= end {
		return slot, false
	}
	over := first.steady + first.wall.Truncate(slotLength).Add(slotLength).Sub(first.wall).Microseconds()
	last, ok := a.read(ctx, end-1)
	if !ok || last.steady >= over {
		next, err := a.log.FindTime(ctx, over)
		if err != nil {
			return slot, false
		}
		last, ok = a.read(ctx, min(max(next, first.offset+1), end)-1)
	}
	if !ok || last.offset >= end || last.steady >= over { // the Slot's last record is damaged
		last = first
	}
	return state.Slot{First: first.offset, Next: last.offset + 1, From: first.wall.UnixMilli(), To: last.wall.UnixMilli()}, true
}

// An arrival is when one record came.
type arrival struct {
	offset uint64
	steady int64
	wall   time.Time
}

// read gives the arrival of the first intact record from an offset on.
func (a *arrivals) read(ctx context.Context, offset uint64) (arrival, bool) {
	var m router.Message
	page := wal.Page{MaxRecords: 1}
	if a.log.ReadIntact(ctx, offset, &page) != nil || len(page.Records) == 0 || m.Decode(page.Records[0].Data) != nil {
		return arrival{}, false
	}
	return arrival{page.Records[0].Offset, page.Records[0].Time, time.UnixMicro(m.Arrived)}, true
}

func (a *arrivals) add(epoch state.Epoch, slot state.Slot) {
	if n := len(a.days); n > 0 && a.days[n-1].Epoch == epoch {
		day := a.days[n-1]
		last := &day.Slots[len(day.Slots)-1]
		if length := slotLength.Milliseconds(); last.From/length == slot.From/length {
			last.Next, last.To, day.Next = slot.Next, slot.To, slot.Next
			return
		}
		if len(day.Slots) < slotsPerDay {
			day.Slots, day.Next = append(day.Slots, slot), slot.Next
			return
		}
	}
	r := a.shard
	r.Epoch, r.First, r.Next = epoch, slot.First, slot.Next
	a.days = append(a.days, &arrivalDay{Arrivals: state.Arrivals{Range: r, Slots: []state.Slot{slot}}})
}

// unreported leaves out the present Slot's growth, which the time of the latest Bounds dates well enough.
func (a *arrivals) unreported() (days []*arrivalDay) {
	for i, day := range a.days {
		if len(day.Slots) != day.reportedSlots || i < len(a.days)-1 && day.Next != day.reportedNext {
			days = append(days, day)
		}
	}
	return days
}

// save forgets what is done with, and puts in the state file what neither the state topic nor the Shard
// could tell after a restart. It writes only when that has another Slot, unless the Uplink is stopping.
func (a *arrivals) save(stopping bool) {
	if len(a.days) == 0 {
		return
	}
	unreported, present := a.unreported(), a.days[len(a.days)-1]
	unreported = unreported[max(0, len(unreported)-maxUnreportedDays):]
	a.days = slices.DeleteFunc(a.days, func(day *arrivalDay) bool { return day != present && !slices.Contains(unreported, day) })

	var gone []state.Arrivals
	slots, first := 0, a.log.Bounds().First
	for _, day := range unreported {
		if day.First < first {
			gone, slots = append(gone, day.Arrivals), slots+len(day.Slots)
		}
	}
	if slots == a.savedSlots && !stopping {
		return
	}
	var value []byte
	if slots > 0 {
		value, _ = json.Marshal(gone) // plain fields
	}
	a.savedSlots = slots
	a.storage.State.Put(a.key, value)
}

// arrivalEntries go with a report of Bounds, and cause none of their own.
func (u *Uplink) arrivalEntries(rep *report) (entries []state.Entry) {
	for _, f := range u.Forwards {
		for _, s := range f.shards {
			s.arrivals.update(wal.NoWait, slotsPerDay)
			for _, day := range s.arrivals.unreported() {
				e := u.entry
				e.Arrivals = new(day.Arrivals)
				entries = append(entries, e)
				rep.after = append(rep.after, func(context.Context) { day.reportedSlots, day.reportedNext = len(e.Arrivals.Slots), e.Arrivals.Next })
			}
		}
	}
	return entries
}

// noteArrivals is called whether or not the link is up, so that it sees records before a full Stream drops them.
func (u *Uplink) noteArrivals(stopping bool) {
	for _, f := range u.Forwards {
		for _, s := range f.shards {
			s.arrivals.update(wal.NoWait, slotsPerDay)
			s.arrivals.save(stopping)
		}
	}
}

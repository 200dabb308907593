package uplink

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// Holdings says what a gateway has for an Uplink, which need not be running. Only an
// audit of a period needs the arrivals, which take some reads for each half hour of backlog.
func Holdings(ctx context.Context, st *storage.Storage, o Options, withArrivals bool) audit.Holdings {
	folder, _ := st.Control.Get(folderKey)
	h := audit.Holdings{Gateway: o.Gateway, Uplink: o.Name, RenamedFrom: o.RenamedFrom, Folder: string(folder), KeepsAccount: true}
	h.Losses, h.Stretches = readAccount(st, o)
	for _, f := range o.Forwards {
		so, cursor := f.Stream.Options(), f.Stream.Cursor(o.Name)
		missing := storedMissing(st, so.Namespace+"/"+so.Name+"/"+o.Name)
		// Records, then the Cursor, then Gaps: what is dropped meanwhile is seen twice rather than never.
		for number, log := range f.Stream.Shards() {
			b := log.Bounds()
			held := audit.Held{
				Range: state.Range{Namespace: so.Namespace, Stream: so.Name, Shard: number, First: b.First, Next: b.Next},
				Topic: string(record.NewTemplate(f.Topic, o.Gateway, so.Namespace, so.Name)),
			}
			for _, span := range log.Spans() {
				held.Epochs = append(held.Epochs, state.Range{Epoch: state.Epoch(span.Epoch), First: span.First, Next: span.Next})
			}
			held.Sent, held.Age = cursor.Position(number).Offset, oldestAge(st, log)
			held.Filters, held.LeftOut = cursor.Filters(), storedTallies(st, o, held.Range)
			if i := slices.IndexFunc(missing, func(r offsetRange) bool { return r.Shard == number }); i >= 0 {
				held.MissingFrom = &missing[i].First
			}
			if withArrivals {
				a := openArrivals(st, o, held.Range, log, held.Sent)
				a.update(ctx, math.MaxInt)
				for _, day := range a.days {
					held.Arrivals = append(held.Arrivals, day.Arrivals)
				}
			}
			h.Shards = append(h.Shards, held)
		}
		for _, g := range cursor.Gaps() {
			h.Gaps = append(h.Gaps, *gapOf(so.Namespace, so.Name, g))
		}
	}
	return h
}

// oldestAge errs on the old side, as either clock may be short of the truth.
func oldestAge(st *storage.Storage, log *wal.Log) time.Duration {
	var m router.Message
	page := wal.Page{MaxRecords: 1}
	if log.Read(0, &page) != nil || len(page.Records) == 0 || m.Decode(page.Records[0].Data) != nil {
		return cluster.Forever
	}
	steady, wall := st.Clock.Stamp()
	return time.Duration(min(max(steady-page.Records[0].Time, wall-m.Arrived), cluster.Forever.Microseconds())) * time.Microsecond
}

// Holdings says what the gateway has for the Uplink.
func (u *Uplink) Holdings(ctx context.Context, withArrivals bool) audit.Holdings {
	return Holdings(ctx, u.storage, u.options, withArrivals)
}

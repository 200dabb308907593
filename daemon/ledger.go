package daemon

import (
	"context"
	"errors"

	"github.com/sluice-mq/sluice/daemon/ledger"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// ledgerFloorBytes is the free space below which events wait in memory. A write
// that finds no space fails its whole round, and the last blocks are better
// spent on gaps and cursors.
const ledgerFloorBytes = 256 << 10

// A ledgerWriter stores the log's events in the ledger's Stream.
type ledgerWriter struct{ base }

func (l *ledgerWriter) prepare(r *reload) (change, error) {
	return r.atStart(func() { l.run(func(ctx context.Context) { l.d.ledger.Run(ctx, l.store) }) })
}

func (l *ledgerWriter) store(events []ledger.Event) error {
	if l.d.storage.Store.Volume().Free() < ledgerFloorBytes {
		return errors.New("the disk is full")
	}
	p := router.Publish{AllOrNothing: true, Pace: pace.Patient}
	for _, e := range events {
		p.Messages = append(p.Messages, &router.Message{
			Topic: ledger.Prefix + e.Kind, Payload: e.JSON, ContentType: "application/json", Text: true, QoS: router.AtLeastOnce,
		})
	}
	// It outlasts the daemon's context, since the last events come as that ends.
	return wal.Await(l.d.system(namespace.Default).Publish(context.Background(), &p))
}

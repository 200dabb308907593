package operate

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/worker"
)

// readTable takes no name for the retained Messages.
func (r *Routes) readTable(ctx context.Context, in Read, send sender) error {
	kind := table.Kind
	if in.Name == "" {
		n, err := r.namespace(in.Namespace)
		if err != nil {
			return err
		}
		kind, in.Namespace = table.RetainedKind, n.Name()
	}
	_, t, err := find(r, kind, in.Target)
	if err != nil {
		return err
	}
	return in.run(send, func(out *reading) error {
		wake := worker.NewSignal()
		rows := t.Rows(in.Filter, feed.Options{Wake: wake.Send})
		defer rows.Close()
		for d := new(feed.Delivery); ; {
			ok, err := rows.Next(d)
			switch {
			case errors.Is(err, io.EOF):
				return nil
			case ok:
				err = out.add(&d.Message, d.Shard, d.Offset)
			case err == nil && !worker.Wait(ctx, wake):
				err = ctx.Err()
			}
			if err != nil {
				return err
			}
		}
	})
}

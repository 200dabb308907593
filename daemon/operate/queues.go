package operate

import (
	"cmp"
	"context"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

func (r *Routes) peekQueue(ctx context.Context, in Read, send sender) error {
	_, q, err := find(r, queue.Kind, in.Target)
	if err != nil {
		return err
	}
	return in.run(send, func(out *reading) (stopped error) {
		err := q.Peek(func(d *feed.Delivery) bool {
			stopped = cmp.Or(out.add(&d.Message, d.Shard, d.Offset), ctx.Err())
			return stopped == nil
		})
		return cmp.Or(err, stopped)
	})
}

// changeQueue gives the route that applies an operator's change to a Queue, and puts it in the ledger.
func (r *Routes) changeQueue(done string, apply func(*queue.Queue, context.Context) (uint64, error)) func(context.Context, Target) (*Count, error) {
	return func(ctx context.Context, t Target) (*Count, error) {
		n, q, err := find(r, queue.Kind, t)
		if err != nil {
			return nil, err
		}
		count, err := apply(q, ctx)
		if err == nil || count > 0 {
			n.Storage().Logger.Warn("an operator "+done, "event", "operator", "namespace", n.Name(), "queue", t.Name, "messages", count)
		}
		return &Count{count}, err
	}
}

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

// change applies an operator's change to a Queue, and puts it in the ledger.
func (r *Routes) change(t Target, done string, apply func(*queue.Queue) (uint64, error)) (*Count, error) {
	n, q, err := find(r, queue.Kind, t)
	if err != nil {
		return nil, err
	}
	count, err := apply(q)
	if err == nil || count > 0 {
		n.Storage().Logger.Warn("an operator "+done, "event", "operator", "namespace", n.Name(), "queue", t.Name, "messages", count)
	}
	return &Count{count}, err
}

func (r *Routes) purgeQueue(_ context.Context, in Target) (*Count, error) {
	return r.change(in, "purged a Queue", (*queue.Queue).Purge)
}

func (r *Routes) requeue(ctx context.Context, in Target) (*Count, error) {
	return r.change(in, "requeued dead letters", func(q *queue.Queue) (uint64, error) { return q.Requeue(ctx) })
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/namespace"
)

type queuesCommand struct {
	List    listQueues   `cmd:"" default:"withargs" help:"List the Queues. This is the default."`
	Show    showQueue    `cmd:"" help:"Show what became of a Queue's messages."`
	Peek    peekQueue    `cmd:"" help:"Show a Queue's oldest messages, and leave them there."`
	Purge   purgeQueue   `cmd:"" help:"Remove a Queue's messages, but for those that consumers hold."`
	Migrate migrateQueue `cmd:"" help:"Move a Queue to another engine, while it is in use."`
	Delete  deleteQueue  `cmd:"" help:"Delete a Queue that is not in the config, with its messages."`
	Requeue requeueQueue `cmd:"" help:"Move the dead letters in a Queue back to the Queues that they came from."`
}

type listQueues struct{ liveFlags }

func (c listQueues) Run(ctx context.Context, p Process) error {
	return list(ctx, p, c.liveFlags, func(s *daemon.Status) []daemon.QueueStatus { return s.Queues }, printQueues)
}

func printQueues(p Process, queues []daemon.QueueStatus) {
	printTable(p, "QUEUE\tMESSAGES\tIN FLIGHT\tCONSUMERS\tSIZE\tFILTERS", queues, func(q daemon.QueueStatus) []any {
		filters := strings.Join(q.Filters, " ")
		if more := q.Bindings - daemon.ShownBindings; more > 0 {
			filters += fmt.Sprintf(" and %d more", more)
		}
		return []any{namespace.Qualified(q.Namespace, q.Name), q.Messages, q.InFlight, q.Consumers, usage(q.Bytes, q.MaxBytes), unconfigured(q.Unconfigured, filters)}
	})
}

type showQueue struct{ targetFlags }

func (c showQueue) Run(ctx context.Context, p Process) error {
	status, err := c.status(ctx)
	if err != nil {
		return err
	}
	queues := slices.DeleteFunc(status.Queues, func(q daemon.QueueStatus) bool { return !c.is(q.Namespace, q.Name) })
	if len(queues) != 1 {
		return fmt.Errorf("%d Queues are called %q; see sluice queues", len(queues), c.Name)
	}
	q := queues[0]
	if c.JSON {
		return p.printJSON(q)
	}
	printQueues(p, queues)
	p.printf("\nengine %s; dead letters go to %s\n", q.Engine, cmp.Or(q.DeadLetter, "no Queue"))
	p.printf("acked %d, redelivered %d, replaced %d, dead-lettered %d\n", q.Acked, q.Redelivered, q.Replaced, q.DeadLettered)
	p.printf("lost: expired %d, undeliverable %d, dropped %d, damaged %d\n", q.Expired, q.Undeliverable, q.Dropped, q.Damaged)
	if q.Error != "" {
		p.printf("held up: %s\n", plain(q.Error))
	}
	return nil
}

type readFlags struct {
	Filter string `placeholder:"FILTER" help:"Only these Topics."`
	Limit  int    `default:"20" help:"The most messages to show; 0 is all."`
}

type peekQueue struct {
	targetFlags
	readFlags
}

func (c peekQueue) Run(ctx context.Context, p Process) error {
	return c.messages(ctx, p, operate.QueueMessagesPath, operate.Read{Target: c.target(), Filter: c.Filter, Limit: c.Limit})
}

type purgeQueue struct{ changeFlags }

func (c purgeQueue) Run(ctx context.Context, p Process) error {
	return c.change(ctx, p, operate.QueuePurgePath, "Remove the waiting messages of the Queue %s for good?", "messages removed")
}

type deleteQueue struct{ changeFlags }

func (c deleteQueue) Run(ctx context.Context, p Process) error {
	return c.change(ctx, p, operate.QueueDeletePath, "Delete the Queue %s and its messages for good?", "messages deleted")
}

type requeueQueue struct{ changeFlags }

func (c requeueQueue) Run(ctx context.Context, p Process) error {
	if err := c.confirm(p, "Deliver the dead letters in %s again?", c.Name); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, operate.QueueRequeuePath, c.target(), func(out operate.Count) string {
		if out.Messages == 0 {
			return "messages requeued: 0; only a dead letter that came from a Queue can go back, and only while that exists"
		}
		return "messages requeued: " + count(out.Messages)
	})
}

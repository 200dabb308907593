package daemon

import (
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/storage"
)

func queueEntry() kind {
	k := newKind(queue.Kind, queuesIn, queueAllowance)
	k.report, k.metrics, k.warn, k.serve, k.migrates = reportQueues, queueMetrics, warnOfQueues, (*operate.Routes).ServeQueues, true
	k.retention = &retentionRule{[]string{"queue", "runtime_queues"}, queueRetention, queueRemovals, restoreQueueRetention}
	k.waiting = func(_ *storage.Storage, l namespace.Leftover) (uint64, error) { return l.Messages, nil }
	return k
}

func queueOptions(c config.Queue) queue.Options {
	return queue.Options{
		Name: c.Name, Filters: c.Filters, Engine: c.Engine, MaxBytes: int64(c.MaxSize), DropOldest: c.WhenFull == "drop_oldest",
		MaxAge: c.MaxAge, AckTimeout: c.AckTimeout, MaxDeliveries: c.MaxDeliveries, MaxInFlight: c.MaxInFlight, DeadLetter: c.DeadLetter,
		LeastInFlight: c.Dispatch == "least_in_flight", OrderByKey: c.OrderByKey, LastValue: c.LastValue,
	}
}

func queuesIn(c *config.Config, name string) (all []queue.Options) {
	for _, q := range c.Queues {
		if q.Namespace == name {
			all = append(all, queueOptions(q))
		}
	}
	return all
}

func queueAllowance(c *config.Config, name string) namespace.Allowance[queue.Options] {
	template := queueOptions(c.RuntimeQueues.Template())
	here := func(q config.Queue) bool { return q.Name == template.DeadLetter && q.Namespace == name }
	if template.DeadLetter != "" && !slices.ContainsFunc(c.Queues, here) {
		// Dead letters cannot cross to another namespace, and must not be dropped for that.
		template.DeadLetter, template.MaxDeliveries = "", 0
	}
	return namespace.Allowance[queue.Options]{Template: template, MaxCount: c.RuntimeQueues.MaxCount}
}

func warnOfQueues(d *Daemon) {
	for _, l := range queue.Kind.Leftovers(d.storage, d.namespaces()...) {
		d.log.Warn("a Queue that is not in the config still has messages, which are kept and not delivered",
			"event", "abandoned", "namespace", l.Namespace, "queue", l.Name, "records", l.Messages)
	}
}

func queueRetention(c *config.Config) (all []Retention) {
	add := func(namespace, kind string, o queue.Options) {
		all = append(all, Retention{
			Namespace: namespace, Kind: kind, Name: o.Name, MaxBytes: o.MaxBytes, MaxAge: o.MaxAge, DropOldest: o.DropOldest,
			MaxDeliveries: o.MaxDeliveries, DeadLetter: o.DeadLetter, LastValue: o.LastValue,
		})
	}
	for _, q := range c.Queues {
		add(q.Namespace, "queue", queueOptions(q))
	}
	for _, name := range c.NamespaceNames() {
		add(name, "runtime_queues", queueAllowance(c, name).Template)
	}
	return all
}

func (r Retention) queue() queue.Options {
	return queue.Options{
		Name: r.Name, MaxBytes: r.MaxBytes, MaxAge: r.MaxAge, DropOldest: r.DropOldest,
		MaxDeliveries: r.MaxDeliveries, DeadLetter: r.DeadLetter, LastValue: r.LastValue,
	}
}

func queueRemovals(f *removalFinder, r, was Retention) error {
	return eachChanged(f, queue.Kind, r, was, Retention.queue, func(from, to queue.Options) error {
		keepsDeadLetters := slices.ContainsFunc(f.tables, func(q Retention) bool {
			return q.Kind == "queue" && q.Namespace == r.Namespace && q.Name == to.DeadLetter && !q.DropOldest && !q.LastValue && q.MaxAge == 0
		})
		removals, err := queue.Removals(f.storage, r.Namespace, from, to, keepsDeadLetters)
		f.add(r, to.Name, "unacknowledged", "the Queue "+namespace.Qualified(r.Namespace, to.Name), removals...)
		return err
	})
}

func restoreQueueRetention(c *config.Config, r Retention) {
	switch i := slices.IndexFunc(c.Queues, func(q config.Queue) bool { return q.Name == r.Name }); {
	case r.Name == "":
		q := &c.RuntimeQueues
		q.MaxSize, q.MaxAge, q.WhenFull = config.Size(r.MaxBytes), r.MaxAge, r.whenFull()
	case i >= 0:
		q := &c.Queues[i]
		q.MaxSize, q.MaxAge, q.WhenFull = config.Size(r.MaxBytes), r.MaxAge, r.whenFull()
		q.MaxDeliveries, q.DeadLetter, q.LastValue = r.MaxDeliveries, r.DeadLetter, r.LastValue
	}
}

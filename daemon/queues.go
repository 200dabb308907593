package daemon

import (
	"slices"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/storage"
)

func queueEntry() kind {
	k := newKind(queue.Kind, queuesIn, queueAllowance)
	k.report, k.metrics, k.warn, k.migrates = reportQueues, queueMetrics, warnOfQueues, true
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

// ShownBindings is how many of a Queue's bindings the Status lists, so that the heartbeat stays small.
const ShownBindings = 16

// A QueueStatus says what a Queue holds, and what became of its Messages since it was opened.
type QueueStatus struct {
	Namespace  string   `json:"namespace"`
	Name       string   `json:"name"`
	Filters    []string `json:"filters,omitempty"`
	Engine     string   `json:"engine"`
	DeadLetter string   `json:"dead_letter,omitempty"`
	// Bindings counts the filters that clients have added. Filters ends with the first [ShownBindings] of them.
	Bindings int `json:"bindings,omitempty"`
	// Created says that a client made the Queue, and Unconfigured that it was taken out of the config.
	Created      bool `json:"created,omitempty"`
	Unconfigured bool `json:"unconfigured,omitempty"`
	// Error is why the Queue is held up.
	Error string `json:"error,omitempty"`
	queue.Stats
}

func reportQueues(d *Daemon, s *Status) {
	s.Queues = []QueueStatus{}
	for _, n := range d.namespaces() {
		for _, q := range queue.Kind.In(n).List() {
			status := queueStatus(n.Name(), q)
			s.Queues = append(s.Queues, status)
			s.addFullQueueProblem(n.Name(), q)
			s.addProblemIf(status.Error != "", "the Queue %s is held up: %s", status.Name, status.Error)
		}
	}
	for _, l := range queue.Kind.Leftovers(d.storage, d.namespaces()...) {
		stats := queue.Stats{Messages: l.Messages, Bytes: l.Bytes}
		s.Queues = append(s.Queues, QueueStatus{Namespace: l.Namespace, Name: l.Name, Engine: l.Engine, Unconfigured: true, Stats: stats})
		d.leftoverProblem(s, "Queue", some(l.Messages, "message"), l)
	}
}

func queueStatus(namespace string, q *queue.Queue) QueueStatus {
	o, rules := q.Options(), q.Rules()
	s := QueueStatus{
		Namespace: namespace, Name: o.Name, Filters: slices.Clone(o.Filters), Engine: q.Shards()[0].Engine(), DeadLetter: o.DeadLetter,
		Bindings: len(rules), Created: o.Created, Stats: q.Stats(),
	}
	for _, r := range rules[:min(len(rules), ShownBindings)] {
		s.Filters = append(s.Filters, r.Pattern)
	}
	s.Error = errorText(s.Err)
	return s
}

func queueMetrics(s *Status, p *metrics.Page) {
	for _, q := range s.Queues {
		m := p.About("namespace", q.Namespace, "queue", q.Name)
		m.Add("queue_messages", float64(q.Messages), "Messages not finished, with those in flight.")
		m.Add("queue_in_flight_messages", float64(q.InFlight), "Messages that a consumer has and has not acked.")
		m.Add("queue_consumers", float64(q.Consumers), "Consumers.")
		m.Add("queue_bindings", float64(q.Bindings), "Filters that clients have added.")
		m.Add("queue_bytes", float64(q.Bytes), "Space taken.")
		m.Add("queue_max_bytes", float64(q.MaxBytes), "The size cap, or 0 if the Queue is no longer in the config.")
		m.Flag("queue_held_up", q.Error != "", "1 while a fault stops the Queue.")
		m.Add("queue_redelivered_total", float64(q.Redelivered), "Deliveries after a message's first.")
		for _, end := range []struct {
			outcome  string
			messages uint64
		}{
			{"acked", q.Acked}, {"replaced", q.Replaced}, {"dead_lettered", q.DeadLettered}, {"expired", q.Expired},
			{"undeliverable", q.Undeliverable}, {"dropped", q.Dropped}, {"damaged", q.Damaged},
		} {
			p.About("namespace", q.Namespace, "queue", q.Name, "outcome", end.outcome).
				Add("queue_finished_total", float64(end.messages), "Messages that left the Queue, by how.")
		}
	}
}

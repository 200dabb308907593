package daemon

import (
	"errors"
	"reflect"
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
)

func (d *Daemon) openDestinations() error {
	d.onStatus(func(s *Status) { s.DestinationStatus = d.destinationStatus() })
	d.onStop(func() error { d.routes.each((*route.Route).Close); return nil })
	var last []any
	return d.followLast(func(c *config.Config) error {
		// Publishers are held back only if there is something to change.
		streams := d.streamOptions(c)
		next := []any{streams, c.RuntimeStreams, c.Queues, c.RuntimeQueues, c.Tables, c.Limits.MaxGroups, c.NamespaceNames(), c.RouteOptions()}
		if reflect.DeepEqual(last, next) {
			return nil
		}
		last = nil
		if err := d.replaceDestinations(c, streams); err != nil {
			return err
		}
		last = next
		d.warnOfStreams()
		d.warnOfLeftovers()
		return nil
	})
}

// replaceDestinations lets no Message through while a Destination is closed. So
// if a config fails, it puts back the running one's before it lets go.
func (d *Daemon) replaceDestinations(c *config.Config, streams []stream.Options) error {
	d.finishLeaving(streams)
	d.stopReadersOf(c, d.staleStreams(streams))
	d.routes.each((*route.Route).Stop)
	for _, n := range d.gate.Namespaces() {
		defer n.Hold()()
	}
	set := func(c *config.Config) error {
		err := d.setStreams(c)
		for _, n := range d.gate.Namespaces() {
			err = errors.Join(err, setDestinations(n, c))
		}
		return errors.Join(err, d.setRoutes(c))
	}
	err := set(c)
	if running := d.reloader.live.Load(); err != nil && running != c {
		return errors.Join(err, set(running))
	}
	return err
}

// setDestinations brings a Namespace's Queues and Tables in line with a config: it
// opens the new, closes the removed and reopens the changed. It deletes nothing.
// Between a close and its open nothing is stored, so publishers must be held back.
func setDestinations(n *access.Namespace, c *config.Config) error {
	n.Groups().SetLimit(c.Limits.MaxGroups)
	if n.Retained() == nil {
		if _, err := n.OpenRetained(c.Retained.Engine, int64(c.Retained.MaxSize)); err != nil {
			return err
		}
	}
	return errors.Join(setQueues(n, c), setTables(n, c))
}

func queueOptions(c config.Queue) queue.Options {
	return queue.Options{
		Name: c.Name, Filters: c.Filters, Engine: c.Engine, MaxBytes: int64(c.MaxSize), DropOldest: c.WhenFull == "drop_oldest",
		MaxAge: c.MaxAge, AckTimeout: c.AckTimeout, MaxDeliveries: c.MaxDeliveries, MaxInFlight: c.MaxInFlight, DeadLetter: c.DeadLetter,
		LeastInFlight: c.Dispatch == "least_in_flight", OrderByKey: c.OrderByKey, LastValue: c.LastValue,
	}
}

// queueTemplate gives the options of the Queues that clients make in a namespace.
func queueTemplate(c *config.Config, namespace string) queue.Options {
	template := queueOptions(c.RuntimeQueues.Template())
	here := func(q config.Queue) bool { return q.Name == template.DeadLetter && q.Namespace == namespace }
	if template.DeadLetter != "" && !slices.ContainsFunc(c.Queues, here) {
		// Dead letters cannot cross to another namespace, and must not be dropped for that.
		template.DeadLetter, template.MaxDeliveries = "", 0
	}
	return template
}

func setQueues(n *access.Namespace, c *config.Config) (err error) {
	wanted := map[string]queue.Options{}
	for _, q := range c.Queues {
		if q.Namespace == n.Name() {
			wanted[q.Name] = queueOptions(q)
		}
	}
	for _, q := range n.Queues().List() {
		if o := q.Options(); reflect.DeepEqual(o, wanted[o.Name]) {
			delete(wanted, o.Name)
		} else if !o.Created {
			n.CloseQueue(o.Name)
		}
	}
	for _, o := range wanted {
		_, openErr := n.OpenQueue(o)
		err = errors.Join(err, openErr)
	}
	return errors.Join(err, n.Queues().AllowCreated(queueTemplate(c, n.Name()), c.RuntimeQueues.MaxCount))
}

func setTables(n *access.Namespace, c *config.Config) (err error) {
	wanted := map[string]table.Options{}
	for _, t := range c.Tables {
		if t.Namespace == n.Name() {
			wanted[t.Name] = table.Options{Namespace: t.Namespace, Name: t.Name, Filters: t.Filters, Engine: t.Engine, MaxBytes: int64(t.MaxSize)}
		}
	}
	for _, t := range n.Tables() {
		if o := t.Options(); reflect.DeepEqual(o, wanted[o.Name]) {
			delete(wanted, o.Name)
		} else {
			n.CloseTable(o.Name)
		}
	}
	for _, o := range wanted {
		_, openErr := n.OpenTable(o)
		err = errors.Join(err, openErr)
	}
	return err
}

func (d *Daemon) warnOfLeftovers() {
	s := d.destinationStatus()
	for _, q := range s.Queues {
		if q.Unconfigured {
			d.log.Warn("a Queue that is not in the config still has messages, which are kept and not delivered",
				"event", "abandoned", "namespace", q.Namespace, "queue", q.Name, "records", q.Messages)
		}
	}
	for _, t := range s.Tables {
		if t.Unconfigured {
			d.log.Warn("a Table that is not in the config still has records, which are kept",
				"event", "abandoned", "namespace", t.Namespace, "table", t.Name, "bytes", t.Bytes)
		}
	}
}

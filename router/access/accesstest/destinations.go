package accesstest

import (
	"cmp"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/transaction"
)

// Reload gives a Set these Destinations, as the daemon would.
func Reload[O namespace.Options, D namespace.Destination[O, D]](set *namespace.Set[O, D], allowed namespace.Allowance[O], configured ...O) error {
	change, err := set.Prepare(configured, allowed)
	if err != nil {
		return err
	}
	defer set.Namespace().Router().Hold()()
	change.Commit()
	return nil
}

// except lists the Options of a Set's configured Destinations, but for the named one.
func except[O namespace.Options, D namespace.Destination[O, D]](set *namespace.Set[O, D], name string) (others []O) {
	for _, d := range set.List() {
		if spec := d.Options().Spec(); !spec.Created && spec.Name != name {
			others = append(others, d.Options())
		}
	}
	return others
}

func put[O namespace.Options, D namespace.Destination[O, D]](set *namespace.Set[O, D], allowed namespace.Allowance[O], o O) (D, error) {
	err := Reload(set, allowed, append(except(set, o.Spec().Name), o)...)
	return set.Get(o.Spec().Name), err
}

// Streams are the Namespace's.
func (g *Gateway) Streams() *stream.Set { return stream.Kind.In(g.Namespace) }

// Stream returns the named one, or nil.
func (g *Gateway) Stream(name string) *stream.Stream { return g.Streams().Get(name) }

// Groups are the Namespace's.
func (g *Gateway) Groups() *replay.Groups { return replay.In(g.Namespace) }

// OpenStream opens or reconfigures a Stream, with defaults for its engine, size and Shard count.
func (g *Gateway) OpenStream(o stream.Options) (*stream.Stream, error) {
	o.Namespace, o.Engine, o.MaxBytes, o.Shards = g.Name(), cmp.Or(o.Engine, "wal"), cmp.Or(o.MaxBytes, 64<<20), cmp.Or(o.Shards, 1)
	return put(g.Streams(), g.streams, o)
}

// AddStream is OpenStream that must succeed.
func (g *Gateway) AddStream(o stream.Options) *stream.Stream {
	g.t.Helper()
	s, err := g.OpenStream(o)
	must(g.t, err)
	return s
}

// CloseStream takes a Stream out of the config.
func (g *Gateway) CloseStream(name string) {
	g.t.Helper()
	must(g.t, Reload(g.Streams(), g.streams, except(g.Streams(), name)...))
}

// SetStreams replaces the configured Streams, and says which ones clients may make.
func (g *Gateway) SetStreams(configured []stream.Options, allowed namespace.Allowance[stream.Options]) error {
	allowed.Template.Namespace = g.Name()
	g.streams = allowed
	return Reload(g.Streams(), allowed, configured...)
}

// Queues are the Namespace's.
func (g *Gateway) Queues() *queue.Set { return queue.Kind.In(g.Namespace) }

func queueDefaults(o queue.Options) queue.Options {
	o.Engine, o.MaxBytes, o.MaxInFlight = cmp.Or(o.Engine, "wal"), cmp.Or(o.MaxBytes, 64<<20), cmp.Or(o.MaxInFlight, 1000)
	return o
}

// OpenQueue opens or reconfigures a Queue, with defaults for its engine, size and window.
func (g *Gateway) OpenQueue(o queue.Options) (*queue.Queue, error) {
	return put(g.Queues(), g.queues, queueDefaults(o))
}

// AddQueue is OpenQueue that must succeed.
func (g *Gateway) AddQueue(o queue.Options) *queue.Queue {
	g.t.Helper()
	q, err := g.OpenQueue(o)
	must(g.t, err)
	return q
}

// CloseQueue takes a Queue out of the config.
func (g *Gateway) CloseQueue(name string) {
	g.t.Helper()
	must(g.t, Reload(g.Queues(), g.queues, except(g.Queues(), name)...))
}

// AllowQueues lets clients make this many Queues from a template, and opens those that they made.
func (g *Gateway) AllowQueues(template queue.Options, limit int) {
	g.t.Helper()
	g.queues = namespace.Allowance[queue.Options]{Template: queueDefaults(template), MaxCount: limit}
	must(g.t, Reload(g.Queues(), g.queues, except(g.Queues(), "")...))
}

// AllowCreated lets clients make this many Queues and this many groups.
func (g *Gateway) AllowCreated(limit int) {
	g.t.Helper()
	g.Groups().SetLimit(limit)
	g.AllowQueues(queue.Options{}, limit)
}

// Table returns the named one, or nil.
func (g *Gateway) Table(name string) *table.Table { return table.Kind.In(g.Namespace).Get(name) }

// AddTable opens or reconfigures a Table, with defaults for its engine and size.
func (g *Gateway) AddTable(o table.Options) *table.Table {
	g.t.Helper()
	o.Engine, o.MaxBytes = cmp.Or(o.Engine, "wal"), cmp.Or(o.MaxBytes, 64<<20)
	t, err := put(table.Kind.In(g.Namespace), namespace.Allowance[table.Options]{}, o)
	must(g.t, err)
	return t
}

// CloseTable takes a Table out of the config.
func (g *Gateway) CloseTable(name string) {
	g.t.Helper()
	set := table.Kind.In(g.Namespace)
	must(g.t, Reload(set, namespace.Allowance[table.Options]{}, except(set, name)...))
}

// OpenRetained starts keeping retained Messages.
func (g *Gateway) OpenRetained(engine string, maxBytes int64) (*table.Table, error) {
	return put(table.RetainedKind.In(g.Namespace), namespace.Allowance[table.Options]{}, table.Options{Engine: engine, MaxBytes: maxBytes})
}

// AddRetained is OpenRetained with defaults, that must succeed.
func (g *Gateway) AddRetained() *table.Table {
	g.t.Helper()
	t, err := g.OpenRetained("wal", 64<<20)
	must(g.t, err)
	return t
}

// OpenSessions opens the Namespace's Sessions, which the caller closes.
func (g *Gateway) OpenSessions(o session.Options) (*session.Store, error) {
	return session.Open(g.Namespace, func(o session.Owner, id string) subscription.Binder {
		return access.NewHandle(g.Namespace, o.Account, id)
	}, o)
}

// OpenTransactions restores the Namespace's transactions.
func (g *Gateway) OpenTransactions(o transaction.Options) error {
	o.Namespace = g.Name()
	set, err := transaction.OpenSet(g.Storage(), o)
	if err == nil {
		namespace.Attach(g.Namespace, set).Start()
	}
	return err
}

// Transactions are the Namespace's, or nil.
func (g *Gateway) Transactions() *transaction.Set { return transaction.In(g.Namespace) }

package daemon

import (
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
)

// kinds lists every kind of Destination. Whatever the daemon does for all of them walks this list.
func kinds() []kind { return []kind{streamEntry(), queueEntry(), tableEntry(), retainedEntry()} }

// A DestinationStatus holds the parts of the Status for Destinations other than Streams.
type DestinationStatus struct {
	Queues []QueueStatus `json:"queues"`
	Tables []TableStatus `json:"tables"`
	// Retained has one nameless Table for each namespace.
	Retained []TableStatus `json:"retained"`
	Groups   []GroupStatus `json:"groups"`
}

// A kind is all that the daemon knows of one kind of Destination.
type kind struct {
	// newKind fills in these.
	name      string
	engines   func(*config.Config) []EngineChoice
	prepare   func(*config.Config, *namespace.Namespace) (namespace.Change, error)
	leftovers func(*storage.Storage, ...*namespace.Namespace) []namespace.Leftover

	// report adds its part of the Status, and its problems.
	report  func(*Daemon, *Status)
	metrics func(*Status, *metrics.Page)

	// The rest may be left out.

	// warn logs what a change of the config has left behind.
	warn func(*Daemon)
	// retention is for a kind whose limits delete Messages.
	retention *retentionRule
	// migrates gives it the API route that changes its engine. Its Destinations are discarders.
	migrates bool
	// waiting counts what one in another data folder has yet to send or deliver.
	waiting func(*storage.Storage, namespace.Leftover) (uint64, error)
}

// newKind takes a config's Destinations in a namespace, and what clients may make there, which is nil for nothing.
func newKind[O namespace.Options, D namespace.Destination[O, D]](
	k *namespace.Kind[O, D], configured func(*config.Config, string) []O, allowed func(*config.Config, string) namespace.Allowance[O],
) kind {
	engines := func(c *config.Config) (choices []EngineChoice) {
		for _, name := range c.NamespaceNames() {
			for _, o := range configured(c, name) {
				choices = append(choices, EngineChoice{storage.Owner{Namespace: name, Kind: k.Name, Name: o.Spec().Name}, o.Spec().Engine})
			}
		}
		return choices
	}
	prepare := func(c *config.Config, n *namespace.Namespace) (namespace.Change, error) {
		var allowance namespace.Allowance[O]
		if allowed != nil {
			allowance = allowed(c, n.Name())
		}
		return k.In(n).Prepare(configured(c, n.Name()), allowance)
	}
	return kind{name: k.Name, engines: engines, prepare: prepare, leftovers: k.Leftovers}
}

// leftoverProblem words what to do about a Destination that has left the config.
func (d *Daemon) leftoverProblem(s *Status, title, holding string, l namespace.Leftover) {
	name := namespace.Qualified(l.Namespace, l.Name)
	hasNamesake := len(d.describe(func(o storage.Owner) bool { return o.Kind == l.Kind && o.Name == l.Name })) > 0
	if hasNamesake && l.Namespace == namespace.Default {
		name += " of the namespace " + namespace.Default
	}
	s.addProblem("the %s %s is not in the config, and still has %s; put it back, or delete them with: %s", title, name, holding, deleteCommand(s, l))
}

func deleteCommand(s *Status, l namespace.Leftover) string {
	return "sluice " + l.Kind + "s delete " + namespace.Qualified(l.Namespace, l.Name) + configFlag(s.Config.File)
}

package daemon

import "github.com/sluice-mq/sluice/router/access"

// namespaces leaves open one that was removed from the config, which no account then reaches.
type namespaces struct{ base }

func newNamespaces(d *Daemon) component { return &namespaces{base{d: d}} }

func (n *namespaces) prepare(r *reload) (change, error) {
	d := n.d
	if r.isStart() {
		d.gate = access.NewGate(d.policy(r.config)) // stored sessions need their rights as they open
	}
	for _, name := range r.config.NamespaceNames() {
		if d.gate.Namespace(name) == nil {
			d.gate.Add(access.NewNamespace(d.storage, name, d.config.Limits.Topic()))
		}
	}
	if r.isStart() {
		d.namespace = d.gate.Namespace(access.DefaultNamespace)
	}
	r.namespaces = d.gate.Namespaces()
	return change{}, nil
}

func (n *namespaces) close() error {
	if n.d.gate != nil {
		for _, open := range n.d.gate.Namespaces() {
			open.Close()
		}
	}
	return nil
}

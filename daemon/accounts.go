package daemon

import (
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
)

// An AccessStatus counts what was refused for want of an account or a right.
type AccessStatus struct {
	FailedLogins    uint64 `json:"failed_logins"`
	DeniedPublishes uint64 `json:"denied_publishes"`
}

func (d *Daemon) openNamespaces() error {
	p := d.policy(d.config)
	d.gate = access.NewGate(p)
	d.storeTrusts(p)
	d.onStop(func() error {
		for _, n := range d.gate.Namespaces() {
			n.Close()
		}
		return nil
	})
	d.onStatus(func(s *Status) { s.Access.FailedLogins, s.Access.DeniedPublishes = d.gate.Refusals() })
	err := d.follow(d.addNamespaces)
	d.namespace = d.gate.Namespace(access.DefaultNamespace)
	return err
}

// addNamespaces leaves open one that was removed, which no account then reaches.
func (d *Daemon) addNamespaces(c *config.Config) error {
	for _, name := range c.NamespaceNames() {
		if d.gate.Namespace(name) == nil {
			d.gate.Add(access.NewNamespace(d.storage, name, d.config.Limits.Topic()))
		}
	}
	return nil
}

// admit puts a config's accounts and rights in force. It cannot fail, and so
// comes after all that can.
func (d *Daemon) admit(c *config.Config) {
	p := d.policy(c)
	d.gate.SetPolicy(p)
	d.mqtt.Recheck()
	d.kafka.recheck()
	d.web.Recheck()
	d.amqp.Recheck()
	d.storeTrusts(p)
}

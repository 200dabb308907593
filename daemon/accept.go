package daemon

import (
	"errors"
	"fmt"
	"net"

	"github.com/sluice-mq/sluice/daemon/config"
)

// checkStart is the first step of a start that could touch a Destination.
func (d *Daemon) checkStart() (err error) {
	if err := checkPorts(d.config); err != nil {
		return err
	}
	if d.origin == fromFile {
		d.endOtherConfirmation(d.config)
	}
	if d.origin != fromLastRun { // which was accepted, and must start whatever has been stored since
		d.confirmed, err = d.checkAgainstData(d.config)
	}
	return err
}

// checkPorts finds the usual cause of a failed start before any cursor is made or renamed.
func checkPorts(c *config.Config) error {
	for _, listeners := range []struct {
		key string
		all []config.Listener
	}{{"mqtt.listen", c.MQTT.Listen}, {"kafka.listen", c.Kafka.Listen}, {"amqp.listen", c.AMQP.Listen}} {
		for _, l := range listeners.all {
			socket, err := net.Listen("tcp", l.Address)
			if err != nil {
				return fmt.Errorf("cannot listen on %s: %w; stop what has the port (often Mosquitto), or change %s", l, err, listeners.key)
			}
			_ = socket.Close()
		}
	}
	return nil
}

// checkAgainstData refuses a config that does not fit what is stored, before anything is
// changed. It returns what the config deletes, if an operator has confirmed that.
func (d *Daemon) checkAgainstData(c *config.Config) (confirmed []Removal, err error) {
	for _, e := range EngineChoices(c) {
		// That of retained messages changes only at a start, which empties the memory engine.
		if e.Kind == "retained" && c != d.config {
			continue
		}
		if refusal := e.Judge(d.storage).Refusal; refusal != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", e.Key(), refusal))
		}
	}
	removals, failure := Removals(d.storage, c.File, RetentionOf(c))
	if failure != nil {
		return nil, errors.Join(err, fmt.Errorf("cannot tell what the config would delete: %w", failure))
	}
	return removals, errors.Join(err, RefuseRemovals(string(d.config.Gateway.DataDir), c, removals))
}

// accept does what could not be undone, once nothing can refuse the config any more.
func (d *Daemon) accept(c *config.Config, confirmed []Removal) {
	for _, r := range confirmed {
		d.log.Warn("an operator confirmed a config that deletes messages", "event", "operator", "key", r.Key, "namespace", r.Namespace, "name", r.Name, "messages", r.Messages)
	}
	d.noteRetention(c)
	d.startExpiry()
	d.tidyRoutes(c)
}

func (d *Daemon) startExpiry() {
	for _, n := range d.gate.Namespaces() {
		n.StartExpiry()
	}
}

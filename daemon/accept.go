package daemon

import (
	"errors"
	"fmt"
	"net"

	"github.com/sluice-mq/sluice/daemon/config"
)

func (d *Daemon) checkEngines(c *config.Config) (err error) {
	for _, e := range EngineChoices(c) {
		// That of retained messages changes only at a start, which empties the memory engine.
		if e.Kind == "retained" && c != d.config {
			continue
		}
		if refusal := e.Judge(d.storage).Refusal; refusal != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", e.Key(), refusal))
		}
	}
	return err
}

// checkRemovals refuses a config that would delete Messages. If an operator has confirmed that, it returns them.
func (d *Daemon) checkRemovals(c *config.Config) ([]Removal, error) {
	removals, err := Removals(d.storage, c.File, RetentionOf(c))
	if err != nil {
		return nil, fmt.Errorf("cannot tell what the config would delete: %w", err)
	}
	return removals, RefuseRemovals(string(d.config.Gateway.DataDir), c, removals)
}

// accept does what could not be undone, once nothing can refuse the config any more.
func (d *Daemon) accept(c *config.Config, confirmed []Removal) {
	for _, r := range confirmed {
		d.log.Warn("an operator confirmed a config that deletes messages", "event", "operator", "key", r.Key, "namespace", r.Namespace, "name", r.Name, "messages", r.Messages)
	}
	d.noteRetention(c)
	_ = d.storage.State.Save() // so that the next edit is judged by it; tried again in the background
	d.acceptStreams()
	d.tidyRoutes(c)
}

func (d *Daemon) acceptStreams() {
	for _, n := range d.gate.Namespaces() {
		n.AcceptStreams()
	}
}

// A retentionCheck refuses a config that would delete Messages, or that names another engine than holds them.
type retentionCheck struct{ base }

func newRetentionCheck(d *Daemon) component { return &retentionCheck{base{d: d}} }

func (k *retentionCheck) prepare(r *reload) (_ change, err error) {
	d, standsIn := k.d, r.isStart() && k.d.isCopy
	if standsIn {
		// It must start whatever has been stored since, and nobody is there to confirm a removal.
		useRetentionInForce(d.storage, r.config)
	} else if r.isStart() {
		d.endOtherConfirmation(r.config)
		if err := checkPorts(r.config); err != nil {
			return change{}, err
		}
	}
	d.confirmed = nil
	if err := d.checkEngines(r.config); err != nil || standsIn {
		return change{}, err
	}
	d.confirmed, err = d.checkRemovals(r.config)
	return change{}, err
}

type acceptance struct{ base }

func newAcceptance(d *Daemon) component {
	_, _ = d.serveRemovals(), d.serveHolds()
	return &acceptance{base{d: d}}
}

func (a *acceptance) prepare(r *reload) (change, error) {
	return change{commit: func() { a.d.accept(r.config, a.d.confirmed) }}, nil
}

// checkPorts finds the usual cause of a failed start before any cursor is made or renamed.
func checkPorts(c *config.Config) error {
	for _, listeners := range []struct {
		key string
		all []config.Listener
	}{{"mqtt.listen", c.MQTT.Listen}, {"kafka.listen", c.Kafka.Listen}, {"amqp.listen", c.AMQP.Listen}} {
		for _, l := range listeners.all {
			socket, err := net.Listen(l.Network(), l.Address)
			if err != nil {
				return fmt.Errorf("cannot listen on %s: %w; stop what has the port (often Mosquitto), or change %s", l, err, listeners.key)
			}
			defer socket.Close() // only at the end, as two of them may want one port
		}
	}
	return nil
}

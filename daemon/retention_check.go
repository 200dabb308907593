package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

// A retentionCheck refuses a config that would delete Messages, or that names another engine than holds them.
type retentionCheck struct{ base }

func newRetentionCheck(d *Daemon) component {
	admin.Handle(d.api, "POST "+RemovalsPath, func(_ context.Context, p Proposal) ([]Removal, error) {
		return Removals(d.storage, d.config.File, p.Tables)
	})
	return &retentionCheck{base{d: d}}
}

func (k *retentionCheck) prepare(r *reload) (_ change, err error) {
	d, isCopy := k.d, r.isStart() && k.d.isCopy
	if isCopy {
		// It must start whatever has been stored since, and nobody is there to confirm a removal.
		useRetentionInForce(d.storage, r.config)
	} else if r.isStart() {
		d.endOtherConfirmation(r.config)
	}
	if err := d.checkEngines(d.inForce(r.config)); err != nil {
		return change{}, err
	}
	var confirmed []Removal
	if !isCopy {
		confirmed, err = d.checkRemovals(r.config)
	}
	return change{commit: func() {
		for _, r := range confirmed {
			d.log.Warn("an operator confirmed a config that deletes messages", "event", "operator", "key", r.Key, "namespace", r.Namespace, "name", r.Name, "messages", r.Messages)
		}
		d.noteRetention(r.config)
		_ = d.storage.State.Save() // so that the next edit is compared with it; tried again in the background
	}}, err
}

func (d *Daemon) checkEngines(c *config.Config) (err error) {
	for _, e := range EngineChoices(c) {
		if refusal := e.Check(d.storage).Refusal; refusal != "" {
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

package mqtt

import "github.com/sluice-mq/sluice/router/budget"

// checkDelayedWill is for a large will that would stay in memory after its connection has gone.
func (c *conn) checkDelayedWill() error {
	if bytes := len(c.will.stored); bytes > maxKeptWillBytes && c.will.delay > 0 && c.expiry > 0 {
		return c.server.Memory().Check(budget.Definition("large delayed will"), int64(bytes))
	}
	return nil
}

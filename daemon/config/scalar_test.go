package config

import "testing"

func TestNumberWhoseDefaultIsOffTakesOff(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, "queues.q = {filters = ['a'], max_deliveries = 'off'}\nruntime_queues.max_deliveries = 'Off'")
	if got := c.Queues[0].MaxDeliveries + c.RuntimeQueues.MaxDeliveries; got != 0 {
		t.Errorf("max_deliveries is %d", got)
	}
}

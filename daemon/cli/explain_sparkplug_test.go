//go:build !core

package cli

import "testing"

func TestExplainFollowsASparkplugMessageToItsReadings(t *testing.T) {
	p := newPlant(t, "[sparkplug]\n", nil)
	p.sluice("explain", "spBv1.0/hall/DDATA/line/lathe").expect(t, 0, "-> decoder sparkplug", "as plant/{group}/{node}/{device}/{name}")
	p.sluice("explain", "spBv1.0/hall/NCMD/line").expect(t, 0, "only subscribers get it")
}

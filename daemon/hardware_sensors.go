package daemon

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
)

const (
	sensorPrefix = access.SystemPrefix + "sluice/hardware/"
	// wornPercent is the top of the band from which an eMMC is worth replacing.
	wornPercent = 90
)

// readSensors keeps its readings for the Status, which must not wait for a stuck bus.
func (h *hardware) readSensors(ctx context.Context, every time.Duration) {
	warned := map[hw.EMMC]bool{}
	for going := true; going; going = sleep(ctx, every) {
		temperatures, chips := h.board.Temperatures(), h.board.EMMCs()
		h.update(func() { h.status.Temperatures, h.status.EMMC = temperatures, chips })
		// Not retained, so that they wear the flash only if a Stream asks for them.
		var p router.Publish
		for _, t := range temperatures {
			p.Messages = append(p.Messages, jsonMessage(sensorPrefix+"temperature/"+t.Sensor, t))
		}
		for _, e := range chips {
			p.Messages = append(p.Messages, jsonMessage(sensorPrefix+"emmc/"+e.Device, e))
			if worn := e.LifeUsedPercent >= wornPercent || e.Reserve == "warning" || e.Reserve == "urgent"; worn && !warned[e] {
				warned[e] = true
				h.d.log.Warn("the eMMC is near the end of its life; plan to replace the board",
					"event", "wear", "device", e.Device, "life_used_percent", e.LifeUsedPercent, "reserve", e.Reserve)
			}
		}
		_, _ = access.System(h.d.namespace).Publish(ctx, &p) // the next reading takes its place
	}
}

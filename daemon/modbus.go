//go:build !core

package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/modbus"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

func init() {
	builtIn["Modbus"] = func(d *Daemon) component {
		admin.Handle(d.api, "POST "+ModbusReadPath, d.readModbus)
		return newSources(d, "modbus", defineModbus)
	}
}

func defineModbus(_ *Daemon, c *config.Config) (defs []sourceDef) {
	for i := range c.Modbus {
		m := &c.Modbus[i]
		defs = append(defs, sourceDef{
			name: m.Name, keys: m.SourceKeys, points: m.PointKeys(), config: m,
			start: func(s *source.Source) (stop func()) { return modbus.Start(m.Options(), s) },
			diagnose: func(ctx context.Context) []source.Step {
				return modbus.Diagnose(ctx, m.Options(), func(point int) string { return m.Points[point].Name })
			},
		})
	}
	return defs
}

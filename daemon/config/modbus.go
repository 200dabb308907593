//go:build !core

package config

// Modbus is [modbus.NAME].
type Modbus struct {
	Name string
	SourceKeys
	Points []ModbusPoint `toml:"points"`
}

// ModbusPoint is an item of its points.
type ModbusPoint struct {
	PointKeys
}

// PointKeys lists what each point has of those.
func (s *Modbus) PointKeys() []*PointKeys {
	keys := make([]*PointKeys, len(s.Points))
	for i := range s.Points {
		keys[i] = &s.Points[i].PointKeys
	}
	return keys
}

func (s *Modbus) check(c *Config, at place) {
	s.checkSource(c, at, "modbus", s.Name, s.PointKeys())
}

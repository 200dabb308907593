//go:build !core

package config

// OPCUA is [opcua.NAME].
type OPCUA struct {
	Name string
	SourceKeys
	Points []OPCUAPoint `toml:"points"`
}

// OPCUAPoint is an item of its points.
type OPCUAPoint struct {
	PointKeys
}

// PointKeys lists what each point has of those.
func (s *OPCUA) PointKeys() []*PointKeys {
	keys := make([]*PointKeys, len(s.Points))
	for i := range s.Points {
		keys[i] = &s.Points[i].PointKeys
	}
	return keys
}

func (s *OPCUA) check(c *Config, at place) {
	s.checkSource(c, at, "opcua", s.Name, s.PointKeys())
}

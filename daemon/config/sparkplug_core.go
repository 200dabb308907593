//go:build core

package config

func (*Config) checkSparkplugCycles(place) {}

package config

import "log/slog"

// Log is [log].
type Log struct {
	Level  string `toml:"level" default:"info" oneof:"debug info warn error" reload:"true"`
	Format string `toml:"format" default:"text" oneof:"text json"`
}

// SlogLevel returns Level as slog takes it.
func (l Log) SlogLevel() slog.Level {
	return map[string]slog.Level{"debug": slog.LevelDebug, "warn": slog.LevelWarn, "error": slog.LevelError}[l.Level]
}

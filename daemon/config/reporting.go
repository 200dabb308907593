package config

import (
	"log/slog"
	"time"
)

// Log is [log].
type Log struct {
	Level  string `toml:"level" default:"info" oneof:"debug info warn error" reload:"true"`
	Format string `toml:"format" default:"text" oneof:"text json"`
}

// SlogLevel returns Level as slog takes it.
func (l Log) SlogLevel() slog.Level {
	return map[string]slog.Level{"debug": slog.LevelDebug, "warn": slog.LevelWarn, "error": slog.LevelError}[l.Level]
}

// LedgerStream is the name of the Stream that holds the event ledger.
const LedgerStream = "sluice.ledger"

// Ledger is [ledger].
type Ledger struct {
	Engine  string `toml:"engine" default:"file" oneof:"wal file bolt memory"`
	MaxSize Size   `toml:"max_size" default:"4MiB" min:"4MiB"`
}

// Heartbeat is [heartbeat].
type Heartbeat struct {
	Interval time.Duration `toml:"interval" default:"1m" max:"1d"`
}

func (h *Heartbeat) check(_ *Config, at place) { checkSecondsOrNone(at.child("interval"), h.Interval) }

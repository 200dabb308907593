package daemon

import (
	"io"
	"log/slog"

	"github.com/sluice-mq/sluice/daemon/config"
)

func logHandler(c config.Log, to io.Writer, level *slog.LevelVar) slog.Handler {
	level.Set(c.SlogLevel())
	options := &slog.HandlerOptions{Level: level}
	if c.Format == "json" {
		return slog.NewJSONHandler(to, options)
	}
	return slog.NewTextHandler(to, options)
}

type logLevel struct{ base }

func newLogLevel(d *Daemon) component { return &logLevel{base{d: d}} }

func (l *logLevel) prepare(r *reload) (change, error) {
	return change{commit: func() { l.d.level.Set(r.config.Log.SlogLevel()) }}, nil
}

package cli

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
)

type runCommand struct{ configFlag }

func (c runCommand) Run(ctx context.Context, p Process) error {
	d, err := daemon.Start(c.Config, p.Stderr)
	if err != nil {
		return err
	}
	for {
		select {
		case <-p.Hangups:
			_ = d.Reload() // it reports for itself
		case <-ctx.Done():
			return d.Stop()
		}
	}
}

type reloadCommand struct {
	liveFlags
	Confirm string `placeholder:"CODE" help:"Let the config delete the messages that it was refused for. The refusal gives the code. It also works on a stopped gateway."`
}

func (c reloadCommand) Run(ctx context.Context, p Process) error {
	if c.Confirm != "" {
		dir, err := c.dataDir()
		if err == nil {
			err = daemon.Confirm(dir, c.Confirm)
		}
		if err != nil {
			return err
		}
	}
	var s daemon.ConfigStatus
	switch err := c.call(ctx, http.MethodPost, daemon.ReloadPath, nil, &s); {
	case c.Confirm != "" && errors.Is(err, admin.ErrNotRunning):
		return c.report(p, s, "confirmed; it applies when Sluice starts")
	case err != nil:
		return err
	case s.File == "":
		return c.report(p, s, "the daemon runs with no config file")
	case len(s.RestartNeeded) > 0:
		return c.report(p, s, "reloaded; these wait for a restart: %s", strings.Join(s.RestartNeeded, ", "))
	}
	return c.report(p, s, "reloaded")
}

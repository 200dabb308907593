package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal/worker"
)

type runCommand struct{ configFlag }

func (c runCommand) Run(ctx context.Context, p Process) error {
	d, err := daemon.Start(c.Config, p.Stderr)
	if err != nil {
		return err
	}
	for worker.Wait(ctx, p.Hangups) {
		_ = d.Reload() // it reports for itself
	}
	return d.Stop()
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

type checkCommand struct {
	Config string `short:"c" required:"" placeholder:"FILE" env:"SLUICE_CONFIG" help:"The config file."`
}

func (c checkCommand) Run(ctx context.Context, p Process) error {
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	for _, warning := range append(cfg.Warnings(), daemon.CheckInterfaces(cfg)...) {
		p.errorf("warning: %s\n", warning)
	}
	_, refused := cfg.CheckDataDir()
	refused = errors.Join(refused, daemon.CheckBuild(cfg))
	err = checkEngines(ctx, cfg, func(e daemon.EngineChoice, v daemon.EngineVerdict) {
		if v.Refusal != "" {
			refused = errors.Join(refused, fmt.Errorf("%s: %s: %s", c.Config, e.Key(), v.Refusal))
		}
	})
	if err != nil {
		p.errorf("warning: cannot tell whether the engines fit the stored records: %s\n", plain(err.Error()))
	}
	removals, err := findRemovals(ctx, cfg)
	if err != nil {
		p.errorf("warning: cannot tell whether it would delete stored messages: %s\n", plain(err.Error()))
	}
	refused = errors.Join(refused, daemon.RefuseRemovals(string(cfg.Gateway.DataDir), cfg, removals))
	if refused == nil {
		p.printf("%s: ok\n", c.Config)
	}
	return refused
}

// checkEngines asks the daemon, or else reads the data folder. A config may be
// checked far from its gateway, so it is no error that there is neither.
func checkEngines(ctx context.Context, c *config.Config, visit func(daemon.EngineChoice, daemon.EngineVerdict)) error {
	dir, left := string(c.Gateway.DataDir), daemon.EngineChoices(c)
	gateway := liveFlags{folderFlags: folderFlags{DataDir: dir}}
	for ; len(left) > 0; left = left[1:] {
		var v daemon.EngineVerdict
		if gateway.call(ctx, http.MethodGet, daemon.EnginePath, left[0], &v) != nil {
			break
		}
		visit(left[0], v)
	}
	if !slices.ContainsFunc(left, func(e daemon.EngineChoice) bool { return e.Doubtful(dir) }) {
		return nil
	}
	return daemon.Inspect(dir, nil, slog.New(slog.DiscardHandler), func(st *storage.Storage) error {
		for _, e := range left {
			visit(e, e.Check(st))
		}
		return nil
	})
}

// findRemovals asks the daemon, or else reads the data folder, as checkEngines does.
func findRemovals(ctx context.Context, c *config.Config) (removals []daemon.Removal, err error) {
	dir, proposal := string(c.Gateway.DataDir), daemon.Proposal{Tables: daemon.RetentionOf(c)}
	gateway := liveFlags{folderFlags: folderFlags{DataDir: dir}}
	if gateway.call(ctx, http.MethodPost, daemon.RemovalsPath, proposal, &removals) == nil || !daemon.MayRemove(c) {
		return removals, nil
	}
	err = daemon.Inspect(dir, nil, slog.New(slog.DiscardHandler), func(st *storage.Storage) (err error) {
		daemon.RecallRetention(st, c.File)
		removals, err = daemon.Removals(st, proposal.Tables)
		return err
	})
	return removals, err
}

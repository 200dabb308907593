package cli

import (
	"context"
	"errors"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/namespace"
)

type groupsCommand struct {
	List   listGroups  `cmd:"" default:"withargs" help:"List the groups, with their offsets. This is the default."`
	Move   moveGroup   `cmd:"" help:"Move a group to an offset or a time, to skip records or read them again."`
	Delete deleteGroup `cmd:"" help:"Forget a group that has no members."`
}

type listGroups struct{ liveFlags }

func (c listGroups) Run(ctx context.Context, p Process) error {
	return list(ctx, p, c.liveFlags, func(s *daemon.Status) []daemon.GroupStatus { return s.Groups }, printGroups)
}

func printGroups(p Process, groups []daemon.GroupStatus) {
	printTable(p, "GROUP\tSTREAM\tMEMBERS\tWAITING\tOFFSETS", groups, func(g daemon.GroupStatus) []any {
		return []any{g.Name, namespace.Qualified(g.Namespace, g.Stream), g.Members, g.Backlog, g.Offsets}
	})
}

type deleteGroup struct {
	liveFlags
	confirmFlag
	Stream    string `arg:"" help:"The Stream."`
	Group     string `arg:"" help:"The group."`
	Namespace string `placeholder:"NAME" help:"The Stream's namespace, if it is no longer in the config."`
}

func (c deleteGroup) group() operate.Group {
	return operate.Group{Target: target(c.Namespace, c.Stream), Group: c.Group}
}

func (c deleteGroup) change(ctx context.Context, p Process, path string, in any, question, done string) error {
	if err := c.confirm(p, question, c.Group, c.Stream); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, path, in, func(struct{}) string { return done + " " + c.Group })
}

func (c deleteGroup) Run(ctx context.Context, p Process) error {
	return c.change(ctx, p, operate.GroupDeletePath, c.group(), "Forget how far the group %s has read %s?", "deleted")
}

type moveGroup struct {
	deleteGroup
	placeFlags
}

func (c moveGroup) Run(ctx context.Context, p Process) error {
	if !c.given() {
		return errors.New("say where to, with --offset, --since or --last")
	}
	place, err := c.place()
	if err != nil {
		return err
	}
	in := operate.GroupMove{Group: c.group(), Place: place}
	return c.change(ctx, p, operate.GroupMovePath, in, "Move the group %s, so that it skips or repeats records of %s?", "moved")
}

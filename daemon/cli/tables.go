package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/namespace"
)

type tablesCommand struct {
	List listTables `cmd:"" default:"withargs" help:"List the Tables. This is the default."`
	Rows tableRows  `cmd:"" help:"Show a Table's rows, or with no name the retained messages."`
}

type listTables struct{ liveFlags }

func (c listTables) Run(ctx context.Context, p Process) error {
	return list(ctx, p, c.liveFlags, func(s *daemon.Status) []daemon.TableStatus { return slices.Concat(s.Tables, s.Retained) }, printTables)
}

func printTables(p Process, tables []daemon.TableStatus) {
	printTable(p, "TABLE\tROWS\tSIZE\tFILTERS", tables, func(t daemon.TableStatus) []any {
		name := namespace.Qualified(t.Namespace, cmp.Or(t.Name, "(retained)"))
		return []any{name, uint64(t.Rows), usage(t.Bytes, t.MaxBytes), unconfigured(t.Unconfigured, strings.Join(t.Filters, " "))}
	})
}

type tableRows struct {
	liveFlags
	readFlags
	Name      string `arg:"" optional:"" help:"The Table."`
	Namespace string `placeholder:"NAME" help:"The namespace, if not the default one."`
}

func (c tableRows) Run(ctx context.Context, p Process) error {
	return c.messages(ctx, p, operate.TableRowsPath, operate.Read{Target: target(c.Namespace, c.Name), Filter: c.Filter, Limit: c.Limit})
}

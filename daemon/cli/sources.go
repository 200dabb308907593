//go:build !core

package cli

import "github.com/sluice-mq/sluice/daemon"

func init() { linkSections = append(linkSections, printSources) }

func printSources(p Process, s *daemon.Status) {
	tableSection(p, "SOURCE\tSTATE\tPOINTS\tBAD\tREADINGS\tNOT STORED", s.Sources, func(one daemon.SourceStatus) []any {
		return []any{one.Kind + " " + one.Name, one.State, one.Points, one.BadPoints, one.Published, one.NotStored}
	})
}

package accesstest

import (
	"slices"

	"github.com/sluice-mq/sluice/wal/pace"
)

// WantForcedBy fails the test unless just this sender is named for commits ahead of the budget.
func (g *Gateway) WantForcedBy(who pace.Who) {
	g.t.Helper()
	named := slices.DeleteFunc(g.Storage().Store.ForcedCommits().Senders, func(f pace.Forced) bool { return f.Who == pace.Who{} })
	if len(named) != 1 || named[0].Who != who {
		g.t.Errorf("commits were forced by %+v, not by %+v", named, who)
	}
}

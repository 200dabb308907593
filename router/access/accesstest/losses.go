package accesstest

import (
	"fmt"
	"strings"
)

// Losses lists the account, as in "queue jobs lost expired 2; sessions lost no_room 1".
func (g *Gateway) Losses() string {
	var lines []string
	for _, l := range g.Storage().Losses.List() {
		lines = append(lines, fmt.Sprint(l.Where, " ", l.Outcome, " ", l.Cause, " ", l.Count))
	}
	return strings.Join(lines, "; ")
}

// AwaitLosses waits until Losses gives this.
func (g *Gateway) AwaitLosses(want string) {
	g.t.Helper()
	defer func() {
		if g.t.Failed() {
			g.t.Logf("the losses are %q", g.Losses())
		}
	}()
	g.Until("the losses are "+want, func() bool { return g.Losses() == want })
}

package daemon

import (
	"strings"
	"testing"
)

func TestALinksProblemsAdviseWholeCommands(t *testing.T) {
	s := &Status{Config: ConfigStatus{File: "/etc/my line.toml"}}
	s.addLink(LinkStatus{Kind: "bridge", Name: "hq", Forwards: []LinkForwardStatus{
		{Stream: "all", KeptAside: 2, asideDropped: 1, Paused: "it cannot be set aside; sluice aside discard makes room"},
	}})
	problems := s.sortedProblems()
	if len(problems) != 3 {
		t.Fatalf("the problems are %q", problems)
	}
	for _, p := range problems {
		if !strings.Contains(p, " --bridge hq --stream all --config '/etc/my line.toml'`") {
			t.Errorf("the problem is %q", p)
		}
	}
}

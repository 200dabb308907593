package opcua

import (
	"strings"
	"testing"
)

func TestAnIndexKeepsToItsFirstNamespace(t *testing.T) {
	for _, c := range []struct {
		sessions string // the namespaces of each
		want     string
		warns    bool
	}{
		{"ua host a|ua host a b", "ns=2;i=7", false},
		{"ua host a|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua a", "ns=1;i=7", true},
		{"ua host a%;|ua host b a%;", "ns=3;i=7", true},
		{"ua host a|ua host b a|ua host a", "ns=2;i=7", false},
		{"ua host|ua host a|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua host renamed", "ns=2;i=7", false},
		{"ua host a b|ua host b", "", true},
		{"ua host a|", "ns=2;i=7", false},
	} {
		var first firstNamespaces
		var got, warning string
		configured := []Point{{Node: Node{index: 2, kind: 'i', number: 7}}}
		for session := range strings.SplitSeq(c.sessions, "|") {
			var points []Point
			points, warning = first.follow(configured, strings.Fields(session))
			got = ""
			if node, ok := points[0].Node.Resolve(strings.Fields(session)); ok {
				got = node.String()
			}
		}
		if got != c.want || (warning != "") != c.warns {
			t.Errorf("%s: the point reads %q, with the warning %q", c.sessions, got, warning)
		}
	}
}

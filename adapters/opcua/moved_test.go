package opcua

import (
	"strings"
	"testing"
)

func TestAnIndexKeepsToItsFirstNamespace(t *testing.T) {
	for _, c := range []struct {
		// sessions have the namespaces of each, and after a colon the nodes of a config that is new.
		sessions string
		want     string // of the first point
		warns    bool
	}{
		{"ua host a|ua host a b", "ns=2;i=7", false},
		{"ua host a|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua host b a|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua a", "ns=1;i=7", true},
		{"ua host a%;|ua host b a%;", "ns=3;i=7", true},
		{"ua host a|ua host b a|ua host a", "ns=2;i=7", false},
		{"ua host|ua host a|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua host renamed", "ns=2;i=7", false},
		{"ua host a|ua host renamed|ua host a", "ns=2;i=7", false},
		{"ua host a|ua host renamed|ua host b renamed", "ns=3;i=7", true},
		{"ua host a b|ua host b", noNamespace, true},
		{"ua host a b|ua host|ua host b|ua host b", noNamespace, true},
		{"ua host a|", "ns=2;i=7", false},
		{"ua host a|ua host b a|", noNamespace, true},
		{"ua host a " + strings.Repeat("x", maxMemoBytes) + "|ua host b a", "ns=3;i=7", true},
		{"ua host a||ua host b a", "ns=3;i=7", true},
		{"ua host a|ua host b a:ns=3;i=7", "ns=3;i=7", false},
		{"ua host a|ua host b a:nsu=a;i=7", "ns=3;i=7", false},
		{"ua host a|ua host a:ns=2;i=7 ns=2;i=8|ua host b a", "ns=3;i=7", true},
		{"ua host a|ua host b a:ns=2;i=7 ns=3;i=8", "ns=3;i=7", true},
		{"ua host a|ua host b a:ns=2;i=8 ns=2;i=7|ua host b a", unclearNS, true},
		{"ua host a b:ns=2;i=7 ns=3;i=8|ua host b a:ns=3;i=7 ns=2;i=8", unclearNS, true},
	} {
		var memo []byte
		var got, warning string
		nodes := "ns=2;i=7"
		for session := range strings.SplitSeq(c.sessions, "|") {
			namespaces, edited, isEdited := strings.Cut(session, ":")
			if isEdited {
				nodes = edited
			}
			var points []Point
			for node := range strings.FieldsSeq(nodes) {
				points = append(points, Point{Node: orPanic(ParseNode(node))})
			}
			x := recallIndexes(memo)
			warning, memo = x.update(points, strings.Fields(namespaces)), x.memo()
			node, whyNot := x.resolve(points[0].Node, strings.Fields(namespaces))
			if got = whyNot; node != nil {
				got = node.String()
			}
		}
		if got != c.want || (warning != "") != c.warns {
			t.Errorf("%.99s: the point reads %q, with the warning %q", c.sessions, got, warning)
		}
	}
}

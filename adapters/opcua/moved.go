package opcua

import (
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

// firstNamespaces has the URI that each index had when the server first showed it. A server may
// number its namespaces anew at a restart, and a point's index would then lead to another variable.
type firstNamespaces []string

// follow gives each point whose namespace has moved its URI, and says what the user should change.
func (f *firstNamespaces) follow(points []Point, now []string) (_ []Point, warning string) {
	if len(now) > len(*f) {
		*f = append(*f, now[len(*f):]...)
	}
	moved := map[uint16]bool{}
	for i, p := range points {
		index := p.Node.index
		if p.Node.uri != "" {
			continue
		}
		if _, judged := moved[index]; !judged {
			moved[index] = f.hasMoved(int(index), now)
		}
		if !moved[index] {
			continue
		}
		uri := wire.EscapeURI((*f)[index])
		if warning == "" {
			points = slices.Clone(points)
			warning = fmt.Sprintf(`the server has numbered its namespaces anew, so when the source next starts it would read other variables; in the points, replace "ns=%d;" with %.300q`,
				index, "nsu="+uri+";")
		}
		points[i].Node.uri = uri
	}
	return points, warning
}

// hasMoved is false if a new URI has only taken the old one's place, as when the server's host is renamed.
func (f *firstNamespaces) hasMoved(index int, now []string) bool {
	first := *f
	if index == 0 || index >= len(first) || first[index] == "" {
		return false
	}
	if index >= len(now) {
		return slices.Contains(now, first[index])
	}
	return now[index] != first[index] && (slices.Contains(now, first[index]) || slices.Contains(first, now[index]))
}

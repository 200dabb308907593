package opcua

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// maxMemoBytes keeps a server from filling the state file.
	maxMemoBytes = 32 << 10

	noNamespace = "the server has no namespace with this URI"
	unclearNS   = "the server has numbered its namespaces anew, and the points have been edited; write nsu= in place of ns="
)

// indexes remembers which namespace the points mean by each index. A server may number
// its namespaces anew, and an index would then lead to another variable.
type indexes struct {
	// Seen has the URI that the server last showed at each index.
	Seen []string              `json:"seen"`
	Used map[uint16]*usedIndex `json:"used"`
}

type usedIndex struct {
	URI string `json:"uri"`
	// Points is a checksum of those that gave the index while it had the URI.
	Points uint32 `json:"points"`
	// Points that have been edited may go by the old numbers or by the new.
	moved, edited bool
}

// recallIndexes gives none for a memo that it cannot read.
func recallIndexes(memo []byte) *indexes {
	x := new(indexes)
	if json.Unmarshal(memo, x) != nil {
		return new(indexes)
	}
	return x
}

func (x *indexes) memo() []byte {
	memo, _ := json.Marshal(x) // it has only text and numbers
	if len(memo) > maxMemoBytes {
		memo, _ = json.Marshal(indexes{Used: x.Used})
	}
	if len(x.Used) == 0 || len(memo) > maxMemoBytes {
		return nil
	}
	return memo
}

// update takes in the server's present namespaces, and says what the user should change.
func (x *indexes) update(points []Point, now []string) (warning string) {
	if len(now) == 0 { // the server keeps them to itself this time
		now = x.Seen
	}
	sums := map[uint16]uint32{}
	for _, p := range points {
		if n := p.Node; n.uri == "" && n.index != 0 {
			sums[n.index] += crc32.ChecksumIEEE(fmt.Appendf(nil, "%q%c%d%q", p.Name, n.kind, n.number, n.text))
		}
	}
	used := map[uint16]*usedIndex{}
	for _, index := range slices.Backward(slices.Sorted(maps.Keys(sums))) {
		switch u := x.Used[index]; {
		case u != nil && x.hasMoved(int(index), u.URI, now):
			used[index] = &usedIndex{URI: u.URI, Points: u.Points, moved: true, edited: u.Points != sums[index]}
			warning = fmt.Sprintf(`the server has numbered its namespaces anew; in the points that were written before that, replace "ns=%d;" with %.300q`,
				index, "nsu="+wire.EscapeURI(u.URI)+";")
		case int(index) < len(now) && now[index] != "":
			used[index] = &usedIndex{URI: now[index], Points: sums[index]}
		case u != nil: // a server that is starting has yet to list it
			used[index] = u
		}
	}
	x.Used, x.Seen = used, slices.Concat(now, x.Seen[min(len(now), len(x.Seen)):])
	return warning
}

// hasMoved is false if a new URI has only taken the old one's place, as when the server's host is renamed.
func (x *indexes) hasMoved(index int, uri string, now []string) bool {
	if index >= len(now) {
		return slices.Contains(now, uri)
	}
	return now[index] != uri && (slices.Contains(now, uri) || slices.Contains(x.Seen, now[index]))
}

// resolve gives the NodeId that a point means, or else why there is none.
func (x *indexes) resolve(n Node, now []string) (_ *ua.NodeID, whyNot string) {
	if u := x.Used[n.index]; u != nil && u.moved {
		if u.edited {
			return nil, unclearNS
		}
		n.uri = wire.EscapeURI(u.URI)
	}
	if node, ok := n.Resolve(now); ok {
		return node, ""
	}
	return nil, noNamespace
}

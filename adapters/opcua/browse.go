package opcua

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// browseBatch is how many nodes go into one request, until the server says that it takes fewer.
	browseBatch = 32
	// browsePage is how many references of a node come in one answer.
	browsePage = 250
	// referencesEach bounds a walk whose server repeats itself: it may send so many references for each node that may be listed.
	referencesEach = 16
	// maxNodeText is far above the 4,096 characters that the specification allows an identifier.
	maxNodeText = 20 << 10
)

// BrowseOptions say where a walk starts, and when it ends.
type BrowseOptions struct {
	From Node
	// Depth counts the levels below From, and MaxNodes the objects and variables.
	Depth, MaxNodes int
}

// A Variable is a node that has a value.
type Variable struct {
	// Name is unique in its walk, and fits into a Topic whatever the server calls the node.
	Name string
	// Node is as FormatNode gives it.
	Node string
	// Type is the server's name for its data type, with "[]" if it is an array.
	Type    string
	Reading source.Reading
	// IsStructure says that a source cannot publish it.
	IsStructure bool
}

// A Walk is what Browse could not list.
type Walk struct {
	TooDeep, TooMany bool
	// Refused counts the nodes whose children the server would not give, and Refusal is the first of its reasons.
	Refused int
	Refusal string
}

// Browse gives visit each variable at or below a node, once, in the server's order. It leaves out the Server
// object and the properties of variables. No Variable gets one of the names that are taken.
func (s *Session) Browse(ctx context.Context, o BrowseOptions, taken []string, visit func(Variable)) (Walk, error) {
	root, err := s.browseRoot(ctx, o.From)
	if err != nil {
		return Walk{}, err
	}
	w := newWalker(s, o)
	if err := w.walk(ctx, root); err != nil {
		return Walk{}, err
	}
	names, types := newNamer(taken), map[string]string{}
	// A few at a time, since a value may be large.
	for some := range slices.Chunk(root.variables(nil), browseBatch) {
		variables, err := s.describe(ctx, some, types)
		if err != nil {
			return Walk{}, err
		}
		for i, v := range variables {
			v.Name = names.unique(some[i].path())
			visit(v)
		}
	}
	return w.Walk, nil
}

func (s *Session) browseRoot(ctx context.Context, from Node) (*treeNode, error) {
	node, known := from.Resolve(s.Namespaces())
	if !known {
		return nil, errors.New("the server does not have the namespace of the node to start from")
	}
	class, err := s.Read(ctx, []*ua.NodeID{node}, ua.AttributeIDNodeClass)
	if err != nil {
		return nil, err
	}
	if class[0].Quality == source.Bad {
		return nil, fmt.Errorf("the server does not show the node to start from: %s", class[0].Reason)
	}
	root := &treeNode{id: node, isVariable: fmt.Sprint(class[0].Value) == fmt.Sprint(uint32(ua.NodeClassVariable))}
	if root.isVariable {
		name, err := s.Read(ctx, []*ua.NodeID{node}, ua.AttributeIDBrowseName)
		if err != nil {
			return nil, err
		}
		root.level = topicLevel(unqualified(name[0]))
	}
	return root, nil
}

// unqualified takes the namespace index off a browse name that has been read.
func unqualified(r source.Reading) string {
	text, _ := r.Value.(string)
	index, name, found := strings.Cut(text, ":")
	if !found || strings.Trim(index, "0123456789") != "" {
		return text
	}
	return name
}

// describe reads all but the Name. types keeps the names of the data types that have been read.
func (s *Session) describe(ctx context.Context, nodes []*treeNode, types map[string]string) ([]Variable, error) {
	ids := make([]*ua.NodeID, len(nodes))
	for i, n := range nodes {
		ids[i] = n.id
	}
	var read [3][]source.Reading
	for i, attribute := range []ua.AttributeID{ua.AttributeIDValue, ua.AttributeIDDataType, ua.AttributeIDValueRank} {
		var err error
		if read[i], err = s.Read(ctx, ids, attribute); err != nil {
			return nil, err
		}
	}
	variables := make([]Variable, len(nodes))
	for i := range variables {
		dataType, _ := read[1][i].Value.(string)
		if _, known := types[dataType]; !known {
			types[dataType] = s.typeName(ctx, dataType)
		}
		variables[i] = Variable{Node: FormatNode(ids[i], s.Namespaces()), Type: types[dataType], Reading: read[0][i]}
		variables[i].IsStructure = read[0][i].Reason == wire.IsStructure
		if rank := read[2][i]; rank.Quality != source.Bad && !strings.HasPrefix(fmt.Sprint(rank.Value), "-") {
			variables[i].Type += "[]"
		}
	}
	return variables, nil
}

// builtInTypes are named here, by their ids from 1, because small servers have no nodes for them.
const builtInTypes = "Boolean SByte Byte Int16 UInt16 Int32 UInt32 Int64 UInt64 Float Double String DateTime Guid ByteString " +
	"XmlElement NodeId ExpandedNodeId StatusCode QualifiedName LocalizedText Structure DataValue BaseDataType"

// typeName falls back on the id of the type.
func (s *Session) typeName(ctx context.Context, dataType string) string {
	node, err := ParseNode(dataType)
	if err != nil {
		return "unknown type"
	}
	typeID, known := node.Resolve(s.Namespaces())
	if !known {
		return dataType
	}
	if names, n := strings.Fields(builtInTypes), typeID.IntID(); typeID.Namespace() == 0 && n >= 1 && n <= uint32(len(names)) {
		return names[n-1]
	}
	name, err := s.Read(ctx, []*ua.NodeID{typeID}, ua.AttributeIDBrowseName)
	if err != nil || name[0].Quality == source.Bad {
		return dataType
	}
	return unqualified(name[0])
}

// A treeNode is an object or a variable, under the first parent by which it was reached.
type treeNode struct {
	id         *ua.NodeID
	level      string // of a Topic; empty for an object at the root
	isVariable bool
	parent     *treeNode
	children   []*treeNode
}

func (n *treeNode) path() (levels []string) {
	for ; n != nil && n.level != ""; n = n.parent {
		levels = append(levels, n.level)
	}
	slices.Reverse(levels)
	return levels
}

// variables appends those at and below n.
func (n *treeNode) variables(to []*treeNode) []*treeNode {
	if n.isVariable {
		to = append(to, n)
	}
	for _, child := range n.children {
		to = child.variables(to)
	}
	return to
}

type caller interface {
	Call(ctx context.Context, request ua.Request, response ua.Response) error
}

// A walker goes level by level, so a node with several parents gets its shortest name.
type walker struct {
	Walk
	server  caller
	options BrowseOptions
	batch   int
	seen    map[string]bool
	// nodesLeft and referencesLeft count down to TooMany.
	nodesLeft, referencesLeft int
	atDepth                   bool // children are only looked for, and not added
}

func newWalker(server caller, o BrowseOptions) *walker {
	return &walker{
		server: server, options: o, batch: browseBatch, nodesLeft: o.MaxNodes, referencesLeft: referencesEach*o.MaxNodes + browsePage,
		// These are the standard's own, and hold nothing of the machine.
		seen: map[string]bool{ua.NewNumericNodeID(0, id.Server).String(): true, ua.NewNumericNodeID(0, id.Aliases).String(): true},
	}
}

func (w *walker) walk(ctx context.Context, root *treeNode) error {
	w.seen[root.id.String()] = true
	for depth, level := 0, []*treeNode{root}; len(level) > 0; depth++ {
		w.atDepth = depth == w.options.Depth
		var next []*treeNode
		for len(level) > 0 && !w.TooMany && !w.TooDeep {
			some := level[:min(len(level), w.batch)]
			err := w.expand(ctx, some)
			if isTooMuch(err) && len(some) > 1 {
				w.batch = len(some) / 2
				continue
			} else if err != nil {
				return err
			}
			for _, n := range some {
				next = append(next, n.children...)
			}
			level = level[len(some):]
		}
		level = next
	}
	return nil
}

// expand finds the children of some nodes.
func (w *walker) expand(ctx context.Context, nodes []*treeNode) error {
	request := &ua.BrowseRequest{View: &ua.ViewDescription{ViewID: ua.NewTwoByteNodeID(0)}, RequestedMaxReferencesPerNode: browsePage}
	for _, n := range nodes {
		request.NodesToBrowse = append(request.NodesToBrowse, &ua.BrowseDescription{
			NodeID: n.id, BrowseDirection: ua.BrowseDirectionForward,
			ReferenceTypeID: ua.NewNumericNodeID(0, id.HierarchicalReferences), IncludeSubtypes: true,
			NodeClassMask: uint32(ua.NodeClassObject | ua.NodeClassVariable), ResultMask: uint32(ua.BrowseResultMaskAll),
		})
	}
	var response ua.BrowseResponse
	if err := w.server.Call(ctx, request, &response); err != nil {
		return err
	}
	if len(response.Results) != len(nodes) {
		return errBrowseResults
	}
	var again []*treeNode
	for i, result := range response.Results {
		if result.StatusCode == ua.StatusBadNoContinuationPoints && len(nodes) > 1 {
			again = append(again, nodes[i])
		} else if err := w.addPages(ctx, nodes[i], result); err != nil {
			return err
		}
	}
	// The server's continuation points are free by now.
	for i := 0; i < len(again) && !w.TooMany && !w.TooDeep; i++ {
		if err := w.expand(ctx, again[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

var errBrowseResults = errors.New("the server's answer to Browse has the wrong number of results")

// addPages may leave a continuation point open, which the end of the session frees.
func (w *walker) addPages(ctx context.Context, parent *treeNode, page *ua.BrowseResult) error {
	for {
		if wire.IsBad(page.StatusCode) {
			if w.Refused == 0 {
				w.Refusal = StatusName(page.StatusCode)
			}
			w.Refused++
			return nil
		}
		for _, reference := range page.References {
			w.add(parent, reference)
		}
		w.referencesLeft -= len(page.References)
		if len(page.ContinuationPoint) > 0 && len(page.References) == 0 {
			w.referencesLeft -= browsePage
		}
		w.TooMany = w.TooMany || w.referencesLeft < 0
		if len(page.ContinuationPoint) == 0 || w.TooMany || w.TooDeep {
			return nil
		}
		var response ua.BrowseNextResponse
		if err := w.server.Call(ctx, &ua.BrowseNextRequest{ContinuationPoints: [][]byte{page.ContinuationPoint}}, &response); err != nil {
			return err
		}
		if len(response.Results) != 1 {
			return errBrowseResults
		}
		page = response.Results[0]
	}
}

func (w *walker) add(parent *treeNode, r *ua.ReferenceDescription) {
	isVariable := r.NodeClass == ua.NodeClassVariable
	isProperty := r.ReferenceTypeID.Namespace() == 0 && r.ReferenceTypeID.IntID() == id.HasProperty
	isElsewhere := r.NodeID.ServerIndex != 0 || r.NodeID.NamespaceURI != ""
	key := r.NodeID.NodeID.String()
	switch {
	case !isVariable && r.NodeClass != ua.NodeClassObject, isProperty && parent.isVariable, isElsewhere, len(key) > maxNodeText, w.seen[key]:
	case w.atDepth:
		w.TooDeep = true
	case w.nodesLeft == 0:
		w.TooMany = true
	default:
		w.seen[key] = true
		w.nodesLeft--
		parent.children = append(parent.children, &treeNode{id: r.NodeID.NodeID, level: topicLevel(r.BrowseName.Name), isVariable: isVariable, parent: parent})
	}
}

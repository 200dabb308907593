package opcua

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/router/topic"
)

// A browsedServer does what the real servers of the system tests cannot be made to do.
type browsedServer struct {
	// page gives a node's nth page of children. A name in lower case is a variable.
	page func(node string, n int) (children []string, more bool)
	// maxNodes and maxPoints limit the nodes of a request, and the continuation points of an answer.
	maxNodes, maxPoints int
	calls               int
}

func (s *browsedServer) Call(_ context.Context, request ua.Request, response ua.Response) error {
	s.calls++
	if next, ok := request.(*ua.BrowseNextRequest); ok {
		number, node, _ := strings.Cut(string(next.ContinuationPoints[0]), " ")
		n, err := strconv.Atoi(number)
		response.(*ua.BrowseNextResponse).Results = []*ua.BrowseResult{s.result(node, n)}
		return err
	}
	nodes, answer, points := request.(*ua.BrowseRequest).NodesToBrowse, response.(*ua.BrowseResponse), 0
	if len(nodes) > s.maxNodes {
		return &StatusError{Code: ua.StatusBadTooManyOperations}
	}
	for _, node := range nodes {
		result := s.result(node.NodeID.StringID(), 0)
		if result.ContinuationPoint != nil {
			points++
			if points > s.maxPoints {
				result = &ua.BrowseResult{StatusCode: ua.StatusBadNoContinuationPoints}
			}
		}
		answer.Results = append(answer.Results, result)
	}
	return nil
}

func (s *browsedServer) result(node string, n int) *ua.BrowseResult {
	if node == "Secret" {
		return &ua.BrowseResult{StatusCode: ua.StatusBadUserAccessDenied}
	}
	children, more := s.page(node, n)
	result := &ua.BrowseResult{}
	if more {
		result.ContinuationPoint = fmt.Append(nil, n+1, " ", node)
	}
	for _, child := range children {
		class := ua.NodeClassObject
		if child == strings.ToLower(child) {
			class = ua.NodeClassVariable
		}
		result.References = append(result.References, &ua.ReferenceDescription{
			ReferenceTypeID: ua.NewTwoByteNodeID(35), NodeID: &ua.ExpandedNodeID{NodeID: ua.NewStringNodeID(2, child)},
			BrowseName: &ua.QualifiedName{Name: child}, NodeClass: class,
		})
	}
	return result
}

func (s *browsedServer) walk(t *testing.T, depth, maxNodes int) (names []string, _ Walk) {
	t.Helper()
	w, root := newWalker(s, BrowseOptions{Depth: depth, MaxNodes: maxNodes}), &treeNode{id: ua.NewStringNodeID(2, "Root")}
	if err := w.walk(t.Context(), root); err != nil {
		t.Fatal(err)
	}
	for _, v := range root.variables(nil) {
		names = append(names, strings.Join(v.path(), "/"))
	}
	return names, w.Walk
}

func TestBrowseListsAllWithinTheLimitsOfASmallServer(t *testing.T) {
	tree := map[string][]string{"Root": {"A", "B", "Secret", "C"}, "A": {"a1", "a2", "Root"}, "B": {"b1", "A", "b2"}, "C": {"c1", "a1"}, "c1": {"c2"}}
	oneAPage := func(node string, n int) ([]string, bool) {
		return tree[node][n:min(n+1, len(tree[node]))], n+1 < len(tree[node])
	}
	for _, maxNodes := range []int{1, 3, 100} {
		names, walk := (&browsedServer{page: oneAPage, maxNodes: maxNodes, maxPoints: 1}).walk(t, 3, 10)
		want := []string{"A/a1", "A/a2", "B/b1", "B/b2", "C/c1", "C/c1/c2"}
		if !slices.Equal(names, want) || walk != (Walk{Refused: 1, Refusal: "BadUserAccessDenied"}) {
			t.Errorf("with %d nodes a request: %q, %+v", maxNodes, names, walk)
		}
	}
}

func TestBrowseEndsOnAServerThatDoesNot(t *testing.T) {
	for name, c := range map[string]struct {
		page func(string, int) ([]string, bool)
		want Walk
	}{
		"empty pages":    {func(string, int) ([]string, bool) { return nil, true }, Walk{TooMany: true}},
		"the same page":  {func(string, int) ([]string, bool) { return []string{"a"}, true }, Walk{TooMany: true}},
		"new pages":      {func(_ string, n int) ([]string, bool) { return []string{fmt.Sprint("a", n)}, true }, Walk{TooMany: true}},
		"endless levels": {func(node string, _ int) ([]string, bool) { return []string{node + "A"}, false }, Walk{TooDeep: true}},
	} {
		server := &browsedServer{page: c.page, maxNodes: 100, maxPoints: 100}
		if names, walk := server.walk(t, 5, 20); walk != c.want || len(names) > 20 || server.calls > 1000 {
			t.Errorf("%s: %d variables after %d calls, and %+v", name, len(names), server.calls, walk)
		}
	}
}

func FuzzBrowsedNamesAreUniqueAndFitATopic(f *testing.F) {
	for _, seed := range []string{
		"a|a|a_2|a|a_2", "+|#|/||$SYS|{name}", " x |x\x00|\"x\"|\xff|\u202ex", "Tür 1>Temp|Tür/1>Temp", strings.Repeat(strings.Repeat("炉", 99)+">", 64),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, paths string) {
		names, seen := newNamer([]string{"x"}), map[string]bool{"x": true}
		for path := range strings.SplitSeq(paths, "|") {
			var levels []string
			for name := range strings.SplitSeq(path, ">") {
				levels = append(levels, topicLevel(name))
			}
			name := names.unique(levels)
			err := topic.Limits{MaxLength: 512, MaxDepth: 201}.Check(name)
			if err != nil || seen[name] || !utf8.ValidString(name) || strings.ContainsAny(name, "\"\\${} ") || strings.Contains("/"+name+"/", "//") {
				t.Fatalf("%q became %q: %v", path, name, err)
			}
			seen[name] = true
		}
	})
}

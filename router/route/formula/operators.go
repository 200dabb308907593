package formula

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/lexer"
	"github.com/expr-lang/expr/vm/runtime"
)

// A replacer puts this package's operators and functions in the place of the language's, so that
// none of those meets a numeral or misreads what a device sent. It runs once types are checked.
type replacer struct{ literals map[file.Location]any }

// The machine calls functions of these types directly, with no reflection or allocation.
var (
	comparisons = map[string]func(any, any) bool{
		"==":         func(a, b any) bool { return must(equal(a, "==", b)) },
		"!=":         func(a, b any) bool { return !must(equal(a, "!=", b)) },
		"<":          ordering(-1, -1, runtime.Less),
		"<=":         ordering(-1, 0, runtime.LessOrEqual),
		">":          ordering(1, 1, runtime.More),
		">=":         ordering(0, 1, runtime.MoreOrEqual),
		"in":         isIn,
		"contains":   textOperator("contains", strings.Contains),
		"startsWith": textOperator("startsWith", strings.HasPrefix),
		"endsWith":   textOperator("endsWith", strings.HasSuffix),
	}
	calculations = map[string]func(any, any) any{
		"+": addition.apply, "-": subtraction.apply, "*": multiplication.apply, "/": divide, "**": power, "^": power,
	}
)

func apply(function any, arguments ...ast.Node) ast.Node {
	return &ast.CallNode{Callee: &ast.ConstantNode{Value: function}, Arguments: arguments}
}

// wrap passes a node that may be absent through a function.
func wrap(node *ast.Node, function func(any) any) {
	if _, literal := (*node).(*ast.IntegerNode); *node != nil && !literal {
		*node = apply(function, *node)
	}
}

func unwrapped(node ast.Node) ast.Node {
	if wrapper, ok := node.(*ast.CallNode); ok {
		return wrapper.Arguments[0]
	}
	return node
}

// Visit sees a node after its children.
func (r replacer) Visit(node *ast.Node) {
	var replacement ast.Node
	switch n := (*node).(type) {
	case *ast.IntegerNode, *ast.FloatNode:
		replacement = r.literal(n)
	case *ast.UnaryNode:
		replacement = replaceUnary(n)
	case *ast.BinaryNode:
		replacement = replaceBinary(n)
	case *ast.MemberNode:
		replacement = replaceMember(n)
	case *ast.ArrayNode:
		for i := range n.Nodes {
			watchItem(&n.Nodes[i])
		}
	case *ast.PairNode:
		watchItem(&n.Value)
	case *ast.SliceNode:
		wrap(&n.From, index)
		wrap(&n.To, index)
	case *ast.BuiltinNode:
		replacement = replaceBuiltin(n)
	case *ast.CallNode:
		checkAgain(n)
		if name, ok := n.Callee.(*ast.IdentifierNode); ok && name.Value == "string" && len(n.Arguments) == 1 {
			replacement = call("$string", n.Arguments...)
		}
	}
	if replacement != nil {
		ast.Patch(node, replacement)
	}
}

func (r replacer) literal(node ast.Node) ast.Node {
	switch value := r.literals[node.Location()].(type) {
	case nil:
		return nil
	case int:
		return &ast.IntegerNode{Value: value}
	default:
		return &ast.ConstantNode{Value: value}
	}
}

func replaceUnary(n *ast.UnaryNode) ast.Node {
	switch n.Node.(type) {
	case *ast.IntegerNode, *ast.FloatNode:
		return nil
	}
	if n.Operator != "-" {
		return nil
	}
	return apply(negate, n.Node)
}

func replaceBinary(n *ast.BinaryNode) ast.Node {
	left, leftLiteral := n.Left.(*ast.IntegerNode)
	right, rightLiteral := n.Right.(*ast.IntegerNode)
	if calculate := calculations[n.Operator]; calculate != nil && leftLiteral && rightLiteral {
		if value, ok := calculate(left.Value, right.Value).(int); ok {
			return &ast.IntegerNode{Value: value}
		}
	}
	switch n.Operator {
	case "+":
		return call("$add", n.Left, n.Right)
	case "..":
		wrap(&n.Left, index)
		wrap(&n.Right, index)
	case "in":
		if ends, ok := n.Right.(*ast.BinaryNode); ok && ends.Operator == ".." {
			return apply(inRange, n.Left, &ast.ArrayNode{Nodes: []ast.Node{unwrapped(ends.Left), unwrapped(ends.Right)}})
		} else if among := amongTexts(n.Right); among != nil {
			return apply(among, n.Left)
		}
	case "matches":
		pattern := regexp.MustCompile(n.Right.(*ast.StringNode).Value) // it has been checked
		return apply(textOperator("matches", func(text, _ string) bool { return pattern.MatchString(text) }), n.Left, n.Right)
	}
	if compare := comparisons[n.Operator]; compare != nil {
		return apply(compare, n.Left, n.Right)
	} else if calculate := calculations[n.Operator]; calculate != nil {
		return apply(calculate, n.Left, n.Right)
	}
	return nil
}

// amongTexts makes in for a written list of texts, which may be long. It returns nil for any other node.
func amongTexts(node ast.Node) func(any) bool {
	written, ok := node.(*ast.ArrayNode)
	if !ok {
		return nil
	}
	set, list := map[string]bool{}, []any{}
	for _, item := range written.Nodes {
		text, ok := item.(*ast.StringNode)
		if !ok {
			return nil
		}
		set[Unpadded(text.Value)], list = true, append(list, text.Value)
	}
	return func(value any) bool {
		if text, ok := value.(string); ok && isASCII(text) && !strings.Contains(text, "\x00") {
			return set[Unpadded(text)]
		}
		return must(inList(value, list))
	}
}

func replaceMember(n *ast.MemberNode) ast.Node {
	switch n.Property.(type) {
	case *ast.StringNode, *ast.IntegerNode:
		return nil
	}
	if n.Optional {
		wrap(&n.Property, rounded)
		return nil
	}
	return apply(func(container, key any) any { return runtime.Fetch(container, keyIn(container, key)) }, n.Node, n.Property)
}

// longLiterals finds the numbers in an expression that the parser would round, or refuse on a
// 32-bit board. It returns them by their place, and the expression with zeros in their stead.
func longLiterals(source string) (string, map[file.Location]any) {
	tokens, _ := lexer.Lex(file.NewSource(source)) // the parser reports any error
	runes, literals := []rune(source), map[file.Location]any{}
	for _, token := range tokens {
		if token.Kind != lexer.Number {
			continue
		}
		value, whole := longLiteral(strings.ReplaceAll(token.Value, "_", ""))
		if value == nil {
			continue
		}
		literals[token.Location] = value
		zeros := runes[token.From:token.To]
		for i := range zeros {
			zeros[i] = '0'
		}
		if !whole {
			zeros[1] = '.'
		}
	}
	if len(literals) > 0 {
		source = string(runes)
	}
	return source, literals
}

// longLiteral returns nil for a number that the parser reads rightly on every board.
func longLiteral(text string) (value any, whole bool) {
	base := 10
	if strings.ContainsAny(text, "xXoObB") {
		base = 0
	}
	if n, ok := new(big.Int).SetString(text, base); ok {
		switch {
		case n.BitLen() < 32:
			return nil, true
		case n.BitLen() < min(strconv.IntSize, 54):
			return int(n.Int64()), true
		}
		return result(n), true
	}
	parsed, _ := parseNumber(text) // the parser reports any error
	if n, ok := parsed.(numeral); ok {
		return n, false
	}
	return nil, false
}

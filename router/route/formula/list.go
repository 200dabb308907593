package formula

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/tidwall/gjson"

	"github.com/sluice-mq/sluice/router"
)

// A List is an expression that gives a list or an object, to be taken apart.
type List struct {
	*Formula
	// If plain, the expression only names a place in the payload, by this path. What is there
	// is not decoded, so it may be of any size.
	path  []string
	plain bool
}

// CompileList compiles a List.
func CompileList(source string) (*List, error) {
	f, err := Content(source)
	if err != nil {
		return nil, err
	}
	l := &List{Formula: f}
	if tree, err := parser.Parse(source); err == nil {
		l.path, l.plain = pathOf(tree.Node)
	}
	return l, nil
}

func pathOf(node ast.Node) (path []string, ok bool) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return nil, n.Value == "json"
	case *ast.ChainNode:
		return pathOf(n.Node)
	case *ast.MemberNode:
		name, written := n.Property.(*ast.StringNode)
		if path, ok = pathOf(n.Node); ok && written {
			return append(path, name.Value), true
		}
	case *ast.BinaryNode:
		if n.Operator == "??" { // the right side counts only if nothing is found, and the expression is then evaluated
			return pathOf(n.Left)
		}
	}
	return nil, false
}

// Of gives the Elements that the List has for a Message.
func (l *List) Of(m *router.Message) (Elements, error) {
	text, found := l.find(m.Payload)
	if !found {
		value, err := l.Value(m)
		if err != nil {
			return nil, err
		} else if value == nil {
			return nil, fmt.Errorf("%s has no value; if it may be missing, add ?? [] to it", clip(l.source))
		}
		if text, err = encode(value); err != nil {
			return nil, err
		} else if text[0] != '[' && text[0] != '{' {
			return nil, fmt.Errorf("%s is %s, and not a list or an object", clip(l.source), kindOf(value))
		}
	}
	return Elements(strings.TrimSpace(text[1:])), nil
}

// find leaves all that is unusual, such as a member that comes twice, to an evaluation.
func (l *List) find(payload []byte) (string, bool) {
	if !l.plain {
		return "", false
	}
	doc, ok := document(view(payload))
	for _, wanted := range l.path {
		if !ok || !doc.IsObject() {
			return "", false
		}
		found := 0
		doc.ForEach(func(name, member gjson.Result) bool {
			if name.Str == wanted {
				doc, found = member, found+1
			}
			return true
		})
		ok = found == 1
	}
	return doc.Raw, ok && doc.Type == gjson.JSON
}

// Elements are what is left of a valid JSON list or object, up to and with its closing bracket.
type Elements []byte

// More reports whether there is an element left.
func (e Elements) More() bool { return len(e) > 1 }

// Next takes an element as it is written. Its name is nil in a list, and otherwise still in quotes.
func (e *Elements) Next() (name, value []byte) {
	if (*e)[len(*e)-1] == '}' {
		name = e.cut()
	}
	return name, e.cut()
}

// cut takes a value or a name, and the comma or colon after it.
func (e *Elements) cut() []byte {
	text, last := *e, len(*e)-1
	end, depth, quoted := 0, 0, false
	for ; end < last && (quoted || depth > 0 || text[end] != ',' && text[end] != ':'); end++ {
		switch c := text[end]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			end++
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	*e = text[min(end+1, last):]
	return bytes.TrimSpace(text[:end:end])
}

// Unquote gives the text of a JSON string. Bytes that are not UTF-8 stay as they are.
func Unquote(quoted []byte) (string, error) {
	text := string(quoted)
	return gjson.Parse(text).Str, checkEscapes(text)
}

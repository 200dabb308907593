package formula

import (
	"errors"
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"
)

// A key with a part missing would be the same for all the Messages that lack that part.

// watchItem has the scope see a value on its way into a list or an object.
func watchItem(node *ast.Node) {
	switch (*node).(type) {
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NilNode, *ast.ConstantNode:
	default:
		*node = call("$item", *node)
	}
}

// item only takes note of a nil, as it may yet be filtered out.
func (s *scope) item(value any) any {
	s.lacking = s.lacking || value == nil
	return value
}

// checkItems refuses a key, or a part of one, that has an item missing.
func (s *scope) checkItems(value any) error {
	if s.forKey && s.lacking && value != nil && holdsNil(value, new(int)) {
		return errors.New(`a list or an object was given nil; if the value may be missing, add ?? "" to it`)
	}
	return nil
}

// holdsNil gives up on a value that is too long to become text anyway.
func holdsNil(value any, seen *int) bool {
	if *seen++; value == nil || *seen > maxTextBytes {
		return value == nil
	}
	return slices.ContainsFunc(contents(value), func(item any) bool { return holdsNil(item, seen) })
}

// needWhole stops a function that would turn what is missing from a key into text.
func (s *scope) needWhole(function string, value any) {
	if s.forKey && value == nil {
		panic(fmt.Errorf(`%s() was given nil; if the value may be missing, add ?? "" to it`, function))
	}
	if err := s.checkItems(value); err != nil {
		panic(err)
	}
}

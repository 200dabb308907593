package formula

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm/runtime"
)

func languageFunction(name string) *builtin.Function { return builtin.Builtins[builtin.Index[name]] }

// arity is needed because the checker does not count the arguments of a function that is called within another's.
var arity = map[string]int{
	"int": 1, "float": 1, "abs": 1, "ceil": 1, "floor": 1, "round": 1, "toJSON": 1, "hasPrefix": 2, "hasSuffix": 2, "get": 2,
}

// replaceBuiltin returns what takes the place of one of the language's functions, or else readies
// its arguments and returns nil. Those that only move values about need neither.
func replaceBuiltin(n *ast.BuiltinNode) ast.Node {
	arguments := n.Arguments
	if count, fixed := arity[n.Name]; len(arguments) == 0 || fixed && len(arguments) != count {
		return nil // the language reports it
	}
	if languageFunction(n.Name).Predicate || n.Name == "sort" {
		wrap(&arguments[0], needList(n.Name))
	}
	switch n.Name {
	case "int":
		return apply(toInt, arguments...)
	case "float":
		return apply(toFloat, arguments...)
	case "abs", "ceil", "floor", "round":
		return apply(rounding(n.Name), arguments...)
	case "max", "min":
		return apply(extreme(n.Name), &ast.ArrayNode{Nodes: arguments})
	case "sum":
		if len(arguments) == 2 {
			return apply(sum, &ast.BuiltinNode{Name: "map", Arguments: arguments})
		}
		return apply(sum, arguments...)
	case "hasPrefix":
		return apply(textOperator(n.Name, strings.HasPrefix), arguments...)
	case "hasSuffix":
		return apply(textOperator(n.Name, strings.HasSuffix), arguments...)
	case "toJSON":
		return call("$encode", arguments...)
	case "get":
		return apply(get, arguments...)
	case "date":
		readyArguments(n.Name, arguments)
		return apply(knownZone, n)
	}
	readyArguments(n.Name, arguments)
	return nil
}

func readyArguments(name string, arguments []ast.Node) {
	ready := func(i int, function func(any) any) {
		if i < len(arguments) {
			wrap(&arguments[i], function)
		}
	}
	switch name {
	case "mean", "median":
		for i := range arguments {
			ready(i, floats(name))
		}
	case "log2":
		ready(0, func(value any) any { return rounded(toFloat(value)) })
	case "type":
		ready(0, rounded)
	case "sort":
		ready(0, sortable)
	case "sortBy":
		wrap(&arguments[1].(*ast.PredicateNode).Node, sortable)
	case "map":
		watchItem(&arguments[1].(*ast.PredicateNode).Node)
	case "groupBy":
		wrap(&arguments[1].(*ast.PredicateNode).Node, unspelled)
	case "upper", "lower":
		ready(0, needUTF8(name))
	case "duration", "timezone", "fromBase64":
		ready(0, unpadded)
	case "date":
		text := 0
		if startsWithZone(arguments) {
			text = 1
		}
		ready(text, unpadded)
		if len(arguments) == text+1 { // it has no layout
			ready(text, inRFC3339)
		}
	case "trim":
		if len(arguments) == 1 {
			ready(0, unpadded)
		}
	case "take", "repeat":
		ready(1, index)
	case "split", "splitAfter":
		ready(2, index)
	case "replace":
		ready(3, index)
	}
}

// startsWithZone tells date(zone, text, layout) from date(text, layout, name).
func startsWithZone(arguments []ast.Node) bool { return arguments[0].Type().Kind() == reflect.Pointer }

func unpadded(value any) any {
	if text, ok := value.(string); ok && Unpadded(text) != text {
		return Unpadded(text)
	}
	return value
}

// needList stops a loop over the bytes of a text, and a sort that would give an empty list.
func needList(name string) func(any) any {
	return func(value any) any {
		switch value.(type) {
		case nil, string, bool, float64, numeral, map[string]any:
			panic(fmt.Errorf("%s needs a list, and was given %s", name, kindOf(value)))
		}
		return value
	}
}

// needUTF8 stops a change of case that would turn every unknown byte into the same character.
func needUTF8(name string) func(any) any {
	return func(value any) any {
		text, ok := value.(string)
		if !ok || utf8.ValidString(text) {
			return value
		} else if text = Unpadded(text); !utf8.ValidString(text) {
			panic(fmt.Errorf("%.40q is not UTF-8, so %s cannot tell its letters; have the device send UTF-8", text, name))
		}
		return text
	}
}

func rounding(name string) func(any) any {
	own := languageFunction(name).Fast
	return func(value any) any {
		n, ok := numeralOf(value)
		switch {
		case !ok:
			panic(fmt.Errorf("%s needs a number, and was given %s", name, kindOf(value)))
		case name == "abs" && n.value < 0:
			return negate(value)
		case n.long():
			return n.bare()
		}
		return own(rounded(value))
	}
}

// eachNumber visits the numbers in a list and in the lists within it.
func eachNumber(name string, value any, visit func(value any, n numeral)) {
	if n, ok := numeralOf(value); ok {
		visit(value, n)
		return
	}
	list, ok := listOf(value)
	if !ok {
		panic(fmt.Errorf("%s needs numbers, and was given %s", name, kindOf(value)))
	}
	for _, item := range list {
		eachNumber(name, item, visit)
	}
}

func extreme(name string) func(any) any {
	better := map[string]int{"max": 1, "min": -1}[name]
	return func(arguments any) (best any) {
		if list := arguments.([]any); len(list) == 1 && list[0] == nil { // so that ?? can follow
			return nil
		}
		var bound numeral
		eachNumber(name, arguments, func(value any, n numeral) {
			if best == nil || n.compare(bound) == better {
				best, bound = value, n
			}
		})
		return unspelled(best)
	}
}

func sum(list any) any {
	items, _ := listOf(list)
	var total any = 0
	for _, item := range items {
		total = addition.apply(item, total)
	}
	return total
}

// floats rounds the numerals in a value, for a function whose result is not exact anyway.
func floats(name string) func(any) any {
	return func(value any) any {
		all := []float64{}
		eachNumber(name, value, func(_ any, n numeral) { all = append(all, n.value) })
		return all
	}
}

// sortable refuses the numbers that a sort would take for the same.
func sortable(value any) any {
	switch v := value.(type) {
	case numeral:
		if v.long() {
			panic(fmt.Errorf("%.40s has too many digits to be sorted", v.exact))
		}
		return rounded(v)
	case float64:
		if math.IsNaN(v) {
			panic(errNaN)
		}
	case []any:
		list := make([]any, len(v))
		for i := range v {
			list[i] = sortable(v[i])
		}
		return list
	}
	return value
}

func get(container, key any) any {
	if runtime.IsNil(container) {
		return nil
	}
	return must(languageFunction("get").Func(container, keyIn(container, key)))
}

var timeWithOffset = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?) ?([+-]\d\d)(?::?(\d\d))?$`)

// inRFC3339 respells a time whose offset is as C's %z or a database gives it, which date() does not know.
func inRFC3339(value any) any {
	text, _ := value.(string)
	if parts := timeWithOffset.FindStringSubmatch(text); parts != nil {
		return parts[1] + "T" + parts[2] + parts[3] + ":" + cmp.Or(parts[4], "00")
	}
	return value
}

// knownZone refuses a time in a zone such as CEST, which Go reads as UTC unless the zone is named in full.
func knownZone(t time.Time) time.Time {
	name, offset := t.Zone()
	if offset == 0 && t.Location().String() == name && !isAnyOf(name, "", "UTC", "GMT", "UCT", "WET") && !strings.ContainsAny(name, "+-") {
		panic(fmt.Errorf(`the time zone %.40q is ambiguous; name it in full, as in date(text, layout, "Europe/Berlin")`, name))
	}
	return t
}

// text is string().
func (s *scope) text(value any) string {
	s.needWhole("string", value)
	return must(Text(unspelled(value)))
}

// encode is toJSON, within the limit on what is built.
func (s *scope) encode(value any) string {
	s.needWhole("toJSON", value)
	text := must(toJSON(value))
	own, _ := value.(string)
	s.build(len(text) - len(own))
	return text
}

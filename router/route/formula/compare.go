package formula

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr/vm/runtime"
)

// The language calls any two values of different types unequal, and a route would then drop a
// message without a word. Here a comparison that could mean either is an error.

// kindOf names a value's type as the docs do.
func kindOf(value any) string {
	switch value.(type) {
	case nil:
		return "nil"
	case string:
		return "text"
	case bool:
		return "true or false"
	case numeral, float64, int, int64:
		return "a number"
	case time.Time, time.Duration:
		return "a time"
	}
	if _, ok := listOf(value); ok {
		return "a list"
	}
	return "an object"
}

// listOf takes a list of any type.
func listOf(value any) ([]any, bool) {
	if list, ok := value.([]any); ok {
		return list, true
	}
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Slice && v.Kind() != reflect.Array {
		return nil, false
	}
	list := make([]any, v.Len())
	for i := range list {
		list[i] = v.Index(i).Interface()
	}
	return list, true
}

// meaning is the number that a value may stand for, with 1 for true and 0 for false.
func meaning(value any) (float64, bool) {
	switch v := value.(type) {
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	case string:
		if word := trimPadding(v); isAnyOf(word, "true", "on", "yes") {
			return 1, true
		} else if isAnyOf(word, "false", "off", "no") {
			return 0, true
		}
		return spelledNumber(v)
	}
	n, ok := numeralOf(value)
	return n.value, ok
}

// confusable reports whether a, of another type than b, may be meant as one of b's.
func confusable(a, b any) bool {
	if _, ok := b.(bool); ok {
		_, ok := meaning(a) // true is -1 in Visual Basic, 255 in some PLCs, and all but 0 in C
		return ok
	}
	text, isText := a.(string)
	_, isNumber := numeralOf(b)
	return isText && isNumber && spellsNumber(text)
}

func mismatch(left any, operator string, right any) error {
	return fmt.Errorf("invalid operation: %T %s %T", rounded(left), operator, rounded(right))
}

func sameText(a, b string) bool { return a == b }

// equal gives an error only with false.
func equal(left any, operator string, right any) (bool, error) {
	if a, ok := numeralOf(left); ok {
		if b, ok := numeralOf(right); ok {
			return a.compare(b) == 0, nil
		}
	}
	switch a := left.(type) {
	case nil:
		return runtime.IsNil(right), nil
	case bool:
		if b, ok := right.(bool); ok {
			return a == b, nil
		}
	case string:
		if b, ok := right.(string); ok {
			return equalText(a, b)
		}
	case map[string]any:
		if b, ok := right.(map[string]any); ok {
			return equalObjects(a, operator, b)
		}
	default:
		if list, ok := listOf(left); ok {
			if other, ok := listOf(right); ok {
				return equalLists(list, operator, other)
			}
		}
	}
	if confusable(left, right) || confusable(right, left) {
		return false, mismatch(left, operator, right)
	}
	return runtime.Equal(left, right), nil
}

func equalText(a, b string) (bool, error) {
	a, b = Unpadded(a), Unpadded(b)
	same, err := testText(a, b, sameText)
	if same || err != nil {
		return same, err
	}
	return testText(b, a, sameText)
}

func equalLists(a []any, operator string, b []any) (same bool, doubt error) {
	if len(a) != len(b) {
		return false, nil
	}
	for i := range a {
		same, err := equal(a[i], operator, b[i])
		if !same && err == nil {
			return false, nil
		}
		doubt = cmp.Or(doubt, err)
	}
	return doubt == nil, doubt
}

func equalObjects(a map[string]any, operator string, b map[string]any) (bool, error) {
	var left, right []any
	for name, value := range a {
		other, ok := b[name]
		if !ok || len(a) != len(b) {
			return false, nil
		}
		left, right = append(left, value), append(right, other)
	}
	same, err := equalLists(left, operator, right)
	return same && len(a) == len(b), err
}

// must stops an evaluation as the machine's own functions do, by a panic that it turns into an error.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ordering makes <, <=, > or >=, from the signs that it accepts and the language's own operator.
func ordering(least, most int, others func(a, b any) bool) func(any, any) bool {
	return func(left, right any) bool {
		sign, ok := order(left, right)
		if !ok {
			return others(rounded(left), rounded(right))
		}
		return least <= sign && sign <= most
	}
}

// order compares two numbers or two texts.
func order(left, right any) (sign int, ok bool) {
	if a, ok := numeralOf(left); ok {
		if b, ok := numeralOf(right); ok {
			return a.compare(b), true
		}
	}
	a, aText := left.(string)
	b, bText := right.(string)
	if !aText || !bText {
		return 0, false
	}
	return must(orderText(Unpadded(a), Unpadded(b))), true
}

func orderText(a, b string) (int, error) {
	sign := strings.Compare(a, b)
	if x, ok := spelledNumber(a); ok && !strings.ContainsAny(a+b, "eE") { // 1E5 may be a serial number
		if y, ok := spelledNumber(b); ok && x != y && cmp.Compare(x, y) != sign {
			return 0, fmt.Errorf("%.40q and %.40q have one order as text and another as numbers; turn text into a number with float()", a, b)
		}
	}
	return sign, errors.Join(checkEncoding(a, b), checkEncoding(b, a))
}

// isIn is the operator in.
func isIn(value, container any) bool {
	switch c := container.(type) {
	case []string: // tags and levels, which need no copy
		if text, ok := value.(string); ok {
			return must(inTexts(text, c))
		}
	case string, numeral, float64, bool:
		panic(fmt.Errorf("in needs a list or an object, and was given %s", kindOf(c)))
	}
	if list, ok := listOf(container); ok {
		return must(inList(value, list))
	}
	return runtime.In(keyIn(container, value), container)
}

func inTexts(text string, list []string) (found bool, doubt error) {
	for _, item := range list {
		same, err := equalText(text, item)
		if same {
			return true, nil
		}
		doubt = cmp.Or(doubt, err)
	}
	return false, doubt
}

// inList has no doubt about an item that the list also has in the value's own type, as in [7, "7"].
func inList(value any, list []any) (bool, error) {
	var doubtful []int
	for i, item := range list {
		same, err := equal(value, "in", item)
		if same {
			return true, nil
		} else if err != nil {
			doubtful = append(doubtful, i)
		}
	}
	if doubtful == nil {
		return false, nil
	}
	unequal := map[float64]bool{}
	for i, item := range list {
		if _, doubted := slices.BinarySearch(doubtful, i); !doubted {
			if n, ok := meaning(item); ok {
				unequal[n] = true
			}
		}
	}
	own, known := meaning(value)
	for _, i := range doubtful {
		if n, ok := meaning(list[i]); !ok || !unequal[n] || known && n == own {
			return equal(value, "in", list[i])
		}
	}
	return false, nil
}

// inRange is in, for a range that is given by its ends and never built.
func inRange(value, ends any) bool {
	n, ok := numeralOf(value)
	if !ok {
		_, err := equal(value, "in", 0)
		return must(false, err)
	}
	from, fromOK := numeralOf(ends.([]any)[0])
	to, toOK := numeralOf(ends.([]any)[1])
	if !fromOK || !toOK {
		panic(errors.New("a range needs a number at each end, and was given nil or text"))
	}
	from.value, to.value = math.Trunc(from.value), math.Trunc(to.value) // as the language does
	return n.compare(from) >= 0 && n.compare(to) <= 0 && n.whole()
}

// keyIn gives the key under which a list or an object may have what is asked for.
func keyIn(container, key any) any {
	object, isObject := container.(map[string]any)
	name, isText := key.(string)
	switch {
	case !isObject && reflect.ValueOf(container).Kind() == reflect.Map: // from groupBy, merge or fromPairs
		return unspelled(key)
	case !isObject:
		return index(key)
	case key == nil:
		return nil
	case !isText:
		panic(fmt.Errorf("an object's members are named by text, and this is %s; turn it into text with string()", kindOf(key)))
	}
	if _, ok := object[name]; ok {
		return key
	}
	name = Unpadded(name)
	if _, ok := object[name]; ok || isASCII(name) && !strings.Contains(name, "\x00") {
		return name
	}
	var doubt error
	for other := range object {
		_, err := equalText(name, other)
		doubt = cmp.Or(doubt, err)
	}
	return must(name, doubt)
}

// index readies a number for use as a place in a list, or as a count. One that is too large must
// not wrap around to a place that exists.
func index(value any) any {
	n, ok := numeralOf(value)
	if !ok {
		return value
	}
	if math.IsNaN(n.value) {
		panic(errNaN)
	}
	return int(max(min(n.value, math.MaxInt32), -math.MaxInt32))
}

// textOperator makes contains, startsWith, endsWith or matches. As in the language, nil has no text.
func textOperator(name string, test func(text, wanted string) bool) func(any, any) bool {
	return func(left, right any) bool {
		text, isText := left.(string)
		wanted, wantsText := right.(string)
		switch {
		case left == nil || right == nil:
			return false
		case !isText || !wantsText:
			panic(mismatch(left, name, right))
		}
		return must(testText(text, wanted, test))
	}
}

package formula

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/vm/runtime"
)

// The language's integers have 32 bits on some boards and wrap around, and its floats round long
// numbers. What is here takes their place, and is exact for whole numbers on every board.

// An operation is +, - or *.
type operation struct {
	floats func(a, b float64) float64
	wholes func(result, a, b *big.Int) *big.Int
	// others is the language's own, for times and for its errors.
	others func(a, b any) any
}

var (
	addition       = operation{func(a, b float64) float64 { return a + b }, (*big.Int).Add, runtime.Add}
	subtraction    = operation{func(a, b float64) float64 { return a - b }, (*big.Int).Sub, runtime.Subtract}
	multiplication = operation{func(a, b float64) float64 { return a * b }, (*big.Int).Mul, runtime.Multiply}
)

func (o *operation) apply(left, right any) any {
	a, aOK := numeralOf(left)
	b, bOK := numeralOf(right)
	if !aOK || !bOK {
		return o.others(rounded(left), rounded(right))
	}
	value := o.floats(a.value, b.value)
	if (math.Abs(value) >= exactLimit || a.long() || b.long()) && a.whole() && b.whole() {
		return result(o.wholes(new(big.Int), a.big(), b.big()))
	}
	_, aInt := left.(int)
	if _, bInt := right.(int); aInt && bInt {
		return narrowed(value)
	}
	return value
}

// narrowed gives a whole float as an int if it fits, since indexes and counts must be one.
func narrowed(whole float64) any {
	if whole >= math.MinInt && whole < -math.MinInt {
		return int(whole)
	}
	return whole
}

// add is the operator +.
func (s *scope) add(left, right any) any {
	a, aText := left.(string)
	b, bText := right.(string)
	if !aText || !bText {
		return addition.apply(left, right)
	}
	s.build(min(len(a), len(b)))
	return a + b
}

func divide(left, right any) any { return runtime.Divide(rounded(left), rounded(right)) }
func power(left, right any) any  { return runtime.Exponent(rounded(left), rounded(right)) }

func negate(value any) any {
	if n, ok := numeralOf(value); ok && n.whole() && math.Abs(n.value) > math.MaxInt32 {
		return result(new(big.Int).Neg(n.big()))
	}
	return runtime.Negate(rounded(value))
}

// remainder is the operator %, which the language has only for integers.
func remainder(left, right any) any {
	a, aOK := numeralOf(left)
	b, bOK := numeralOf(right)
	switch {
	case !aOK || !bOK:
		panic(fmt.Errorf("invalid operation: %T %% %T", rounded(left), rounded(right)))
	case b.value == 0:
		panic(errors.New("invalid operation: % 0"))
	case a.long() && !b.whole():
		panic(fmt.Errorf("%.40s has too many digits for %% by a fraction", a.exact))
	case !a.whole() || !b.whole():
		return math.Mod(a.value, b.value)
	case a.long() || b.long():
		return result(new(big.Int).Rem(a.big(), b.big()))
	}
	return float64(int64(a.value) % int64(b.value)) // many times quicker than Mod
}

// toFloat is float(). A number that a float would change keeps its digits.
func toFloat(value any) any {
	if text, ok := value.(string); ok {
		return must(parseNumber(text))
	}
	n, ok := numeralOf(value)
	if !ok {
		panic(fmt.Errorf("invalid operation: %s is not a number", kindOf(value)))
	}
	return n.bare()
}

// toInt is int().
func toInt(value any) any {
	if d, ok := value.(time.Duration); ok {
		value = int64(d)
	}
	n, _ := numeralOf(toFloat(value))
	whole := math.Trunc(n.value)
	switch {
	case n.long():
		return n
	case n.exact != "" && !strings.ContainsAny(n.exact, "eE"):
		digits, _, _ := strings.Cut(n.exact, ".")
		return toInt(number(digits, false))
	case math.Abs(whole) < exactLimit:
		return narrowed(whole)
	case math.Abs(whole) < 1<<63:
		return wholeNumeral(int64(whole))
	}
	panic(fmt.Errorf("%v is too large for int(); use floor() or round()", n.value))
}

// bitOperations have 64 bits everywhere.
var bitOperations = map[string]func(a, b int64) int64{
	"bitand":  func(a, b int64) int64 { return a & b },
	"bitor":   func(a, b int64) int64 { return a | b },
	"bitxor":  func(a, b int64) int64 { return a ^ b },
	"bitnand": func(a, b int64) int64 { return a &^ b },
	"bitshl":  func(a, b int64) int64 { return a << b },
	"bitshr":  func(a, b int64) int64 { return a >> b },
	"bitushr": func(a, b int64) int64 { return int64(uint64(a) >> b) },
	"bitnot":  func(a, _ int64) int64 { return ^a },
}

func bitFunctions() (options []expr.Option) {
	for name := range bitOperations {
		var signature any = new(func(any, any) float64)
		if name == "bitnot" {
			signature = new(func(any) float64)
		}
		options = append(options, expr.Function(name, func(operands ...any) (any, error) { return operateOnBits(name, operands) }, signature))
	}
	return options
}

// operateOnBits gives a result with no sign if an operand needs all 64 bits.
func operateOnBits(name string, operands []any) (any, error) {
	var words [2]int64
	var unsigned bool
	for i, operand := range operands {
		switch n, ok := numeralOf(operand); {
		case !ok:
			return nil, fmt.Errorf("%s needs a number, and was given %s", name, kindOf(operand))
		case math.Abs(n.value) <= exactLimit && !n.long():
			words[i] = int64(n.value)
		case n.long() && n.big().IsInt64():
			words[i] = n.big().Int64()
		case n.long() && n.big().IsUint64():
			words[i], unsigned = int64(n.big().Uint64()), true
		default:
			return nil, fmt.Errorf("%v is too large for %s", n.value, name)
		}
	}
	if unsigned && name == "bitshr" {
		name = "bitushr"
	}
	word := bitOperations[name](words[0], words[1])
	if unsigned {
		return number(strconv.FormatUint(uint64(word), 10), false), nil
	}
	return wholeNumeral(word).bare(), nil
}

package formula

import (
	"fmt"
	"math"

	"github.com/sluice-mq/sluice/router"
)

// A Quantity is a finite number.
type Quantity struct {
	Float float64
	// Digits is set for a whole number of 2^53 or more, which Float may have rounded.
	Digits string
}

// Quantity evaluates the Formula to a number, with 1 for true and 0 for false. It gives [ErrNoValue] for nil.
func (f *Formula) Quantity(m *router.Message) (q Quantity, err error) {
	value, err := f.Value(m)
	if err != nil {
		return q, err
	}
	n, ok := value.(numeral)
	if !ok {
		n, ok = numeralOf(value)
	}
	switch text, isText := value.(string); {
	case value == nil:
		return q, ErrNoValue
	case value == true:
		q.Float = 1
	case value == false:
	case isText && spellsNumber(text):
		return q, fmt.Errorf("%s is the text %.40q; for the number, write float(%[1]s)", clip(f.source), text)
	case isText:
		return q, fmt.Errorf(`%s is text, and not a number; to leave such readings out, write where = 'type(%[1]s) != "string"'`, clip(f.source))
	case !ok:
		return q, fmt.Errorf("%s is %s, and not a number", clip(f.source), kindOf(value))
	case math.IsNaN(n.value) || math.IsInf(n.value, 0):
		return q, fmt.Errorf("%s is not a finite number, as after a division by 0", clip(f.source))
	case n.long():
		return Quantity{n.value, n.exact}, nil
	default:
		q.Float = n.value
	}
	return q, nil
}

// Less compares with every digit.
func (q Quantity) Less(other Quantity) bool {
	return numeral{value: q.Float, exact: q.Digits}.compare(numeral{value: other.Float, exact: other.Digits}) < 0
}

// String gives the number in JSON.
func (q Quantity) String() string {
	if q.Digits != "" {
		return q.Digits
	}
	text, _ := encode(q.Float) // it is finite
	return text
}

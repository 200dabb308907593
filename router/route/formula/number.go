package formula

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"
)

const (
	// exactLimit is where floats stop holding every whole number.
	exactLimit = 1 << 53
	// floatDigits are enough to tell any two floats apart.
	floatDigits = 17
)

var errNaN = errors.New("a calculation gave NaN, as 0 / 0 does")

// A numeral is a number that a float alone would change. Any other is a float64, or one of the
// language's own integers.
type numeral struct {
	// value is the nearest float, which is infinite if the number is too large for any.
	value float64
	// exact is the number in digits if value is not precisely that.
	exact string
	// spelling is how it is written when it is passed on.
	spelling string
}

// long reports whether it is a whole number of exactLimit or more.
func (n numeral) long() bool { return n.exact != "" && !strings.ContainsAny(n.exact, ".eE") }

// number reads a JSON number. Its spelling is kept only if spelled is set.
func number(text string, spelled bool) any {
	if n, ok := smallWhole(text); ok {
		return float64(n)
	}
	value, _ := strconv.ParseFloat(text, 64) // one that is too large comes back infinite
	exact := strings.Clone(exactDigits(text, value))
	switch {
	case spelled:
		return numeral{value, exact, strings.Clone(text)}
	case exact != "":
		return numeral{value, exact, exact}
	}
	return value
}

// smallWhole reads the commonest kind of JSON number, more quickly than ParseFloat.
func smallWhole(text string) (n int32, ok bool) {
	if text == "" || len(text) > 9 || text[0] == '0' && len(text) > 1 {
		return 0, false
	}
	for _, digit := range []byte(text) {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = n*10 + int32(digit-'0')
	}
	return n, true
}

// exactDigits returns "" if the float says all that the text does.
func exactDigits(text string, value float64) string {
	if len(text) <= floatDigits && math.Abs(value) < exactLimit {
		return ""
	}
	if strings.Contains(text, ".") && !strings.ContainsAny(text, "eE") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	if math.IsInf(value, 0) || math.Abs(value) >= exactLimit && !strings.ContainsAny(text, ".eE") {
		return text
	}
	// C prints a float with as many digits as it is asked for, and 0.10000000000000000555 still means 0.1.
	written := decimalOf(text)
	if len(written.digits) <= floatDigits || written == decimalOf(strconv.FormatFloat(value, 'e', len(written.digits)-1, 64)) {
		return ""
	}
	return text
}

// A decimal is the size of a number: 0.digits times ten to the exponent.
type decimal struct {
	digits   string
	exponent int
}

func decimalOf(text string) decimal {
	mantissa, power, _ := strings.Cut(strings.ToLower(strings.TrimPrefix(text, "-")), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	exponent, _ := strconv.Atoi(power) // none is 0
	return decimal{strings.TrimRight(digits, "0"), exponent + len(digits) - len(fraction)}
}

// parseNumber reads text that spells a finite number, with any padding around it.
func parseNumber(text string) (any, error) {
	bare := trimPadding(text)
	value, err := strconv.ParseFloat(bare, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return nil, fmt.Errorf("%.40q is too large a number", bare)
	case isNotFinite(bare):
		return nil, fmt.Errorf("%.40q is not a finite number; the device has no reading", bare)
	case err != nil && strings.Contains(bare, ",") && spellsNumber(bare):
		return nil, fmt.Errorf(`%.40q has a comma, which may mark a fraction or thousands; remove it, or replace() it with a point`, bare)
	case err != nil && strings.Contains(bare, "\x00"):
		return nil, fmt.Errorf("invalid operation: %.40q is not a number: %w", bare, errInnerNUL)
	case err != nil:
		return nil, fmt.Errorf("invalid operation: %.40q is not a number", text)
	case len(bare) < floatDigits-1 || strings.ContainsAny(bare, "xX_"):
		return value, nil
	}
	digits := strings.TrimLeft(bare, "+-0")
	if digits == "" || digits[0] < '1' || digits[0] > '9' {
		digits = "0" + digits
	}
	if value < 0 {
		digits = "-" + digits
	}
	return number(digits, false), nil
}

// isNotFinite knows how C, Python, JavaScript and Arduino print NaN and infinity.
func isNotFinite(text string) bool {
	word, _, _ := strings.Cut(strings.TrimLeft(text, "+-"), "(")
	return isAnyOf(word, "nan", "inf", "infinity", "ovf") || strings.HasPrefix(word, "1.#")
}

// spelledNumber takes any finite number, also with a decimal comma or in hexadecimal.
func spelledNumber(text string) (float64, bool) {
	text = trimPadding(text)
	if value, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64); err == nil {
		return value, !math.IsNaN(value) && !math.IsInf(value, 0)
	}
	whole, err := strconv.ParseUint(text, 0, 64)
	return float64(whole), err == nil
}

func spellsNumber(text string) bool {
	_, ok := spelledNumber(text)
	return ok
}

// numeralOf takes a number of any type.
func numeralOf(value any) (numeral, bool) {
	switch v := value.(type) {
	case float64:
		return numeral{value: v}, true
	case int:
		return wholeNumeral(int64(v)), true
	case numeral:
		if math.IsInf(v.value, 0) {
			panic(fmt.Errorf("%.40s is too large a number", v.exact))
		}
		return v, true
	case nil, string, bool, time.Duration:
		return numeral{}, false
	}
	// A time's methods give integers of several types.
	if v := reflect.ValueOf(value); v.CanInt() {
		return wholeNumeral(v.Int()), true
	} else if b, ok := value.(byte); ok {
		return wholeNumeral(int64(b)), true
	}
	return numeral{}, false
}

func wholeNumeral(n int64) numeral {
	if -exactLimit < n && n < exactLimit {
		return numeral{value: float64(n)}
	}
	digits := strconv.FormatInt(n, 10)
	return numeral{float64(n), digits, digits}
}

// result gives a whole number the form that it would have in a payload.
func result(n *big.Int) any { return number(n.String(), false) }

// whole reports whether the number is known to be whole, to the last digit.
func (n numeral) whole() bool {
	return n.long() || n.exact == "" && math.Abs(n.value) < exactLimit && n.value == float64(int64(n.value))
}

// big is for a number that is whole.
func (n numeral) big() *big.Int {
	if n.exact == "" {
		return big.NewInt(int64(n.value))
	}
	whole, _ := new(big.Int).SetString(n.exact, 10)
	return whole
}

func (n numeral) compare(other numeral) int {
	if math.IsNaN(n.value) || math.IsNaN(other.value) {
		panic(errNaN)
	}
	if n.value != other.value || n.exact == other.exact || n.value == 0 {
		return cmp.Compare(n.value, other.value)
	}
	shortest := strconv.FormatFloat(n.value, 'e', -1, 64)
	a, b := decimalOf(cmp.Or(n.exact, shortest)), decimalOf(cmp.Or(other.exact, shortest))
	return cmp.Or(cmp.Compare(a.exponent, b.exponent), cmp.Compare(a.digits, b.digits)) * cmp.Compare(n.value, 0)
}

// bare gives the number without its spelling.
func (n numeral) bare() any {
	if n.exact == "" {
		return n.value
	}
	return numeral{n.value, n.exact, n.exact}
}

// unspelled gives a numeral without its spelling, and any other value as it is.
func unspelled(value any) any {
	if n, ok := value.(numeral); ok {
		return n.bare()
	}
	return value
}

// rounded gives a numeral as the nearest float, and any other value as it is.
func rounded(value any) any {
	if _, ok := value.(numeral); !ok {
		return value
	}
	n, _ := numeralOf(value)
	return n.value
}

// Number returns a number as a float, and whether that is all of it. It refuses a whole number
// that a float would change.
func Number(value any) (n float64, exact, ok bool) {
	switch v := value.(type) {
	case float64:
		return v, true, true
	case int:
		return float64(v), true, -exactLimit < int64(v) && int64(v) < exactLimit
	case int64:
		return float64(v), true, -exactLimit < v && v < exactLimit
	case numeral:
		return v.value, v.exact == "", !v.long() && !math.IsInf(v.value, 0)
	}
	return 0, false, false
}

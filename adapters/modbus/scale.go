package modbus

import (
	"bytes"
	"math"
	"math/big"
	"strconv"
)

// scaled works out raw × scale + offset on the numbers as they are spelled, and rounds once.
// So 3 × 0.1 is 0.3, where float64 arithmetic gives 0.30000000000000004.
func scaled(raw any, scale, offset float64) any {
	if scale == 0 {
		scale = 1
	}
	if scale == 1 && offset == 0 {
		return raw
	}
	var x decimal
	switch raw := raw.(type) {
	case int64:
		x.digits = raw
	case uint64:
		if raw > math.MaxInt64 {
			return scaledExactly(new(big.Rat).SetUint64(raw), decimalOf(scale, 64), decimalOf(offset, 64))
		}
		x.digits = int64(raw)
	case float32:
		if !isFinite(float64(raw)) {
			return raw
		}
		x = decimalOf(float64(raw), 32)
	case float64:
		if !isFinite(raw) {
			return raw
		}
		x = decimalOf(raw, 64)
	}
	s, o := decimalOf(scale, 64), decimalOf(offset, 64)
	if result, ok := scaledQuickly(x, s, o); ok {
		return result
	}
	return scaledExactly(x.rat(), s, o)
}

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

// scaledQuickly serves where a float64 holds every step but the last division exactly, as it nearly always does.
func scaledQuickly(x, scale, offset decimal) (result float64, ok bool) {
	const exactBelow, mostExactPower = 1 << 52, 22
	exponent := x.exponent + scale.exponent
	least := min(exponent, offset.exponent, 0)
	if max(exponent, offset.exponent, 0)-least > mostExactPower {
		return 0, false
	}
	product := float64(x.digits) * float64(scale.digits) * math.Pow10(exponent-least)
	added := float64(offset.digits) * math.Pow10(offset.exponent-least)
	return (product + added) / math.Pow10(-least), math.Abs(product) < exactBelow && math.Abs(added) < exactBelow
}

// scaledExactly keeps every digit of a whole result that fits 64 bits.
func scaledExactly(x *big.Rat, scale, offset decimal) any {
	x.Add(x.Mul(x, scale.rat()), offset.rat())
	switch {
	case x.IsInt() && x.Num().IsInt64():
		return x.Num().Int64()
	case x.IsInt() && x.Num().IsUint64():
		return x.Num().Uint64()
	}
	nearest, _ := x.Float64()
	return nearest
}

// A decimal is digits × 10^exponent.
type decimal struct {
	digits   int64
	exponent int
}

// decimalOf takes the shortest spelling of a finite float of that many bits.
func decimalOf(f float64, bits int) (d decimal) {
	var buffer [32]byte
	mantissa, exponent, _ := bytes.Cut(strconv.AppendFloat(buffer[:0], math.Abs(f), 'e', -1, bits), []byte("e"))
	d.exponent, _ = strconv.Atoi(string(exponent))
	d.exponent++ // one digit stands before the point
	for _, c := range mantissa {
		if c != '.' {
			d.digits = 10*d.digits + int64(c-'0')
			d.exponent--
		}
	}
	if f < 0 {
		d.digits = -d.digits
	}
	return d
}

func (d decimal) rat() *big.Rat {
	digits := big.NewInt(d.digits)
	power := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(d.exponent, -d.exponent))), nil)
	if d.exponent < 0 {
		return new(big.Rat).SetFrac(digits, power)
	}
	return new(big.Rat).SetInt(digits.Mul(digits, power))
}

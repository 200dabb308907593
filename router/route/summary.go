package route

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	// summaryOverhead is about what a summary costs beyond its texts, here and in the control Map.
	summaryOverhead = 320
	// From a reading of this size on, the sum is kept times sumScale, so that it cannot overflow.
	hugeReading = 0x1p900
	sumScale    = 0x1p-100
)

// The readings that a summary keeps as they came.
const (
	least = iota
	greatest
	latest
	kept
)

// A summary is one key's readings in one window.
type summary struct {
	// key is empty if the stage goes by Topic.
	topic, key string
	count, bad uint64
	floats     [kept]float64
	digits     *[kept]string // nil until a reading has any
	// lost is what rounding has taken from sum, as in Neumaier's summation.
	sum, lost float64
}

func (s *summary) get(which int) formula.Quantity {
	if s.digits == nil {
		return formula.Quantity{Float: s.floats[which]}
	}
	return formula.Quantity{Float: s.floats[which], Digits: s.digits[which]}
}

func (s *summary) set(which int, q formula.Quantity) {
	s.floats[which] = q.Float
	if s.digits == nil && q.Digits != "" {
		s.digits = new([kept]string)
	}
	if s.digits != nil {
		s.digits[which] = q.Digits
	}
}

func (s *summary) scale() float64 {
	if s.floats[greatest] >= hugeReading || s.floats[least] <= -hugeReading {
		return sumScale
	}
	return 1
}

func (s *summary) add(q formula.Quantity) {
	before := s.scale()
	if s.count == 0 || q.Less(s.get(least)) {
		s.set(least, q)
	}
	if s.count == 0 || s.get(greatest).Less(q) {
		s.set(greatest, q)
	}
	s.set(latest, q)
	s.count++

	scale := s.scale()
	if scale != before {
		s.sum, s.lost = s.sum*scale, s.lost*scale
	}
	large, small := s.sum, q.Float*scale
	if math.Abs(large) < math.Abs(small) {
		large, small = small, large
	}
	s.sum = large + small
	s.lost += large - s.sum + small
}

// mean is never outside the readings, whatever the rounding.
func (s *summary) mean() formula.Quantity {
	mean := (s.sum + s.lost) / float64(s.count) / s.scale()
	if mean <= s.floats[least] {
		return s.get(least)
	} else if mean >= s.floats[greatest] {
		return s.get(greatest)
	}
	return formula.Quantity{Float: mean}
}

func (s *summary) json(startMillis, endMillis int64, partial bool) []byte {
	values := `"min":null,"max":null,"mean":null,"last":null`
	if s.count > 0 {
		values = `"min":` + s.get(least).String() + `,"max":` + s.get(greatest).String() + `,"mean":` + s.mean().String() + `,"last":` + s.get(latest).String()
	}
	return fmt.Appendf(nil, `{"count":%d,%s,"start_ms":%d,"end_ms":%d,"bad":%d,"partial":%t}`, s.count, values, startMillis, endMillis, s.bad, partial)
}

// cost counts each text twice, as the control Map has a copy.
func (s *summary) cost() int {
	texts := len(s.topic) + len(s.key)
	if s.digits != nil {
		texts += 32 + len(s.digits[least]) + len(s.digits[greatest]) + len(s.digits[latest])
	}
	return summaryOverhead + 2*texts
}

// appendFloat reverses the bytes, so that round numbers are short.
func appendFloat(b []byte, f float64) []byte {
	return uvarint.Append(b, bits.ReverseBytes64(math.Float64bits(f)))
}

func nextFloat(in *uvarint.Reader) float64 {
	return math.Float64frombits(bits.ReverseBytes64(in.Next()))
}

func (s *summary) append(b []byte) []byte {
	b = uvarint.Append(uvarint.AppendSized(uvarint.AppendSized(b, s.topic), s.key), s.count, s.bad)
	for which := range kept {
		q := s.get(which)
		b = uvarint.AppendSized(appendFloat(b, q.Float), q.Digits)
	}
	return appendFloat(appendFloat(b, s.sum), s.lost)
}

func nextSummary(in *uvarint.Reader) *summary {
	s := &summary{topic: string(in.Sized()), key: string(in.Sized()), count: in.Next(), bad: in.Next()}
	for which := range kept {
		s.set(which, formula.Quantity{Float: nextFloat(in), Digits: string(in.Sized())})
	}
	s.sum, s.lost = nextFloat(in), nextFloat(in)
	return s
}

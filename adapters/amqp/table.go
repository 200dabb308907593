package amqp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"
)

// A table has at most maxFields at its top, and nests at most maxDepth deep.
const (
	maxFields = 1024
	maxDepth  = 16
)

// A field is a value of a table or an array. Its bytes are without any length.
type field struct {
	name  string
	kind  byte
	value []byte
}

// field reads a value, after its name if it is in a table. The kinds are
// RabbitMQ's, which clients follow where the specification differs.
func (d *decoder) field(named bool) (f field) {
	if named {
		f.name = d.shortstr()
	}
	switch f.kind = d.octet(); f.kind {
	case 'V':
	case 't', 'b', 'B':
		f.value = d.take(1)
	case 's', 'U', 'u':
		f.value = d.take(2)
	case 'I', 'i', 'f':
		f.value = d.take(4)
	case 'D':
		f.value = d.take(5)
	case 'l', 'L', 'd', 'T':
		f.value = d.take(8)
	case 'S', 'x', 'A', 'F':
		f.value = d.longstr()
	default:
		d.rest, d.bad = nil, true
	}
	return f
}

func (e encoder) value(f field) encoder {
	if f.kind == 'S' || f.kind == 'x' || f.nests() {
		return e.octet(f.kind).longstr(f.value)
	}
	return append(e.octet(f.kind), f.value...)
}

func (e encoder) field(f field) encoder { return e.shortstr(f.name).value(f) }

func (f field) nests() bool { return f.kind == 'F' || f.kind == 'A' }

// members visits what a table or an array holds, as far as that is well formed.
func (f field) members(yield func(field) bool) {
	for d := (decoder{rest: f.value}); len(d.rest) > 0 && f.nests(); {
		if member := d.field(f.kind == 'F'); d.bad || !yield(member) {
			return
		}
	}
}

func table(contents []byte) field { return field{kind: 'F', value: contents} }

// get returns a table's field, or the zero one.
func (f field) get(name string) field {
	for member := range f.members {
		if member.name == name {
			return member
		}
	}
	return field{}
}

// check walks all that is nested.
func (f field) check(depth int) error {
	if !f.nests() {
		return nil
	}
	d := decoder{rest: f.value}
	for count := 0; len(d.rest) > 0; count++ {
		if depth == maxDepth || depth == 0 && count == maxFields {
			return refusal(codePrecondition, "a table has over %d fields, or nests over %d deep", maxFields, maxDepth)
		}
		if err := d.field(f.kind == 'F').check(depth + 1); err != nil {
			return err
		}
	}
	return d.err()
}

// table reads one, and fails the decoder if that is malformed or past the limits.
func (d *decoder) table() field {
	t := table(d.longstr())
	if t.check(0) != nil {
		d.rest, d.bad = nil, true
		return table(nil)
	}
	return t
}

func (f field) integer() (n int64, ok bool) {
	switch f.kind {
	case 'B', 'u', 'i':
		return int64(number(f.value)), true
	case 'b', 's', 'U', 'I', 'l', 'L':
		spare := 64 - 8*len(f.value)
		return int64(number(f.value)<<spare) >> spare, true
	}
	return 0, false
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// text is how the other protocols see a value.
func (f field) text() string {
	if n, ok := f.integer(); ok {
		return strconv.FormatInt(n, 10)
	}
	switch f.kind {
	case 't':
		return strconv.FormatBool(f.value[0] != 0)
	case 'f':
		return strconv.FormatFloat(float64(math.Float32frombits(uint32(number(f.value)))), 'g', -1, 32)
	case 'd':
		return strconv.FormatFloat(math.Float64frombits(number(f.value)), 'g', -1, 64)
	case 'D':
		return decimal(int32(number(f.value[1:])), int(f.value[0]))
	case 'T':
		return time.Unix(int64(number(f.value)), 0).UTC().Format(time.RFC3339)
	case 'A', 'F':
		return string(f.appendJSON(nil))
	}
	if isText(f.value) {
		return string(f.value)
	}
	return base64.StdEncoding.EncodeToString(f.value)
}

func decimal(digits int32, places int) string {
	if places > 20 { // six bytes must not become hundreds
		return strconv.Itoa(int(digits)) + "e-" + strconv.Itoa(places)
	}
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(places)), nil)
	return new(big.Rat).SetFrac(big.NewInt(int64(digits)), scale).FloatString(places)
}

func appendQuoted(b []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // strings always marshal
	return append(b, quoted...)
}

func (f field) appendJSON(b []byte) []byte {
	brackets := "[]"
	switch f.kind {
	case 'F':
		brackets = "{}"
	case 'A':
	case 'V':
		return append(b, "null"...)
	case 'S', 'x', 'T':
		return appendQuoted(b, f.text())
	default:
		if text := f.text(); json.Valid([]byte(text)) {
			return append(b, text...)
		}
		return appendQuoted(b, f.text()) // NaN or an infinity
	}
	b = append(b, brackets[0])
	start := len(b)
	for member := range f.members {
		if len(b) > start {
			b = append(b, ',')
		}
		if f.kind == 'F' {
			b = append(appendQuoted(b, member.name), ':')
		}
		b = member.appendJSON(b)
	}
	return append(b, brackets[1])
}

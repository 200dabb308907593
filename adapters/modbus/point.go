package modbus

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"time"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/adapters/source"
)

// A Type says how a Point's registers make a value. It is spelled as in the config.
type Type string

// The Types.
const (
	Bool    Type = "bool"
	Int16   Type = "int16"
	Uint16  Type = "uint16"
	Int32   Type = "int32"
	Uint32  Type = "uint32"
	Int64   Type = "int64"
	Uint64  Type = "uint64"
	Float32 Type = "float32"
	Float64 Type = "float64"
	String  Type = "string"
)

// Types lists them.
var Types = []Type{Bool, Int16, Uint16, Int32, Uint32, Int64, Uint64, Float32, Float64, String}

// A Point says where a value is, and how to decode it.
type Point struct {
	Type Type
	// Length is a String's, in registers.
	Length int
	// A number is multiplied by Scale, unless that is 0, and then Offset is added.
	Scale, Offset float64
	Address       uint16
	// Mask has the bit of a register that a Bool is. With none, any bit makes it true.
	Mask  uint16
	Table Table
	// LowWordFirst does not apply to a String.
	LowWordFirst, LowByteFirst bool
}

// Size is the number of registers or bits that the Point takes.
func (p Point) Size() int {
	switch p.Type {
	case Int32, Uint32, Float32:
		return 2
	case Int64, Uint64, Float64:
		return 4
	case String:
		return p.Length
	}
	return 1
}

func (p Point) end() int { return int(p.Address) + p.Size() }

// Decode takes the Point's own registers, and gives a bool, int64, uint64, float32, float64 or string.
func (p Point) Decode(registers []uint16) any { return p.reading(registers, time.Time{}).Value }

func (p Point) reading(registers []uint16, at time.Time) source.Reading {
	r := source.Reading{Quality: source.Good, Time: at}
	switch p.Type {
	case Bool:
		r.Value = p.Mask == 0 && registers[0] != 0 || p.inByteOrder(registers[0])&p.Mask != 0
	case String:
		text := p.text(registers)
		r.Value = string(text)
		if !utf8.Valid(text) {
			// Latin-1 is the likeliest, and keeps different bytes different.
			r.Value, r.Quality, r.Reason = fromLatin1(text), source.Uncertain, "the text is not UTF-8, so it was read as Latin-1"
		}
	default:
		r.Value = scaled(p.number(registers), p.Scale, p.Offset)
	}
	return r
}

func (p Point) inByteOrder(register uint16) uint16 {
	if p.LowByteFirst {
		return bits.ReverseBytes16(register)
	}
	return register
}

func (p Point) number(registers []uint16) any {
	var n uint64
	for i := range registers {
		if p.LowWordFirst {
			i = len(registers) - 1 - i
		}
		n = n<<16 | uint64(p.inByteOrder(registers[i]))
	}
	switch p.Type {
	case Int16:
		return int64(int16(n))
	case Int32:
		return int64(int32(n))
	case Int64:
		return int64(n)
	case Float32:
		return math.Float32frombits(uint32(n))
	case Float64:
		return math.Float64frombits(n)
	}
	return n
}

// text ends at the first NUL, since what follows may be left from a longer one.
func (p Point) text(registers []uint16) []byte {
	text := make([]byte, 0, 2*len(registers))
	for _, register := range registers {
		text = binary.BigEndian.AppendUint16(text, p.inByteOrder(register))
	}
	text, _, _ = bytes.Cut(text, []byte{0})
	return bytes.TrimRight(text, " ")
}

func fromLatin1(text []byte) string {
	runes := make([]rune, len(text))
	for i, b := range text {
		runes[i] = rune(b)
	}
	return string(runes)
}

// AddressOnWire reads an address as many manuals write it, such as 40001 or 400001 for holding register 0.
// The five-digit ones are also legal as they stand.
func AddressOnWire(t Table, inManual int) (address int, ok bool) {
	prefix := [...]int{Coil: 0, Discrete: 1, Input: 3, Holding: 4}[t]
	if address = inManual - prefix*100_000 - 1; prefix > 0 && address >= 0 && address <= math.MaxUint16 {
		return address, true
	}
	address = inManual - prefix*10_000 - 1
	return address, prefix > 0 && address >= 0 && address < 9999
}

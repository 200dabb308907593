package sparkplug

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// A datatype has the specification's number.
type datatype uint8

const (
	typeUnknown datatype = iota
	typeInt8
	typeInt16
	typeInt32
	typeInt64
	typeUInt8
	typeUInt16
	typeUInt32
	typeUInt64
	typeFloat
	typeDouble
	typeBoolean
	typeString
	typeDateTime
	typeText
	typeUUID
	typeDataSet
	typeBytes
	typeFile
	typeTemplate
	_ // PropertySet and PropertySetList are not for metrics
	_
	typeInt8Array     // the arrays are in the order of their elements' types, up to DateTime
	typeDateTimeArray = typeInt8Array + typeDateTime - typeInt8
)

func datatypeOf(number uint64) datatype { return datatype(min(number, math.MaxUint8)) }

// A slot is one of the fields that can hold a value, in the order in which metrics and DataSets have them.
type slot uint8

const (
	inNone slot = iota
	inInt
	inLong
	inFloat
	inDouble
	inBoolean
	inString
	inBytes
	inDataSet
	inTemplate
)

func (s slot) wire() protowire.Type {
	switch s {
	case inInt, inLong, inBoolean:
		return protowire.VarintType
	case inFloat:
		return protowire.Fixed32Type
	case inDouble:
		return protowire.Fixed64Type
	}
	return protowire.BytesType
}

// A value is as it was sent. What it means depends on a datatype.
type value struct {
	slot slot
	bits uint64
	data []byte
}

// take sets the value if the field is one of the slots, which start at the given number.
func (v *value) take(f field, first protowire.Number) {
	if f.number < first || f.number-first > protowire.Number(inTemplate-inInt) {
		return
	}
	if s := inInt + slot(f.number-first); f.wire == s.wire() {
		*v = value{s, f.bits, f.data}
	}
}

func (v value) isInteger() bool { return v.slot == inInt || v.slot == inLong }

// evidentType is the type that the slot alone shows. Integers may be signed or not, and bytes may be any array.
func (v value) evidentType() datatype {
	return [...]datatype{inFloat: typeFloat, inDouble: typeDouble, inBoolean: typeBoolean, inString: typeString, inDataSet: typeDataSet, inTemplate: typeTemplate}[v.slot]
}

// fits reports whether a value of a type can be in this slot. Libraries differ on which holds an integer.
func (v value) fits(t datatype) bool {
	switch {
	case typeInt8 <= t && t <= typeUInt64, t == typeDateTime:
		return v.isInteger()
	case t == typeFloat, t == typeDouble:
		return v.slot == inFloat || v.slot == inDouble
	case t == typeText, t == typeUUID:
		return v.slot == inString
	case t == typeBytes, t == typeFile, typeInt8Array <= t && t <= typeDateTimeArray:
		return v.slot == inBytes
	}
	return t != typeUnknown && t == v.evidentType()
}

var (
	errTooLarge = errors.New("the value is larger than mqtt.max_packet_size; have the node send a smaller one")
	errNotUTF8  = errors.New("the text is not UTF-8")
	errRange    = errors.New("the value is out of its datatype's range")
	errArray    = errors.New("the array's length does not fit its datatype")
	errDataSet  = errors.New("the DataSet's rows do not fit its columns")
)

// appendJSON stops soon after maxBytes, since an array or a DataSet can be many times larger as JSON.
func (v value) appendJSON(to []byte, t datatype, maxBytes int) (_ []byte, err error) {
	switch {
	case t == typeUnknown:
		return to, errors.New("the value's datatype is not known, since no birth gave it")
	case !v.fits(t):
		return to, fmt.Errorf("the value is not one of datatype %d", t)
	case len(v.data) > maxBytes:
		return to, errTooLarge
	case t == typeDataSet:
		to, err = appendDataSet(to, v.data, maxBytes)
	case t >= typeInt8Array:
		to, err = appendArray(to, t-typeInt8Array+typeInt8, v.data, maxBytes)
	default:
		to, err = v.appendScalar(to, t)
	}
	if err == nil && len(to) > maxBytes {
		err = errTooLarge
	}
	return to, err
}

func (v value) appendScalar(to []byte, t datatype) ([]byte, error) {
	switch v.slot {
	case inFloat:
		return appendFloat(to, math.Float32frombits(uint32(v.bits)))
	case inDouble:
		return appendFloat(to, math.Float64frombits(v.bits))
	case inBoolean:
		return strconv.AppendBool(to, v.bits != 0), nil
	case inString:
		return appendText(to, v.data)
	case inBytes:
		return append(base64.StdEncoding.AppendEncode(append(to, '"'), v.data), '"'), nil
	}
	return v.appendInteger(to, t)
}

// width is the size in bytes of a number.
func (t datatype) width() int {
	switch {
	case t <= typeUInt64:
		return 1 << ((t - typeInt8) % 4)
	case t == typeFloat:
		return 4
	}
	return 8
}

// appendInteger takes a negative number in two's complement of its own width, of 32 bits or of 64, as libraries differ.
func (v value) appendInteger(to []byte, t datatype) ([]byte, error) {
	spare := 64 - 8*t.width()
	if v.slot == inInt && t == typeInt64 {
		spare = 32
	}
	unsigned, signed := v.bits<<spare>>spare, int64(v.bits<<spare)>>spare
	isSigned := t <= typeInt64 || t == typeDateTime
	isExtended := v.bits == uint64(signed) || spare >= 32 && v.bits == uint64(uint32(signed))
	switch {
	case v.bits != unsigned && !isExtended:
		return to, errRange
	case isSigned:
		return strconv.AppendInt(to, signed, 10), nil
	}
	return strconv.AppendUint(to, unsigned, 10), nil
}

func appendFloat(to []byte, number any) ([]byte, error) {
	text, err := json.Marshal(number)
	if err != nil {
		return to, fmt.Errorf("the value is %v", number)
	}
	return append(to, text...), nil
}

func appendText(to, text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return to, errNotUTF8
	}
	quoted, _ := json.Marshal(string(text)) // text always has a form
	return append(to, quoted...), nil
}

// separated starts an item of a list.
func separated(to []byte) []byte {
	if to[len(to)-1] == '[' {
		return to
	}
	return append(to, ',')
}

// appendElement gives null for a float that JSON lacks, so that the others of its list are not lost.
func (v value) appendElement(to []byte, t datatype) ([]byte, error) {
	to, err := v.appendScalar(separated(to), t)
	if err != nil && (v.slot == inFloat || v.slot == inDouble) {
		return append(to, "null"...), nil
	}
	return to, err
}

func appendArray(to []byte, of datatype, b []byte, maxBytes int) (_ []byte, err error) {
	to = append(to, '[')
	switch of {
	case typeBoolean: // a count, and then bits from the highest of each byte
		if len(b) < 4 || uint64(binary.LittleEndian.Uint32(b)) > 8*uint64(len(b)-4) {
			return to, errArray
		}
		for i, count := uint32(0), binary.LittleEndian.Uint32(b); i < count && len(to) <= maxBytes; i++ {
			to = strconv.AppendBool(separated(to), b[4+i/8]&(0x80>>(i%8)) != 0)
		}
	case typeString:
		for len(b) > 0 && err == nil && len(to) <= maxBytes {
			var text []byte
			text, b, _ = bytes.Cut(b, []byte{0})
			to, err = appendText(separated(to), text)
		}
	default:
		width, v := of.width(), value{slot: inLong}
		if len(b)%width != 0 {
			return to, errArray
		}
		if of == typeFloat || of == typeDouble {
			v.slot = inFloat + slot(of-typeFloat)
		}
		for ; len(b) > 0 && err == nil && len(to) <= maxBytes; b = b[width:] {
			var padded [8]byte
			copy(padded[:], b[:width])
			v.bits = binary.LittleEndian.Uint64(padded[:])
			to, err = v.appendElement(to, of)
		}
	}
	return append(to, ']'), err
}

func appendDataSet(to, b []byte, maxBytes int) (_ []byte, err error) {
	var types []datatype
	columns := 0
	to = append(to, `{"columns":[`...)
	for f := range fields(b, &err) {
		switch {
		case f.isBytes(datasetColumns):
			columns++
			to, err = appendText(separated(to), f.data)
		case f.isVarint(datasetTypes):
			types = append(types, datatypeOf(f.bits))
		case f.isBytes(datasetTypes): // packed, and each is below 128
			for _, t := range f.data {
				types = append(types, datatype(t))
			}
		}
		if err != nil || len(to) > maxBytes {
			return to, err
		}
	}
	if err != nil || columns != len(types) {
		return to, errDataSet
	}
	to = append(to, `],"rows":[`...)
	for f := range fields(b, &err) {
		if f.isBytes(datasetRows) {
			to, err = appendRow(separated(to), f.data, types)
		}
		if err != nil || len(to) > maxBytes {
			return to, err
		}
	}
	return append(to, "]}"...), nil
}

func appendRow(to, b []byte, types []datatype) (_ []byte, err error) {
	to = append(to, '[')
	for element := range fields(b, &err) {
		if !element.isBytes(rowElements) {
			continue
		}
		var v value
		for f := range fields(element.data, &err) {
			v.take(f, elementFirstValue)
		}
		switch {
		case err != nil || len(types) == 0 || v.slot > inString || v.slot != inNone && !v.fits(types[0]):
			err = errDataSet
		case v.slot == inNone:
			to = append(separated(to), "null"...)
		default:
			to, err = v.appendElement(to, types[0])
		}
		if err != nil {
			return to, err
		}
		types = types[1:]
	}
	if err != nil || len(types) > 0 {
		return to, errDataSet
	}
	return append(to, ']'), nil
}

package wire

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// MaxValueBytes caps a value's JSON, which a source remembers for each point.
	MaxValueBytes = 256 << 10
	// maxDepth caps Variants within Variants, and the dimensions of an array.
	maxDepth = 100
)

// Why a value has no form.
const (
	noValue     = "the node has no value"
	IsStructure = "the value is a structure; make a point of each member"
	isTooLarge  = "the value is over 256 KiB as JSON"
	isNotUTF8   = "the text is not UTF-8"
	isMisshapen = "the array's dimensions do not match its length"
)

// A DataValue is a value as the server reports it.
type DataValue struct {
	source.Reading
	Status ua.StatusCode
}

// Overflowed reports whether the server's queue dropped one or more values next to this one.
func (v DataValue) Overflowed() bool { return v.Status&overflowBit != 0 }

// DataValue reads one. Its Time is the source's, or else the server's.
func (r *Reader) DataValue() DataValue {
	values := valueReader{Reader: r}
	v := values.dataValue()
	if CodeOf(v.Status) != ua.StatusGood {
		v.Reason = StatusName(v.Status)
	}
	switch {
	case IsBad(v.Status):
		v.Quality, v.Value = source.Bad, nil
	case values.noForm != "":
		v.Quality, v.Value, v.Reason = source.Bad, nil, values.noForm
	case v.Value == nil:
		v.Quality, v.Reason = source.Bad, cmp.Or(v.Reason, noValue)
	case v.Status&uncertainBit != 0:
		v.Quality = source.Uncertain
	default:
		v.Quality = source.Good
	}
	return v
}

// A valueReader reads one value to its end even if it has no form, since the next one follows.
type valueReader struct {
	*Reader
	depth int
	// size counts the JSON that was made, at every depth.
	size   int
	noForm string
}

func (r *valueReader) refuse(why string) { r.noForm = cmp.Or(r.noForm, why) }

// fits counts bytes of JSON, and reports whether they are still worth making.
func (r *valueReader) fits(n int) bool {
	if r.noForm == "" {
		r.size += n
	}
	if r.size > MaxValueBytes {
		r.refuse(isTooLarge)
	}
	return r.noForm == ""
}

func (r *valueReader) dataValue() (v DataValue) {
	mask := r.Byte()
	if mask&ua.DataValueValue != 0 {
		v.Value = r.variant()
	}
	if mask&ua.DataValueStatusCode != 0 {
		v.Status = r.Status()
	}
	if mask&ua.DataValueSourceTimestamp != 0 {
		v.Time = r.Timestamp()
	}
	if mask&ua.DataValueSourcePicoseconds != 0 {
		r.Uint16()
	}
	if mask&ua.DataValueServerTimestamp != 0 {
		if server := r.Timestamp(); v.Time.IsZero() {
			v.Time = server
		}
	}
	if mask&ua.DataValueServerPicoseconds != 0 {
		r.Uint16()
	}
	return v
}

func (r *valueReader) variant() any {
	if r.depth == maxDepth {
		r.fail()
		return nil
	}
	r.depth++
	defer func() { r.depth-- }()
	mask := r.Byte()
	kind := ua.TypeID(mask &^ (ua.VariantArrayValues | ua.VariantArrayDimensions))
	switch {
	case kind == ua.TypeIDNull && mask != 0: // its elements would take no bytes
		r.fail()
		return nil
	case mask&ua.VariantArrayValues != 0:
		return r.array(kind, mask&ua.VariantArrayDimensions != 0)
	}
	return r.scalar(kind)
}

func (r *valueReader) scalar(kind ua.TypeID) any {
	const lastReservedType = 31
	switch kind {
	case ua.TypeIDNull:
		return nil
	case ua.TypeIDBoolean:
		return r.Byte() != 0
	case ua.TypeIDSByte:
		return int8(r.Byte())
	case ua.TypeIDByte:
		return r.Byte()
	case ua.TypeIDInt16:
		return int16(r.Uint16())
	case ua.TypeIDUint16:
		return r.Uint16()
	case ua.TypeIDInt32:
		return int32(r.Uint32())
	case ua.TypeIDUint32:
		return r.Uint32()
	case ua.TypeIDInt64:
		return int64(r.Uint64())
	case ua.TypeIDUint64:
		return r.Uint64()
	case ua.TypeIDFloat:
		f := math.Float32frombits(r.Uint32())
		r.checkFinite(float64(f))
		return f
	case ua.TypeIDDouble:
		f := r.Double()
		r.checkFinite(f)
		return f
	case ua.TypeIDString, ua.TypeIDXMLElement:
		return r.text(r.Bytes())
	case ua.TypeIDDateTime:
		return timeOf(int64(r.Uint64())).Format(time.RFC3339Nano)
	case ua.TypeIDGUID:
		return fmt.Sprintf("%08x-%04x-%04x-%x-%x", r.Uint32(), r.Uint16(), r.Uint16(), r.Take(2), r.Take(6))
	case ua.TypeIDNodeID:
		return r.text([]byte(r.NodeID().String()))
	case ua.TypeIDExpandedNodeID:
		return r.text([]byte(r.expandedNodeID()))
	case ua.TypeIDStatusCode:
		return StatusName(r.Status())
	case ua.TypeIDQualifiedName:
		return r.text(fmt.Appendf(nil, "%d:%s", r.Uint16(), r.Bytes()))
	case ua.TypeIDLocalizedText:
		return r.text(r.LocalizedText())
	case ua.TypeIDExtensionObject:
		r.ExtensionObject()
		r.refuse(IsStructure)
		return nil
	case ua.TypeIDDataValue:
		inner := r.dataValue()
		if inner.Status&(badBit|uncertainBit) != 0 {
			r.refuse(StatusName(inner.Status))
		}
		return inner.Value
	case ua.TypeIDVariant:
		return r.variant()
	case ua.TypeIDDiagnosticInfo:
		r.SkipDiagnostics()
		r.refuse(IsStructure)
		return nil
	}
	if kind > lastReservedType {
		r.fail()
	}
	// The specification has the types that it keeps for later read as a ByteString too.
	raw := r.Bytes()
	if base64.StdEncoding.EncodedLen(len(raw)) > MaxValueBytes {
		r.refuse(isTooLarge)
		return nil
	}
	return base64.StdEncoding.EncodeToString(raw)
}

func (r *valueReader) checkFinite(f float64) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		r.refuse("the value is " + strconv.FormatFloat(f, 'g', -1, 64))
	}
}

func (r *valueReader) text(raw []byte) any {
	switch {
	case len(raw) > MaxValueBytes:
		r.refuse(isTooLarge)
	case !utf8.Valid(raw):
		r.refuse(isNotUTF8)
	default:
		return string(raw)
	}
	return nil
}

func (r *valueReader) expandedNodeID() string {
	node := r.NodeID()
	text := node.String()
	if node.URIFlag() {
		if node.Namespace() != 0 {
			_, text, _ = strings.Cut(text, ";")
		}
		text = "nsu=" + EscapeURI(r.Text()) + ";" + text
	}
	if node.IndexFlag() {
		text = fmt.Sprintf("svr=%d;%s", r.Uint32(), text)
	}
	return text
}

// EscapeURI spells a namespace's URI as it is within a NodeId.
func EscapeURI(uri string) string {
	return strings.ReplaceAll(strings.ReplaceAll(uri, "%", "%25"), ";", "%3B")
}

func (r *valueReader) array(kind ua.TypeID, hasDimensions bool) any {
	flat := []byte{'['}
	var ends []int // of the elements in flat
	r.Each(func() {
		element := r.scalar(kind)
		if r.noForm != "" {
			return
		}
		text, _ := json.Marshal(element) // scalar has refused what would fail
		if r.fits(len(text) + 1) {
			flat = append(append(flat, text...), ',')
			if hasDimensions {
				ends = append(ends, len(flat)-1)
			}
		}
	})
	var dimensions []int
	if hasDimensions {
		r.Each(func() {
			if n := int(int32(r.Uint32())); len(dimensions) < maxDepth {
				dimensions = append(dimensions, n)
			} else {
				r.refuse(isMisshapen)
			}
		})
	}
	switch {
	case r.noForm != "":
		return nil
	case len(flat) == 1:
		return json.RawMessage("[]")
	case len(dimensions) > 1:
		return r.nest(flat, ends, dimensions)
	}
	flat[len(flat)-1] = ']'
	return json.RawMessage(flat)
}

// nest makes arrays of arrays. The last dimension varies fastest.
func (r *valueReader) nest(flat []byte, ends, dimensions []int) any {
	left := len(ends)
	for _, n := range dimensions {
		if n <= 0 || left%n != 0 {
			left = 0
			break
		}
		left /= n
	}
	if left != 1 {
		r.refuse(isMisshapen)
		return nil
	}
	var nested []byte
	start := 1
	var add func(dimensions []int)
	add = func(dimensions []int) {
		if len(dimensions) == 0 {
			nested = append(nested, flat[start:ends[0]]...)
			start, ends = ends[0]+1, ends[1:]
			return
		}
		nested = append(nested, '[')
		for i := 0; i < dimensions[0] && r.noForm == ""; i++ {
			add(dimensions[1:])
			nested = append(nested, ',')
		}
		nested[len(nested)-1] = ']'
		r.fits(len("[]"))
	}
	add(dimensions)
	return json.RawMessage(nested)
}

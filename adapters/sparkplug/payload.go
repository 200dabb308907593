package sparkplug

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("the payload is not Sparkplug B; check what the node sends")

// A field is one of a protobuf message. Its value is in data if it has a length, and otherwise in bits.
type field struct {
	number protowire.Number
	wire   protowire.Type
	bits   uint64
	data   []byte
}

// fields gives a message's fields. If the message is malformed, it sets the error and ends.
func fields(b []byte, err *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(b) > 0 {
			f, size := nextField(b)
			if size < 0 {
				*err = errMalformed
				return
			}
			b = b[size:]
			if !yield(f) {
				return
			}
		}
	}
}

// nextField refuses groups, which Sparkplug does not have, and whose nesting would take stack.
func nextField(b []byte) (f field, size int) {
	var tag int
	if f.number, f.wire, tag = protowire.ConsumeTag(b); tag < 0 {
		return f, -1
	}
	switch b = b[tag:]; f.wire {
	case protowire.VarintType:
		f.bits, size = protowire.ConsumeVarint(b)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(b)
		f.bits = uint64(bits)
	case protowire.Fixed64Type:
		f.bits, size = protowire.ConsumeFixed64(b)
	case protowire.BytesType:
		f.data, size = protowire.ConsumeBytes(b)
	default:
		size = -1
	}
	if size < 0 {
		return f, -1
	}
	return f, tag + size
}

func (f field) isVarint(number protowire.Number) bool {
	return f.number == number && f.wire == protowire.VarintType
}

func (f field) isBytes(number protowire.Number) bool {
	return f.number == number && f.wire == protowire.BytesType
}

// The numbers of the fields that are read, by message.
const (
	payloadTimestamp, payloadMetrics, payloadSeq, payloadUUID, payloadBody = 1, 2, 3, 4, 5

	metricName, metricAlias, metricTimestamp, metricDatatype     = 1, 2, 3, 4
	metricHistorical, metricNull, metricMetadata, metricProperty = 5, 7, 8, 9
	metricFirstValue                                             = 10

	metadataMultiPart                   = 1
	propertyKeys, propertyValues        = 1, 2
	propertyInt, propertyLong           = 3, 4
	templateMetrics, templateDefinition = 2, 5

	datasetColumns, datasetTypes, datasetRows = 2, 3, 4
	rowElements, elementFirstValue            = 1, 1
)

// A payload's metrics stay in their wire form, so that memory does not grow with their number.
type payload struct {
	encoded   []byte
	timestamp uint64
	seq       uint8
	hasSeq    bool
}

const compressedUUID = "SPBV1.0_COMPRESSED"

// parsePayload unpacks a compressed payload, to at most maxBytes. With an error, it still gives a seq that it could read.
func parsePayload(b []byte, maxBytes int) (payload, error) {
	outer, body, err := parsePlain(b)
	if err != nil || body == nil {
		return outer, err
	}
	if b, err = inflate(body, outer, maxBytes); err != nil {
		return outer, err
	}
	inner, body, err := parsePlain(b)
	if body != nil {
		err = errMalformed
	}
	if outer.hasSeq { // a sender may number a payload after it has compressed it
		inner.seq, inner.hasSeq = outer.seq, true
	}
	if inner.timestamp == 0 {
		inner.timestamp = outer.timestamp
	}
	return inner, err
}

// parsePlain returns the body only if that is a compressed payload.
func parsePlain(b []byte) (p payload, compressed []byte, err error) {
	p.encoded = b
	body, isCompressed := []byte{}, false
	for f := range fields(b, &err) {
		switch {
		case f.isVarint(payloadTimestamp):
			p.timestamp = f.bits
		case f.isVarint(payloadSeq):
			p.seq, p.hasSeq = uint8(f.bits), true
		case f.isBytes(payloadUUID):
			isCompressed = string(f.data) == compressedUUID
		case f.isBytes(payloadBody):
			body = f.data
		}
	}
	if err != nil {
		return payload{}, nil, err
	} else if !isCompressed {
		return p, nil, nil
	}
	return p, body, nil
}

func inflate(body []byte, outer payload, maxBytes int) (plain []byte, err error) {
	algorithm := "DEFLATE"
	for m := range outer.metrics() {
		if string(m.name) == "algorithm" {
			algorithm = strings.ToUpper(string(m.value.data))
		}
	}
	var from io.Reader
	switch algorithm {
	case "DEFLATE":
		from, err = zlib.NewReader(bytes.NewReader(body))
	case "GZIP":
		from, err = gzip.NewReader(bytes.NewReader(body))
	default:
		return nil, fmt.Errorf("the payload is compressed with %.32q; have the node use DEFLATE or GZIP", algorithm)
	}
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(from, int64(maxBytes)+1))
	}
	switch {
	case err != nil:
		return nil, errors.New("the compressed payload is damaged; check what the node sends")
	case len(plain) > maxBytes:
		return nil, fmt.Errorf("the compressed payload holds more than %d bytes; have the node send smaller ones, or raise mqtt.max_packet_size", maxBytes)
	}
	return plain, nil
}

// A metric is as a payload has it.
type metric struct {
	name             []byte
	alias, timestamp uint64
	datatype         datatype
	value            value
	// quality is the Quality property's code.
	quality                     int32
	hasAlias, hasQuality        bool
	historical, null, multiPart bool
	err                         error
}

func (p *payload) metrics() iter.Seq[metric] { return metricsIn(p.encoded, payloadMetrics) }

// metricsIn takes a message whose own fields are known to be whole.
func metricsIn(b []byte, number protowire.Number) iter.Seq[metric] {
	return func(yield func(metric) bool) {
		for f := range fields(b, new(error)) {
			if f.isBytes(number) && !yield(parseMetric(f.data)) {
				return
			}
		}
	}
}

func parseMetric(b []byte) (m metric) {
	var err error
	for f := range fields(b, &err) {
		switch {
		case f.isBytes(metricName):
			m.name = f.data
		case f.isVarint(metricAlias):
			m.alias, m.hasAlias = f.bits, true
		case f.isVarint(metricTimestamp):
			m.timestamp = f.bits
		case f.isVarint(metricDatatype):
			m.datatype = datatypeOf(f.bits)
		case f.isVarint(metricHistorical):
			m.historical = f.bits != 0
		case f.isVarint(metricNull):
			m.null = f.bits != 0
		case f.isBytes(metricMetadata):
			m.multiPart = flagIn(f.data, metadataMultiPart, &err)
		case f.isBytes(metricProperty):
			m.quality, m.hasQuality = qualityIn(f.data, &err)
		default:
			m.value.take(f, metricFirstValue)
		}
	}
	m.err = err
	return m
}

func flagIn(b []byte, number protowire.Number, err *error) (set bool) {
	for f := range fields(b, err) {
		if f.isVarint(number) {
			set = f.bits != 0
		}
	}
	return set
}

// qualityIn reads a PropertySet, whose keys and values are two lists in the same order.
func qualityIn(b []byte, err *error) (code int32, found bool) {
	at, keys := -1, 0
	for f := range fields(b, err) {
		if f.isBytes(propertyKeys) {
			if bytes.EqualFold(f.data, []byte("Quality")) {
				at = keys
			}
			keys++
		}
	}
	for f := range fields(b, err) {
		if !f.isBytes(propertyValues) {
			continue
		}
		if at == 0 {
			for v := range fields(f.data, err) {
				if v.isVarint(propertyInt) || v.isVarint(propertyLong) {
					code, found = int32(v.bits), true
				}
			}
		}
		at--
	}
	return code, found
}

// bdSeq gives the number that pairs a node's death with its birth.
func (p *payload) bdSeq() (number uint64, found bool) {
	for m := range p.metrics() {
		if string(m.name) == "bdSeq" && m.value.isInteger() {
			return m.value.bits, true
		}
	}
	return 0, false
}

// rebirthRequest is the payload of the command that asks a node for its births.
func rebirthRequest(ms int64) []byte {
	number := func(b []byte, field protowire.Number, value uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), value)
	}
	m := protowire.AppendString(protowire.AppendTag(nil, metricName, protowire.BytesType), "Node Control/Rebirth")
	m = number(number(m, metricTimestamp, uint64(ms)), metricDatatype, uint64(typeBoolean))
	m = number(m, metricFirstValue+protowire.Number(inBoolean-inInt), 1)
	return protowire.AppendBytes(protowire.AppendTag(number(nil, payloadTimestamp, uint64(ms)), payloadMetrics, protowire.BytesType), m)
}

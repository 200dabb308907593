package source

import (
	"encoding/json"
	"errors"
	"strconv"
	"time"
	"unicode/utf8"
)

// ContentType is that of a Reading's JSON form.
const ContentType = "application/json"

// A Quality says how far a Reading can be trusted.
type Quality string

// The Qualities.
const (
	Good      Quality = "good"
	Uncertain Quality = "uncertain"
	Bad       Quality = "bad"
)

// A Reading is one value from a machine.
type Reading struct {
	// Value is whatever encoding/json takes, a json.RawMessage too. That of a Bad one is not sent.
	Value   any
	Quality Quality
	// Reason says why it is not Good.
	Reason string
	// Time is when the value was taken. The zero Time stands for now.
	Time time.Time
}

// Append adds the Reading's JSON form. A value that JSON would change, such as NaN, makes it Bad.
func (r Reading) Append(to []byte) []byte {
	e := r.encode()
	return e.append(to)
}

// An encoded is a Reading whose value is JSON.
type encoded struct {
	value   string
	quality Quality
	reason  string
	ms      int64
}

func (r Reading) encode() encoded {
	if r.Time.IsZero() {
		r.Time = time.Now()
	}
	e := encoded{value: "null", quality: r.Quality, reason: r.Reason, ms: r.Time.UnixMilli()}
	if r.Quality == Bad {
		return e
	}
	value, err := json.Marshal(r.Value)
	text, _ := r.Value.(string)
	switch unsupported, isUnsupported := errors.AsType[*json.UnsupportedValueError](err); {
	case isUnsupported:
		e.quality, e.reason = Bad, "the value is "+unsupported.Str
	case err != nil:
		e.quality, e.reason = Bad, "the value has no form in JSON"
	case !utf8.ValidString(text):
		e.quality, e.reason = Bad, "the text is not UTF-8"
	default:
		e.value = string(value)
	}
	return e
}

func (e *encoded) append(to []byte) []byte {
	to = append(append(to, `{"value":`...), e.value...)
	to = append(append(to, `,"quality":"`...), e.quality...)
	to = strconv.AppendInt(append(to, `","timestamp_ms":`...), e.ms, 10)
	if e.reason != "" {
		reason, _ := json.Marshal(e.reason) // text always has a form
		to = append(append(to, `,"reason":`...), reason...)
	}
	return append(to, '}')
}

package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"
)

func encoded(v ua.DataValue) []byte {
	v.UpdateMask()
	message, err := v.Encode()
	if err != nil {
		panic(err)
	}
	return message
}

func fromHex(text string) []byte {
	message, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return message
}

func of(value any) []byte { return encoded(ua.DataValue{Value: ua.MustVariant(value)}) }

// describe gives a value's JSON, or else why it has none.
func describe(message []byte) string {
	r := NewReader(message)
	v := r.DataValue()
	if r.Err() != nil || len(r.Rest()) > 0 {
		return "malformed"
	}
	if v.Value == nil {
		return v.Reason
	}
	text, _ := json.Marshal(v.Value)
	return string(text)
}

type form struct {
	message []byte
	want    string
}

func forms() []form {
	return []form{
		{of(true), "true"},
		{of(int8(-128)), "-128"},
		{of(uint8(255)), "255"},
		{of(int16(-32768)), "-32768"},
		{of(uint16(65535)), "65535"},
		{of(int32(math.MinInt32)), "-2147483648"},
		{of(uint32(math.MaxUint32)), "4294967295"},
		{of(int64(math.MinInt64)), "-9223372036854775808"},
		{of([]uint64{math.MaxUint64, 1<<53 + 1}), "[18446744073709551615,9007199254740993]"},
		{of([]float32{0.1, 1e30}), "[0.1,1e+30]"},
		{of(71.5), "71.5"},
		{of("M\u00fcller\n"), `"Müller\n"`},
		{of(""), `""`},
		{of(time.Date(2027, 3, 1, 9, 12, 40, 5e8, time.UTC)), `"2027-03-01T09:12:40.5Z"`},
		{fromHex("01 0d 0000000000000000"), `"1601-01-01T00:00:00Z"`},
		{fromHex("01 0d ffffffffffffff7f"), `"9999-12-31T23:59:59Z"`},
		{of(ua.NewGUID("09087E75-8E5E-499B-954F-F2A9603DB28A")), `"09087e75-8e5e-499b-954f-f2a9603db28a"`},
		{of([]byte{0, 1}), `"AAE="`},
		{fromHex("01 83 02000000 00 01"), "[0,1]"},
		{of(ua.XMLElement("a")), `"a"`},
		{of(ua.NewStringNodeID(2, "Oven")), `"ns=2;s=Oven"`},
		{fromHex("01 12 c0 07 03000000 753b78 05000000"), `"svr=5;nsu=u%3Bx;i=7"`},
		{of(ua.StatusBadNodeIDUnknown), `"BadNodeIdUnknown"`},
		{of(&ua.QualifiedName{NamespaceIndex: 2, Name: "Oven"}), `"2:Oven"`},
		{of(ua.NewLocalizedTextWithLocale("Ofen", "de")), `"Ofen"`},
		{of([]*ua.Variant{ua.MustVariant("a"), ua.MustVariant(nil), ua.MustVariant([]bool{true})}), `["a",null,[true]]`},
		{fromHex("01 17 01 06 07000000"), "7"},
		{of([][][]int16{{{1, 2, 3}}, {{4, 5, 6}}}), "[[[1,2,3]],[[4,5,6]]]"},
		{fromHex("01 86 ffffffff"), "[]"},

		{fromHex("00"), noValue},
		{of(math.NaN()), "the value is NaN"},
		{of([]float32{1, float32(math.Inf(-1)), 2}), "the value is -Inf"},
		{of([]string{"M\xfcller", "a"}), isNotUTF8},
		{of(ua.NewExtensionObject(&ua.Range{High: 1})), IsStructure},
		{fromHex("01 19 41 01000000 20 00000080"), IsStructure},
		{fromHex("01 17 03 06 07000000 00008c80"), "BadSensorFailure"},
		{fromHex("01 c3 03000000 010203 02000000 02000000 02000000"), isMisshapen},
		{fromHex("01 c3 01000000 01 02000000 ffffffff ffffffff"), isMisshapen},

		{fromHex("01 0c ffffff7f"), "malformed"},
		{fromHex("01 98 ffffff7f"), "malformed"},
		{fromHex("01 80 01000000 00"), "malformed"},
		{fromHex("01 3f 00000000"), "malformed"},
		{fromHex("01 11 0f"), "malformed"},
		{fromHex("01" + strings.Repeat("18", 200) + "00"), "malformed"},
	}
}

func TestEachTypeHasItsForm(t *testing.T) {
	for _, c := range forms() {
		if got := describe(c.message); got != c.want {
			t.Errorf("%x gave %s, want %s", c.message, got, c.want)
		}
	}
}

func TestStatusAndTime(t *testing.T) {
	source, server := time.UnixMilli(1000), time.UnixMilli(2000)
	for want, v := range map[string]ua.DataValue{
		`{"value":1,"quality":"good","timestamp_ms":1000}`:                                          {Status: 0x480, SourceTimestamp: source, SourcePicoseconds: 5},
		`{"value":1,"quality":"good","timestamp_ms":2000,"reason":"GoodClamped"}`:                   {Status: ua.StatusGoodClamped},
		`{"value":1,"quality":"uncertain","timestamp_ms":2000,"reason":"UncertainLastUsableValue"}`: {Status: ua.StatusUncertainLastUsableValue | 0x100},
		`{"value":null,"quality":"bad","timestamp_ms":1000,"reason":"0x8FFF0000"}`:                  {Status: 0x8FFF0000, SourceTimestamp: source},
	} {
		v.Value, v.ServerTimestamp = ua.MustVariant(int32(1)), server
		got := NewReader(encoded(v)).DataValue()
		if text := string(got.Append(nil)); text != want || got.Overflowed() != (v.Status == 0x480) {
			t.Errorf("got %s, want %s", text, want)
		}
	}
}

func TestALargeValueIsBadAndTakesLittleMemory(t *testing.T) {
	const million = "40420f00"
	for name, message := range map[string][]byte{
		"text":            of(strings.Repeat("x", 1e6)),
		"bytes":           of(make([]byte, 1e6)),
		"an array":        append(fromHex("01 81"+million), make([]byte, 1e6)...),
		"empty Variants":  append(fromHex("01 98"+million), make([]byte, 1e6)...),
		"many dimensions": bytes.Join([][]byte{fromHex("01 c3 a0860100"), make([]byte, 1e5), fromHex("64000000 a0860100" + strings.Repeat("01000000", 99))}, nil),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := describe(message)
		runtime.ReadMemStats(&after)
		// The race detector adds garbage. A tree of the elements would take a hundred times their number.
		if allocated := after.TotalAlloc - before.TotalAlloc; got != isTooLarge || allocated > 40<<20 {
			t.Errorf("%s gave %.40s, and took %d bytes", name, got, allocated)
		}
	}
}

func FuzzDataValue(f *testing.F) {
	for _, c := range forms() {
		f.Add(c.message)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		r := NewReader(message)
		v := r.DataValue()
		if _, err := json.Marshal(v.Value); r.Err() == nil && (err != nil || v.Value == nil && v.Reason == "") {
			t.Errorf("%+v: %v", v, err)
		}
	})
}

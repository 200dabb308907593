package formula

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestTheLanguageKeepsItsMeaningForCleanValues(t *testing.T) {
	const payload = `{"i":2,"f":70.0,"g":-2.50,"s":"a<é","t":"2024-07-01T10:00:00Z","n":null,"v":[3.0,1.5,2],"o":{"x":1},"os":[{"k":1.0,"v":2},{"k":1,"v":3}]}`
	for _, c := range [][2]string{
		{`[0 < json.i < 5, 0 < json.i + 9 < 5, len(json) > 3]`, `[true,false,true]`},
		{`[max(json.v), min(json.v, 0), median(json.v), mean(1, 2), sum(json.v), sum(json.os, .v), sum([]), max(json.n) ?? 4]`, `[3,0,2,1.5,6.5,5,0,4]`},
		{`[abs(json.g), ceil(json.g), floor(json.g), round(json.g), log2(json.i), -json.g, json.i ** 3, 7 / 2]`, `[2.5,-2,-3,-3,1,2.5,8,3.5]`},
		{`[type(json.f), type(1 + len(topic)), type(json.i + 1), type(int(json.f)), type(float(1))]`, `["float","int","float","int","float"]`},
		{`[sort(json.v), sortBy(json.os, .v, "desc")[0].v, len(groupBy(json.os, .k)[1.0]), take(json.v, json.i)]`, `[[1.5,2,3],3,2,[3,1.5]]`},
		{`[json.v[json.i], json.v[:json.i], levels[json.i], get(json.v, 9), get(json.n, "x"), json.o[key], json.n?.[json.i]]`, `[2,[3,1.5],"temp",null,null,null,null]`},
		{`[json.i in 1..3, json.g in -5..3, int(json.i) in 1..1000000, json.n in 1..3, json.i..4]`, `[true,false,true,false,[2,3,4]]`},
		{`[json.v == [3, 1.5, 2], json.o == {x: 1}, json.o == {}, json.n == nil, json.i == nil, json.s == 7, json.s == true, json.i in ["a"]]`,
			`[true,true,false,true,false,false,false,false]`},
		{`[json.n contains "a", json.n matches "a", topic not contains "x", hasPrefix(topic, "f"), hasSuffix(topic, "f"), "x" in json.o, "a" in json.n]`,
			`[false,false,true,true,false,true,false]`},
		{`merge(json.o, {y: json.s})`, `{"x":1,"y":"a<é"}`},
		{`toJSON([json.s, {}])`, "[\n  \"a\\u003cé\",\n  {}\n]"},
		{`date(json.t).In(timezone("Europe/Berlin")).Hour() + 1`, `13`},
		{`date(timezone("Europe/Berlin"), "2024-07-01") + duration("1h") * 2`, `2024-07-01T02:00:00+02:00`},
		{`[(date(json.t) - date("2024-07-01")).Hours(), date(json.t) < now(), date(json.t).UnixNano() + 1]`, `[10,true,1719828000000000001]`},
		{`[int(json.i) * 2000000000, 86400 * 365 * 1000, 0xFFFFFFFF, -2147483648, 2147483648.0, int(3e9)]`,
			`[4000000000,31536000000,4294967295,-2147483648,2147483648,3000000000]`},
	} {
		if got, err := evaluate(t, c[0], payload); got != c[1] || err != nil {
			t.Errorf("%s gave %s (%v), want %s", c[0], got, err, c[1])
		}
	}
}

func TestACallWithTooFewArgumentsFailsWithoutAPanic(t *testing.T) {
	for _, name := range []string{"take", "repeat", "get", "hasPrefix", "split", "replace"} {
		if _, err := evaluate(t, "string("+name+"(payload))", "x"); err == nil || !strings.Contains(err.Error(), "arguments") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAMistypedTimeZoneDoesNotCompile(t *testing.T) {
	for _, source := range []string{`now().In(timezone("Europe/Berln"))`, `string(date(payload, "15:04", "Europe/Berln"))`} {
		if _, err := Compile(source); err == nil || !strings.Contains(err.Error(), `no time zone "Europe/Berln"`) {
			t.Errorf("%s: got %v", source, err)
		}
	}
}

func TestWholeNumbersAreExactAtAnyLength(t *testing.T) {
	near := rapid.Custom(func(t *rapid.T) *big.Int {
		n := new(big.Int).Lsh(big.NewInt(rapid.Int64Range(-1, 1).Draw(t, "sign")), rapid.SampledFrom([]uint{8, 31, 32, 53, 63, 64, 100}).Draw(t, "bits"))
		return n.Add(n, big.NewInt(rapid.Int64Range(-2, 2).Draw(t, "offset")))
	})
	shardtest.Check(t, func(t *rapid.T) {
		a, b := near.Draw(t, "a"), near.Draw(t, "b")
		source, order := "[A + B, A - B, A * B + 0, A % 7, A == B, A < B, A >= B, A in [B]]", a.Cmp(b)
		want := fmt.Sprintf("[%v,%v,%v,%v,%v,%v,%v,%[5]v]", new(big.Int).Add(a, b), new(big.Int).Sub(a, b), new(big.Int).Mul(a, b),
			new(big.Int).Rem(a, big.NewInt(7)), order == 0, order < 0, order >= 0)
		left := rapid.SampledFrom([]string{"json.a", "int(json.a)", "int(json.text)", "float(json.text)", "json.point", "(" + a.String() + ")"}).Draw(t, "left")
		right := rapid.SampledFrom([]string{"json.b", "(" + b.String() + ")", "(" + b.String() + ".0)"}).Draw(t, "right")
		f, err := Content(strings.NewReplacer("A", left, "B", right).Replace(source))
		if err != nil {
			t.Fatal(err)
		}
		got, err := textOf(f, &router.Message{Payload: fmt.Appendf(nil, `{"a":%v,"text":"%[1]v","point":%[1]v.0,"b":%v}`, a, b)})
		if got != want || err != nil {
			t.Fatalf("got %s (%v), want %s", got, err, want)
		}
	})
}

func anyJSON(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.String().AsAny(), rapid.Float64Range(-1e15, 1e15).AsAny(), rapid.Float64Range(1e21, 1e300).AsAny(),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyJSON(depth-1), 0, 3).AsAny(), rapid.MapOfN(rapid.String(), anyJSON(depth-1), 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

// The digests that stages have stored rest on this.
func TestCleanJSONIsReadAndWrittenAsTheStandardLibraryDoes(t *testing.T) {
	f, err := Compile("json")
	if err != nil {
		t.Fatal(err)
	}
	shardtest.Check(t, func(t *rapid.T) {
		payload, _ := json.MarshalIndent([]any{anyJSON(3).Draw(t, "value")}, "", " ")
		var want any
		if err := json.Unmarshal(payload, &want); err != nil {
			t.Fatal(err)
		}
		got, err := f.Value(&router.Message{Payload: payload})
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("read %#v (%v), want %#v", got, err, want)
		}
		var written bytes.Buffer
		library := json.NewEncoder(&written)
		library.SetEscapeHTML(false)
		if err := library.Encode(want); err != nil {
			t.Fatal(err)
		}
		if text, err := Text(got); text+"\n" != written.String() || err != nil {
			t.Fatalf("wrote %s (%v), want %s", text, err, &written)
		}
		indented, _ := json.MarshalIndent(want, "", "  ")
		if text, err := toJSON(got); text != string(indented) || err != nil {
			t.Fatalf("toJSON gave %s (%v), want %s", text, err, indented)
		}
	})
}

func TestNoPayloadMakesAReasonThatAHeaderCannotCarry(t *testing.T) {
	pieces := []string{"{", "}", "[", `"a":`, `"`, ",", "1", "nan", " ", "\x00", "\xff\xfe", "\xfc", "\ufeff", `\ud800`, `\`}
	shardtest.Check(t, func(t *rapid.T) {
		payload := []byte(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 7).Draw(t, "pieces"), ""))
		_, err := WithMember(payload, "row", payload)
		if err != nil && clip(err.Error()) != err.Error() {
			t.Fatalf("%q", err)
		}
	})
}

func TestWhatAnExpressionBuildsIsLimited(t *testing.T) {
	for _, c := range [][3]string{
		{`reduce(1..40, #acc + #acc, payload)`, "x", "budget"},
		{`reduce(1..40, toJSON([#acc, #acc]), payload)`, "x", "budget"},
		{`reduce(1..40, #acc * #acc, json)`, "9007199254740993", "too large"},
		{`toJSON(reduce(1..60, [#acc, #acc], 1))`, "", "MiB"},
		{`toJSON(groupBy(json, 1))`, strings.Repeat("[", 90) + strings.Repeat("0,", 20_000) + "0" + strings.Repeat("]", 90), "MiB"},
		{`json + 1`, strings.Repeat("9", 100_000), "too large"},
		{`json`, strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "nested over"},
	} {
		if _, err := evaluate(t, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %.200v, want %q", c[0], err, c[2])
		}
	}
}

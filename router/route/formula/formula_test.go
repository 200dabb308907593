package formula

import (
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// textOf gives a Formula's value as text. The lack of one is the error that it would be for a key.
func textOf(f *Formula, m *router.Message) (string, error) {
	value, err := f.Value(m)
	switch {
	case err != nil:
		return "", err
	case value == nil:
		return f.ExactKey(m)
	}
	return Text(value)
}

func evaluate(t *testing.T, source, payload string) (string, error) {
	t.Helper()
	f, err := Compile(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return textOf(f, &router.Message{
		Topic: "factory/oven/temp", Key: []byte("k"), Tags: []string{"rework"}, Arrived: 1_700_000_000_123_456,
		Headers: []router.Header{{Name: "shift", Value: "early"}, {Name: "shift", Value: "late"}}, Payload: []byte(payload),
	})
}

func TestValues(t *testing.T) {
	for _, c := range [][3]string{
		{`[topic, levels[1], key, headers.shift, headers["no"], "rework" in tags, payload, arrived]`, "x",
			`["factory/oven/temp","oven","k","late",null,true,"x",1700000000123]`},
		{`json.c > 80`, "\ufeff {\"c\": 80.5}\r\n", "true"},
		{`json > 80`, "81", "true"},
		{`json["a.b"] + json.é`, `{"a":{"b":1},"a.b":2,"\u00e9":3}`, "5"},
		{`json.a`, `{"a":2,"b":1,"b":3,"a":2.0}`, "2"},
		{`json.a`, ` {"a":2,"b":0,"\u0061":2}`, "2"},
		{`json.a + json.b`, `{ "b" : 4 , "a" : 2 ,"c":"x","b":4}`, "6"},
		{`[json.a, len(json), "b" in json]`, `{"a":1,"b":2}`, "[1,2,true]"},
		{`let j = json; j.b`, `{"a":1,"b":2}`, "2"},
		{`[json.m?.rpm, json.c ?? 0, json?.d]`, `{"d":"<é>"}`, `[null,0,"<é>"]`},
		{`topic endsWith "/rpm" && json.c > 1`, "not JSON", "false"},
		{`[json.n % 2, json.n % 2 == 1, json.n in [1, 7], json.list[json.i], bitand(json.n, 4)]`, `{"n":7,"i":1,"list":[5,6]}`, "[1,true,true,6,4]"},
		{`string(json.ms) + "/" + string(json.ms * 1000)`, `{"ms":1700000000123}`, "1700000000123/1700000000123000"},
		{`{ns: json.ns, deep: json.deep}`, `{"ns":1700000000123456789,"deep":[9007199254740993]}`, `{"deep":[9007199254740993],"ns":1700000000123456789}`},
		{`[max(json.v), sum(json.v, # * 2), count(json.v, # > 1), filter(json.v, # > 1)[0], all(json.v, # > 0)]`, `{"v":[1,2,3]}`, "[3,12,2,2,true]"},
		{`[json.a % 2, -7 % 2, json.ms % 1000]`, `{"a":7.5,"ms":1700000000123}`, "[1.5,-1,123]"},
		// A status word has 32 bits and no sign, which an int cannot hold on every board.
		{`[bitand(json.w, 4) == 4, bitand(json.w, 2), bitshr(json.w, 31), bitor(json.w, 1), bitxor(json.w, 4), bitnand(json.w, 4), bitshl(1, 32), bitushr(8, 2), bitnot(0)]`,
			`{"w":2147483652}`, "[true,0,1,2147483653,2147483648,2147483648,4294967296,2,-1]"},
		{`[int(json.a), int("7"), split("a,b", ","), split("a,b,c", ",", 2)]`, `{"a":-2.5}`, `[-2,7,["a","b"],["a","b,c"]]`},
		{`fromJSON(json.inner).ns`, `{"inner":"{\"ns\":1700000000123456789}"}`, "1700000000123456789"},
		{`map(json.v, .x)`, `{"v":[{"x":1},{"x":2}]}`, "[1,2]"},
		{`payload matches "^E[0-9]+$"`, "E17", "true"},
	} {
		if got, err := evaluate(t, c[0], c[1]); got != c[2] || err != nil {
			t.Errorf("%s gave %s (%v), want %s", c[0], got, err, c[2])
		}
	}
}

func TestFailuresAndCostsAreExplained(t *testing.T) {
	list := `{"v":[` + strings.Repeat("1,", 2000) + `1],"s":"` + strings.Repeat("x", 10_000) + `"}`
	for _, c := range [][3]string{
		{`json.c > 80`, `{"c":81`, "not JSON"},
		{`json.c > 80`, "", "not JSON"},
		{`json.c > 80`, strings.Repeat("[", 1<<20), "not JSON"},
		{`json.c > 80`, `{"f":1}`, "no value for c"},
		{`json.c > 80`, `{"c":"81"}`, "string > int"},
		{`json.c`, `{}`, "json.c has no value"},
		{`json.c % 0`, `{"c":1}`, "invalid operation"},
		{`float(payload)`, strings.Repeat("\x00\n", 5000), "invalid operation"},
		{`len(json)`, "[" + strings.Repeat("0,", 200_000) + "0]", "256 KiB"},
		{`len(fromJSON(payload))`, "[" + strings.Repeat("{},", 200_000) + "0]", "256 KiB"},
		{`map(json.v, len(fromJSON(payload)))`, list, "256 KiB"},
		{`fromJSON(payload)`, "{", "not JSON"},
		{`int(json.n)`, `{"n":1e19}`, "too large"},
		{`bitand(json.n, 1)`, `{"n":1e19}`, "too large"},
		{`bitshl(1, json.n)`, `{"n":-1}`, "negative"},
		{`all(json.v, all(json.v, all(json.v, # > 0)))`, list, "its loops take over"},
		{`len(1..json.n)`, `{"n":1e9}`, ""},
		{`repeat(json.s, 1000)`, list, "budget"},
		{`map(json.v, json.s)`, list, "MiB"},
	} {
		_, err := evaluate(t, c[0], c[1])
		if err == nil || !strings.Contains(err.Error(), c[2]) || len(err.Error()) > 2*maxReasonBytes || strings.ContainsAny(err.Error(), "\x00\n") {
			t.Errorf("%s: got %.500v, want %q", c[0], err, c[2])
		}
	}
}

func TestSplittingStopsAtTheLimit(t *testing.T) {
	payload := strings.Repeat(",", 16*maxBuilt)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := evaluate(t, `len(split(payload, ","))`, payload)
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; err == nil || took > 5*uint64(len(payload)) {
		t.Errorf("it took %d bytes (%v)", took, err)
	}
}

func TestBadExpressionsDoNotCompile(t *testing.T) {
	for source, want := range map[string]string{
		`celsius > 80`:                    "unknown name celsius",
		`json.c >`:                        "at character",
		`topic > 80`:                      "mismatched types",
		`topic`:                           "true or false",
		`$env.json == 1`:                  "not available",
		`payload matches json.pattern`:    "write it in quotes",
		`payload matches "("`:             "regexp",
		`len(uniq(json.v)) > 1`:           "uniq",
		strings.Repeat("1+", 600) + "1>0": "nodes",
	} {
		if _, err := Condition(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", source, err, want)
		}
	}
}

func TestADeviceCannotSteerATemplate(t *testing.T) {
	template, err := ParseTemplate("{json.line}/hot/{topic}")
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]string{`"l1"`: "l1/hot/a/b", `7`: "7/hot/a/b", `"x/y"`: "", `"#"`: "", `"+"`: "", `""`: "", `"$queue"`: "", `null`: ""} {
		got, err := template.Topic(&router.Message{Topic: "a/b", Payload: []byte(`{"line":` + line + `}`)})
		if got != want || (err == nil) != (want != "") {
			t.Errorf("%s gave %q (%v)", line, got, err)
		}
	}
}

// The refusal of cycles rests on this.
func TestMayMatchMissesNoTopic(t *testing.T) {
	shardtest.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "$", "/", "{topic}", "{key}"}), 1, 5).Draw(t, "template"), "")
		name := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "$b"}), 1, 3).Draw(t, "topic"), "/")
		filterOf := func(name string) string {
			levels := strings.Split(name, "/")
			for i := range levels {
				if (i > 0 || name[0] != '$') && rapid.Bool().Draw(t, "wild") {
					levels[i] = "+"
				}
			}
			if keep := rapid.IntRange(0, len(levels)+1).Draw(t, "keep"); keep <= len(levels) && (keep > 0 || name[0] != '$') {
				levels = append(levels[:keep], "#")
			}
			return strings.Join(levels, "/")
		}
		template, err := ParseTemplate(text)
		if err != nil {
			t.Fatal(err)
		}
		made, err := template.Topic(&router.Message{Topic: name, Key: []byte("k")})
		from, filter := filterOf(name), filterOf(made)
		if err != nil || !topic.Match(filter, made) {
			t.Fatal(err, filter, made)
		}
		if !template.MayMatch(from, filter) || !template.MayMatch("#", filter) && !template.MayMatch(AnyTopic, filter) {
			t.Fatalf("%s makes %s of %s, but from %s is said to miss %s", text, made, name, from, filter)
		}
	})
}

func TestJSONIsWhatTheStandardLibraryTakes(t *testing.T) {
	pieces := []string{"{", "}", "[", "]", ",", ":", `"a"`, `"`, `\`, `\u00`, "1", "0", "-", ".", "e", "true", "nul", " ", "\n", "\x01"}
	shardtest.Check(t, func(t *rapid.T) {
		text := []byte(`{"a":` + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5).Draw(t, "pieces"), "") + "}")
		if _, ok := document(string(text)); ok != json.Valid(text) {
			t.Fatalf("%q: %v", text, ok)
		}
	})
}

func TestWithMemberKeepsTheRestAsWritten(t *testing.T) {
	got, err := WithMember([]byte(`{"z":1.50, "row":0, "a":{"b": 2}}`), "row", []byte(`say "hi"`))
	if want := `{"z":1.50,"a":{"b": 2},"row":"say \"hi\""}`; string(got) != want || err != nil {
		t.Errorf("got %s (%v)", got, err)
	}
	if _, err := WithMember([]byte("[1]"), "row", nil); err == nil {
		t.Error("a list took a member")
	}
}

func BenchmarkCondition(b *testing.B) {
	f, err := Condition("json.celsius > 80")
	m := &router.Message{Payload: []byte(`{"device":7,"celsius":71.5,"pad":"` + strings.Repeat("x", 164) + `"}`)}
	for b.ReportAllocs(); b.Loop() && err == nil; {
		_, err = f.Holds(m)
	}
	if err != nil {
		b.Fatal(err)
	}
}

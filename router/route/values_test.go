package route

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

const deadLetter = "dead letter: "

// outcomes tells what became of each payload. They go to in/a and in/b in turn.
func outcomes(t *testing.T, o Options, dryRun DryRun, payloads ...string) []string {
	t.Helper()
	o.To, o.MaxBytes, o.MaxStateBytes = cmp.Or(o.To, "out"), 1<<20, 1<<20
	var samples []*router.Message
	for i, payload := range payloads {
		samples = append(samples, &router.Message{Topic: []string{"in/a", "in/b"}[i%2], Payload: []byte(payload)})
	}
	steps, err := dryRun.Run(t.Context(), o, topic.Limits{}, samples)
	if err != nil {
		t.Fatal(err)
	}
	told := make([]string, len(payloads))
	for _, s := range steps {
		switch {
		case s.Sample == 0:
		case s.Outcome == "dead letter":
			told[s.Sample-1] = deadLetter + s.Reason
		case s.Message == nil:
			told[s.Sample-1] = s.Outcome
		default:
			told[s.Sample-1] = describe(s.Message, payloads[s.Sample-1])
		}
	}
	return told
}

// describe gives what a route has changed, or "sent".
func describe(m *router.Message, original string) string {
	var changes []string
	if m.Topic != "out" {
		changes = append(changes, "to "+m.Topic)
	}
	if m.Key != nil {
		changes = append(changes, "key "+string(m.Key))
	}
	changes = append(changes, m.Tags...)
	for _, h := range m.Headers {
		changes = append(changes, h.Name+":"+h.Value)
	}
	if string(m.Payload) != original {
		changes = append(changes, string(m.Payload))
	}
	return cmp.Or(strings.Join(changes, " "), "sent")
}

// agrees takes any part of a dead letter's reason.
func agrees(got, want string) bool {
	cause, dead := strings.CutPrefix(want, deadLetter)
	return got == want || dead && strings.HasPrefix(got, deadLetter) && strings.Contains(got, cause)
}

func where(source string) Options   { return stages(Stage{Where: source}) }
func mapping(source string) Options { return stages(Stage{Map: &Map{Payload: source}}) }
func routing(to string) Options     { return Options{To: to} }

func deduplicating(by string) Options {
	return stages(Stage{Deduplicate: &Deduplicate{By: by, Window: time.Hour}})
}

func deadbanding(by, value string, change float64) Options {
	return stages(Stage{Deadband: &Deadband{By: by, Value: value, Change: change}})
}

// joining reduces a whole set to an expression of it.
func joining(by, result string) Options {
	return stages(Stage{Join: &Join{Topics: []string{"in/a", "in/b"}, Names: []string{"a", "b"}, By: by, Window: time.Hour}}, Stage{Map: &Map{Payload: result}})
}

func inUTF16(text, mark string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if mark == "\xfe\xff" {
			b = append(b, byte(unit>>8), byte(unit))
		} else {
			b = append(b, byte(unit), byte(unit>>8))
		}
	}
	return mark + string(b)
}

// paddings are the ways in which firmware sends the same payload.
func paddings(clean string) []string {
	return []string{
		clean, clean + "\x00", clean + "\x00\x00\x00", clean + "\n", clean + "\r\n", clean + "\r\n\x00", "  " + clean, "\t" + clean + " ", "\ufeff" + clean,
		inUTF16(clean, "\xff\xfe"), inUTF16(clean+"\r\n\x00", "\xff\xfe"), inUTF16(clean, "\xfe\xff") + "\x00",
	}
}

// A use is a route that reads a value, with what it does to a payload that follows a clean one.
type use struct {
	name    string
	options Options
	want    string
}

// calculationsWith are the operators and functions, on an expression that gives 91.
func calculationsWith(v string) (uses []use) {
	for _, source := range []string{
		"V == 91", "91.0 == V", "!(V != 91)", "V < 92", "V <= 91", "V > 90.5", "V >= 91", "90 < V < 92", "V in [7, 91]", "!(V not in [91])", "V in 90..99",
		"[V] == [91]", "any([V], # == 91)", "V + 1 == 92", "V - 1 == 90", "V * 2 == 182", "V / 2 == 45.5", "V % 10 == 1", "V ** 2 == 8281", "-V == -91",
		"(V ?? 0) > 80", "abs(V) == 91", "round(V) == 91", "floor(V) == 91", "ceil(V) == 91", "max(V, 1) == 91", "min([V, 99]) == 91", "sum([V]) == 91",
		"mean([V]) == 91", "median([V]) == 91", "sort([V, 1])[1] == 91", "bitand(V, 1) == 1",
	} {
		uses = append(uses, use{source, where(strings.ReplaceAll(source, "V", v)), "sent"})
	}
	return append(uses, use{"V < 80", where(v + " < 80"), "dropped"}, use{"map", mapping("{f: " + v + " * 2}"), `{"f":182}`})
}

// stagesWith are the conversions and the stages, on an expression that gives 91.
func stagesWith(v string) []use {
	return []use{
		{"int", where("int(" + v + ") == 91"), "sent"},
		{"float", where("float(" + v + ") > 80"), "sent"},
		{"string", where("string(" + v + `) == "91"`), "sent"},
		{"map.key", stages(Stage{Map: &Map{Key: v}}), "key 91"},
		{"template", routing("out/{" + v + "}"), "to out/91"},
		{"deduplicate", deduplicating(v), "dropped"},
		{"deduplicate by a list", deduplicating("[levels[0], " + v + "]"), "dropped"},
		{"deadband", deadbanding("1", v, 0.5), "dropped"},
		{"deadband by", deadbanding(v, "1", 0), "dropped"},
		{"join", joining(v, `"whole"`), "key 91 whole"},
		{"enrich", stages(Stage{Map: &Map{Payload: "{id: " + v + "}"}}, Stage{Enrich: &Enrich{Table: "t", By: "json.id", Into: "row"}}, Stage{Map: &Map{Payload: "json.row"}}), "row"},
		{"rpc", stages(Stage{RPC: &RPC{Topic: "ask/{" + v + "}", Concurrency: 1}}), "answer"},
	}
}

// textUsesOf are the operators and stages, on an expression that gives RUN.
func textUsesOf(v string) (uses []use) {
	for _, source := range []string{
		`V == "RUN"`, `!(V != "RUN")`, `V in ["RUN", "IDLE"]`, `V in ["RUN", 0]`, `!(V not in split("RUN,IDLE", ","))`, `V >= "RUN" && V <= "RUN"`, `V in {RUN: 1}`,
		`{RUN: true}[V]`, `get({RUN: true}, V)`, `V contains "RUN"`, `V startsWith "R"`, `V endsWith "N"`, `V matches "^R.N$"`, `hasSuffix(V, "N")`,
		`lower(V) == "run"`, `len(trim(V)) == 3`,
	} {
		uses = append(uses, use{source, where(strings.ReplaceAll(source, "V", v)), "sent"})
	}
	return append(uses,
		use{"unequal", where(v + ` == "RUNS"`), "dropped"},
		use{"map.key", stages(Stage{Map: &Map{Key: v}}), "key RUN"},
		use{"template", routing("out/{" + v + "}"), "to out/RUN"},
		use{"join", joining(v, `"whole"`), "key RUN whole"})
}

// check wants each use's own result, or else the given one.
func check(t *testing.T, uses []use, clean, payload, instead string) {
	t.Helper()
	for _, u := range uses {
		got := outcomes(t, u.options, DryRun{Row: []byte("row"), Answer: []byte("answer")}, clean, payload)[1]
		if want := cmp.Or(instead, u.want); !agrees(got, want) {
			t.Errorf("%s, on %q: got %q, want %q", u.name, payload, got, want)
		}
	}
}

func everyUseOf(v string) []use { return append(calculationsWith(v), stagesWith(v)...) }

func TestPaddingChangesNoResult(t *testing.T) {
	t.Parallel()
	for v, clean := range map[string]string{
		"json.v": `{"v":91}`, "json.o.v": `{"o":{"v":91}}`, "json": "91.0", "float(payload)": "91.0", "int(payload)": "91", "fromJSON(payload).v": `{"v":91}`,
	} {
		for _, payload := range paddings(clean) {
			check(t, everyUseOf(v), clean, payload, "")
		}
	}
	for _, payload := range paddings("RUN") {
		check(t, textUsesOf("payload"), "RUN", payload, "")
	}
	for _, padded := range []string{"RUN   ", `RUN\u0000\u0000`, `RUN\r\n`, " RUN"} {
		check(t, textUsesOf("json.v"), `{"v":"RUN"}`, `{"v":"`+padded+`"}`, "")
		check(t, []use{
			{"deduplicate", deduplicating("json.v"), "dropped"},
			{"deduplicate by a list", deduplicating("[levels[0], json.v]"), "dropped"},
			{"deadband by", deadbanding("json.v", "1", 0), "dropped"},
		}, `{"v":"RUN"}`, `{"v":"`+padded+`"}`, "")
	}
}

func TestTheSpellingOfANumberChangesNoResult(t *testing.T) {
	for _, spelling := range []string{"91.0", "91.000000", "9.1e1", "9.100000E+01", "910e-1", "91.00000000000000000000"} {
		check(t, everyUseOf("json.v"), `{"v":91}`, `{"v":`+spelling+`}`, "")
		check(t, everyUseOf("json.v[0]"), `{"v":[91]}`, `{"v":[`+spelling+`]}`, "")
		check(t, everyUseOf("float(payload)"), "91", spelling, "")
	}
	for _, spelling := range []string{"+91", "091", "91.", "00000000000000000091"} {
		check(t, everyUseOf("float(payload)"), "91", spelling, "")
	}
}

func TestOddMembersThatAreNotReadChangeNoResult(t *testing.T) {
	for _, other := range []string{"\"u\":\"\xb0C\"", `"u":"\ud800"`, `"u":1,"u":2`, `"u":1e999`, `"u":null`, `"v":91.0`} {
		check(t, everyUseOf("json.v"), `{"v":91}`, `{"v":91,`+other+`}`, "")
	}
}

func TestWhatCannotBeReadIsADeadLetterThatNamesTheCause(t *testing.T) {
	for payload, cause := range map[string]string{
		`{"v":NaN}`:                  `"NaN", which JSON has no number for`,
		`{"v": nan, "w": 1}`:         `"nan", which JSON has no number for`,
		`{"v":-nan(ind)}`:            "JSON has no number for",
		`{"v":inf}`:                  "JSON has no number for",
		`{"v":-Infinity}`:            "JSON has no number for",
		`{"v":1.#INF00}`:             "JSON has no number for",
		`{"v":91,5}`:                 "decimal comma",
		`{"v":091}`:                  "at byte 7",
		`{"v":91`:                    "at byte 7",
		"{\"v\":91}\x00{\"v\":2}":    "NUL inside",
		inUTF16(`{"v":91}`, ""):      "UTF-16",
		"\xff\xfe{\x00\x00\xd8}\x00": "damaged UTF-16",
		`{"v":91,"v":20}`:            `"v" twice`,
		`{"v":null,"v":91}`:          `"v" twice`,
		`{"v":{"a":1,"a":2}}`:        `"a" twice`,
		`{"v":"\ud800"}`:             "half of a surrogate pair",
		`{"v":["\udcfc\u0041"]}`:     "half of a surrogate pair",
	} {
		check(t, everyUseOf("json.v"), `{"v":91}`, payload, deadLetter+cause)
	}
	for payload, cause := range map[string]string{
		"nan": "not a finite number", "-nan\x00": "not a finite number", "NaN\n": "not a finite number", "inf": "not a finite number",
		"-Infinity": "not a finite number", "ovf": "not a finite number", "1e999": "too large", "91,5": "has a comma", "91 C": `"91 C" is not a number`,
		"": "is not a number", inUTF16("91", ""): "UTF-16",
	} {
		check(t, everyUseOf("float(payload)"), "91", payload, deadLetter+cause)
		check(t, everyUseOf("int(payload)"), "91", payload, deadLetter+cause)
	}
	check(t, calculationsWith("json.v"), `{"v":91}`, `{"v":1e999}`, deadLetter+"too large")
}

func TestANumberSentAsTextIsADeadLetterUntilItIsConverted(t *testing.T) {
	for _, text := range []string{"91", "91.0", " 91", `91\u0000`} {
		payload := `{"v":"` + text + `"}`
		for _, u := range calculationsWith("json.v") {
			got := outcomes(t, u.options, DryRun{}, payload)[0]
			if !agrees(got, deadLetter+"string") && !agrees(got, deadLetter+"text") {
				t.Errorf("%s, on %s: got %q", u.name, payload, got)
			}
		}
		check(t, everyUseOf("float(json.v)"), `{"v":91}`, payload, "")
	}
}

func TestValuesThatAreEasilyMisread(t *testing.T) {
	const (
		long, longer    = `{"v":9007199254740992}`, `{"v":9007199254740993}`
		muller, moller  = "{\"v\":\"M\xfcller\"}", "{\"v\":\"M\xf6ller\"}"
		mixed, notUTF8  = deadLetter + "invalid operation: ", deadLetter + "not UTF-8"
		missing         = deadLetter + "has no value"
		spelled, summed = `{"a":70.0,"b":1E3,"c":-0,"d":[2.10],"e":{"f":-0.0}}`, `{"a":70.0,"b":0.50}`
	)
	for _, c := range []struct {
		options Options
		// story is each payload and what becomes of it.
		story []string
	}{
		// Long numbers.
		{where("json.v == 9007199254740993"), []string{longer, "sent", long, "dropped", `{"v":9007199254740993.0}`, "sent", `{"v":"9007199254740993"}`, mixed}},
		{where("json.v != 9007199254740993"), []string{longer, "dropped", long, "sent"}},
		{where("json.v in [1, 18446744073709551615]"), []string{`{"v":18446744073709551615}`, "sent", `{"v":18446744073709551614}`, "dropped"}},
		{where("json.v in 9007199254740993..9007199254740999"), []string{longer, "sent", long, "dropped"}},
		{where("json.v > 1.7e18"), []string{`{"v":1700000000000000001}`, "sent", `{"v":1700000000000000000}`, "dropped"}},
		{where("int(json.v) * 1000 > 4000000000"), []string{`{"v":4000001}`, "sent", `{"v":4000000}`, "dropped"}},
		{where("bitand(json.v, 0x8000000000000001) == 0x8000000000000001"), []string{`{"v":18446744073709551615}`, "sent", `{"v":18446744073709551614}`, "dropped"}},
		{where("json.v == 0.1"), []string{`{"v":0.10000000000000001}`, "sent", `{"v":0.10000000000000000555}`, "sent"}},
		{mapping("[abs(-json.v), round(json.v), max(json.v, 1), sum([json.v, 1]), string(json.v), bitshr(json.v, 1)]"),
			[]string{longer, `[9007199254740993,9007199254740993,9007199254740993,9007199254740994,"9007199254740993",4503599627370496]`}},
		{mapping("json.v / 1e9"), []string{`{"v":1700000000500000000}`, "1700000000.5"}},
		{mapping("sort([json.v])"), []string{longer, deadLetter + "too many digits"}},
		{mapping("[5, 6][json.v]"), []string{`{"v":4294967297}`, deadLetter + "out of range"}},
		{deduplicating("[json.v]"), []string{long, "sent", longer, "sent", longer, "dropped"}},
		{deduplicating("json"), []string{"1700000000.123456789", "sent", "1700000000.123456788", "sent", "1700000000.1234567880", "dropped"}},
		{deadbanding("1", "json.v", 0), []string{long, "sent", longer, "sent", longer, "dropped"}},
		{deadbanding("1", "json", 0.1), []string{"1234567.1", "sent", "1234567.2", "sent", "1234567.3", "sent", "1234567.39", "dropped"}},
		{joining("json.v", "json.b.v"), []string{longer, "held", long, "held", long, "key 9007199254740992 9007199254740992"}},

		// Numbers and truth values as text.
		{where("json.v == 7"), []string{`{"v":"7"}`, mixed + "string == int", `{"v":"8"}`, mixed, `{"v":"7,0"}`, mixed, `{"v":"0x07"}`, mixed, `{"v":"n/a"}`, "dropped"}},
		{where(`json.v != "7"`), []string{`{"v":7}`, mixed + "float64 != string", `{"v":"8"}`, "sent"}},
		{where(`json.v in ["7", "8"]`), []string{`{"v":7}`, mixed}},
		{where(`json.v in [7, "7"]`), []string{`{"v":7}`, "sent", `{"v":"7"}`, "sent", `{"v":8}`, "dropped", `{"v":"8"}`, "dropped", `{"v":"07"}`, mixed}},
		{where(`json.v in [7, "auto"]`), []string{`{"v":"7"}`, mixed, `{"v":"off"}`, "dropped", `{"v":8}`, "dropped"}},
		{where(`json.v != "NaN" && json.v > 80`), []string{`{"v":91}`, "sent", `{"v":"NaN"}`, "dropped"}},
		{where(`json.v in levels`), []string{`{"v":7}`, "dropped", `{"v":"in"}`, "sent"}},
		{where(`{"7": true}[json.v]`), []string{`{"v":7}`, deadLetter + "string()"}},
		{where(`json.v > "80"`), []string{`{"v":"100"}`, deadLetter + "one order as text and another as numbers", `{"v":"91"}`, "sent"}},
		{where(`json.v startsWith "4"`), []string{`{"v":404}`, mixed + "float64 startsWith string"}},
		{where(`json.v matches "^4"`), []string{`{"v":404}`, mixed + "float64 matches string"}},
		{where(`any(json.v, # == 55)`), []string{`{"v":"7"}`, deadLetter + "any needs a list"}},
		{where("json.v == true"), []string{`{"v":1}`, mixed + "float64 == bool", `{"v":0}`, mixed, `{"v":"True"}`, mixed + "string == bool", `{"v":"ON"}`, mixed, `{"v":"E17"}`, "dropped"}},
		{where("json.v == true"), []string{`{"v":255}`, mixed + "float64 == bool", `{"v":-1}`, mixed, `{"v":0.5}`, mixed, `{"v":"255"}`, mixed}},
		{where("json.v == 255"), []string{`{"v":true}`, mixed + "bool == int"}},
		{where("json.v == 1"), []string{`{"v":true}`, mixed + "bool == int"}},
		{where(`json.v == "true"`), []string{`{"v":true}`, mixed + "bool == string"}},
		{where(`json.v in [true, 1, "true"]`), []string{`{"v":1}`, "sent", `{"v":"true"}`, "sent", `{"v":0}`, "dropped", `{"v":false}`, "dropped", `{"v":"false"}`, "dropped"}},
		{where("json.v"), []string{`{"v":1}`, deadLetter + "neither true nor false"}},
		{where("!json.v"), []string{`{"v":"false"}`, deadLetter + "text was given where true or false is needed"}},

		// Other encodings, and bytes.
		{deduplicating("json.v"), []string{muller, "sent", moller, "sent", muller, "dropped"}},
		{deduplicating("[levels[0], json.v]"), []string{muller, "sent", moller, "sent", muller, "dropped"}},
		{deduplicating("json"), []string{muller, "sent", moller, "sent", muller, "dropped"}},
		{deduplicating("toJSON(json.v)"), []string{muller, "sent", moller, "sent", muller, "dropped"}},
		{deduplicating("lower(json.v)"), []string{muller, notUTF8}},
		{deduplicating("[payload]"), []string{"\x01\x80", "sent", "\x01\x81", "sent", "A\x00", "sent", "A ", "sent", "\x01\x80", "dropped"}},
		{deadbanding("[json.v]", "1", 0), []string{muller, "sent", moller, "sent", muller, "dropped"}},
		{deadbanding("1", "json", 0), []string{muller, "sent", moller, "sent", moller, "dropped"}},
		{mapping(`{id: json.v + "\"\n"}`), []string{muller, "{\"id\":\"M\xfcller\\\"\\n\"}"}},
		{mapping("[json]"), []string{muller, "[" + muller + "]", `"\ud83d\ude00\\ud800"`, `["😀\\ud800"]`}},
		{mapping("payload"), []string{"\x01\x00\x00", "sent", "RUN\r\n", "sent"}},
		{stages(Stage{Map: &Map{Headers: "{id: json.v}"}}), []string{muller, notUTF8, `{"v":"A\u0000"}`, "id:A"}},
		{routing("out/{json.v}"), []string{muller, deadLetter + "UTF-8"}},
		{joining("json.v", "1"), []string{muller, notUTF8}},
		{joining("1", "json.a.v + json.b"), []string{muller, "held", "OK\x00", "key 1 M\xfcllerOK", "\xfc", deadLetter + "neither JSON nor UTF-8 text"}},
		{stages(Stage{Enrich: &Enrich{Table: "t", By: "json.v", Into: "row", Missing: Drop}}), []string{muller, notUTF8, `{"v":"Meier"}`, "dropped"}},
		{where(`json.v == "Müller"`), []string{muller, notUTF8, `{"v":"M\u00fcller"}`, "sent"}},
		{where(`json.v not in ["Müller"]`), []string{muller, notUTF8}},
		{where(`json.v in {"Müller": 1}`), []string{muller, notUTF8}},
		{where(`json.v contains "ü"`), []string{muller, notUTF8}},
		{where(`json.v matches "ü"`), []string{muller, notUTF8}},
		{where(`json.v == "Meier"`), []string{muller, "dropped"}},
		{where(`payload == "RUN"`), []string{inUTF16("RUN", ""), deadLetter + "UTF-16", "RUN\x00LE", deadLetter + "NUL inside", "\x01\x00\x02", "dropped"}},
		{where(`payload != ""`), []string{"\x00", "sent", " ", "sent", "", "dropped"}},
		{where(`payload == "\x01"`), []string{"\x01", "sent", "\x01\x00", deadLetter + "NUL inside", "\x01 ", "dropped"}},

		// Spelling.
		{mapping("{all: json}"), []string{spelled, `{"all":` + spelled + "}"}},
		{mapping("[json.a, json.b, json.c, json.d, json.e.f, json.x ?? json.a, first(json.d), filter(json.d, # > 2)]"), []string{spelled, "[70.0,1E3,-0,[2.10],-0.0,70.0,2.10,[2.10]]"}},
		{mapping("merge(json, {c: json.a + json.b})"), []string{summed, `{"a":70.0,"b":0.50,"c":70.5}`}},
		{mapping("json.a"), []string{summed, "70.0"}},
		{mapping("[toJSON(json.a), fromJSON(payload).a, string(json.a), json.a > 1 ? json.b : 0]"), []string{summed, `["70.0",70.0,"70",0.50]`}},
		{stages(Stage{Map: &Map{Key: "json.a", Tags: "json.d", Headers: "{fw: json.d[0]}"}}), []string{spelled, "key 70 2.10 fw:2.10"}},
		{where("json.v == 0"), []string{`{"v":-0}`, "sent", `{"v":-0.0}`, "sent"}},
		{deadbanding("1", "json", 0), []string{"0.0", "sent", "-0.0", "dropped"}},

		// What has no value.
		{where("json.v > 80"), []string{`{}`, missing, `{"v":null}`, missing}},
		{where("json.v == 7"), []string{`{}`, "dropped", `{"v":null}`, "dropped"}},
		{where("json.a / json.b > 1"), []string{`{"a":0,"b":0}`, deadLetter + "NaN", `{"a":1,"b":0}`, "sent"}},
		{mapping("{r: json.a / json.b}"), []string{`{"a":1,"b":0}`, deadLetter + "division by 0"}},
		{deadbanding("1", "json.a / json.b", 1), []string{`{"a":0,"b":0}`, deadLetter + "NaN"}},
		{deduplicating("[levels[0], json.v]"), []string{`{"w":1}`, deadLetter + "item 2 of [levels[0], json.v] has no value"}},
		{deduplicating(`[levels[0], json.v ?? ""]`), []string{`{}`, "sent", `{}`, "dropped"}},
		{deduplicating("topic + string(json.v)"), []string{`{}`, deadLetter + "no value for v"}},
		{where(`string(json.v) == "7"`), []string{`{}`, "dropped", `{"v":7}`, "sent", `{"v":"7"}`, "sent"}},
		{deduplicating("{line: json.line, v: json.v}"), []string{`{"line":1}`, deadLetter + "no value for v", `{"line":1,"v":2}`, "sent", `{"line":1,"v":2}`, "dropped"}},
		{deadbanding("{v: json.v}", "1", 0), []string{`{}`, missing}},
		{joining("{v: json.v}", "1"), []string{`{}`, missing}},
		{stages(Stage{Enrich: &Enrich{Table: "t", By: "{v: json.v}", Into: "row", Missing: Drop}}), []string{`{}`, missing}},
		{deduplicating("toJSON(json.v)"), []string{`{}`, missing}},
		{deduplicating("toJSON({v: json.v})"), []string{`{}`, missing}},
		{deduplicating("string([json.v])"), []string{`{}`, missing}},
		{deduplicating("[1, {a: [json.v]}]"), []string{`{}`, missing}},
		{deduplicating("let id = [json.v]; json.w > 0 ? id : 0"), []string{`{"w":1}`, missing, `{"w":0}`, "sent"}},
		{deduplicating("map(json.parts, .id)"), []string{`{"parts":[{}]}`, deadLetter + "nil", `{"parts":[{"id":1}]}`, "sent"}},
		{deduplicating(`{v: json.v ?? ""}`), []string{`{}`, "sent", `{}`, "dropped"}},
		{deduplicating("filter([json.v, json.w], # != nil)"), []string{`{"w":1}`, "sent", `{"w":1}`, "dropped"}},
		{deduplicating("{all: json}"), []string{`{"v":null}`, "sent", `{"v":null}`, "dropped"}},
		{mapping("[{v: json.v}, toJSON(json.v)]"), []string{`{}`, `[{"v":null},"null"]`}},
		{deduplicating("key"), []string{"1", deadLetter + "has no key"}},
		{deadbanding("[levels[0], json.v]", "1", 0), []string{`{}`, missing}},
		{joining("[levels[0], json.v]", "1"), []string{`{}`, missing}},

		// Times.
		{where(`date(payload).Hour() == 10`), []string{"2024-07-01 10:00:00\r\n", "sent", "Mon, 01 Jul 2024 10:00:00 XEST", deadLetter + `"XEST" is ambiguous`}},
		{where(`date(payload) == date("2026-07-01T08:00:00Z")`), []string{
			"2026-07-01T10:00:00+0200", "sent", "2026-07-01T04:30:00.000-0330\n", "sent", "2026-07-01 10:00:00 +0200", "sent", "2026-07-01 10:00:00+02", "sent",
			"2026-07-01T08:00:00+0000", "sent", "2026-07-01T10:00:00+0100", "dropped", "2026-07-01T10:00:00+020", deadLetter + "invalid date",
		}},
		{where(`date(payload, "2006-01-02T15:04:05-0700").Hour() == 10`), []string{"2026-07-01T10:00:00+0200", "sent"}},
	} {
		var payloads, want []string
		for i := 0; i < len(c.story); i += 2 {
			payloads, want = append(payloads, c.story[i]), append(want, c.story[i+1])
		}
		for i, got := range outcomes(t, c.options, DryRun{}, payloads...) {
			if !agrees(got, want[i]) {
				t.Errorf("%s, on %q: got %q, want %q", sourceOf(c.options), payloads[i], got, want[i])
			}
		}
	}
}

func sourceOf(o Options) string {
	if len(o.Stages) == 0 {
		return o.To
	}
	s := o.Stages[0]
	return strings.ReplaceAll(fmt.Sprint(s.Where, s.Map, s.Deduplicate, s.Deadband, s.Join, s.Enrich), "<nil>", "")
}

func TestRowsAndAnswersAreTakenWithoutTheirPadding(t *testing.T) {
	o := stages(Stage{Enrich: &Enrich{Table: "t", By: "1", Into: "row"}}, Stage{RPC: &RPC{Topic: "ask", Into: "answer", Concurrency: 1}})
	rows, answers := paddings(`{"id":7.0}`), paddings("OK")
	for i, payload := range paddings(`{"v":91.0}`) {
		got := outcomes(t, o, DryRun{Row: []byte(rows[i]), Answer: []byte(answers[i])}, payload)[0]
		if want := `{"v":91.0,"row":{"id":7.0},"answer":"OK"}`; got != want {
			t.Errorf("%q: got %q", payload, got)
		}
	}
}

func TestEnrichFindsARowByAPaddedKey(t *testing.T) {
	bubble(t, stages(Stage{Enrich: &Enrich{Table: "rows", By: "json.id", Into: "row", Missing: Drop}}), func(r *rig) {
		r.send("rows/a", "1")
		r.send("rows/b", "2")
		r.send("rows/b ", "3")
		r.send("in/a", `{"id":"rows/a  "}`, `{"id":"rows/b "}`)
		r.sent(`{"id":"rows/a  ","row":1}`, `{"id":"rows/b ","row":3}`)
	})
}

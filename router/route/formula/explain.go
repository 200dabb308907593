package formula

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr/file"
)

// habits has what people bring from SQL, Structured Text and word processors, at the token that is refused.
var habits = [][2]string{
	{`Operator("=")`, "compare with ==, and write >= and <= without a space"},
	{`Identifier("AND")`, "write and in lower case"},
	{`Identifier("OR")`, "write or in lower case"},
	{`Operator(",")`, "write a fraction with a point, as in 80.5, and a list in [brackets]"},
	{"unrecognized character", "type it again with plain quotes and signs"},
}

// explainSource adds a remedy to what the compiler says.
func explainSource(source string, at *file.Error) error {
	cause, remedy := clip(at.Message), "correct the expression"
	if name, unknown := strings.CutPrefix(cause, "unknown name "); unknown && strings.Contains(source, name+"(") {
		return fmt.Errorf("there is no function %s; see expr-lang.org for their names, which start in lower case", name)
	} else if unknown {
		return fmt.Errorf("%s; use topic, levels, key, headers, tags, payload, arrived, gateway or json, as in json.celsius, and put text in quotes", cause)
	}
	for _, habit := range habits {
		if strings.Contains(cause, habit[0]) {
			remedy = habit[1]
		}
	}
	switch {
	case strings.Contains(cause, `Operator(">")`) && strings.Contains(source, "<>"):
		remedy = "write != for unequal"
	case strings.Contains(cause, "type string has no field"):
		remedy = "that is text; for a member of the payload write json, as in json.celsius"
	case mixesTextAndNumber(cause):
		remedy = textAndNumberRemedy
	}
	return fmt.Errorf("%s, at character %d; %s", cause, at.From+1, remedy)
}

const textAndNumberRemedy = "turn text into a number with float(), or a number into text with string()"

// mixes reports whether a cause is an operation on one value of each sort.
func mixes(cause string, one, other []string) bool {
	words := strings.Fields(strings.TrimSuffix(cause, ")"))
	if !strings.HasPrefix(cause, "invalid operation: ") || len(words) < 5 {
		return false
	}
	left, right := words[len(words)-3], words[len(words)-1]
	return slices.Contains(one, left) && slices.Contains(other, right) || slices.Contains(other, left) && slices.Contains(one, right)
}

func mixesTextAndNumber(cause string) bool {
	return mixes(cause, []string{"string"}, []string{"int", "float64"})
}

// goTypes are the machine's names for what JSON holds.
var goTypes = map[string]string{
	"float64": "a number", "int": "a number", "string": "text", "bool": "true or false",
	"[]interface {}": "a list", "map[string]interface {}": "an object",
}

// explainValues says in a payload's terms what the machine says in Go's.
func explainValues(cause string) string {
	if rest, ok := strings.CutPrefix(cause, "cannot fetch "); ok {
		for kind, name := range goTypes {
			if member, ok := strings.CutSuffix(rest, " from "+kind); ok {
				return fmt.Sprintf("%s is looked for in %s, which is not a JSON object", member, name)
			}
		}
	} else if rest, ok := strings.CutPrefix(cause, "interface conversion: interface {} is "); ok {
		given, needed, _ := strings.Cut(rest, ", not ")
		return fmt.Sprintf("%s was given where %s is needed", cmp.Or(goTypes[given], given), cmp.Or(goTypes[needed], needed))
	} else if mixesTextAndNumber(cause) {
		return cause + "; " + textAndNumberRemedy
	} else if mixes(cause, []string{"bool"}, []string{"string", "int", "float64"}) && !strings.ContainsAny(cause, "+-*/%") {
		return cause + `; compare it with what the device sends, or allow for each form, as in json.ok in [true, 1, "true"]`
	}
	return cause
}

// hasDecimalComma reports whether a comma between digits is at the given place or just before it.
func hasDecimalComma(text string, at int) bool {
	isDigit := func(i int) bool { return i >= 0 && i < len(text) && '0' <= text[i] && text[i] <= '9' }
	comma := strings.LastIndexByte(text[:min(at+1, len(text))], ',')
	return comma >= at-1 && isDigit(comma-1) && isDigit(comma+1)
}

// notJSON names the fault in what was meant as JSON. Of any other text it says only that it is none.
func notJSON(what, text string) error {
	text = trimPadding(text)
	var at int // where the fault was found
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		at = max(int(syntax.Offset)-1, 0)
	}
	const delimiters = "{}[]:, \t\r\n"
	word := text[strings.LastIndexAny(text[:at], delimiters)+1:]
	if end := strings.IndexAny(word, delimiters); end >= 0 {
		word = word[:end]
	}
	var cause string
	switch {
	case isUTF16(text):
		cause = "it is damaged UTF-16"
	case strings.HasPrefix(text[at:], "\x00") && strings.ContainsAny(text[:min(len(text), 2)], "{["):
		cause = errInnerNUL.Error()
	case isNotFinite(word):
		cause = fmt.Sprintf("it has %.20q, which JSON has no number for; have the device send null", word)
	case hasDecimalComma(text, at):
		cause = "a number in it has a decimal comma; have the device send a point"
	case strings.HasPrefix(text, "{") || strings.HasPrefix(text, "["):
		cause = fmt.Sprintf("it goes wrong at byte %d, near %q", at+1, text[max(at-10, 0):min(at+10, len(text))])
	default:
		return fmt.Errorf("%s is not JSON", what)
	}
	return fmt.Errorf("%s is not JSON: %s", what, cause)
}

package formula

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
)

// maxTextBytes caps a value as text. A short list can name one long text many times.
const maxTextBytes = 2 << 20

// Text gives text as it is, a time in RFC 3339, and any other value as JSON. Stages store digests
// of it, so what it gives for a value must never change.
func Text(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case time.Time:
		return v.Format(time.RFC3339Nano), nil
	}
	return encode(value)
}

func encode(value any) (string, error) {
	var e encoder
	if err := e.value(value); err != nil {
		return "", err
	}
	return e.out.String(), nil
}

// toJSON has the layout of the language's own.
func toJSON(value any) (string, error) {
	text, err := encode(value)
	if err != nil {
		return "", err
	}
	var escaped, indented bytes.Buffer
	json.HTMLEscape(&escaped, []byte(text))
	if escaped.Len()+indentation(value, 1) > maxTextBytes {
		return "", errTooLong
	}
	err = json.Indent(&indented, escaped.Bytes(), "", "  ")
	return indented.String(), err
}

// indentation is at least the bytes that indenting adds to a value.
func indentation(value any, depth int) (total int) {
	for _, item := range contents(value) {
		total += 4*depth + indentation(item, depth+1)
	}
	return total
}

// contents gives the items of a list or the members of an object, of any type.
func contents(value any) []any {
	if object, ok := value.(map[string]any); ok {
		return slices.Collect(maps.Values(object))
	}
	all, _ := listOf(value)
	if v := reflect.ValueOf(value); v.Kind() == reflect.Map {
		for _, member := range v.Seq2() {
			all = append(all, member.Interface())
		}
	}
	return all
}

var errTooLong = fmt.Errorf("the value takes over %d MiB", maxTextBytes>>20)

// An encoder writes what encoding/json would, except that numerals keep their spelling and bytes
// that are not UTF-8 stay as they are. The library turns all of those into one character.
type encoder struct{ out bytes.Buffer }

func (e *encoder) value(value any) error {
	if e.out.Len() > maxTextBytes {
		return errTooLong
	}
	switch v := value.(type) {
	case numeral:
		e.out.WriteString(v.spelling)
		return nil
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Errorf("a calculation gave %v, as a division by 0 does, and JSON has no such number", v)
		}
	case string:
		if !utf8.ValidString(v) {
			return e.bytes(v)
		}
	case map[string]any:
		return e.object(v)
	case nil, bool, int, []byte:
	default:
		return e.composite(value)
	}
	return e.leaf(value)
}

func (e *encoder) leaf(value any) error {
	library := json.NewEncoder(&e.out)
	library.SetEscapeHTML(false)
	if err := library.Encode(value); err != nil {
		return err
	}
	e.out.Truncate(e.out.Len() - len("\n"))
	return nil
}

func (e *encoder) bytes(text string) error {
	e.out.WriteByte('"')
	for i, b := range []byte(text) {
		if b < ' ' || b == '"' || b == '\\' {
			escaped, _ := json.Marshal(text[i : i+1]) // text always marshals
			e.out.Write(escaped[1 : len(escaped)-1])
		} else {
			e.out.WriteByte(b)
		}
	}
	return e.out.WriteByte('"')
}

func (e *encoder) composite(value any) error {
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Map { // from groupBy, merge or fromPairs, whose keys may be of any type
		object := make(map[string]any, v.Len())
		for key, member := range v.Seq2() {
			name, err := Text(key.Interface())
			if err != nil {
				return err
			} else if _, twice := object[name]; twice {
				return fmt.Errorf("two members would have the name %.40q", name)
			}
			object[name] = member.Interface()
		}
		return e.object(object)
	}
	list, ok := listOf(value)
	if !ok || v.Kind() == reflect.Slice && v.IsNil() {
		return e.leaf(value)
	}
	e.out.WriteByte('[')
	for i, item := range list {
		if i > 0 {
			e.out.WriteByte(',')
		}
		if err := e.value(item); err != nil {
			return err
		}
	}
	return e.out.WriteByte(']')
}

func (e *encoder) object(object map[string]any) error {
	if object == nil {
		return e.leaf(nil)
	}
	e.out.WriteByte('{')
	names := slices.AppendSeq(make([]string, 0, len(object)), maps.Keys(object))
	slices.Sort(names)
	for i, name := range names {
		if i > 0 {
			e.out.WriteByte(',')
		}
		if err := e.value(name); err != nil {
			return err
		}
		e.out.WriteByte(':')
		if err := e.value(object[name]); err != nil {
			return err
		}
	}
	return e.out.WriteByte('}')
}

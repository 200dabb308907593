package formula

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
)

const (
	// maxDecodedBytes caps the lists and objects that one evaluation decodes, which
	// can take twenty times their text in memory.
	maxDecodedBytes = 256 << 10
	// maxNesting caps what is decoded, since each level is scanned once more.
	maxNesting     = 100
	shallowNesting = 256
)

// view is a payload as text, with no copy. What outlives the payload must be cloned from it.
func view(payload []byte) string { return unsafe.String(unsafe.SliceData(payload), len(payload)) }

// document returns the JSON in a text, as a view of its bytes.
func document(text string) (gjson.Result, bool) {
	text = trimPadding(text)
	// gjson's check is several times quicker, but its stack grows with the nesting, without limit.
	valid := gjson.ValidBytes
	if len(text) > shallowNesting && strings.Count(text, "[")+strings.Count(text, "{") > shallowNesting {
		valid = json.Valid
	}
	if !valid(unsafe.Slice(unsafe.StringData(text), len(text))) {
		return gjson.Result{}, false
	}
	return gjson.Parse(text), true
}

// A decoder turns JSON into the values of one evaluation. Unlike encoding/json, it never makes
// the same value of two that differ.
type decoder struct {
	room    int  // of maxDecodedBytes
	spelled bool // whether numbers keep their spelling
}

// payload gives what a Formula sees as json. If it only names members of an object, just those
// are picked, into the given list.
func (d *decoder) payload(payload []byte, u *uses, members []any) (whole any, picked bool, err error) {
	if !u.whole && pickFlat(payload, u.fields, members, d.spelled) {
		return nil, true, nil
	}
	doc, ok := document(view(payload))
	if !ok {
		return nil, false, notJSON("the payload", view(payload))
	} else if u.whole || !doc.IsObject() {
		whole, err = d.value(doc)
		return whole, false, err
	}
	seen := make([]bool, len(u.fields))
	doc.ForEach(func(name, member gjson.Result) bool {
		i := slices.Index(u.fields, name.Str)
		if i < 0 {
			return true
		}
		earlier := members[i]
		members[i], err = d.value(member)
		if err == nil && seen[i] {
			err = checkRepeat(name.Str, earlier, members[i])
		}
		seen[i] = true
		return err == nil
	})
	return nil, true, err
}

func (d *decoder) value(r gjson.Result) (any, error) {
	if r.Type == gjson.JSON {
		d.room -= len(r.Raw)
	}
	if d.room < 0 {
		return nil, fmt.Errorf("it reads over %d KiB of JSON lists and objects", maxDecodedBytes>>10)
	}
	if err := checkEscapes(r.Raw); err != nil {
		return nil, err
	}
	return d.nested(r, 0)
}

func (d *decoder) nested(r gjson.Result, depth int) (_ any, err error) {
	switch {
	case r.Type != gjson.JSON:
		return scalar(r, d.spelled), nil
	case depth == maxNesting:
		return nil, fmt.Errorf("it reads JSON that is nested over %d deep", maxNesting)
	case r.IsArray():
		list := []any{}
		if strings.TrimSpace(r.Raw[1:len(r.Raw)-1]) == "" {
			return list, nil
		}
		r.ForEach(func(_, item gjson.Result) bool {
			var value any
			value, err = d.nested(item, depth+1)
			list = append(list, value)
			return err == nil
		})
		return list, err
	}
	object := map[string]any{}
	r.ForEach(func(name, member gjson.Result) bool {
		var value any
		value, err = d.nested(member, depth+1)
		if earlier, twice := object[name.Str]; twice && err == nil {
			err = checkRepeat(name.Str, earlier, value)
		}
		object[strings.Clone(name.Str)] = value
		return err == nil
	})
	return object, err
}

func scalar(r gjson.Result, spelled bool) any {
	switch r.Type {
	case gjson.Number:
		return number(r.Raw, spelled)
	case gjson.String:
		return strings.Clone(r.Str)
	}
	return r.Value()
}

// checkRepeat refuses a member with two values: some parsers take the first, and others the last.
func checkRepeat(name string, earlier, later any) error {
	if same, _ := equal(earlier, "==", later); !same {
		return fmt.Errorf("the JSON has the member %.40q twice, with different values", name)
	}
	return nil
}

// checkEscapes refuses half of a surrogate pair in valid JSON. It stands for no character.
func checkEscapes(raw string) error {
	unit := func(escape string) rune {
		if len(escape) < len(`\u0000`) || !strings.HasPrefix(escape, `\u`) {
			return 0
		}
		n, _ := strconv.ParseUint(escape[2:6], 16, 16)
		return rune(n)
	}
	for at := strings.IndexByte(raw, '\\'); at >= 0; at = strings.IndexByte(raw, '\\') {
		raw = raw[at:]
		switch first := unit(raw); {
		case !utf16.IsSurrogate(first):
			raw = raw[len(`\n`):]
		case utf16.DecodeRune(first, unit(raw[6:])) == utf8.RuneError:
			return fmt.Errorf("the JSON has %s, which is half of a surrogate pair and no character", raw[:6])
		default:
			raw = raw[12:]
		}
	}
	return nil
}

// AppendMember adds a member to a JSON object that is not yet closed. Its value
// is the payload if that is JSON, and otherwise the payload as text.
func AppendMember(object []byte, name string, payload []byte) ([]byte, error) {
	if len(object) > len("{") {
		object = append(object, ',')
	}
	quoted, _ := json.Marshal(name) // text always marshals
	object = append(append(object, quoted...), ':')
	if doc, ok := document(view(payload)); ok {
		return append(object, doc.Raw...), nil
	}
	text := Unpadded(view(payload))
	if !utf8.ValidString(text) {
		return nil, errors.New("it is neither JSON nor UTF-8 text")
	}
	quoted, _ = json.Marshal(text)
	return append(object, quoted...), nil
}

// WithMember returns a JSON object with one member set as by AppendMember. The
// others keep their order and their spelling.
func WithMember(payload []byte, name string, value []byte) ([]byte, error) {
	doc, ok := document(view(payload))
	if !ok {
		return nil, notJSON("the payload", view(payload))
	} else if !doc.IsObject() {
		return nil, errors.New("the payload is not a JSON object")
	}
	object := append(make([]byte, 0, len(payload)+len(name)+len(value)+8), '{')
	doc.ForEach(func(other, value gjson.Result) bool {
		if other.Str != name {
			if len(object) > len("{") {
				object = append(object, ',')
			}
			object = append(append(append(object, other.Raw...), ':'), value.Raw...)
		}
		return true
	})
	object, err := AppendMember(object, name, value)
	if err != nil {
		return nil, fmt.Errorf("the value for %s: %w", name, err)
	}
	return append(object, '}'), nil
}

package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/sluice-mq/sluice/router/topic"
)

// go-toml's own struct decoder stops at the first bad value and keeps no lines,
// so this file walks its untyped result instead. A field takes these tags:
//
//	toml      the key
//	default   the value when the key is not set; "off" is zero, and lets users write "off" too
//	off       lets users write "off", which is zero, though that is not the default
//	required  an example; the key must be set, and not be empty
//	min, max  bounds, spelled like the value
//	oneof     the allowed words, in lower case
//	formula   the text is a formula, which may span lines, for a "value" or a "condition"
//	reload    a running gateway can change the key, or the whole table; others wait for a restart
//	named     the slice holds one [key.NAME] table for each element, with NAME in its Name field;
//	          "freely" lets NAME be any text

// keyFields lists the fields of a table that are keys. Those of an embedded struct count as its own.
func keyFields(table reflect.Type) []reflect.StructField {
	fields, known := keyFieldsByTable.Load(table)
	if !known {
		fields = slices.DeleteFunc(reflect.VisibleFields(table), func(f reflect.StructField) bool { return f.Tag.Get("toml") == "" })
		keyFieldsByTable.Store(table, fields)
	}
	return fields.([]reflect.StructField)
}

// keyFieldsByTable is kept because every load and every Digest asks for each table's.
var keyFieldsByTable sync.Map

// A section has rules that join several keys. check runs once the section and all
// before it are decoded. A value that could not be read is zero by then.
type section interface {
	check(c *Config, at place)
}

// A textChecker looks at a table's values as they are written, before they are decoded, to give better advice than their types can.
type textChecker interface {
	checkText(at place)
}

// A rowReader is a table that takes some items of a list from the rows of a file.
type rowReader interface {
	addRows(at place, table reflect.Type) place
}

// An unreadTable takes any keys.
type unreadTable struct{ Name string }

// decode sets v from the document, or reports why it cannot.
func decode(c *Config, at place, v reflect.Value, tag reflect.StructTag) {
	switch example := tag.Get("required"); {
	case at.doc.full(), v.Type() == reflect.TypeFor[unreadTable]():
	case example != "" && isEmpty(at.value):
		at.fail("missing or empty; set it, for example to %s", example)
	case v.Kind() == reflect.Map:
		decodeTexts(at, v)
	case isScalar(v.Type()):
		decodeScalar(at, v, tag)
	case v.Kind() == reflect.Pointer:
		if at.isSet() {
			v.Set(reflect.New(v.Type().Elem()))
			decode(c, at, v.Elem(), tag)
		}
	case v.Kind() == reflect.Struct:
		decodeTable(c, at, v)
	case tag.Get("named") != "":
		decodeNamed(c, at, v, tag.Get("named") == "freely")
	default:
		decodeList(c, at, v, tag)
	}
}

func isEmpty(value any) bool {
	list, isList := value.([]any)
	return value == nil || value == "" || isList && len(list) == 0
}

// keysOf returns the keys of the table at p, or reports that it is no table.
func keysOf(p place, header string, fields []reflect.StructField) (keys []string, ok bool) {
	table, ok := p.value.(map[string]any)
	if !ok && p.isSet() {
		p.fail("expected a table, found %s; %s", kindOf(p.value), howToWrite(header, fields))
		return nil, false
	}
	return slices.Sorted(maps.Keys(table)), true
}

// howToWrite says how to write the table of a full name. One within a list has no header that names it.
func howToWrite(key string, fields []reflect.StructField) string {
	if !strings.Contains(key, "[") {
		return "write [" + key + "] on a line of its own, with its keys below"
	}
	var pairs []string
	for _, field := range fields {
		if example := field.Tag.Get("required"); example != "" {
			pairs = append(pairs, field.Tag.Get("toml")+" = "+example)
		}
	}
	return "put its keys in braces, as in { " + cmp.Or(strings.Join(pairs, ", "), "KEY = VALUE") + " }"
}

func decodeTable(c *Config, at place, v reflect.Value) {
	fields := keyFields(v.Type())
	keys, ok := keysOf(at, at.key, fields)
	if !ok {
		return
	}
	var known []string
	for _, field := range fields {
		known = append(known, field.Tag.Get("toml"))
	}
	for _, key := range keys {
		if !slices.Contains(known, key) && !at.doc.full() {
			refuseUnknown(at, key, known)
		}
	}
	if r, ok := v.Addr().Interface().(rowReader); ok {
		at = r.addRows(at, v.Type())
	}
	if t, ok := v.Addr().Interface().(textChecker); ok {
		t.checkText(at)
	}
	for i, field := range fields {
		decode(c, at.child(known[i]), v.FieldByIndex(field.Index), field.Tag)
	}
	if at.doc.full() {
		return
	}
	if s, ok := v.Addr().Interface().(section); ok {
		s.check(c, at)
	} else {
		checkStagePart(c, at, v.Addr().Interface())
	}
}

func decodeNamed(c *Config, at place, v reflect.Value, freely bool) {
	names, _ := keysOf(at, at.key+".NAME", nil)
	byLowerCase := map[string]string{}
	for _, name := range names {
		table := at.child(name)
		if _, ok := table.value.(map[string]any); !ok {
			table.fail("expected a named table, found %s; put the keys under [%s.NAME], with single brackets and a name of your choice", kindOf(table.value), at.key)
			continue
		}
		if err := topic.CheckName(name); err != nil && (!freely || name == "") {
			table.fail("%v", err)
		}
		// Names become folders, and FAT would give both the same one.
		if twin, ok := byLowerCase[strings.ToLower(name)]; ok && !freely {
			table.fail("the name differs from %s only in case; rename one of them", joinKey(twin))
		}
		byLowerCase[strings.ToLower(name)] = name

		elem := reflect.New(v.Type().Elem()).Elem()
		elem.FieldByName("Name").SetString(name)
		decode(c, table, elem, "")
		v.Set(reflect.Append(v, elem))
	}
}

// decodeTexts reads a table whose keys the user chooses into a map[string]string.
func decodeTexts(at place, v reflect.Value) {
	keys, _ := keysOf(at, at.key, nil)
	texts := map[string]string{}
	for _, key := range keys {
		var text string
		decodeScalar(at.child(key), reflect.ValueOf(&text).Elem(), "")
		texts[key] = text
	}
	if len(texts) > 0 {
		v.Set(reflect.ValueOf(texts))
	}
}

func decodeList(c *Config, at place, v reflect.Value, tag reflect.StructTag) {
	list, ok := at.value.([]any)
	switch {
	case !at.isSet() && tag.Get("default") != "":
		v.Set(reflect.Append(v, defaultOf(v.Type().Elem(), tag)))
	case !at.isSet():
	case !ok && isScalar(v.Type().Elem()):
		at.fail("expected a list, found %s; put it in brackets, as in %s", kindOf(at.value), cmp.Or(tag.Get("required"), `["`+cmp.Or(tag.Get("default"), `one", "another`)+`"]`))
	case !ok:
		at.fail("expected a list of tables, found %s; write [[%s]], with double brackets, above each", kindOf(at.value), at.key)
	}
	for i := 0; i < len(list) && !at.doc.full(); i++ {
		elem := reflect.New(v.Type().Elem()).Elem()
		decode(c, at.item(i), elem, "")
		v.Set(reflect.Append(v, elem))
	}
}

// kindOf describes a value without showing it.
func kindOf(value any) string {
	switch value.(type) {
	case string:
		return "text"
	case int64:
		return "a number"
	case float64:
		return "a decimal number"
	case bool:
		return "true or false"
	case []any:
		return "a list"
	case map[string]any:
		return "a table"
	}
	return "a date or time"
}

// schema lists every key under t by its full name, with NAME for a named table.
func schema(t reflect.Type, prefix string) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if isScalar(t) {
		return fields
	}
	for _, field := range keyFields(t) {
		key := field.Tag.Get("toml")
		fields[prefix+key] = field
		if field.Tag.Get("named") != "" {
			key += ".NAME"
		}
		maps.Copy(fields, schema(field.Type, prefix+key+"."))
	}
	return fields
}

// noSuch says that nothing of a kind has the name. It gives the remedy if it has no guess among the names that there are.
func noSuch(kind, name string, names []string, remedy string) error {
	if guess := nearest(name, names); guess != "" {
		remedy = "did you mean " + printable(guess) + "?"
	}
	return fmt.Errorf("there is no such %s; %s", kind, remedy)
}

// nearest returns the choice that word is most likely a slip for, if any.
func nearest(word string, choices []string) string {
	if len(word) > 256 {
		return ""
	}
	best, bestDistance := "", min(max(2, len(word)/3), len(word)-1)+1
	for _, choice := range choices {
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	return best
}

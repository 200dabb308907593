package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// refuseUnknown reports a key that the table does not have, with the best guess
// at what was meant.
func refuseUnknown(table place, key string, known []string) {
	at := table.child(key)
	_, isTable := at.value.(map[string]any)
	cause := "unknown key"
	if isTable {
		cause = "unknown table"
	}
	var homes []string
	allKeys := schema(reflect.TypeFor[Config](), "")
	for home, field := range allKeys {
		if field.Tag.Get("toml") == key {
			homes = append(homes, "["+strings.TrimSuffix(home, "."+key)+"]")
		}
	}
	slices.Sort(homes)
	outer, name, _ := strings.Cut(table.key, ".")
	guess := nearest(key, known)

	switch {
	case guess != "" && !table.child(guess).isSet():
		at.fail("%s; did you mean %s?", cause, guess)
		table.child(guess).ignoreProblems() // that it is missing is the same mistake
	case len(homes) > 0 && !isTable:
		at.fail("%s here; move it under %s", cause, strings.Join(homes, " or "))
	case guess != "":
		at.fail("%s; did you mean %s?", cause, guess)
	case isTable && isBareKey(name) && allKeys[outer].Tag.Get("named") != "":
		at.fail("%s; if the dot is part of the name, quote it: [%s.%s]", cause, outer, joinKey(name+"."+key))
		for _, key := range known {
			if !table.child(key).isSet() {
				table.child(key).ignoreProblems()
			}
		}
	default:
		at.fail("%s; remove it, or use one of %s", cause, strings.Join(known, ", "))
	}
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

package admin

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A GET's arguments are only text, numbers and flags. A library for forms would cost the core build 76 KiB.

// argumentsOf gives the fields of a struct, and of those that it embeds, by their names in JSON.
func argumentsOf(v reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = v.FieldByIndex(field.Index)
		}
	}
	return fields
}

func encodeQuery(in any) string {
	query := url.Values{}
	for name, field := range argumentsOf(reflect.Indirect(reflect.ValueOf(in))) {
		if !field.IsZero() {
			query.Set(name, fmt.Sprint(reflect.Indirect(field)))
		}
	}
	return query.Encode()
}

func decodeQuery(query string, in any) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return errors.New("the query is malformed; write % as %25, and ; as %3B")
	}
	fields := argumentsOf(reflect.ValueOf(in).Elem())
	for _, name := range slices.Sorted(maps.Keys(values)) {
		field, known := fields[strings.ToLower(name)]
		if !known {
			return fmt.Errorf("there is no argument %q; see %s", name, OpenAPIPath)
		}
		if last := values[name][len(values[name])-1]; last != "" && setArgument(field, last) != nil {
			return fmt.Errorf("%q must be %s", name, describe(field.Type()))
		}
	}
	return nil
}

func setArgument(field reflect.Value, text string) error {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch {
	case field.Kind() == reflect.String:
		field.SetString(text)
		return nil
	case field.Kind() == reflect.Bool:
		if text == "on" { // as a form's check box sends it
			text = "true"
		}
		flag, err := strconv.ParseBool(text)
		field.SetBool(flag)
		return err
	case field.CanInt():
		n, err := strconv.ParseInt(text, 10, field.Type().Bits())
		field.SetInt(n)
		return err
	case field.CanUint():
		n, err := strconv.ParseUint(text, 10, field.Type().Bits())
		field.SetUint(n)
		return err
	}
	return errors.ErrUnsupported
}

package config

import (
	"reflect"
	"strings"
)

// RestartKeys lists the keys in which next differs, and that a reload does not apply.
func (c *Config) RestartKeys(next *Config) []string {
	return differences(reflect.ValueOf(*c), reflect.ValueOf(*next), "")
}

func differences(a, b reflect.Value, key string) []string {
	keys := []string{}
	switch {
	case reflect.DeepEqual(a.Interface(), b.Interface()):
	case a.Kind() != reflect.Struct || isScalar(a.Type()):
		keys = append(keys, key)
	default:
		for field := range a.Type().Fields() {
			if name := field.Tag.Get("toml"); name != "" && field.Tag.Get("reload") == "" {
				keys = append(keys, differences(a.FieldByIndex(field.Index), b.FieldByIndex(field.Index), strings.TrimPrefix(key+"."+name, "."))...)
			}
		}
	}
	return keys
}

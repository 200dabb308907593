// Package template owns the text from which a downlink makes a record's Topic. It stands
// apart so that a config can be checked by a build that has no downlinks.
package template

import (
	"errors"
	"fmt"
	"strings"
)

const headerPlaceholder = "header:"

// A Template makes a record's local Topic. Its even parts are text, and its odd ones placeholders.
type Template []string

// New reads a text with {gateway}, {topic}, {key} and {header:NAME}.
func New(text, gateway, topic string) (Template, error) {
	text = strings.NewReplacer("{gateway}", gateway, "{topic}", strings.ReplaceAll(topic, ".", "/")).Replace(text)
	var t Template
	for {
		literal, rest, opened := strings.Cut(text, "{")
		name, rest, closed := strings.Cut(rest, "}")
		known := name == "key" || strings.HasPrefix(name, headerPlaceholder) && name != headerPlaceholder
		if strings.Contains(literal, "}") || opened && (!closed || !known) {
			return nil, errors.New("unknown placeholder or stray brace; use {gateway}, {topic}, {key} or {header:NAME}")
		}
		if !opened {
			return append(t, literal), nil
		}
		t, text = append(t, literal, name), rest
	}
}

// Example is a Topic that the Template may give.
func (t Template) Example() string {
	topic, _ := t.Fill([]byte("x"), func(string) []byte { return []byte("x") })
	return topic
}

// Fill makes the Topic of a record.
func (t Template) Fill(key []byte, header func(name string) []byte) (string, error) {
	if len(t) == 1 {
		return t[0], nil
	}
	var topic strings.Builder
	for i, part := range t {
		if i%2 == 0 {
			topic.WriteString(part)
			continue
		}
		value := key
		if name, ok := strings.CutPrefix(part, headerPlaceholder); ok {
			value = header(name)
		}
		if len(value) == 0 {
			return "", fmt.Errorf("it has nothing for {%s}", part)
		}
		topic.Write(value)
	}
	return topic.String(), nil
}

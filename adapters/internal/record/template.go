package record

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
)

const (
	topicPlaceholder = "{topic}"
	maxTopicLength   = 249
)

// A Template names the Kafka topic of a record. Only {topic} is left to fill in.
type Template string

// NewTemplate fills in what is the same for all of a forward's records.
func NewTemplate(text, gateway, namespace, stream string) Template {
	return Template(strings.NewReplacer("{gateway}", gateway, "{namespace}", namespace, "{stream}", stream).Replace(text))
}

// Fixed reports whether the Template is itself the one name that it gives.
func (t Template) Fixed() bool { return !strings.Contains(string(t), topicPlaceholder) }

// Name gives the Kafka topic for a Topic. It is always legal, and never one of
// Kafka's own or the reserved one, whatever a device publishes to.
func (t Template) Name(topic, reserved string) string {
	if t.Fixed() {
		return string(t)
	}
	name := strings.ReplaceAll(string(t), topicPlaceholder, strings.Map(legal, topic))
	if len(name) > maxTopicLength || name == reserved || strings.Trim(name, ".") == "" || strings.HasPrefix(name, "__") {
		return Distinct(name)
	}
	return name
}

func legal(r rune) rune {
	switch {
	case r == '/':
		return '.'
	case r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z', r >= '0' && r <= '9', r == '.', r == '-':
		return r
	}
	return '_'
}

// Distinct gives a name that stands in for one that Kafka cannot take.
func Distinct(name string) string {
	suffix := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(name)))
	return name[:min(len(name), maxTopicLength-len(suffix))] + suffix
}

// Matcher returns a test for the names that the Template may give.
func (t Template) Matcher() func(name string) bool {
	if t.Fixed() {
		return func(name string) bool { return name == string(t) }
	}
	parts := strings.Split(string(t), topicPlaceholder)
	for i := range parts {
		parts[i] = regexp.QuoteMeta(parts[i])
	}
	// A name that was cut short may have lost all but the Template's start.
	return regexp.MustCompile(`^(` + strings.Join(parts, ".*") + `|` + parts[0] + `.*-[0-9a-f]{8})$`).MatchString
}

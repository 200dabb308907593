// Package topic owns the grammar of Topics, filters and names, and the matching
// of filters against Topics by MQTT's rules.
package topic

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// ErrInvalid is wrapped by every error of this package. No error repeats the
// text that it refuses, which may be long or hostile; callers add it if they wish.
var ErrInvalid = errors.New("invalid")

// maxNameLength is the longest name in bytes. It leaves room for a suffix within
// the limits on file names and Kafka topics.
const maxNameLength = 200

const nameRunes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

// Check reports why a message cannot be published to topic.
func Check(topic string) error { return Limits{}.Check(topic) }

// CheckFilter reports why filter cannot be subscribed to.
func CheckFilter(filter string) error { return Limits{}.CheckFilter(filter) }

// Limits bounds Topics and filters. A zero field means no bound.
type Limits struct {
	MaxLength int // in bytes
	MaxDepth  int // in levels
}

// Check is the package's Check within the limits.
func (l Limits) Check(topic string) error {
	if err := l.checkText("topic", topic); err != nil {
		return err
	}
	if strings.IndexByte(topic, '+') >= 0 || strings.IndexByte(topic, '#') >= 0 {
		return invalid("topic", "+ and # are wildcards, which only filters may hold; name the levels in full")
	}
	return nil
}

// CheckFilter is the package's CheckFilter within the limits.
func (l Limits) CheckFilter(filter string) error {
	if err := l.checkText("filter", filter); err != nil {
		return err
	}
	for more := true; more; {
		var level string
		level, filter, more = strings.Cut(filter, "/")
		switch {
		case level == "#" && more:
			return invalid("filter", "# must be the last level; use + for one level in the middle, as in a/+/b")
		case level != "#" && strings.Contains(level, "#"):
			return invalid("filter", "# must be a whole level; put a / before it and nothing after, as in a/b/#")
		case level != "+" && strings.Contains(level, "+"):
			return invalid("filter", "+ must be a whole level; set it apart with /, as in a/b/+")
		}
	}
	return nil
}

func (l Limits) checkText(kind, s string) error {
	switch {
	case s == "":
		return invalid(kind, "it is empty; give at least one level, as in factory/line1")
	case l.MaxLength > 0 && len(s) > l.MaxLength:
		return invalid(kind, fmt.Sprintf("it has %d bytes; shorten it to %d", len(s), l.MaxLength))
	case !utf8.ValidString(s):
		return invalid(kind, "it is not valid UTF-8; encode it as UTF-8")
	case strings.IndexByte(s, 0) >= 0:
		return invalid(kind, "it holds a NUL character; leave that out")
	}
	if depth := strings.Count(s, "/") + 1; l.MaxDepth > 0 && depth > l.MaxDepth {
		return invalid(kind, fmt.Sprintf("it has %d levels; use at most %d", depth, l.MaxDepth))
	}
	return nil
}

// CheckName reports why name cannot name a gateway, a namespace, a Destination
// or an uplink. A name that passes is safe as one element of a file path.
func CheckName(name string) error {
	const remedy = "use the letters A-Z and a-z, digits, '.', '_' and '-'"
	switch {
	case name == "":
		return invalid("name", "it is empty; "+remedy)
	case name == "." || name == "..":
		return invalid("name", ". and .. stand for folders; add a letter or a digit")
	case len(name) > maxNameLength:
		return invalid("name", fmt.Sprintf("it has %d bytes; shorten it to %d", len(name), maxNameLength))
	}
	for _, r := range name {
		if !strings.ContainsRune(nameRunes, r) {
			return invalid("name", fmt.Sprintf("it holds %q; %s", r, remedy))
		}
	}
	return nil
}

func invalid(kind, why string) error { return fmt.Errorf("%w %s: %s", ErrInvalid, kind, why) }

// Match reports whether filter matches topic. Both must have passed their checks.
//
// "a/#" matches "a", empty levels count as levels, and a wildcard in the first
// level does not match a Topic that starts with "$".
func Match(filter, topic string) bool { return Covers(filter, topic) }

func reserved(s string) bool { return strings.HasPrefix(s, "$") }

// Covers reports whether the wide filter matches every Topic that the narrow one does.
func Covers(wide, narrow string) bool {
	if reserved(narrow) && !reserved(wide) {
		return false
	}
	for {
		want, wideRest, wideMore := strings.Cut(wide, "/")
		level, narrowRest, narrowMore := strings.Cut(narrow, "/")
		switch {
		case want == "#":
			return true
		case level == "#" || want != "+" && want != level:
			return false
		case !narrowMore:
			return !wideMore || wideRest == "#"
		case !wideMore:
			return false
		}
		wide, narrow = wideRest, narrowRest
	}
}

// Overlap reports whether some Topic matches both filters.
func Overlap(a, b string) bool {
	if reserved(a) != reserved(b) {
		return false
	}
	for {
		x, aRest, aMore := strings.Cut(a, "/")
		y, bRest, bMore := strings.Cut(b, "/")
		switch {
		case x == "#" || y == "#":
			return true
		case x != y && x != "+" && y != "+":
			return false
		case !aMore || !bMore:
			return aMore == bMore || aRest == "#" || bRest == "#"
		}
		a, b = aRest, bRest
	}
}

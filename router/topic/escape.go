package topic

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MQTT lets a receiver hang up on a control character or a noncharacter in any
// string. libmosquitto and Paho for Java do, and are then sent the same Message again.
func isUnportable(r rune) bool {
	return unicode.IsControl(r) || 0xFDD0 <= r && r <= 0xFDEF || r&0xFFFE == 0xFFFE
}

// Escape percent-encodes what some clients refuse in a string: control
// characters, noncharacters and bytes that are not UTF-8.
func Escape(s string) string { return escape(s, isUnportable) }

// EscapeProperty is Escape for the text of an MQTT 5 property, in which Paho for Python also refuses U+FEFF.
func EscapeProperty(s string) string {
	return escape(s, func(r rune) bool { return isUnportable(r) || r == '\uFEFF' })
}

// escape allocates nothing if there is nothing to do.
func escape(s string, refused func(rune) bool) string {
	var out []byte
	copied := 0
	for i := 0; i < len(s); {
		if ' ' <= s[i] && s[i] <= '~' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if refused(r) || r == utf8.RuneError && size == 1 {
			out = append(out, s[copied:i]...)
			for j := range size {
				out = fmt.Appendf(out, "%%%02X", s[i+j])
			}
			copied = i + size
		}
		i += size
	}
	if out == nil {
		return s
	}
	return string(out) + s[copied:]
}

// maxPortableSlashes is the most that libmosquitto takes in a Topic.
const maxPortableSlashes = 200

// EscapeTopic is Escape that also joins the levels of a very deep Topic.
func EscapeTopic(s string) string {
	s = Escape(s)
	if len(s) <= maxPortableSlashes || strings.Count(s, "/") <= maxPortableSlashes {
		return s
	}
	levels := strings.SplitN(s, "/", maxPortableSlashes+1)
	levels[maxPortableSlashes] = strings.ReplaceAll(levels[maxPortableSlashes], "/", "%2F")
	return strings.Join(levels, "/")
}

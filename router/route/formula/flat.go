package formula

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// pickFlat checks a payload and takes the named members from it in one pass, which is what
// keeps a filter cheap. It knows only what most devices send: an object on one line, with no
// escapes, lists, objects or repeated names in it. It returns false for anything else, valid or not.
func pickFlat(payload []byte, names []string, members []any, spelled bool) bool {
	payload = bytes.TrimSpace(bytes.TrimRight(payload, "\x00"))
	if bytes.IndexByte(payload, '\\') >= 0 || hasControl(payload) {
		return false
	}
	var seen uint64 // a bit for each name; those that share one only take the slower way
	rest, ok := strings.CutPrefix(view(payload), "{")
	for ok {
		var name string
		var value gjson.Result
		if name, rest, ok = cutString(skipSpaces(rest)); !ok {
			break
		}
		if rest, ok = strings.CutPrefix(skipSpaces(rest), ":"); !ok {
			break
		}
		if rest, ok = cutScalar(skipSpaces(rest), &value); !ok {
			break
		}
		if i := slices.Index(names, name); i >= 0 {
			if seen&(1<<(i%64)) != 0 {
				break
			}
			members[i], seen = scalar(value, spelled), seen|1<<(i%64)
		}
		if rest = skipSpaces(rest); rest == "}" {
			return true
		}
		rest, ok = strings.CutPrefix(rest, ",")
	}
	clear(members)
	return false
}

func skipSpaces(text string) string {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

func cutString(text string) (content, rest string, ok bool) {
	if text, ok = strings.CutPrefix(text, `"`); !ok {
		return "", "", false
	}
	return strings.Cut(text, `"`)
}

func cutScalar(text string, into *gjson.Result) (rest string, ok bool) {
	if into.Str, rest, ok = cutString(text); ok {
		into.Type = gjson.String
		return rest, true
	}
	end := 0
	for end < len(text) && text[end] != ',' && text[end] != '}' && text[end] != ' ' {
		end++
	}
	switch into.Raw = text[:end]; into.Raw {
	case "true":
		into.Type = gjson.True
	case "false":
		into.Type = gjson.False
	case "null":
	default:
		into.Type = gjson.Number
		if _, small := smallWhole(into.Raw); !small && (end == 0 || text[0] > '9' || !gjson.Valid(into.Raw)) {
			return "", false
		}
	}
	return text[end:], true
}

// hasControl reports whether any byte is below a space, looking at eight at a time.
func hasControl(text []byte) bool {
	for ; len(text) >= 8; text = text[8:] {
		if word := binary.LittleEndian.Uint64(text); (word-0x2020202020202020)&^word&0x8080808080808080 != 0 {
			return true
		}
	}
	return slices.ContainsFunc(text, func(b byte) bool { return b < ' ' })
}

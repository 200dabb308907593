package opcua

import (
	"cmp"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxLevelBytes = 64
	maxNameBytes  = 400
)

// topicLevel keeps a browse name's letters, digits, dots and dashes, and puts one _ for each run of anything else between them.
func topicLevel(name string) string {
	var level strings.Builder
	skipped := false
	for _, r := range name {
		isDash := r == '-' && level.Len() > 0 // a spreadsheet takes a leading one for a formula
		if !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && r != '_' && r != '.' && !isDash {
			skipped = true
			continue
		}
		if level.Len() >= maxLevelBytes {
			break
		}
		if skipped && level.Len() > 0 {
			level.WriteByte('_')
		}
		level.WriteRune(r)
		skipped = false
	}
	return cmp.Or(level.String(), "unnamed")
}

// A namer holds each name that is taken, with the last number that was added to it.
type namer map[string]int

func newNamer(taken []string) namer {
	n := namer{}
	for _, name := range taken {
		n[name] = 1
	}
	return n
}

// unique joins the levels, less the first ones if they are too long, and numbers a name that is taken.
func (n namer) unique(levels []string) string {
	base := strings.Join(levels, "/")
	for len(base) > maxNameBytes {
		_, base, _ = strings.Cut(base, "/")
	}
	name := base
	for n[name] > 0 {
		n[base]++
		name = base + "_" + strconv.Itoa(n[base])
	}
	n[name] = 1
	return name
}

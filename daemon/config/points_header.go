//go:build !core

package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// maxTitleRows may stand above the header.
const maxTitleRows = 50

const (
	orIgnore = "or put # before the heading to have the column ignored"
	meansKey = "not a key of a point; if it means %s, name it so, " + orIgnore
)

// A column is one whose heading is a key of a point.
type column struct {
	index int
	key   string
	// kind is Bool, Int, Float64 or String.
	kind reflect.Kind
	// words are all that the key may be, if they are few.
	words []string
}

func (c column) isNumber() bool { return c.kind == reflect.Int || c.kind == reflect.Float64 }

func (c column) isAddress() bool {
	return slices.Contains([]string{"holding", "input", "coil", "discrete", "node"}, c.key)
}

// columnLabel is as in "column C (type)".
func columnLabel(index int, heading string) string {
	letters := ""
	for n := index + 1; n > 0; n = (n - 1) / 26 {
		letters = string(rune('A'+(n-1)%26)) + letters
	}
	if heading == "" {
		return "column " + letters
	}
	return fmt.Sprintf("column %s (%s)", letters, strings.Trim(fmt.Sprintf("%.40q", heading), `"`))
}

// squash makes "Word order", "word-order" and "WordOrder" the same as word_order.
func squash(heading string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, heading)
}

// pointColumns has one for each key of a point, with no index.
func (f *pointsFile) pointColumns() (all []column) {
	points, _ := f.sourceType.FieldByName("Points")
	for _, field := range keyFields(points.Type.Elem()) {
		t, kind := field.Type, reflect.String
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t != reflect.TypeFor[time.Duration]() && slices.Contains([]reflect.Kind{reflect.Bool, reflect.Int, reflect.Float64}, t.Kind()) {
			kind = t.Kind()
		}
		all = append(all, column{key: field.Tag.Get("toml"), kind: kind, words: allowedWords(field.Tag)})
	}
	return all
}

// findHeader takes the row, and the separator, that give the most keys.
func (f *pointsFile) findHeader(text string) error {
	var keys, squashed []string
	for _, c := range f.pointColumns() {
		keys, squashed = append(keys, c.key), append(squashed, squash(c.key))
	}
	separators := []rune{',', ';', '\t', '|'}
	if rest, declared := strings.CutPrefix(strings.TrimPrefix(text, `"`), "sep="); declared {
		r, _ := utf8.DecodeRuneInString(rest)
		separators = slices.Insert(separators, 0, r)
	}
	most := 0
	for _, separator := range separators {
		records := openRecords(text, separator)
		for range maxTitleRows + 1 {
			r, err := records.next()
			if err != nil {
				break
			}
			found := map[string]bool{}
			for _, cell := range r.cells {
				if heading := squash(cell); slices.Contains(squashed, heading) {
					found[heading] = true
				}
			}
			if len(found) > most {
				most, f.separator, f.header = len(found), separator, row{r.line, slices.Clone(r.cells)}
			}
		}
	}
	if most == 0 {
		return fmt.Errorf("none of its first %d rows is a header; add one that names the columns, from %s, with commas, semicolons or tabs between them",
			maxTitleRows, strings.Join(keys, ", "))
	}
	return nil
}

func (f *pointsFile) readColumns() {
	missing := f.pointColumns()
	for i, heading := range f.header.cells {
		heading = squash(heading)
		isNamed := func(c column) bool { return squash(c.key) == heading }
		if j := slices.IndexFunc(missing, isNamed); j >= 0 {
			missing[j].index = i
			f.keyed = append(f.keyed, missing[j])
			f.columns[missing[j].key] = columnLabel(i, missing[j].key)
			missing = slices.Delete(missing, j, j+1)
		} else if slices.ContainsFunc(f.keyed, isNamed) {
			f.at(f.header.line, i).fail("an earlier column has the same heading; remove one, or put # before its heading to have it ignored")
		} else {
			f.others = append(f.others, otherColumn{index: i})
		}
	}
	f.missing = missing
	lacksName := slices.ContainsFunc(missing, func(c column) bool { return c.key == "name" })
	for _, c := range f.others {
		heading := f.header.cells[c.index]
		switch key := meantKey(heading, missing, f.keyed); {
		case heading == "" || isRemarkHeading(heading) || f.mayNameUnit(heading):
		case f.isSourceKey(heading):
			f.at(f.header.line, c.index).fail("this is set for all points at once; set it under [%s], with one source for each value, "+orIgnore, f.source.key)
		case key != "":
			f.at(f.header.line, c.index).fail(meansKey, key)
			lacksName = lacksName && key != "name"
		}
	}
	if lacksName {
		f.at(f.header.line, wholeLine).fail(`no column has the heading "name"; give that to the one with the points' names`)
	}
}

func (f *pointsFile) isSourceKey(heading string) bool {
	return slices.ContainsFunc(keyFields(f.sourceType), func(field reflect.StructField) bool { return squash(field.Tag.Get("toml")) == squash(heading) })
}

// isRemarkHeading is for the columns that are plainly for people.
func isRemarkHeading(heading string) bool {
	const words = "comment description desc note remark label unit uom eu engunit engineeringunit min max range no id"
	return strings.HasPrefix(heading, "#") || slices.Contains(strings.Fields(words), strings.TrimRight(squash(heading), "s."))
}

// mayNameUnit is for a heading that may stand for Modbus's unit. "Unit" itself more often stands over °C and bar.
func (f *pointsFile) mayNameUnit(heading string) bool {
	const words = "unit unitid slave slaveid slaveaddress deviceid"
	return f.isSourceKey("unit") && slices.Contains(strings.Fields(words), squash(heading))
}

// meantKey gives the key, of those with no column, that a heading seems to stand for.
// To ignore such a column would give wrong values that look good.
func meantKey(heading string, missing, present []column) string {
	if len(heading) > 256 {
		return ""
	}
	word, isWordEnd := squash(heading), func(r rune) bool { return !unicode.IsLetter(r) }
	words := strings.FieldsFunc(strings.ToLower(heading), isWordEnd)
	for _, c := range missing {
		key := squash(c.key)
		switch distance := levenshtein.ComputeDistance(word, key); {
		case distance == 1, distance == 2 && (len(key) > 5 || slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(key))))):
			return c.key
		case len(key) > 3 && strings.Contains(word, key), slices.Contains(words, key), slices.Contains(otherWordsFor(c.key), word):
			return c.key
		case key == "type" && (strings.Contains(word, "typ") || strings.Contains(word, "tipo")): // as in Datentyp
			return c.key
		}
	}
	if i := slices.IndexFunc(missing, column.isAddress); i >= 0 && !slices.ContainsFunc(present, column.isAddress) &&
		slices.ContainsFunc(words, func(w string) bool { return w == "address" || w == "addr" || w == "register" }) {
		if missing[i].key == "node" {
			return "node"
		}
		return "holding, input, coil or discrete"
	}
	return ""
}

// otherWordsFor gives what vendors' register maps call a key.
func otherWordsFor(key string) []string {
	switch key {
	case "name":
		return []string{"tag", "point", "signal", "variable"}
	case "type":
		return []string{"format", "dataformat"}
	case "scale":
		return []string{"scaling", "scalingfactor", "factor", "faktor", "multiplier", "gain", "divisor", "resolution", "decimals"}
	case "word_order":
		return []string{"wordswap", "swap", "endian", "endianness"}
	case "byte_order":
		return []string{"byteswap"}
	case "bit":
		return []string{"bitno", "bitnumber", "bitindex"}
	case "length":
		return []string{"len"}
	case "deadband":
		return []string{"hysteresis"}
	}
	return nil
}

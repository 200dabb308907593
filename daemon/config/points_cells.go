//go:build !core

package config

import (
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/access/lines"
)

// valueOf gives a cell as the TOML parser would give its key's value. With an error, that is the zero of its type.
func (f *pointsFile) valueOf(c column, cell string) (any, error) {
	switch c.kind {
	case reflect.Bool:
		return truthOf(cell)
	case reflect.Int:
		return f.marks.wholeNumber(cell)
	case reflect.Float64:
		return f.marks.number(cell, f.separator)
	}
	if strings.ContainsAny(cell, "\n\t") {
		return "", errors.New("the cell holds a line break or a tab; remove it")
	}
	return cell, lines.Check(cell)
}

// truthOf also takes the words that Excel writes in its most common languages.
func truthOf(cell string) (bool, error) {
	switch strings.ToLower(cell) {
	case "true", "1", "1.0", "1,0", "yes", "y", "on", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar":
		return true, nil
	case "false", "0", "0.0", "0,0", "no", "n", "off", "falsch", "faux", "falso", "onwaar":
		return false, nil
	}
	return false, errors.New("neither true nor false; write one of them, or leave the cell empty")
}

// decimalMarks says which ones a file's numbers have plainly used.
type decimalMarks struct{ point, comma bool }

func (m *decimalMarks) note(cell string) {
	if n, ok := splitNumber(cell); ok && !n.ambiguous {
		m.point, m.comma = m.point || n.mark == '.', m.comma || n.mark == ','
	}
}

// only reports whether the file has used one mark, and never the other.
func (m *decimalMarks) only(mark byte) bool {
	return m.point != m.comma && m.point == (mark == '.')
}

var (
	errNoNumber  = errors.New("not a number; write only its digits, as in 100, -0.5 or 1E-03, or leave the cell empty")
	errAmbiguous = errors.New("the mark may separate thousands or decimals; write it as 1250 or as 1.25, or with a fourth decimal, as in 1.1250")
)

// wholeNumber takes 1,000 for a thousand only if the file has its decimals after a point, and the other way round.
func (m *decimalMarks) wholeNumber(cell string) (int64, error) {
	if digits, isHex := strings.CutPrefix(strings.ToLower(cell), "0x"); isHex {
		n, err := strconv.ParseUint(digits, 16, 63)
		if err != nil {
			return 0, errNoNumber
		}
		return int64(n), nil
	}
	n, ok := splitNumber(cell)
	switch {
	case !ok:
		return 0, errNoNumber
	case n.ambiguous && !m.only('.'+','-n.mark):
		return 0, errors.New("the mark may separate thousands or decimals; write a whole number with no mark, as in 1000")
	case n.ambiguous:
		n.whole, n.fraction = n.whole+n.fraction, ""
	case n.exponent > len(n.fraction):
		return 0, errors.New("the spreadsheet may have rounded this; write all its digits")
	}
	value := n.value()
	if value != math.Trunc(value) {
		return 0, errors.New("not a whole number; write one with no decimals")
	}
	return int64(max(-1e15, min(value, 1e15))), nil // which no key takes either
}

// number takes 1,250 and 1.250 for decimals if the file's other numbers agree, or if commas separate its cells and none says otherwise.
// It takes them for thousands only in the form that a spreadsheet must have quoted. A person may have typed the others into it.
func (m *decimalMarks) number(cell string, separator rune) (float64, error) {
	n, ok := splitNumber(cell)
	switch {
	case !ok, math.IsInf(n.value(), 0):
		return 0, errNoNumber
	case n.ambiguous && n.mark == ',' && separator == ',' && m.only('.'):
		n.whole, n.fraction = n.whole+n.fraction, ""
	case n.ambiguous && !m.only(n.mark) && (n.mark == ',' || m.comma || separator != ','):
		return 0, errAmbiguous
	}
	return n.value(), nil
}

// A spelledNumber is one in parts, less any separators of thousands.
type spelledNumber struct {
	sign, whole, fraction string
	exponent              int
	// mark is the decimal one that its spelling implies, or 0. If it is ambiguous, that may separate thousands instead.
	mark      byte
	ambiguous bool
}

func (n spelledNumber) value() float64 {
	value, _ := strconv.ParseFloat(n.sign+"0"+n.whole+"."+n.fraction+"e"+strconv.Itoa(n.exponent), 64) // it is an infinity if out of range
	return value
}

func splitNumber(cell string) (n spelledNumber, ok bool) {
	cell = strings.ReplaceAll(strings.ReplaceAll(strings.TrimPrefix(cell, "'"), "\u2212", "-"), "\u2019", "'")
	if strings.HasPrefix(cell, "-") || strings.HasPrefix(cell, "+") {
		n.sign, cell = cell[:1], cell[1:]
	}
	cell, exponent, hasExponent := strings.Cut(strings.ToLower(cell), "e")
	if hasExponent {
		e, err := strconv.ParseInt(exponent, 10, 16)
		if err != nil {
			return n, false
		}
		n.exponent = int(e)
	}
	n.whole = cell
	if i := strings.LastIndexAny(cell, ".,"); i >= 0 && strings.IndexByte(cell, cell[i]) == i {
		n.whole, n.mark, n.fraction = cell[:i], cell[i], cell[i+1:]
		n.ambiguous = len(n.fraction) == 3 && isFirstGroup(n.whole) && !hasExponent
	} else if i >= 0 {
		n.mark = '.' + ',' - cell[i] // one that is repeated separates thousands
	}
	if i := strings.IndexAny(n.whole, ".,' "); i >= 0 {
		groups := strings.Split(n.whole, n.whole[i:i+1])
		for _, group := range groups[1:] {
			if len(group) != 3 || !isFirstGroup(groups[0]) {
				return n, false
			}
		}
		n.whole = strings.Join(groups, "")
	}
	return n, isDigits(n.whole + n.fraction)
}

func isFirstGroup(s string) bool { return isDigits(s) && len(s) <= 3 && s[0] != '0' }

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

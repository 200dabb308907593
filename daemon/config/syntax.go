package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// maxEntries bounds keys and list items together, because go-toml's time grows
// with the square of their number.
const maxEntries = 10_000

// A source's points are bounded apart, since it looks for each one's keys only within that point.
const maxListedPoints, entriesPerPoint = 20_000, 16

// parse returns the root of a TOML text. A syntax error ends the reading, since
// nothing after it can be trusted.
func parse(doc *document, text []byte) (place, error) {
	var l locator
	lines, lastTable := l.locate(text)
	if l.points > maxListedPoints {
		return place{}, fmt.Errorf("%s: the file lists over %d points; move them to a points_file", doc.name, maxListedPoints)
	}
	if l.full() {
		return place{}, fmt.Errorf("%s: the file has over %d keys and list items; check that it is the right one", doc.name, maxEntries)
	}
	values := map[string]any{}
	err := toml.Unmarshal(text, &values)
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		doc.problems = append(doc.problems, explainSyntax(bad, text, lastTable))
		return place{}, doc.err()
	}
	if err != nil {
		return place{}, fmt.Errorf("%s: %w", doc.name, err)
	}
	doc.settled = map[string]bool{}
	doc.root = place{doc: doc, value: values, position: lines}
	return doc.root, nil
}

// position is the line of a key, and those of the keys or items under it.
type position struct {
	line  int
	keys  map[string]*position
	items []*position
	// file is nil if the line is the config file's.
	file *rowFile
}

// forgetKeysOnItsLine saves most of the memory that a long list of points takes. A key with no position has its table's line.
func (p *position) forgetKeysOnItsLine() {
	for _, key := range p.keys {
		if key.line != p.line || len(key.keys)+len(key.items) > 0 {
			return
		}
	}
	p.keys = nil
}

type locator struct {
	newlines []int // offsets
	entries  int
	// uncounted is how many more entries the last of the points may have for free.
	points, uncounted int
}

func (l *locator) full() bool { return l.entries > maxEntries || l.points > maxListedPoints }

func (l *locator) entry(line int) *position {
	if l.uncounted > 0 {
		l.uncounted--
	} else {
		l.entries++
	}
	return &position{line: line}
}

func (l *locator) beginPoint() { l.points, l.uncounted = l.points+1, entriesPerPoint }

func isPointsKey(e *unstable.Node) (is bool) {
	for key := e.Key(); key.Next(); {
		is = string(key.Node().Data) == "points"
	}
	return is
}

// locate finds the line of every key up to the first syntax error, which decoding
// into a map forgets. It also returns the name of the last table that it saw.
func (l *locator) locate(text []byte) (root *position, lastTable []string) {
	for i, b := range text {
		if b == '\n' {
			l.newlines = append(l.newlines, i)
		}
	}
	root = &position{}
	table := root
	var p unstable.Parser
	for p.Reset(text); !l.full() && p.NextExpression(); {
		e := p.Expression()
		if e.Kind == unstable.KeyValue {
			l.value(l.descend(table, e), e.Value(), isPointsKey(e))
			continue
		}
		l.uncounted = 0
		table, lastTable = l.descend(root, e), nil
		var line int
		for key := e.Key(); key.Next(); {
			lastTable = append(lastTable, string(key.Node().Data))
			line = l.line(key.Node())
		}
		if e.Kind == unstable.ArrayTable {
			if isPointsKey(e) {
				l.beginPoint()
			}
			table.items = append(table.items, l.entry(line))
			table = table.items[len(table.items)-1]
		}
		table.line = line
	}
	return root, lastTable
}

func (l *locator) line(n *unstable.Node) int {
	before, _ := slices.BinarySearch(l.newlines, int(n.Raw.Offset))
	return before + 1
}

// descend follows the dotted key of e down from p.
func (l *locator) descend(p *position, e *unstable.Node) *position {
	for key := e.Key(); !l.full() && key.Next(); {
		if len(p.items) > 0 {
			p = p.items[len(p.items)-1]
		}
		if p.keys == nil {
			p.keys = map[string]*position{}
		}
		name := string(key.Node().Data)
		if p.keys[name] == nil {
			p.keys[name] = l.entry(l.line(key.Node()))
		}
		p = p.keys[name]
	}
	return p
}

func (l *locator) value(p *position, v *unstable.Node, ofPoints bool) {
	for children := v.Children(); !l.full() && children.Next(); {
		child := children.Node()
		if v.Kind == unstable.InlineTable {
			l.value(l.descend(p, child), child.Value(), isPointsKey(child))
			continue
		}
		if ofPoints {
			l.beginPoint()
		}
		item := l.entry(p.line)
		if child.Raw.Length > 0 {
			item.line = l.line(child)
		}
		l.value(item, child, false)
		item.forgetKeysOnItsLine()
		p.items = append(p.items, item)
		if ofPoints {
			l.uncounted = 0
		}
	}
}

const curlyQuotes = "“”„‘’‚«»"

const backslashAdvice = `a backslash starts an escape within "double quotes"; write paths with /, and other text with a backslash in 'single quotes'`

var (
	assignment = regexp.MustCompile(`^\s*([a-z_.]+)\s*=\s*(.?)`)
	// The parser cites the character that it stopped at, which may be part of a secret.
	citedCharacter = regexp.MustCompile(`( but got|:)? U\+[0-9A-F]+( '.')?`)
)

// explainSyntax puts a parser's error in terms of the habit that caused it.
func explainSyntax(err *toml.DecodeError, text []byte, table []string) note {
	row, column := err.Position()
	line := string(bytes.SplitN(text, []byte("\n"), row+1)[row-1])
	found, _ := utf8.DecodeRuneInString(line[min(column-1, len(line)):])
	cause := citedCharacter.ReplaceAllString(strings.TrimPrefix(err.Error(), "toml: "), "")
	assigned := assignment.FindStringSubmatch(line)
	unclosed := strings.Contains(cause, "new lines") || strings.Contains(cause, "terminated")

	n := note{line: row}
	if assigned != nil && !strings.Contains(cause, "already") {
		n.key = joinKey(append(table, strings.Split(assigned[1], ".")...)...)
	}
	switch {
	case strings.Contains(cause, "already"):
		n.text = printable(cause) + "; keep one of the two, or merge them"
	case strings.Contains(line, "\x00") || !utf8.ValidString(line):
		n.text = "this is not UTF-8 text; save the file with the encoding UTF-8"
	case strings.ContainsRune(curlyQuotes, found) || unclosed && strings.ContainsAny(line, curlyQuotes):
		n.text = `curly quotes, as a word processor makes them, are not quotes here; retype them as straight ones (")`
	case found > unicode.MaxASCII && (unicode.IsSpace(found) || unicode.Is(unicode.Cf, found)):
		n.text = fmt.Sprintf("column %d holds an invisible character, such as a no-break space; delete it, or retype the line", column)
	case found == '\r' && !strings.Contains(cause, "string"):
		n.text = "a line ends in a bare carriage return; save the file with LF or CRLF line ends"
	case strings.Contains(cause, "escape") || strings.Contains(cause, "basic string") && strings.Contains(line, `\"`):
		n.text = backslashAdvice
	case unclosed:
		n.text = "a quote is not closed; add the closing quote"
	case strings.HasPrefix(line, "```"):
		n.text = "this is a Markdown fence, copied along with an example; delete the line"
	case found == ';' || found == '/' && assigned == nil:
		n.text = cause + "; start a comment with #"
	case assigned != nil && !strings.ContainsAny(assigned[2], `"'[{`):
		n.text = `the value cannot be read; put text, sizes and durations in "quotes", and write true and false in lower case`
	default:
		n.text = cause + `; write key = "value", key = ["a", "b"] or [table], and check the line above too`
	}
	return n
}

func printable(s string) string {
	quoted := strconv.Quote(shorten(s))
	return quoted[1 : len(quoted)-1]
}

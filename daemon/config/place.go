package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sluice-mq/sluice/router/sorted"
)

// maxProblems keeps the report on a file that is no config at all short and quick.
const maxProblems = 100

// document collects what there is to say about one file.
type document struct {
	name     string // as the user gave it
	path     string // absolute; empty if there is no file
	root     place
	files    []string // itself, and those that it names
	stamps   fileStamps
	text     Secret
	copies   *manifest // where those are read from instead, if not nil
	problems []note
	warnings []note
	settled  map[string]bool // keys on which nothing more is to be reported
	// pointTopics has the source that publishes on each.
	pointTopics map[pointTopic]string
}

// A pointTopic is a Topic within its namespace.
type pointTopic struct{ namespace, topic string }

type note struct {
	line      int // 0 if the file says nothing on the matter
	key, text string
	// file is empty for the config file itself.
	file string
}

// A rowFile is another file whose rows stand for the items of a list.
type rowFile struct {
	name string
	// columns says where each key of an item is, as in "column C (type)".
	columns map[string]string
}

func (p place) note(text string) note {
	f := p.position.file
	if f == nil {
		return note{line: p.position.line, key: p.key, text: text}
	}
	key := strings.TrimPrefix(p.key[strings.LastIndexByte(p.key, ']')+1:], ".")
	return note{p.position.line, cmp.Or(f.columns[key], key), text, f.name}
}

func (d *document) full() bool { return len(d.problems) >= maxProblems }

func (d *document) err() error {
	if len(d.problems) == 0 {
		return nil
	}
	lines := d.format(d.problems)
	if d.full() {
		lines = append(lines, fmt.Sprintf("%s: stopped after %d problems", d.name, maxProblems))
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (d *document) format(notes []note) []string {
	sorted.InPlace(notes, func(a, b note) int { return cmp.Or(strings.Compare(a.file, b.file), cmp.Compare(a.line, b.line)) })
	var lines []string
	for _, n := range notes {
		where := cmp.Or(n.file, d.name)
		if n.line > 0 {
			where += ":" + strconv.Itoa(n.line)
		}
		if n.key != "" {
			where += ": " + n.key
		}
		lines = append(lines, where+": "+n.text)
	}
	return lines
}

// place is a key of the document, whether or not the file sets it. One that it
// does not set has the line of the nearest table around it.
type place struct {
	doc      *document
	key      string // in full, as in streams.telemetry.filters[2]
	value    any    // as the TOML parser gave it; nil if not set
	position *position
}

func (p place) isSet() bool { return p.value != nil }

func (p place) child(name string) place {
	table, _ := p.value.(map[string]any)
	key := joinKey(name)
	if p.key != "" {
		key = p.key + "." + key
	}
	at := p.position
	if at.keys != nil || at.items != nil { // or else it has only the line, and can be shared
		at = cmp.Or(at.keys[name], &position{line: at.line, file: at.file})
	}
	return place{p.doc, key, table[name], at}
}

// item is the i-th element of a list. Keys count them from 1, as people do.
func (p place) item(i int) place {
	item := place{doc: p.doc, key: fmt.Sprintf("%s[%d]", p.key, i+1), position: &position{line: p.position.line}}
	if list, _ := p.value.([]any); i < len(list) && i < len(p.position.items) {
		item.value, item.position = list[i], p.position.items[i]
	}
	return item
}

// fail reports a problem as "cause; remedy". Only the first on a key counts, so
// a check need not ask whether the value that it looks at could be read.
func (p place) fail(format string, args ...any) {
	if !p.failed() && !p.doc.full() {
		p.ignoreProblems()
		p.doc.problems = append(p.doc.problems, p.note(fmt.Sprintf(format, args...)))
	}
}

// An @ may follow the password in an address, and "-----" opens a pasted key.
// The rest are in connection strings, Java's login settings, and the queries of URLs.
var mayHoldSecret = regexp.MustCompile(`@|-----|(?i:key|password|secret|signature) *=`)

// A proxy's password is also pasted without an @, as in host:port:name:password, and a file's contents in the place of its path.
var keyMayHoldSecret = regexp.MustCompile(`\.(proxy|sasl\.token_file|sasl\.credentials_file)$`)

// refuse reports err, unless it is nil, as a problem with the value. It cites the
// value as written, so what the environment supplied never shows.
func (p place) refuse(err error) {
	if err == nil {
		return
	}
	written, ok := p.value.(string)
	if ok && !mayHoldSecret.MatchString(written) && !keyMayHoldSecret.MatchString(p.key) {
		err = fmt.Errorf("%q: %w", shorten(written), err)
	}
	p.fail("%v", err)
}

func (p place) failed() bool { return p.doc.settled[p.key] }

// ignoreProblems drops any problem with this key that is reported from now on.
func (p place) ignoreProblems() {
	p.doc.settled[p.key] = true
}

func (p place) warn(format string, args ...any) {
	p.doc.warnings = append(p.doc.warnings, p.note(fmt.Sprintf(format, args...)))
}

func isBareKey(name string) bool {
	return name != "" && len(name) <= 200 && !strings.ContainsFunc(name, needsQuotes)
}

func needsQuotes(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
}

// joinKey spells a dotted key as TOML would.
func joinKey(names ...string) string {
	parts := slices.Clone(names)
	for i, name := range parts {
		if !isBareKey(name) {
			parts[i] = strconv.Quote(shorten(name))
		}
	}
	return strings.Join(parts, ".")
}

func shorten(s string) string {
	const most = 240
	if len(s) > most {
		return strings.ToValidUTF8(s[:most], "") + "..."
	}
	return s
}

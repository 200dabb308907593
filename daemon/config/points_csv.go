//go:build !core

package config

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/sluice-mq/sluice/router/access/lines"
)

// maxRowBytes bounds what encoding/csv allocates for one row.
const maxRowBytes = 64 << 10

// csvText ends each line with LF, or says what the file is if it is no CSV.
func csvText(data []byte) (string, error) {
	switch data = bytes.TrimRight(data, "\x1a"); { // with which DOS programs end a file
	case bytes.HasPrefix(data, []byte("PK\x03\x04")), bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")):
		return "", errors.New("this is a workbook, such as .xlsx, .xls or .ods; save its sheet as CSV UTF-8, and name that file")
	case len(bytes.TrimSpace(data)) == 0:
		return "", errors.New("the file is empty; save it again, with a header and one row for each point")
	case bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("the file holds NUL bytes, so it is half saved, no text, or UTF-16 with no byte order mark; save it again as CSV UTF-8")
	}
	return lines.Clean(string(data)), nil
}

// A lineError is one after which the rest of a file cannot be read.
type lineError struct {
	line int
	text string
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.text) }

var errLongRow = errors.New("the row is too long")

// records reads a CSV file. It takes quotes inside a cell that does not start with one, as in ns=3;s="DB1"."Temp".
type records struct {
	reader *csv.Reader
	text   *strings.Reader
	// left is how much more the present row may take.
	left int
	// line is where the last row began.
	line int
	// bareQuotes says which lines have such a quote. It ends with the last that does.
	bareQuotes []bool
}

func openRecords(text string, separator rune) *records {
	r := &records{text: strings.NewReader(text)}
	r.reader = csv.NewReader(r)
	r.reader.Comma, r.reader.FieldsPerRecord, r.reader.ReuseRecord, r.reader.LazyQuotes = separator, -1, true, true
	r.reader.TrimLeadingSpace = !unicode.IsSpace(separator) // or it would take the tabs of empty cells
	return r
}

// newRecords first reads the file strictly, since a lenient reader lets a quote that is never closed swallow the rows below.
func newRecords(text string, separator rune) (*records, error) {
	r, err := checkQuotes(text, separator)
	if err != nil {
		// encoding/csv takes no padding after a closing quote.
		if r, again := checkQuotes(trimAfterQuotes(text, separator), separator); again == nil {
			return r, nil
		}
	}
	return r, err
}

func checkQuotes(text string, separator rune) (*records, error) {
	strict, r := openRecords(text, separator), openRecords(text, separator)
	strict.reader.LazyQuotes = false
	for {
		_, err := strict.read()
		switch bad, _ := errors.AsType[*csv.ParseError](err); {
		case errors.Is(err, io.EOF):
			return r, nil
		case errors.Is(err, csv.ErrBareQuote):
			r.bareQuotes = append(r.bareQuotes, make([]bool, bad.Line+1-len(r.bareQuotes))...)
			r.bareQuotes[bad.Line] = true
		case bad != nil:
			return nil, unclosedQuote(bad.StartLine)
		case err != nil:
			return nil, err
		}
	}
}

func unclosedQuote(line int) error {
	return lineError{line, `a cell starts with a " and does not end with one; close it, write "" for each " within it, or save the file again`}
}

func trimAfterQuotes(text string, separator rune) string {
	var trimmed strings.Builder
	trimmed.Grow(len(text))
	for quoted := false; text != ""; quoted = !quoted {
		part, rest, found := strings.Cut(text, `"`)
		trimmed.WriteString(part)
		if found {
			trimmed.WriteByte('"')
		}
		text = rest
		if next := strings.TrimLeft(rest, " \u00a0"); quoted && (next == "" || next[0] == '\n' || strings.HasPrefix(next, string(separator))) {
			text = next
		}
	}
	return trimmed.String()
}

// Read is the csv.Reader's source.
func (r *records) Read(p []byte) (int, error) {
	if r.left <= 0 {
		return 0, errLongRow
	}
	n, err := r.text.Read(p)
	r.left -= n - bytes.Count(p[:n], []byte("\n")) // empty lines are passed over, and take no memory
	return n, err
}

func (r *records) read() ([]string, error) {
	r.left = maxRowBytes
	cells, err := r.reader.Read()
	if len(cells) > 0 {
		r.line, _ = r.reader.FieldPos(0)
	}
	if r.left <= 0 {
		return nil, lineError{r.line, "this row or the next is over 64 KiB; check its quotes, and that this is the right file"}
	}
	return cells, err
}

// next gives a row with its cells trimmed, which holds until the next call.
func (r *records) next() (row, error) {
	cells, err := r.read()
	if err != nil {
		return row{}, err
	}
	line := r.line
	for i, cell := range cells {
		breaks := strings.Count(cell, "\n")
		if breaks > 0 && line < len(r.bareQuotes) && r.bareQuotes[line] { // the strict reader stopped short of this cell
			return row{}, unclosedQuote(line)
		}
		line += breaks
		cells[i] = cleanCell(cell)
	}
	return row{r.line, cells}, nil
}

// cleanCell takes away what a spreadsheet does not show.
func cleanCell(cell string) string {
	cell = strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	if len(cell) >= 3 && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`) { // which keeps Excel from making a number or a date of it
		cell = strings.TrimSpace(cell[2 : len(cell)-1])
	}
	for _, space := range []string{"\u00a0", "\u202f", "\u2009"} {
		cell = strings.ReplaceAll(cell, space, " ")
	}
	return cell
}

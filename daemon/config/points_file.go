//go:build !core

package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxFilePoints bounds the memory that a load takes.
const maxFilePoints = 50_000

// addRows returns the source's table with each row of its points_file as one more item of its
// points. They are then decoded and checked as if they had been written there.
func (*SourceKeys) addRows(at place, source reflect.Type) place {
	key, list := at.child("points_file"), at.child("points")
	inline, isList := list.value.([]any)
	if !key.isSet() || list.isSet() && !isList {
		return at
	}
	var path Path
	watched := len(at.doc.files)
	decodeScalar(key, reflect.ValueOf(&path).Elem(), "")
	at.doc.files = at.doc.files[:watched] // it is decoded once more, with the other keys

	f := &pointsFile{source: at, sourceType: source, rowFile: rowFile{name: shownPath(key), columns: map[string]string{}}}
	if path == "" || !f.read(string(path)) {
		list.ignoreProblems() // that there are no points is the same mistake
		return at
	}
	values, positions := slices.Clone(inline), slices.Clone(list.position.items)
	for i, r := range f.rows {
		values, positions = append(values, f.pointOf(r, len(values))), append(positions, &position{line: r.line, file: &f.rowFile})
		f.rows[i] = row{} // the positions keep f
	}
	table, keys := maps.Clone(at.value.(map[string]any)), maps.Clone(at.position.keys)
	table["points"], keys["points"] = values, &position{line: key.position.line, items: positions}
	return place{at.doc, at.key, table, &position{line: at.position.line, keys: keys}}
}

// shownPath is a key's file as seen from where the config's own name leads. What the environment supplied never shows.
func shownPath(key place) string {
	written, _ := key.value.(string)
	if filepath.IsAbs(written) || strings.HasPrefix(written, "${") {
		return shorten(written)
	}
	return shorten(filepath.Join(filepath.Dir(key.doc.name), written))
}

// A pointsFile is the CSV file of one source.
type pointsFile struct {
	rowFile
	source     place
	sourceType reflect.Type

	separator rune
	header    row
	// keyed are the columns that name a key, and others the rest. missing has the keys that none names.
	keyed, missing []column
	others         []otherColumn
	// titles are above the header. They and the rows have only the cells of the keyed columns.
	titles, rows []row
	marks        decimalMarks
}

// A row has the line on which it starts.
type row struct {
	line  int
	cells []string
}

func (r row) cell(i int) string {
	if i < len(r.cells) {
		return r.cells[i]
	}
	return ""
}

// at is a place for what is wrong with a whole line, or with the file if that is 0.
func (f *pointsFile) at(line, column int) place {
	p := place{doc: f.source.doc, key: fmt.Sprintf("%s.points_file[%d:%d]", f.source.key, line, column), position: &position{line: line, file: &f.rowFile}}
	if column >= 0 {
		f.columns[fmt.Sprint(column)] = columnLabel(column, f.header.cell(column))
		p.key += "." + fmt.Sprint(column)
	}
	return p
}

// wholeLine is in the place of a column.
const wholeLine = -1

// read reports false if the rows are not worth decoding.
func (f *pointsFile) read(path string) bool {
	data, err := readTextUpTo(path, maxPointsFileSize)
	var text string
	if err == nil {
		text, err = csvText(data)
	}
	if err != nil {
		f.source.child("points_file").refuse(err)
		return false
	}
	before := len(f.source.doc.problems)
	if err := f.findHeader(text); err == nil {
		f.readColumns()
	} else {
		f.at(0, wholeLine).fail("%v", err)
	}
	if len(f.source.doc.problems) == before {
		f.readRows(text)
	}
	return len(f.source.doc.problems) == before
}

func (f *pointsFile) readRows(text string) {
	records, err := newRecords(text, f.separator)
	var widths rowWidths
	for err == nil && !f.source.doc.full() {
		var r row
		r, err = records.next()
		switch {
		case err != nil, r.line == f.header.line, f.isNoPoint(r):
		case r.line < f.header.line:
			if !strings.HasPrefix(r.cell(0), "#") {
				f.titles = append(f.titles, f.keyedCells(r))
			}
		case len(f.rows) == maxFilePoints:
			err = lineError{r.line, "the file has over 50,000 points; divide them among several sources"}
		case slices.ContainsFunc(f.keyed, func(c column) bool { return strings.ContainsRune(r.cell(c.index), utf8.RuneError) }):
			// Nothing says which code page it is, and a wrong letter would change a Topic or a NodeId.
			err = lineError{r.line, `the text is not UTF-8, or has lost a character; save the file as "CSV UTF-8"`}
		default:
			widths.add(f, r)
			f.noteOthers(r)
			f.rows = append(f.rows, f.keyedCells(r))
		}
	}
	if bad, ok := errors.AsType[lineError](err); ok {
		f.at(bad.line, wholeLine).fail("%s", bad.text)
	} else if errors.Is(err, io.EOF) {
		widths.check(f, strings.HasSuffix(text, "\n"))
		f.checkRows()
	}
}

// isNoPoint is for an empty row, a remark, and the header where it is repeated.
func (f *pointsFile) isNoPoint(r row) bool {
	filled, repeats := 0, 0
	for _, c := range f.keyed {
		if cell := r.cell(c.index); cell != "" {
			filled++
			if squash(cell) == squash(c.key) {
				repeats++
			}
		}
	}
	// "#1" may be a row's number, or a name that its author must be told is no Topic.
	first := r.cell(0)
	isRemark := strings.HasPrefix(first, "#") && f.keyed[0].index == 0 && (filled == 1 || strings.HasPrefix(first, "# "))
	return filled == 0 || repeats == len(f.keyed) || isRemark
}

func (f *pointsFile) keyedCells(r row) row {
	cells := make([]string, len(f.keyed))
	for i, c := range f.keyed {
		cells[i] = strings.Clone(r.cell(c.index)) // or it would keep the whole line
	}
	return row{r.line, cells}
}

// rowWidths finds the rows whose cells are not under their headings.
type rowWidths struct {
	// exact and short count the rows with as many cells as the header, and with fewer.
	exact, short int
	// lastIsShort is of the last row, and shifted is the line of one that seems to have been pushed to the right.
	lastIsShort bool
	shifted     int
}

func (w *rowWidths) add(f *pointsFile, r row) {
	width := len(f.header.cells)
	w.lastIsShort = len(r.cells) < width
	switch {
	case len(r.cells) == width:
		w.exact++
	case w.lastIsShort:
		w.short++
	case slices.ContainsFunc(r.cells[width:], func(cell string) bool { return cell != "" }), f.maySplitNumber(r):
		f.refuseWide(r.line)
	case w.shifted == 0 && slices.ContainsFunc(f.others, func(c otherColumn) bool { return c.index > f.keyed[0].index && r.cells[c.index] != "" }):
		w.shifted = r.line // the end of a value may now be in a column that is not read
	}
}

// maySplitNumber reports whether two cells may be one number, with a decimal comma and no quotes.
func (f *pointsFile) maySplitNumber(r row) bool {
	return f.separator == ',' && slices.ContainsFunc(f.keyed, func(c column) bool {
		return c.kind == reflect.Float64 && isDigits(strings.TrimLeft(r.cell(c.index), "+-")) && isDigits(r.cell(c.index+1))
	})
}

func (w *rowWidths) check(f *pointsFile, endsWithLineEnd bool) {
	if w.shifted > 0 && w.exact > 0 {
		f.refuseWide(w.shifted)
	}
	// A person may leave out empty cells and the last line end, but a spreadsheet gives each row all its cells.
	if w.lastIsShort && w.short == 1 && !endsWithLineEnd {
		f.at(f.rows[len(f.rows)-1].line, wholeLine).fail("the file ends in the middle of this row, as one that is half saved does; save it again, or end the line")
	}
}

func (f *pointsFile) refuseWide(line int) {
	f.at(line, wholeLine).fail(`the row has more cells than the header; put "quotes" around any value that holds a %q, or add the missing heading`, f.separator)
}

func (f *pointsFile) checkRows() {
	if len(f.rows) == 0 {
		f.at(f.header.line, wholeLine).fail("there is no point below the header; add one row for each, or save the file again")
		return
	}
	for _, r := range f.rows {
		for i, c := range f.keyed {
			if c.isNumber() {
				f.marks.note(r.cells[i])
			}
		}
	}
	for _, r := range f.titles {
		if f.looksLikePoint(r) {
			f.at(r.line, wholeLine).fail("this looks like a point, but is above the header on line %d; move it below, or start the line with \"# \"", f.header.line)
		}
	}
	f.checkOthers()
	f.checkOffsets()
}

// looksLikePoint tells a title from a row that sorting has put above the header, by comparing it with the first below.
func (f *pointsFile) looksLikePoint(r row) bool {
	model, filled, modelFilled, alike := f.rows[0], 0, 0, false
	for i, c := range f.keyed {
		cell := r.cells[i]
		if model.cells[i] != "" && c.kind != reflect.Bool && c.kind != reflect.Float64 {
			modelFilled++
		}
		if cell == "" {
			continue
		}
		filled++
		if _, err := f.valueOf(c, cell); err != nil || c.key == "name" && strings.HasSuffix(cell, ":") {
			return false
		}
		alike = alike || c.isNumber() || strings.Contains(cell, "=") && strings.Contains(model.cells[i], "=")
	}
	return alike && filled >= min(max(modelFilled, 2), 3)
}

// pointOf gives a row as the TOML parser would give the item at an index of the points.
func (f *pointsFile) pointOf(r row, index int) map[string]any {
	point := map[string]any{}
	for i, c := range f.keyed {
		if r.cells[i] == "" {
			continue
		}
		value, err := f.valueOf(c, r.cells[i])
		if err != nil {
			key := fmt.Sprintf("%s.points[%d].%s", f.source.key, index+1, c.key)
			place{f.source.doc, key, r.cells[i], &position{line: r.line, file: &f.rowFile}}.refuse(err)
		}
		point[c.key] = value // even a bad one, or the key would also be reported as missing
	}
	return point
}

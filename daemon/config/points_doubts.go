//go:build !core

package config

import (
	"math"
	"slices"
	"strings"
)

// An otherColumn is not read. What it holds tells whether it was meant to be.
type otherColumn struct {
	index int
	// filled counts its cells that are not empty, and numbers those that are whole numbers, and ones those that are 1.
	filled, numbers, ones int
	// otherUnit is the line of the first number that is not the source's unit.
	otherUnit int
	// meant is a key with no column, and fitting counts the cells that look like its values.
	meant   string
	fitting int
}

func (f *pointsFile) noteOthers(r row) {
	for i := range f.others {
		c := &f.others[i]
		if c.index >= len(r.cells) {
			return
		} else if r.cells[c.index] == "" {
			continue
		}
		c.filled++
		for _, m := range f.missing {
			if m.fits(r.cells[c.index]) {
				c.meant, c.fitting = m.key, c.fitting+1
				break
			}
		}
		if n, err := f.marks.wholeNumber(r.cells[c.index]); err == nil {
			c.numbers++
			if n == 1 {
				c.ones++
			}
			if c.otherUnit == 0 && n != f.sourceUnit() {
				c.otherUnit = r.line
			}
		}
	}
}

// fits reports whether a cell looks like a value of a key that would give wrong readings if it were left out.
func (c column) fits(cell string) bool {
	cell = strings.ToLower(cell)
	switch c.key {
	case "type":
		return slices.Contains(c.words, cell) || modbusTypeFor(cell) != ""
	case "word_order", "byte_order":
		return slices.Contains(c.words, cell) || slices.Contains([]string{"abcd", "cdab", "badc", "dcba", "bigendian", "littleendian"}, squash(cell))
	case "scale":
		n, ok := splitNumber(cell)
		return ok && (n.value() != math.Trunc(n.value()) || slices.Contains([]float64{10, 100, 1000}, n.value()))
	}
	return false
}

func (f *pointsFile) sourceUnit() int64 {
	if unit, isSet := f.source.child("unit").value.(int64); isSet {
		return unit
	}
	return 1
}

// checkOthers says which columns hold something that is not read.
func (f *pointsFile) checkOthers() {
	const mostListed = 10
	var ignored []string
	for _, c := range f.others {
		heading := f.header.cells[c.index]
		isForPeople := isRemarkHeading(heading) || f.mayNameUnit(heading)
		switch {
		case f.mayNameUnit(heading) && c.numbers == c.filled && c.otherUnit > 0:
			f.at(c.otherUnit, c.index).fail("this seems to be a Modbus unit, but a source reads only its own, which is %d; "+
				"give each unit a source and a file, "+orIgnore, f.sourceUnit())
		case c.fitting > (c.filled-c.ones)/2 && !isForPeople: // in whatever language the heading is
			f.at(f.header.line, c.index).fail(meansKey, c.meant)
		case c.filled > 0 && !isForPeople && len(ignored) < mostListed:
			ignored = append(ignored, columnLabel(c.index, heading))
		}
	}
	if len(ignored) > 0 {
		f.at(f.header.line, wholeLine).warn("not read, for want of a key as the heading: %s; if that is meant, put # before each heading", strings.Join(ignored, ", "))
	}
}

// checkOffsets refuses offsets that run with the addresses. Many register maps use that word for the address.
func (f *pointsFile) checkOffsets() {
	offset := slices.IndexFunc(f.keyed, func(c column) bool { return c.key == "offset" })
	if offset < 0 {
		return
	}
	bases, distinct := map[string]int64{}, map[int64]bool{}
	for _, r := range f.rows {
		n, err := f.marks.wholeNumber(r.cells[offset])
		if err != nil {
			return
		}
		for i, c := range f.keyed {
			if !c.isAddress() || r.cells[i] == "" {
				continue
			}
			address, _ := f.marks.wholeNumber(r.cells[i]) // a bad one is reported later
			if base, seen := bases[c.key]; seen && base != address-n {
				return
			}
			bases[c.key], distinct[n] = address-n, true
		}
	}
	if len(distinct) >= len(bases)+2 { // fewer could agree by chance
		f.at(f.header.line, f.keyed[offset].index).fail("these seem to be addresses, but offset is added to the value; remove the column, " + orIgnore)
	}
}

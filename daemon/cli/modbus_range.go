//go:build !core

package cli

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/adapters/modbus"
	"github.com/sluice-mq/sluice/daemon"
)

const lowFirst = "low_first"

// A modbusRange is what a unit holds at neighbouring addresses.
type modbusRange struct {
	table  modbus.Table
	first  int
	values []uint16
	// refusals has the reason for each address that could not be read.
	refusals []string
}

func newModbusRange(table modbus.Table, first int, readings []daemon.ModbusReading) modbusRange {
	r := modbusRange{table, first, make([]uint16, len(readings)), make([]string, len(readings))}
	for i, reading := range readings {
		value, _ := strconv.ParseUint(reading.Value, 10, 16) // only one that has a reason is null
		r.values[i], r.refusals[i] = uint16(value), reading.Reason
	}
	return r
}

// decode gives nil unless all of the point's registers, from the ith on, were read.
func (r modbusRange) decode(i int, point modbus.Point) any {
	end := i + point.Size()
	if end > len(r.values) || slices.ContainsFunc(r.refusals[i:end], func(reason string) bool { return reason != "" }) {
		return nil
	}
	return point.Decode(r.values[i:end])
}

// point is the one of the config lines, but for its address, its length and its source's orders.
func (c modbusReadCommand) point(table modbus.Table) modbus.Point {
	if table.IsBit() {
		return modbus.Point{Table: table, Type: modbus.Bool}
	}
	return modbus.Point{Table: table, Type: modbus.Type(valueOr(c.Type, string(modbus.Uint16)))}
}

func (c modbusReadCommand) printRange(p Process, r modbusRange, from *daemon.ModbusResult) {
	isNewSource := c.isURL() || from.Unit != from.SourceUnit
	point := c.point(r.table)
	point.LowWordFirst, point.LowByteFirst = valueOr(c.WordOrder, "") == lowFirst, valueOr(c.ByteOrder, "") == lowFirst
	if !isNewSource {
		point.LowWordFirst, point.LowByteFirst = valueOr(c.WordOrder, from.WordOrder) == lowFirst, valueOr(c.ByteOrder, from.ByteOrder) == lowFirst
	}
	if point.Type == modbus.String {
		point.Length = len(r.values)
	}

	r.printTable(p, point.LowByteFirst)
	if i := slices.IndexFunc(r.refusals, func(reason string) bool { return reason != "" }); i >= 0 {
		p.printf("\n%s\n", plain(r.refusals[i]))
	}
	lines := c.pointLines(r, point)
	switch {
	case lines == "":
		p.printf("\nThere are no config lines, as no whole %s could be read.\n", point.Type)
	case isNewSource:
		p.printf("\n# For the config. Rename the source and its points, and keep those that you need.\n")
		p.printf("%spoints = [\n%s]\n", c.sourceLines(from), lines)
	default:
		p.printf("\n# For the points of modbus.%s. Rename them, and keep those that you need.\n%s", plain(from.Source), lines)
	}
}

func (r modbusRange) printTable(p Process, lowByteFirst bool) {
	headings := "\tHEX\t16-BIT\tTEXT\t32-BIT\tFLOAT32\t32-BIT low_first\tFLOAT32 low_first"
	if r.table.IsBit() {
		headings = "\tVALUE"
	}
	printRows(p, strings.ToUpper(r.table.String())+headings, len(r.values), func(i int) []any {
		as := func(t modbus.Type, lowWordFirst bool) any {
			return r.decode(i, modbus.Point{Type: t, LowWordFirst: lowWordFirst, LowByteFirst: lowByteFirst})
		}
		row := []any{r.first + i}
		switch {
		case r.refusals[i] != "":
			row = append(row, "refused")
			for range strings.Count(headings, "\t") - 1 { // a short row would end the columns
				row = append(row, "-")
			}
			return row
		case r.table.IsBit():
			return append(row, as(modbus.Bool, false))
		}
		row = append(row, fmt.Sprintf("0x%04X", r.values[i]), eitherSign(as(modbus.Uint16, false), as(modbus.Int16, false)), twoCharacters(r.values[i], lowByteFirst))
		for _, low := range []bool{false, true} {
			row = append(row, eitherSign(as(modbus.Uint32, low), as(modbus.Int32, low)), likelyFloat(as(modbus.Float32, low)))
		}
		return row
	})
}

func eitherSign(unsigned, signed any) string {
	switch n, ok := signed.(int64); {
	case !ok:
		return "-"
	case n < 0:
		return fmt.Sprintf("%d/%d", unsigned, n)
	default:
		return strconv.FormatInt(n, 10)
	}
}

// likelyFloat leaves out what hardly any machine measures, so that the real ones stand out.
func likelyFloat(value any) string {
	f, ok := value.(float32)
	if size := math.Abs(float64(f)); ok && (size == 0 || size >= 1e-6 && size < 1e10) {
		return strconv.FormatFloat(float64(f), 'f', -1, 32)
	}
	return "-"
}

func twoCharacters(register uint16, lowByteFirst bool) string {
	text := []byte{byte(register >> 8), byte(register)}
	if lowByteFirst {
		slices.Reverse(text)
	}
	if text[1] == 0 {
		text = text[:1]
	}
	if slices.ContainsFunc(text, func(b byte) bool { return b < ' ' || b > '~' }) {
		return "-"
	}
	return `"` + string(text) + `"`
}

func (c modbusReadCommand) sourceLines(from *daemon.ModbusResult) string {
	text := fmt.Sprintf("[modbus.%s]\nurl = %s\nunit = %d\n", newModbusSource, tomlText(from.URL), from.Unit)
	if from.Baud != 0 {
		text += fmt.Sprintf("baud = %d\nparity = %q\nstop_bits = %d\n", from.Baud, from.Parity, from.StopBits)
	}
	if c.Timeout != nil {
		text += fmt.Sprintf("timeout = \"%dms\"\n", c.Timeout.Milliseconds())
	}
	return text
}

// pointLines has a line for each whole value, from the start of the range and again after each refused address.
func (c modbusReadCommand) pointLines(r modbusRange, point modbus.Point) string {
	keys := ""
	if !r.table.IsBit() {
		keys = fmt.Sprintf(", type = %q", point.Type)
	}
	if point.Type == modbus.String {
		keys += fmt.Sprintf(", length = %d", point.Length)
	} else if c.WordOrder != nil && point.Size() > 1 {
		keys += fmt.Sprintf(", word_order = %q", *c.WordOrder)
	}
	if c.ByteOrder != nil {
		keys += fmt.Sprintf(", byte_order = %q", *c.ByteOrder)
	}
	var lines strings.Builder
	for i := 0; i < len(r.values); {
		value := r.decode(i, point)
		if value == nil {
			i++
			continue
		}
		if text, ok := value.(string); ok {
			value = strconv.Quote(text)
		}
		fmt.Fprintf(&lines, "  { name = \"%v-%d\", %[1]v = %[2]d%s },  # %v\n", r.table, r.first+i, keys, value)
		i += point.Size()
	}
	return lines.String()
}

// tomlText spells text as a string of the config. TOML has all of JSON's escapes.
func tomlText(text string) string {
	quoted, _ := json.Marshal(text) // text always has a form
	return string(quoted)
}

//go:build !core

package config

import (
	"cmp"
	"math"
	"strings"

	"github.com/sluice-mq/sluice/adapters/modbus"
)

// ModbusPoint is an item of a Modbus source's points. Its check fills in Type, and its source's check the orders.
type ModbusPoint struct {
	PointKeys
	// One of these four is set.
	Holding  *int `toml:"holding"`
	Input    *int `toml:"input"`
	Coil     *int `toml:"coil"`
	Discrete *int `toml:"discrete"`

	Type      string `toml:"type" oneof:"bool int16 uint16 int32 uint32 int64 uint64 float32 float64 string"`
	Bit       *int   `toml:"bit"`
	Length    int    `toml:"length" min:"1" max:"125"`
	WordOrder string `toml:"word_order" oneof:"high_first low_first"`
	ByteOrder string `toml:"byte_order" oneof:"high_first low_first"`
	Scale     Signed `toml:"scale" default:"1"`
	Offset    Signed `toml:"offset" default:"0"`
}

// Point is the adapter's form of it.
func (p *ModbusPoint) Point() modbus.Point {
	point := modbus.Point{
		Type: modbus.Type(p.Type), Length: p.Length, Scale: float64(p.Scale), Offset: float64(p.Offset),
		LowWordFirst: p.WordOrder == "low_first", LowByteFirst: p.ByteOrder == "low_first",
	}
	for table, address := range p.addresses() {
		if address != nil {
			point.Table, point.Address = modbus.Table(table), uint16(*address)
		}
	}
	if p.Bit != nil {
		point.Mask = 1 << uint(*p.Bit)
	}
	return point
}

// addresses is indexed by Table.
func (p *ModbusPoint) addresses() [modbus.Input + 1]*int {
	return [...]*int{modbus.Coil: p.Coil, modbus.Discrete: p.Discrete, modbus.Holding: p.Holding, modbus.Input: p.Input}
}

// checkText knows the names that manuals and PLCs give the types.
func (*ModbusPoint) checkText(at place) {
	written, _ := at.child("type").value.(string)
	if ours := modbusTypeFor(written); ours != "" {
		at.child("type").fail("%q is not a type here; write %s", written, ours)
	}
}

func modbusTypeFor(name string) string {
	switch strings.ToLower(name) {
	case "bit", "boolean":
		return "bool"
	case "int", "integer":
		return "int16 if it takes one register, or int32 if it takes two"
	case "short", "s16", "i16":
		return "int16"
	case "uint", "word", "ushort", "u16":
		return "uint16"
	case "dint", "long", "s32", "i32":
		return "int32"
	case "udint", "dword", "ulong", "u32":
		return "uint32"
	case "lint", "s64", "i64":
		return "int64"
	case "ulint", "lword", "u64":
		return "uint64"
	case "real", "float", "single", "f32":
		return "float32"
	case "lreal", "double", "f64":
		return "float64"
	case "ascii", "text", "char":
		return "string"
	}
	return ""
}

func (p *ModbusPoint) check(_ *Config, at place) {
	given := 0
	for _, address := range p.addresses() {
		if address != nil {
			given++
		}
	}
	if given != 1 {
		at.fail("a point has one address; set exactly one of holding, input, coil and discrete, as in holding = 0")
		return
	}
	table := p.Point().Table
	if table.IsBit() || p.Bit != nil {
		p.Type = cmp.Or(p.Type, string(modbus.Bool))
	}
	p.Type = cmp.Or(p.Type, string(modbus.Uint16))
	if !at.child("type").failed() {
		p.checkType(at, table)
	}

	key, address := at.child(table.String()), *p.addresses()[table]
	switch onWire, inManualStyle := modbus.AddressOnWire(table, address); {
	case address > math.MaxUint16 && inManualStyle:
		key.fail("addresses are as on the wire, from 0 to 65535; for what a manual calls %d, write %d", address, onWire)
	case address > math.MaxUint16 || address < 0:
		key.fail("out of range; addresses are as on the wire, from 0 to 65535")
	case address+p.Point().Size() > math.MaxUint16+1:
		key.fail("this %s takes %d registers, and so runs past the last, 65535; check the address and the type", p.Type, p.Point().Size())
	}
}

// checkType refuses the keys that would have no effect, since they show a misunderstanding.
func (p *ModbusPoint) checkType(at place, table modbus.Table) {
	refuse := func(why string, keys ...string) {
		for _, key := range keys {
			if at.child(key).isSet() {
				at.child(key).fail("%s; remove %s", why, key)
			}
		}
	}
	switch t := modbus.Type(p.Type); {
	case table.IsBit() && t != modbus.Bool:
		at.child("type").fail("a %v is one bit, so it can only be a bool; remove type, or for a register use holding or input", table)
	case table.IsBit():
		refuse("a "+table.String()+" is one bit, not a register", "bit", "length", "scale", "offset", "deadband")
	case p.Bit != nil && (*p.Bit < 0 || *p.Bit > 15):
		at.child("bit").fail("a register's bits go from 0, the least significant, to 15; for a higher one, use the register that holds it")
	case p.Bit != nil && t != modbus.Bool:
		at.child("type").fail("a point with bit is a bool; remove type or bit")
	case t == modbus.String && p.Length == 0:
		at.child("length").fail("a string needs its length in registers, each of which holds two characters; set it, for example to 8")
	case t == modbus.String:
		refuse("a string is not a number", "scale", "offset", "deadband")
	case t == modbus.Bool:
		refuse("a bool is not a number or a string", "length", "scale", "offset", "deadband")
	case at.child("length").isSet() && p.Length != p.Point().Size():
		at.child("length").fail("a %s has a length of %d, and a point is one value; remove length, or check type", t, p.Point().Size())
	case p.Scale == 0:
		at.child("scale").fail("with a scale of 0 every value would be the same; remove it, or use 1")
	}
}

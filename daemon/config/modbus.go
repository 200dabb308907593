//go:build !core

package config

import (
	"cmp"
	"time"

	"github.com/sluice-mq/sluice/adapters/modbus"
)

// Modbus is [modbus.NAME].
type Modbus struct {
	Name string
	SourceKeys
	URL       string        `toml:"url" required:"\"tcp://192.168.0.10:502\""`
	Unit      int           `toml:"unit" default:"1" min:"0" max:"255"`
	Timeout   time.Duration `toml:"timeout" default:"1s" min:"10ms" max:"1m"`
	Baud      int           `toml:"baud" default:"19200" min:"300" max:"4000000"`
	Parity    string        `toml:"parity" default:"even" oneof:"even odd none"`
	StopBits  int           `toml:"stop_bits" default:"1" min:"1" max:"2"`
	WordOrder string        `toml:"word_order" default:"high_first" oneof:"high_first low_first"`
	ByteOrder string        `toml:"byte_order" default:"high_first" oneof:"high_first low_first"`
	MaxGap    int           `toml:"max_gap" default:"0" min:"0" max:"123"`
	Points    []ModbusPoint `toml:"points"`
}

// PointKeys lists what each point has of those.
func (s *Modbus) PointKeys() []*PointKeys {
	keys := make([]*PointKeys, len(s.Points))
	for i := range s.Points {
		keys[i] = &s.Points[i].PointKeys
	}
	return keys
}

// Endpoint is the URL with its serial settings.
func (s *Modbus) Endpoint() modbus.Endpoint {
	e, _ := modbus.ParseURL(s.URL) // check has refused a bad one
	if e.Scheme == modbus.RTU {
		e.Baud, e.Parity, e.StopBits = s.Baud, s.Parity, s.StopBits
	}
	return e
}

// Options are what the adapter needs to read the source.
func (s *Modbus) Options() modbus.Options {
	o := modbus.Options{
		Endpoint: s.Endpoint(), Unit: uint8(s.Unit), Timeout: s.Timeout, Interval: s.Interval, MaxGap: s.MaxGap,
		Points: make([]modbus.Point, len(s.Points)),
	}
	for i := range s.Points {
		o.Points[i] = s.Points[i].Point()
	}
	return o
}

func (s *Modbus) check(c *Config, at place) {
	s.checkLine(c, at)
	for i := range s.Points {
		p := &s.Points[i]
		p.WordOrder, p.ByteOrder = cmp.Or(p.WordOrder, s.WordOrder), cmp.Or(p.ByteOrder, s.ByteOrder)
	}
	s.checkSource(c, at, "modbus", s.Name, s.PointKeys())
	if len(at.doc.problems) == 0 {
		s.warnOfManualsAddresses(at.child("points"))
		s.warnOfOverlaps(at.child("points"))
	}
}

func (s *Modbus) checkLine(c *Config, at place) {
	if _, err := modbus.ParseURL(s.URL); err != nil {
		at.child("url").refuse(err)
		return
	}
	e := s.Endpoint()
	for _, key := range []string{"baud", "parity", "stop_bits"} {
		if e.Scheme != modbus.RTU && at.child(key).isSet() {
			at.child(key).fail("only a serial port, with rtu://, has this key; remove it, and set it on the gateway or device server that has the line")
		}
	}
	if unit := at.child("unit"); s.Unit == 0 && e.Scheme != modbus.TCP {
		unit.fail("0 is the broadcast address of a serial line, which no unit answers; use the unit's own, from 1 to 247")
	} else if s.Unit == 0 && !unit.failed() {
		unit.warn("a gateway takes 0 as a broadcast, which no unit answers; if nothing comes, use 255 for the server itself, or the unit's own address")
	}
	line := e.Line()
	for i := range c.Modbus {
		other := c.Modbus[i].Endpoint()
		switch {
		case e.AgreesWith(other) || other.Line() != line:
		case e.Scheme != other.Scheme:
			at.child("url").fail("modbus.%s reads this port with %s://, and a port speaks only one of them; correct one url", joinKey(c.Modbus[i].Name), other.Scheme)
		default:
			at.child("url").fail("modbus.%s is on the same serial port with baud = %d, parity = %q and stop_bits = %d; give all sources on a line the same settings",
				joinKey(c.Modbus[i].Name), other.Baud, other.Parity, other.StopBits)
		}
	}
}

// warnOfManualsAddresses gives one warning for a source, since such addresses are legal, and some machines use them.
func (s *Modbus) warnOfManualsAddresses(list place) {
	for i := range s.Points {
		p := s.Points[i].Point()
		if address, ok := modbus.AddressOnWire(p.Table, int(p.Address)); ok {
			list.item(i).child(p.Table.String()).warn("addresses are as on the wire, from 0; if the manual numbers this table from %d, write %d for %d, and likewise for the other points",
				int(p.Address)-address, address, p.Address)
			return
		}
	}
}

// warnOfOverlaps finds the first number that starts inside another, as when 32-bit values are numbered 0, 1, 2, and
// the first point that is a copy of another. The same registers may well be read in two ways.
func (s *Modbus) warnOfOverlaps(list place) {
	type register struct {
		table   modbus.Table
		address int
	}
	inside, same := map[register]int{}, map[modbus.Point]int{}
	for i := range s.Points {
		if p := s.Points[i].Point(); p.Type != modbus.String {
			for offset := 1; offset < p.Size(); offset++ {
				inside[register{p.Table, int(p.Address) + offset}] = i
			}
		}
	}
	warnedOfOverlap, warnedOfCopy := false, false
	for i := range s.Points {
		p := s.Points[i].Point()
		if other, found := inside[register{p.Table, int(p.Address)}]; found && p.Size() > 1 && !warnedOfOverlap {
			o := &s.Points[other]
			list.item(i).child(p.Table.String()).warn("the point starts inside %q, a %s, which takes %d registers; check both addresses", shorten(o.Name), o.Type, o.Point().Size())
			warnedOfOverlap = true
		}
		if other, found := same[p]; found && !warnedOfCopy {
			list.item(i).child(p.Table.String()).warn("the point reads the same value as %q; check both addresses", shorten(s.Points[other].Name))
			warnedOfCopy = true
		}
		same[p] = i
	}
}

//go:build !core

package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/adapters/modbus"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/daemon/config"
)

// ModbusReadPath is the API's route to a ModbusResult. The read takes turns with the sources on its line.
const ModbusReadPath = "/api/v1/modbus/read"

// maxModbusCount caps a range, since each address that is refused costs a few requests.
const maxModbusCount = 2000

// A ModbusRead asks for a range of addresses or, with no Table, for a source's points.
type ModbusRead struct {
	// Source is a source's name, or the URL of its line.
	Source string `json:"source"`
	// Unit and TimeoutMS take the place of the source's.
	Unit      *int   `json:"unit,omitempty"`
	TimeoutMS *int64 `json:"timeout_ms,omitempty"`
	Table     string `json:"table,omitempty"`
	Address   int    `json:"address,omitempty"`
	Count     int    `json:"count,omitempty"`
}

// A ModbusResult has the keys of the source that was used, and what was read.
type ModbusResult struct {
	// Source is empty, and nothing was read, if no source is on the line of a URL.
	Source string `json:"source"`
	URL    string `json:"url"`
	// Unit is the one that was read, and SourceUnit the source's own.
	Unit       int    `json:"unit"`
	SourceUnit int    `json:"source_unit"`
	Baud       int    `json:"baud,omitempty"`
	Parity     string `json:"parity,omitempty"`
	StopBits   int    `json:"stop_bits,omitempty"`
	WordOrder  string `json:"word_order"`
	ByteOrder  string `json:"byte_order"`
	// Readings are named by their points, or in a range by their addresses. There a register is a uint16, and a bit 0 or 1.
	Readings []ModbusReading `json:"readings"`
}

// A ModbusReading has its value as JSON text, which keeps every digit.
type ModbusReading struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Quality string `json:"quality"`
	Reason  string `json:"reason,omitempty"`
}

func (d *Daemon) readModbus(ctx context.Context, r ModbusRead) (*ModbusResult, error) {
	return ReadModbus(ctx, d.reloader.live.Load(), r)
}

// ReadModbus reads once, and only on the line of one of a config's sources.
func ReadModbus(ctx context.Context, c *config.Config, r ModbusRead) (*ModbusResult, error) {
	line, notURL := modbus.ParseURL(r.Source)
	at := slices.IndexFunc(c.Modbus, func(m config.Modbus) bool {
		e := m.Endpoint()
		return m.Name == r.Source || notURL == nil && e.Scheme == line.Scheme && e.Line() == line.Line()
	})
	if at < 0 && notURL == nil {
		return &ModbusResult{Readings: []ModbusReading{}}, nil
	} else if at < 0 {
		return nil, fmt.Errorf("the config has no [modbus.%s]; give a source's name, or a URL such as tcp://HOST:502 or rtu:///dev/ttyUSB0", r.Source)
	}
	m := &c.Modbus[at]
	o, err := r.options(m)
	if err != nil {
		return nil, err
	}
	e := o.Endpoint
	result := &ModbusResult{
		Source: m.Name, URL: e.String(), Unit: int(o.Unit), SourceUnit: m.Unit,
		Baud: e.Baud, Parity: e.Parity, StopBits: e.StopBits, WordOrder: m.WordOrder, ByteOrder: m.ByteOrder,
	}
	read, nameOf := modbus.ReadOnce, func(i int) string { return m.Points[i].Name }
	if r.Table != "" {
		read, nameOf = readModbusRange, func(i int) string { return strconv.Itoa(r.Address + i) }
	}
	readings, err := read(ctx, o)
	if err != nil {
		return nil, err
	}
	for i, reading := range readings {
		var published struct {
			Value           json.RawMessage
			Quality, Reason string
		}
		if err := json.Unmarshal(reading.Append(nil), &published); err != nil {
			return nil, err
		}
		result.Readings = append(result.Readings, ModbusReading{nameOf(i), string(published.Value), published.Quality, published.Reason})
	}
	return result, nil
}

// options has a range as one point for each address.
func (r ModbusRead) options(m *config.Modbus) (modbus.Options, error) {
	o := m.Options()
	if r.Unit != nil {
		if *r.Unit < 0 || *r.Unit > math.MaxUint8 || *r.Unit == 0 && o.Endpoint.Scheme != modbus.TCP {
			return o, errors.New("the unit is out of range; give 1 to 255, or 0 with tcp://")
		}
		o.Unit = uint8(*r.Unit)
	}
	if r.TimeoutMS != nil {
		if *r.TimeoutMS < 10 || *r.TimeoutMS > time.Minute.Milliseconds() {
			return o, errors.New("the timeout is out of range; give 10ms to 1m")
		}
		o.Timeout = time.Duration(*r.TimeoutMS) * time.Millisecond
	}
	if r.Table == "" {
		return o, nil
	}
	table := modbus.Coil
	for table <= modbus.Input && table.String() != r.Table {
		table++
	}
	switch address, inManualStyle := modbus.AddressOnWire(min(table, modbus.Input), r.Address); {
	case table > modbus.Input:
		return o, errors.New("there is no such table; give holding, input, coil or discrete")
	case r.Address > math.MaxUint16 && inManualStyle:
		return o, fmt.Errorf("addresses are as on the wire, from 0; what a manual calls %d is %v %d here", r.Address, table, address)
	case r.Address < 0 || r.Address > math.MaxUint16:
		return o, errors.New("the address is out of range; give 0 to 65535")
	case r.Count < 1 || r.Count > maxModbusCount:
		return o, fmt.Errorf("the count is out of range; give 1 to %d", maxModbusCount)
	}
	o.MaxGap, o.Points = 0, make([]modbus.Point, min(r.Count, math.MaxUint16+1-r.Address))
	for i := range o.Points {
		o.Points[i] = modbus.Point{Table: table, Address: uint16(r.Address + i), Type: modbus.Uint16}
	}
	return o, nil
}

// readModbusRange tries refused registers again in twos, since many meters give only the whole of a 32-bit value.
func readModbusRange(ctx context.Context, o modbus.Options) ([]source.Reading, error) {
	readings, err := modbus.ReadOnce(ctx, o)
	if err != nil {
		return nil, err
	}
	singles := o.Points
	o.Points = nil
	for i, p := range singles[:len(singles)-1] {
		if !p.Table.IsBit() && (readings[i].Quality == source.Bad || readings[i+1].Quality == source.Bad) {
			p.Type = modbus.Uint32
			o.Points = append(o.Points, p)
		}
	}
	if len(o.Points) == 0 {
		return readings, nil
	}
	pairs, err := modbus.ReadOnce(ctx, o)
	for i, pair := range pairs {
		if both, ok := pair.Value.(uint64); ok && pair.Quality == source.Good {
			at := o.Points[i].Address - singles[0].Address
			readings[at] = source.Reading{Value: both >> 16, Quality: source.Good}
			readings[at+1] = source.Reading{Value: both & math.MaxUint16, Quality: source.Good}
		}
	}
	return readings, err
}

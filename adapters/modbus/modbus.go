// Package modbus reads machines over Modbus TCP, RTU, and RTU over TCP. It owns the connections, which the units
// on one line share, and the polling of a source's points. It sends only functions 1 to 4, which read.
//
// A line carries one request at a time (line.go), a unit's state says whether an answer can be trusted (unit.go),
// a Client tries again (client.go), a unit that is down is kept from holding up the rest (outage.go),
// and a poller decides what to read and when (poll.go).
package modbus

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A Table is one of a unit's four address spaces. Its value is the code of the function that reads it.
type Table uint8

// The Tables.
const (
	Coil Table = 1 + iota
	Discrete
	Holding
	Input
)

// String is the Table's key in the config.
func (t Table) String() string { return [...]string{"", "coil", "discrete", "holding", "input"}[t] }

// IsBit reports whether the Table holds bits, not registers.
func (t Table) IsBit() bool { return t == Coil || t == Discrete }

// MaxCount is the most that one Request can read.
func (t Table) MaxCount() int {
	if t.IsBit() {
		return 2000
	}
	return 125
}

// A Request is one read. Its Address is as on the wire, from 0.
type Request struct {
	Table          Table
	Address, Count uint16
}

func (r Request) String() string {
	if r.Count == 1 {
		return fmt.Sprintf("%v %d", r.Table, r.Address)
	}
	return fmt.Sprintf("%v %d to %d", r.Table, r.Address, r.end()-1)
}

func (r Request) end() int { return int(r.Address) + int(r.Count) }

// answerBytes is the length of the data in the Request's answer.
func (r Request) answerBytes() int {
	if r.Table.IsBit() {
		return (int(r.Count) + 7) / 8
	}
	return 2 * int(r.Count)
}

// values unpacks the data of the Request's answer. A bit becomes 0 or 1.
func (r Request) values(data []byte) []uint16 {
	values := make([]uint16, r.Count)
	for i := range values {
		if r.Table.IsBit() {
			values[i] = uint16(data[i/8] >> (i % 8) & 1)
		} else {
			values[i] = binary.BigEndian.Uint16(data[2*i:])
		}
	}
	return values
}

// ErrIgnored says that a unit answers other Requests, but left this one unanswered twice.
var ErrIgnored = errors.New("the unit answers other reads, but not this one in time; check the table and the address, or raise timeout")

// An Exception is a unit's refusal of a Request.
type Exception uint8 //nolint:errname // the specification's word

// The Exceptions that the specification names.
//
//nolint:errname // they keep its names
const (
	IllegalFunction Exception = 1
	IllegalAddress  Exception = 2
	IllegalValue    Exception = 3
	deviceFailure   Exception = 4
	acknowledge     Exception = 5
	deviceBusy      Exception = 6
	memoryParity    Exception = 8
	gatewayNoPath   Exception = 10
	gatewayNoAnswer Exception = 11
)

func (e Exception) Error() string {
	names := [...]string{
		IllegalFunction: "illegal function", IllegalAddress: "illegal data address", IllegalValue: "illegal data value",
		deviceFailure: "server device failure", acknowledge: "acknowledge", deviceBusy: "server device busy",
		memoryParity: "memory parity error", gatewayNoPath: "gateway path unavailable", gatewayNoAnswer: "gateway target device failed to respond",
	}
	if int(e) < len(names) && names[e] != "" {
		return fmt.Sprintf("exception %d (%s)", uint8(e), names[e])
	}
	return fmt.Sprintf("exception %d", uint8(e))
}

func (e Exception) isFromGateway() bool { return e == gatewayNoPath || e == gatewayNoAnswer }

// isFinal reports whether the unit has finished with the Request. After the others, its answer may still come.
func (e Exception) isFinal() bool { return !e.isFromGateway() && e != acknowledge && e != deviceBusy }

// Package machine simulates a machine that speaks Modbus TCP, for the demo and the benchmark. It shares no
// code with Sluice's Modbus source.
package machine

import (
	"encoding/binary"
	"io"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	headerSize   = 7 // transaction, protocol, length and unit
	maxRegisters = 125

	readHolding = 3
	readInput   = 4

	illegalFunction = 1
	illegalAddress  = 2
	illegalValue    = 3
)

// Values gives the value of a register at its nth read, counted from 1.
type Values func(address, n int) uint16

// Noisy keeps each register near a level of its own, and changes it at every read.
func Noisy(address, n int) uint16 { return uint16(1000 + address%5000 + (n*37+address*11)%101) }

// A Machine answers for every unit. Its holding registers and its input registers are the same ones.
type Machine struct {
	listener  net.Listener
	values    Values
	served    atomic.Int64
	accepting sync.WaitGroup

	mu    sync.Mutex
	reads []int                      // of each register
	conns map[net.Conn]chan struct{} // each closed when its connection has ended
}

// Start serves that many registers, from address 0, on a free port of loopback.
func Start(registers int, values Values) (*Machine, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	m := &Machine{listener: listener, values: values, reads: make([]int, registers), conns: map[net.Conn]chan struct{}{}}
	m.accepting.Go(m.accept)
	return m, nil
}

// URL is the machine's address as a config gives it.
func (m *Machine) URL() string { return "tcp://" + m.listener.Addr().String() }

// Served counts the registers in all answers so far.
func (m *Machine) Served() int64 { return m.served.Load() }

// Reads counts the answers that have held one register.
func (m *Machine) Reads(address int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reads[address]
}

// Close switches the machine off. It may be called twice.
func (m *Machine) Close() {
	m.listener.Close()
	m.accepting.Wait()
	m.HangUp()
}

// HangUp ends the connections that are open. An answer that has been counted is sent first.
func (m *Machine) HangUp() {
	m.mu.Lock()
	conns := maps.Clone(m.conns)
	m.mu.Unlock()
	for conn, ended := range conns {
		_ = conn.SetReadDeadline(time.Now()) // it fails only if the connection has ended
		<-ended
	}
}

func (m *Machine) accept() {
	for {
		conn, err := m.listener.Accept()
		if err != nil {
			return
		}
		m.mu.Lock()
		m.conns[conn] = make(chan struct{})
		m.mu.Unlock()
		go m.serve(conn)
	}
}

func (m *Machine) serve(conn net.Conn) {
	defer func() {
		conn.Close()
		m.mu.Lock()
		defer m.mu.Unlock()
		close(m.conns[conn])
		delete(m.conns, conn)
	}()
	var request, answer [260]byte
	for {
		if _, err := io.ReadFull(conn, request[:headerSize]); err != nil {
			return
		}
		end := headerSize - 1 + int(binary.BigEndian.Uint16(request[4:]))
		if end <= headerSize || end > len(request) {
			return
		}
		if _, err := io.ReadFull(conn, request[headerSize:end]); err != nil {
			return
		}
		frame := m.appendAnswer(append(answer[:0], request[:headerSize]...), request[headerSize], request[headerSize+1:end])
		binary.BigEndian.PutUint16(frame[4:], uint16(len(frame)-headerSize+1))
		if _, err := conn.Write(frame); err != nil {
			return
		}
	}
}

func (m *Machine) appendAnswer(frame []byte, function byte, data []byte) []byte {
	refuse := func(exception byte) []byte { return append(frame, function|0x80, exception) }
	if function != readHolding && function != readInput {
		return refuse(illegalFunction)
	}
	if len(data) != 4 {
		return refuse(illegalValue)
	}
	first, count := int(binary.BigEndian.Uint16(data)), int(binary.BigEndian.Uint16(data[2:]))
	if count == 0 || count > maxRegisters {
		return refuse(illegalValue)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if first+count > len(m.reads) {
		return refuse(illegalAddress)
	}
	frame = append(frame, function, byte(2*count))
	for address := first; address < first+count; address++ {
		m.reads[address]++
		frame = binary.BigEndian.AppendUint16(frame, m.values(address, m.reads[address]))
	}
	m.served.Add(int64(count))
	return frame
}

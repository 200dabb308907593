package plc

import (
	"encoding/binary"
	"io"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/test/rig/process"
)

// A Relay stands between Sluice and a server, as a converter from Ethernet to a serial line does: it has one way
// to the server, and gives each answer to the newest connection, whichever one asked.
type Relay struct {
	URL string

	rtu      bool
	listener net.Listener
	server   net.Conn
	line     *process.Process
	running  sync.WaitGroup

	mu        sync.Mutex
	clients   []net.Conn
	closed    bool
	requests  int
	functions map[byte]bool
	delay     *Delay
	held      [][]byte // the late answer, and those behind it
	passed    int      // requests since the late one
	late      [][]byte // the data of each late answer that has been delivered
}

// A Delay makes one answer late. It goes by requests and not by time, so that the answer always comes at the
// worst moment: just after another request.
type Delay struct {
	Address  int  // the next read that starts here gets the late answer
	Requests int  // the answer comes after so many more requests
	Busy     bool // those requests get no answer; otherwise theirs follow, in order
}

// NewRelay serves a scheme. The server's is TCP for TCP, and otherwise RTUOverTCP. It must answer every request.
func NewRelay(dir, scheme string, server *Server) (r *Relay, err error) {
	r = &Relay{rtu: scheme != TCP, functions: map[byte]bool{}}
	if r.server, err = net.Dial("tcp", server.Addr); err != nil {
		return nil, err
	}
	if r.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		r.server.Close()
		return nil, err
	}
	r.running.Go(r.accept)
	r.URL = scheme + "://" + r.listener.Addr().String()
	if scheme == RTU {
		port := filepath.Join(dir, "relay-port")
		r.URL = "rtu://" + port
		if r.line, err = serialLine(port, "tcp:"+r.listener.Addr().String()+",nodelay"); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

// Requests counts those that have come.
func (r *Relay) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// Functions lists the function codes of all requests.
func (r *Relay) Functions() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.functions))
}

// Delay makes an answer late. The one before must have been delivered.
func (r *Relay) Delay(delay Delay) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay = &delay
}

// Late returns the registers' bytes in each late answer that has been delivered.
func (r *Relay) Late() [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.late)
}

// Close ends the relay and its connections.
func (r *Relay) Close() {
	r.line.Kill()
	r.listener.Close()
	r.server.Close()
	r.mu.Lock()
	r.closed = true
	for _, client := range r.clients {
		client.Close()
	}
	r.mu.Unlock()
	r.running.Wait()
}

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		r.clients = append(r.clients, client)
		if r.closed {
			client.Close()
		}
		r.mu.Unlock()
		r.running.Go(func() { r.passRequests(client) })
	}
}

// framing gives the bytes before and after a function code and its data.
func (r *Relay) framing() (header, crc int) {
	if r.rtu {
		return 1, 2
	}
	return 7, 0
}

// passRequests takes each request to be as long as a read. Any other still has its function code noted.
func (r *Relay) passRequests(client net.Conn) {
	defer client.Close()
	header, crc := r.framing()
	for {
		request := make([]byte, header+5+crc)
		if _, err := io.ReadFull(client, request); err != nil {
			return
		}
		if r.pass(request) != nil {
			return
		}
	}
}

func (r *Relay) pass(request []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	header, _ := r.framing()
	r.requests++
	r.functions[request[header]] = true
	if _, err := r.server.Write(request); err != nil {
		return err
	}
	answer, err := r.readAnswer()
	if err != nil {
		return err
	}

	switch {
	case r.held != nil:
		if !r.delay.Busy {
			r.held = append(r.held, answer)
		}
		r.passed++
		if r.passed == r.delay.Requests {
			r.release()
		}
	case r.delay != nil && r.delay.Address == int(binary.BigEndian.Uint16(request[header+1:])):
		r.held, r.passed = [][]byte{answer}, 0
	default:
		r.deliver(answer)
	}
	return nil
}

func (r *Relay) release() {
	header, crc := r.framing()
	r.late = append(r.late, r.held[0][header+2:len(r.held[0])-crc])
	for _, answer := range r.held {
		r.deliver(answer)
	}
	r.delay, r.held = nil, nil
}

// deliver loses the answer if the newest connection has ended.
func (r *Relay) deliver(answer []byte) { _, _ = r.clients[len(r.clients)-1].Write(answer) }

func (r *Relay) readAnswer() ([]byte, error) {
	header, crc := r.framing()
	answer := make([]byte, header+2)
	if _, err := io.ReadFull(r.server, answer); err != nil {
		return nil, err
	}
	rest := make([]byte, crc)
	if isException := answer[header]&0x80 != 0; !isException {
		rest = make([]byte, int(answer[header+1])+crc)
	}
	_, err := io.ReadFull(r.server, rest)
	return slices.Concat(answer, rest), err
}

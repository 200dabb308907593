// Package plc runs two Modbus servers that share no code with Sluice or with each other: pymodbus and
// libmodbus. It also has their serial lines, and a relay that makes an answer late.
package plc

import (
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// A Library is an implementation of Modbus.
type Library string

const (
	// Pymodbus serves each scheme and any number of units. It refuses a read of a register that has no Value.
	Pymodbus Library = "pymodbus"
	// Libmodbus serves TCP and RTU, and one unit. It refuses a read past the last Value of a table.
	Libmodbus Library = "libmodbus"
)

// The schemes of a source's URL.
const (
	TCP        = "tcp"
	RTU        = "rtu"
	RTUOverTCP = "rtuovertcp"
)

var (
	//go:embed serve_pymodbus.py
	pymodbusScript string
	//go:embed serve_libmodbus.py
	libmodbusScript string
)

// A Value is something that a unit holds. The server encodes it.
type Value struct {
	Table   string `json:"table"` // holding, input, coil or discrete
	Address int    `json:"address"`
	// Type is one of a point's types. Pymodbus also has "counter", a register that goes up by one before each read.
	Type         string `json:"type"`
	Value        any    `json:"value"` // a float may be text, such as "nan"
	LowWordFirst bool   `json:"low_word_first"`
	LowByteFirst bool   `json:"low_byte_first"`
}

// Units holds the Values of each unit. Other units do not answer.
type Units map[int][]Value

// A Server keeps its URL across restarts.
type Server struct {
	*process.Process // of the latest start

	URL  string
	Addr string // host:port, or the server's end of the serial line

	dir     string
	library Library
	scheme  string
	line    *process.Process
}

// New prepares a server in dir and does not start it. For RTU it makes the serial line.
func New(dir string, library Library, scheme string) (s *Server, err error) {
	s = &Server{dir: dir, library: library, scheme: scheme}
	if scheme != RTU {
		s.Addr, err = loopback.Addr()
		s.URL = scheme + "://" + s.Addr
		return s, err
	}
	port := filepath.Join(dir, "gateway-port")
	s.Addr, s.URL = filepath.Join(dir, "server-port"), "rtu://"+port
	s.line, err = serialLine(port, pty(s.Addr), s.Addr)
	return s, err
}

// Start waits until the server answers.
func (s *Server) Start(units Units) error {
	python, script, err := s.library.program()
	if err != nil {
		return err
	}
	values, err := json.Marshal(units)
	if err != nil {
		return err
	}
	file, ready := filepath.Join(s.dir, "units.json"), filepath.Join(s.dir, "ready")
	if err := errors.Join(os.WriteFile(file, values, 0o644), os.RemoveAll(ready)); err != nil {
		return err
	}
	if s.Process, err = process.Start(filepath.Join(s.dir, "server.log"), python, "-c", script, s.scheme, s.Addr, file, ready); err != nil {
		return err
	}
	return awaitFiles(s.Process, ready)
}

// Logs has the end of what the server printed, and of the bytes on its serial line.
func (s *Server) Logs() string {
	logs := process.LogTail(filepath.Join(s.dir, "server.log"))
	if s.line != nil {
		logs += process.LogTail(strings.TrimPrefix(s.URL, "rtu://") + ".log")
	}
	return logs
}

// Close ends the server and its serial line.
func (s *Server) Close() {
	s.Kill()
	s.line.Kill()
}

func (l Library) program() (python, script string, err error) {
	if l == Libmodbus {
		return "/usr/bin/python3", libmodbusScript, install.Debian("python3", "libmodbus5")
	}
	python, err = install.Python("pymodbus==3.17.0", "pyserial==3.5")
	return python, pymodbusScript, err
}

func pty(link string) string { return "pty,raw,echo=0,link=" + link }

// serialLine makes a pty at port, and joins it to another address of socat's. A pty has no speed and no parity.
func serialLine(port, other string, otherFiles ...string) (*process.Process, error) {
	if err := install.Debian("socat"); err != nil {
		return nil, err
	}
	socat, err := process.Start(port+".log", "socat", "-x", pty(port), other)
	if err != nil {
		return nil, err
	}
	if err := awaitFiles(socat, append(otherFiles, port)...); err != nil {
		socat.Kill()
		return nil, err
	}
	return socat, nil
}

func awaitFiles(maker *process.Process, paths ...string) error {
	for _, path := range paths {
		err := maker.Await(path, func() error {
			_, err := os.Stat(path)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

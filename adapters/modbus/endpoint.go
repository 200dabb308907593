package modbus

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The schemes of a URL.
const (
	TCP        = "tcp"
	RTU        = "rtu"
	RTUOverTCP = "rtuovertcp"
)

// An Endpoint is the way to a line of units.
type Endpoint struct {
	Scheme string
	// Address is host:port, or for RTU a serial port's path.
	Address string
	// These are zero unless the Scheme is RTU. Parity is "even", "odd" or "none".
	Baud     int
	Parity   string
	StopBits int
}

// ParseURL gives a serial port the specification's settings, and Modbus TCP its usual port.
func ParseURL(url string) (Endpoint, error) {
	scheme, address, found := strings.Cut(url, "://")
	e := Endpoint{Scheme: strings.ToLower(scheme)}
	var err error
	switch {
	case isWindowsPort(url) || e.Scheme == RTU && isWindowsPort(address):
		err = errors.New(`that is a Windows name; on Linux a serial port is a path, as in "rtu:///dev/ttyUSB0", and ls /dev/serial/by-id lists the USB adapters`)
	case !found && strings.HasPrefix(url, "/"):
		err = errors.New(`the scheme is missing; put rtu:// before the path, as in "rtu:///dev/ttyUSB0"`)
	case e.Scheme == RTU && found:
		e.Address, e.Baud, e.Parity, e.StopBits = filepath.Clean(address), 19200, "even", 1
		err = checkPortPath(address)
	case (e.Scheme == TCP || e.Scheme == RTUOverTCP) && found:
		e.Address, err = parseHostPort(e.Scheme, strings.TrimSuffix(address, "/"))
	default:
		err = errors.New(`not a Modbus URL; write "tcp://HOST:502", "rtu:///dev/ttyUSB0" or "rtuovertcp://HOST:PORT"`)
	}
	if err != nil {
		return Endpoint{}, err
	}
	return e, nil
}

func isWindowsPort(name string) bool {
	number, found := strings.CutPrefix(strings.ToUpper(strings.Trim(name, `/\.:`)), "COM")
	_, err := strconv.ParseUint(number, 10, 16)
	return found && err == nil
}

func checkPortPath(path string) error {
	switch {
	case !filepath.IsAbs(path) && strings.Contains(path, ":") && !strings.Contains(path, "/"):
		return errors.New("rtu:// is for a serial port; for a serial device server, use rtuovertcp://")
	case !filepath.IsAbs(path):
		return errors.New(`the port needs its full path, and so three slashes, as in "rtu:///dev/ttyUSB0"`)
	case strings.Contains(path, "?"):
		return errors.New("the URL takes no options; set baud, parity and stop_bits as keys")
	}
	return nil
}

func parseHostPort(scheme, address string) (string, error) {
	if strings.HasPrefix(address, "/") {
		return "", errors.New("a host is missing; for a serial port, use rtu://")
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port, err = net.SplitHostPort(address + ":502")
		if err == nil && scheme != TCP {
			return "", errors.New(`the port is missing; add the one that the serial device server gives this line, as in "rtuovertcp://HOST:4001"`)
		}
	}
	if ip, ipErr := netip.ParseAddr(host); ipErr == nil {
		host = ip.String()
	} else if host = strings.ToLower(host); err != nil || !isHostName(host) {
		return "", fmt.Errorf(`bad host; write an IP address or a host name, as in "%s://192.168.0.10:502", with an IPv6 address in [brackets]`, scheme)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("bad port; end the URL with a number from 1 to 65535, and set the unit with its own key")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

// isHostName refuses a last label that is all digits, as in 10.0.0.256.
func isHostName(host string) bool {
	host = strings.TrimSuffix(host, ".")
	lastLabel := host[strings.LastIndexByte(host, '.')+1:]
	return strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == "" && strings.Trim(lastLabel, "0123456789") != ""
}

// String is the URL.
func (e Endpoint) String() string { return e.Scheme + "://" + e.Address }

// Line is the same for all Endpoints whose units must take turns. That of a serial port is
// its real path, which can change when an adapter is plugged in.
func (e Endpoint) Line() string {
	if e.Scheme == RTU {
		if path, err := filepath.EvalSymlinks(e.Address); err == nil {
			return path
		}
	}
	return e.Address
}

// AgreesWith reports whether the two could share a line.
func (e Endpoint) AgreesWith(other Endpoint) bool {
	e.Address = other.Address
	return e == other
}

// timeToSend is zero unless the line is a serial port.
func (e Endpoint) timeToSend(bytes int) time.Duration {
	const mostBitsPerByte = 12
	if e.Scheme != RTU {
		return 0
	}
	return time.Duration(bytes) * mostBitsPerByte * time.Second / time.Duration(e.Baud)
}

// gap is how long the line must be quiet before a request. The specification asks for 3.5 bytes' time,
// but many units take longer to turn their transmitter off.
func (e Endpoint) gap() time.Duration {
	if e.Scheme == TCP {
		return 0
	}
	return max(e.timeToSend(4), 5*time.Millisecond)
}

package listen

import (
	"context"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// An address can overlap that of a Port which is leaving, as 127.0.0.1 does 0.0.0.0. The two share the port
// number only for the calls that bind and listen, so another program's socket is still found to be in the way.

func reusePort(on int) func(uintptr) {
	// Where the option cannot be set, the call that needs it fails and says that the address is in use.
	return func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, on) }
}

// sharePort lets another socket have the Ports' number until end is called.
func sharePort(ports []*Port) (end func()) {
	set := func(on int) {
		for _, p := range ports {
			_ = control(p.socket, reusePort(on))
		}
	}
	set(1)
	return func() { set(0) }
}

// listenBeside is for an address that is wider than the others, and so takes none of their connections.
func listenBeside(others []*Port, a Address) (net.Listener, error) {
	defer sharePort(others)()
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error { return raw.Control(reusePort(1)) }}
	socket, err := config.Listen(context.Background(), a.network(), a.URL.Host)
	if err == nil {
		_ = control(socket, reusePort(0))
	}
	return socket, err
}

// bindBeside is for an address that is narrower than the others. It does not listen yet, or it would
// take their new connections, and reset them if the reload is refused. Package net can only do both at once.
func bindBeside(others []*Port, a netip.AddrPort) (net.Listener, error) {
	defer sharePort(others)()
	family, address, err := socketAddress(a)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // as for any listener
	reusePort(1)(uintptr(fd))
	defer reusePort(0)(uintptr(fd))
	if err := unix.Bind(fd, address); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	return net.FileListener(file)
}

func socketAddress(a netip.AddrPort) (family int, _ unix.Sockaddr, _ error) {
	ip, port := a.Addr(), int(a.Port())
	switch {
	case !ip.IsValid():
		return unix.AF_INET, &unix.SockaddrInet4{Port: port}, nil
	case ip.Is4():
		return unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: ip.As4()}, nil
	}
	address := &unix.SockaddrInet6{Port: port, Addr: ip.As16()}
	if ip.Zone() != "" {
		zone, err := net.InterfaceByName(ip.Zone())
		if err != nil {
			return 0, nil, err
		}
		address.ZoneId = uint32(zone.Index)
	}
	return unix.AF_INET6, address, nil
}

// listenLate has a Port from bindBeside listen. It needs mu.
func (ps *Ports) listenLate(p *Port) {
	defer sharePort(ps.overlapping(p.network(), p.local))()
	// After a failure Accept fails too, which is reported. The kernel cuts the backlog to its limit.
	_ = control(p.socket, func(fd uintptr) { _ = unix.Listen(int(fd), math.MaxUint16) })
}

package listen

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const acceptRetry = 50 * time.Millisecond

// An Address is one to serve.
type Address struct {
	// URL has the scheme tcp, tls, ws or wss.
	URL url.URL
	// Loopback says that its clients count as being on this machine.
	Loopback bool
	// Name is that of its listener in the config, if that has one.
	Name string
	// Interface, if set, is the only one on which its connections may arrive.
	Interface string
}

// TLS reports whether its connections begin with a TLS handshake.
func (a Address) TLS() bool { return a.URL.Scheme == "tls" || a.URL.Scheme == "wss" }

// WebSocket reports whether its connections carry one.
func (a Address) WebSocket() bool { return a.URL.Scheme == "ws" || a.URL.Scheme == "wss" }

// network is IPv4 alone for ::ffff:0.0.0.0, which stands for every IPv4 address. Go would take it, like 0.0.0.0, for both families.
func (a Address) network() string {
	if a.URL.Hostname() == "::ffff:0.0.0.0" {
		return "tcp4"
	}
	return "tcp"
}

// A BindError says why an Address cannot be had.
type BindError struct {
	Address
	cause error
}

func (e *BindError) Error() string { return fmt.Sprintf("cannot listen on %s: %v", &e.URL, e.cause) }
func (e *BindError) Unwrap() error { return e.cause }

func (a Address) cannotListen(cause error) error { return &BindError{a, cause} }

// Ports are all the listening sockets of a gateway. Its Groups share them, so that one
// reload can move a port from one Group to another. The zero value is ready.
type Ports struct {
	// Wrap, if set, is put around each socket. It lets a test reach the connections.
	Wrap func(net.Listener) net.Listener

	mu    sync.Mutex // guards bound, each Port's state and each Group's list
	bound []*Port
}

// A Port is the listening socket of one Address.
type Port struct {
	net.Listener // nil while the Address cannot be had
	Address
	group  *Group
	socket net.Listener // before any Wrap
	// local has no IP address if the socket takes all of them.
	local netip.AddrPort

	// boundOnly says that it is to listen from its Change's commit on.
	boundOnly bool
	// claimed says that a Change, which is neither committed nor abandoned yet, counts on it.
	claimed bool
	// fault is why it cannot be bound or cannot accept.
	fault      error
	faultSince time.Time
}

// String returns the URL, with the port number that was really given.
func (p *Port) String() string {
	actual := p.URL
	_, number, _ := net.SplitHostPort(p.Addr().String())
	actual.Host = net.JoinHostPort(p.URL.Hostname(), number)
	return actual.String()
}

// Accept outlasts every error but the Port's closing, since a lack of files or memory passes.
func (p *Port) Accept() (net.Conn, error) {
	for {
		socket, err := p.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		}
		began := p.noteFault(err)
		if err == nil {
			return socket, nil
		}
		if began {
			p.group.Complain("cannot accept a connection for "+p.group.protocol+", and will keep trying", "listener", p.String(), "cause", err)
		}
		time.Sleep(acceptRetry)
	}
}

// noteFault reports whether the Port was sound until now.
func (p *Port) noteFault(err error) (wasSound bool) {
	p.group.ports.mu.Lock()
	defer p.group.ports.mu.Unlock()
	wasSound = p.fault == nil
	if wasSound {
		p.faultSince = time.Now()
	}
	p.fault = err
	return wasSound
}

// The methods of Ports need mu.

// overlapping returns the Ports that the system would not bind together with an address.
func (ps *Ports) overlapping(network string, a netip.AddrPort) []*Port {
	return slices.DeleteFunc(slices.Clone(ps.bound), func(p *Port) bool { return !p.overlaps(network, a) })
}

// overlaps reports whether a connection could be for both the Port and an address. One with no IP stands for all of its network.
func (p *Port) overlaps(network string, a netip.AddrPort) bool {
	own, other := p.local.Addr(), a.Addr()
	otherFamily := network == "tcp4" && own.Is6() || p.network() == "tcp4" && other.Is6()
	return a.Port() == p.local.Port() && !otherFamily && (own == other || !own.IsValid() || !other.IsValid())
}

func isClaimed(p *Port) bool { return p.claimed }

// bind gives a Port its socket, or its fault. In a reload it may take the place of Ports that nobody
// has claimed. Those go on serving: the reload will either close them, or fail when it claims them.
func (ps *Ports) bind(p *Port, inReload bool) (err error) {
	defer func() {
		if err != nil {
			err = p.cannotListen(err)
		}
		p.fault = err
	}()
	resolved, err := net.ResolveTCPAddr(p.network(), p.URL.Host)
	if err != nil {
		return err
	}
	ip := resolved.AddrPort().Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.Addr{}
	}
	local := netip.AddrPortFrom(ip, uint16(resolved.Port))
	var socket net.Listener
	switch leaving := ps.overlapping(p.network(), local); {
	case slices.ContainsFunc(leaving, isClaimed):
		return syscall.EADDRINUSE
	case len(leaving) == 0 || !inReload:
		socket, err = net.Listen(p.network(), p.URL.Host)
	case leaving[0].local == local && leaving[0].network() == p.network():
		socket, err = duplicate(leaving[0].socket)
	case ip.IsValid() || p.network() == "tcp4":
		socket, err = bindBeside(leaving, local)
		p.boundOnly = true
	default:
		socket, err = listenBeside(leaving, p.Address)
	}
	if err != nil {
		return err
	}
	p.Listener, p.socket = socket, socket
	p.local = netip.AddrPortFrom(ip, uint16(socket.Addr().(*net.TCPAddr).Port))
	if ps.Wrap != nil {
		p.Listener = ps.Wrap(socket)
	}
	ps.bound = append(ps.bound, p)
	return nil
}

func (ps *Ports) close(p *Port) {
	if i := slices.Index(ps.bound, p); i >= 0 {
		ps.bound = slices.Delete(ps.bound, i, i+1)
		_ = p.Close()
	}
}

// duplicate returns a second descriptor of a socket, which stays open until both are closed.
// It avoids the socket's File method, whose result would put both in blocking mode.
func duplicate(socket net.Listener) (_ net.Listener, err error) {
	var second int
	closed := control(socket, func(fd uintptr) { second, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if closed != nil || err != nil {
		return nil, cmp.Or(closed, err)
	}
	file := os.NewFile(uintptr(second), "socket")
	defer file.Close()
	return net.FileListener(file)
}

func control(socket net.Listener, f func(fd uintptr)) error {
	raw, err := socket.(*net.TCPListener).SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(f)
}

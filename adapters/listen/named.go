package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/namespace"
)

// Named has the settings of a named listener, which hold even while it has no Port.
type Named struct {
	// MaxClients is 0 for no cap of its own.
	MaxClients int
	Interface  string
}

func (c *Conn) listener() Named {
	if c.Port.Name == "" || c.server.options.Named == nil {
		return Named{}
	}
	return c.server.options.Named(c.Port.Name)
}

// replacesOnListener reports whether the connection that this one replaces came through the same listener. It needs Server.mu.
func (c *Conn) replacesOnListener(n *namespace.Namespace) bool {
	for other := range c.server.clients {
		if other.identity.ID == c.identity.ID && other.handle.Namespace() == n {
			return other.Port.Name == c.Port.Name
		}
	}
	return false
}

// checkPort fails if a reload has given the connection's address to another
// listener or interface, under whose rules the client must log in anew.
func (c *Conn) checkPort(ports []*Port) error {
	local, isTCP := c.LocalAddr().(*net.TCPAddr)
	if !isTCP || slices.Contains(ports, c.Port) {
		return nil
	}
	address := netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), uint16(local.Port))
	for _, p := range ports {
		if p.overlaps("tcp", address) && p.Name != c.Port.Name {
			return errors.New("its port now belongs to another listener")
		}
	}
	// An interface that has merely gone is a fault of the network, after which a will is due.
	if wanted := c.listener().Interface; wanted != c.Port.Interface {
		return checkArrival(c, wanted)
	}
	return nil
}

// OnInterface gives an Address for each IP address that its Interface has now, if its host stands for all addresses.
// Binding to those needs no privilege, and leaves the port closed on other networks.
func (a Address) OnInterface() ([]Address, error) {
	if a.Interface == "" {
		return []Address{a}, nil
	}
	device, err := net.InterfaceByName(a.Interface)
	if err != nil {
		return nil, fmt.Errorf("there is no interface %s, only %s", a.Interface, strings.Join(interfaceNames(), ", "))
	}
	assigned, _ := device.Addrs() // it then has none
	var found []Address
	host, notIP := netip.ParseAddr(a.URL.Hostname())
	everyHost := a.URL.Hostname() == "" || host.Unmap().IsUnspecified()
	for _, prefix := range assigned {
		p, _ := netip.ParsePrefix(prefix.String())
		ip := p.Addr()
		switch {
		case !everyHost && notIP != nil:
			return []Address{a}, nil
		case !everyHost && ip != host.WithZone(""), !ip.IsValid(), !ip.Is4() && a.network() == "tcp4":
			continue
		case ip.Is6() && ip.IsLinkLocalUnicast():
			ip = ip.WithZone(a.Interface)
		}
		one := a
		one.URL.Host = net.JoinHostPort(ip.String(), a.URL.Port())
		if !slices.Contains(found, one) && canBind(ip) { // an interface may have one address under two prefixes
			found = append(found, one)
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case everyHost:
		return nil, fmt.Errorf("the interface %s has no address", a.Interface)
	}
	return nil, fmt.Errorf("the interface %s does not have the address %s", a.Interface, a.URL.Hostname())
}

func interfaceNames() (names []string) {
	all, _ := net.Interfaces() // none is then named
	for _, device := range all {
		names = append(names, device.Name)
	}
	return names
}

// canBind is false for an IPv6 address that the kernel is still checking for duplicates.
func canBind(ip netip.Addr) bool {
	if ip.Is4() {
		return true
	}
	probe, err := net.ListenUDP("udp6", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	return err == nil && probe.Close() == nil
}

package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/sluice-mq/sluice/router/namespace"
)

// listenersShare is the cap on the clients of the connection's named listener, or 0.
func (c *Conn) listenersShare() int {
	if c.Port.Name == "" || c.server.options.MaxOnListener == nil {
		return 0
	}
	return c.server.options.MaxOnListener(c.Port.Name)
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
	for _, p := range ports {
		ip := p.local.Addr()
		serves := int(p.local.Port()) == local.Port && (!ip.IsValid() || ip == local.AddrPort().Addr().Unmap())
		switch {
		case serves && p.Name != c.Port.Name:
			return errors.New("its port now belongs to another listener")
		case serves:
			return checkArrival(c, p.Interface)
		}
	}
	if i := slices.IndexFunc(ports, func(p *Port) bool { return p.Name == c.Port.Name }); i >= 0 {
		return checkArrival(c, ports[i].Interface)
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
		return nil, fmt.Errorf("there is no interface %s", a.Interface)
	}
	assigned, _ := device.Addrs() // it then has none
	var found []Address
	host, notIP := netip.ParseAddr(a.URL.Hostname())
	everyHost := a.URL.Hostname() == "" || host.Unmap().IsUnspecified()
	for _, prefix := range assigned {
		p, _ := netip.ParsePrefix(prefix.String())
		ip := p.Addr()
		switch {
		case !everyHost && (notIP != nil || ip == host.WithZone("")):
			return []Address{a}, nil
		case !everyHost, !ip.IsValid(), !ip.Is4() && a.network() == "tcp4":
			continue
		case ip.Is6() && ip.IsLinkLocalUnicast():
			ip = ip.WithZone(a.Interface)
		}
		one := a
		one.URL.Host = net.JoinHostPort(ip.String(), a.URL.Port())
		if canBind(ip) {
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

// canBind is false for an IPv6 address that the kernel is still checking for duplicates.
func canBind(ip netip.Addr) bool {
	if ip.Is4() {
		return true
	}
	probe, err := net.ListenUDP("udp6", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	return err == nil && probe.Close() == nil
}

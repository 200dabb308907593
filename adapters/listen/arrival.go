package listen

import (
	"encoding/binary"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Linux takes a packet for any of its addresses on any interface. So an address alone would let a machine
// on the office network into a listener for the machines' network. SO_BINDTODEVICE would prevent that,
// but needs a privilege before Linux 5.7, and stops working when an interface is made anew.

func (c *Conn) checkInterface() error { return checkArrival(c, c.Port.Interface) }

// checkArrival lets a connection pass if it comes from this machine, or if the kernel does not say where it came in.
func checkArrival(c *Conn, wanted string) error {
	if wanted == "" {
		return nil
	}
	index := c.arrivalIndex()
	if index == 0 {
		return nil
	}
	device, err := net.InterfaceByIndex(index)
	if err != nil {
		return fmt.Errorf("the interface that it came in on is unknown: %w", err)
	}
	if device.Name == wanted || device.Flags&net.FlagLoopback != 0 {
		return nil
	}
	return fmt.Errorf("it came in on the interface %s, and this listener takes only %s; connect it there, or add a listener for %[1]s", device.Name, wanted)
}

// arrivalIndex is that of the interface on which the connection was opened, or 0.
func (c *Conn) arrivalIndex() (index int) {
	level, request, options, offset := unix.IPPROTO_IP, unix.IP_PKTINFO, unix.IP_PKTOPTIONS, unsafe.Offsetof(unix.Inet4Pktinfo{}.Ifindex)
	c.control(func(fd int) {
		if family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
			level, request, options, offset = unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, unix.IPV6_2292PKTOPTIONS, unsafe.Offsetof(unix.Inet6Pktinfo{}.Ifindex)
		}
		if unix.SetsockoptInt(fd, level, request, 1) != nil {
			return
		}
		defer func() { _ = unix.SetsockoptInt(fd, level, request, 0) }() // or the kernel may keep a copy of each packet
		// Package unix has no call for an option of this kind.
		buffer, size := make([]byte, 128), uint32(128)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(options),
			uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return
		}
		if messages, _ := unix.ParseSocketControlMessage(buffer[:size]); len(messages) > 0 && len(messages[0].Data) >= int(offset)+4 {
			index = int(binary.NativeEndian.Uint32(messages[0].Data[offset:]))
		}
	})
	return index
}

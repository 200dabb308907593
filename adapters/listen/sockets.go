package listen

import (
	"math"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The kernel lets a socket's buffers grow to megabytes, and they count against a cgroup v2. So only
	// one connection for each bytesPerLargeSocket of the Budget keeps that freedom. The buffers of
	// the others hold about smallSocketBytes each way, which is plenty on a LAN.
	bytesPerLargeSocket = 2 << 20
	smallSocketBytes    = 32 << 10
)

func (c *Conn) control(f func(fd int)) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // it fails only for a closed socket
		}
	}
}

// shrinkBuffers is only a saving, so it ignores errors.
func (c *Conn) shrinkBuffers() {
	c.control(func(fd int) {
		// TCP crawls with room for only a segment or two, and those of loopback are large.
		segment, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
		size := max(smallSocketBytes, 8*segment)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size/2) // the kernel doubles it
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, size/2)
	})
}

// unreadBytes is what the kernel has received and the Handler has yet to read.
func (c *Conn) unreadBytes() (n int) {
	c.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
	return n
}

// tcpInfo takes a socket that cannot be asked for one that has long been idle.
func (c *Conn) tcpInfo() *unix.TCPInfo {
	var info *unix.TCPInfo
	var err error
	c.control(func(fd int) { info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO) })
	if info == nil || err != nil {
		return &unix.TCPInfo{Bytes_received: 1, Last_data_recv: math.MaxUint32, Last_data_sent: math.MaxUint32}
	}
	return info
}

// SinceReceived is how long ago the last bytes came from the network.
func (c *Conn) SinceReceived() time.Duration {
	return time.Duration(c.tcpInfo().Last_data_recv) * time.Millisecond
}

// SinceSent is how long ago the last bytes went out to the network.
func (c *Conn) SinceSent() time.Duration {
	return time.Duration(c.tcpInfo().Last_data_sent) * time.Millisecond
}

// muteFor is the age of a connection that has never sent a byte, with its time in the backlog, or else 0.
func (c *Conn) muteFor() time.Duration {
	if info := c.tcpInfo(); info.Bytes_received == 0 {
		return time.Duration(info.Last_data_recv) * time.Millisecond
	}
	return 0
}

package modbus

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrPortBusy says that another process has the serial port.
var ErrPortBusy = errors.New("is in use by another program, which may be a running Sluice; stop that one, as a line can have only one master")

// openSerial leaves the port to Go's poller, so that a read takes no thread and a close ends it.
func openSerial(e Endpoint) (port, error) {
	f, err := os.OpenFile(e.Address, os.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, explainSerial(e.Address, err)
	}
	raw, err := f.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = setUpSerial(int(fd), e) }) // it fails only once the file is closed
	}
	if err != nil {
		_ = f.Close()
		return nil, explainSerial(e.Address, err)
	}
	return f, nil
}

// setUpSerial takes the lock first, so that it never disturbs another program's line.
func setUpSerial(fd int, e Endpoint) error {
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return err
	}
	t := unix.Termios{Iflag: unix.IGNBRK, Cflag: unix.CS8 | unix.CREAD | unix.CLOCAL}
	t.Cc[unix.VMIN] = 1
	switch e.Parity {
	case "even":
		t.Cflag |= unix.PARENB
	case "odd":
		t.Cflag |= unix.PARENB | unix.PARODD
	}
	if e.StopBits == 2 {
		t.Cflag |= unix.CSTOPB
	}
	standard := map[int]uint32{
		300: unix.B300, 600: unix.B600, 1200: unix.B1200, 2400: unix.B2400, 4800: unix.B4800, 9600: unix.B9600, 19200: unix.B19200,
		38400: unix.B38400, 57600: unix.B57600, 115200: unix.B115200, 230400: unix.B230400, 460800: unix.B460800, 921600: unix.B921600,
	}
	if speed, ok := standard[e.Baud]; ok {
		t.Cflag |= speed
		return unix.IoctlSetTermios(fd, unix.TCSETSF, &t)
	}
	t.Cflag |= unix.BOTHER
	t.Ispeed, t.Ospeed = uint32(e.Baud), uint32(e.Baud)
	return unix.IoctlSetTermios(fd, unix.TCSETSF2, &t)
}

func explainSerial(path string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case unix.EBUSY, unix.EWOULDBLOCK:
		return fmt.Errorf("the serial port %s %w", path, ErrPortBusy)
	case unix.ENOENT, unix.ENODEV, unix.ENXIO:
		return fmt.Errorf("there is no serial port %s; plug the adapter in, or correct url: ls /dev/serial/by-id lists the USB adapters", path)
	case unix.ENOTTY, unix.EISDIR:
		return fmt.Errorf("%s is not a serial port; correct url", path)
	case unix.EACCES:
		return fmt.Errorf("cannot open the serial port %s: permission denied; put Sluice's user in the port's group, under systemd with SupplementaryGroups=%s", path, groupOf(path))
	case unix.EPERM:
		return fmt.Errorf("cannot open the serial port %s: operation not permitted; a device policy forbids it, so add DeviceAllow=%[1]s rw to the systemd unit, or give the container the device", path)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot open the serial port %s: %w; check url and baud, and that the adapter works", path, err)
}

func groupOf(path string) string {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return "dialout"
	}
	id := strconv.FormatUint(uint64(stat.Gid), 10)
	if group, err := user.LookupGroupId(id); err == nil {
		return group.Name
	}
	return id
}

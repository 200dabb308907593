package modbus

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// plugIn makes a pty, and links to it. Its unit answers each read of registers with one value, which a tty that is not raw would change.
func plugIn(t *testing.T, value byte, links ...string) (master *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	master = os.NewFile(uintptr(fd), "ptmx")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err != nil {
		t.Fatal(err)
	}
	// The master's reads fail while nobody has the other end open.
	held, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = master.Close(), held.Close() })
	for _, link := range links {
		_ = os.Remove(link)
		if err := os.Symlink(held.Name(), link); err != nil {
			t.Fatal(err)
		}
	}
	go func() {
		for request := make([]byte, 8); ; {
			if _, err := io.ReadFull(master, request); err != nil {
				return
			}
			body := []byte{request[0], request[1], 2 * request[5]}
			for range request[5] {
				body = append(body, 0, value)
			}
			_, _ = master.Write(appendCRC(body))
		}
	}()
	return master
}

func serialClient(t *testing.T, p *pool, path string, unit uint8) *Client {
	c := &Client{pool: p, endpoint: Endpoint{RTU, path, 19200, "even", 2}, unit: unit, timeout: time.Minute}
	t.Cleanup(c.Close)
	return c
}

func expectValue(t *testing.T, c *Client, want uint16) {
	t.Helper()
	if got, err := c.Read(t.Context(), Request{Holding, '\n', 10}); err != nil || got[9] != want {
		t.Fatalf("got %v, %v; want %d", got, err, want)
	}
}

func TestTwoNamesOfASerialPortShareItAndOtherProgramsAreKeptOut(t *testing.T) {
	dir, p := t.TempDir(), &pool{open: openPort}
	a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	plugIn(t, '\r', a, b)
	first, second, stranger := serialClient(t, p, a, 1), serialClient(t, p, b, 2), serialClient(t, &pool{open: openPort}, a, 1)
	expectValue(t, first, '\r')
	expectValue(t, second, '\r')
	first.Close()
	if err := stranger.Connect(t.Context()); !errors.Is(err, ErrPortBusy) {
		t.Fatal(err)
	}
	second.Close()
	expectValue(t, stranger, '\r')
}

func TestAnAdapterIsFollowedToItsNewDevice(t *testing.T) {
	link := filepath.Join(t.TempDir(), "by-id")
	c := serialClient(t, &pool{open: openPort}, link, 1)
	if err := c.Connect(t.Context()); err == nil || !strings.Contains(err.Error(), "there is no serial port") {
		t.Fatal(err)
	}
	master := plugIn(t, 0x11, link)
	expectValue(t, c, 0x11)
	// The link goes first, as the pty's name may at once be given to another program.
	if err := errors.Join(os.Remove(link), master.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Read(t.Context(), Request{Holding, 0, 1}); err == nil || !strings.Contains(err.Error(), "there is no serial port") {
		t.Fatal(err)
	}
	plugIn(t, 0x13, link)
	expectValue(t, c, 0x13)
	plugIn(t, 0x03, link)
	expectValue(t, c, 0x03)
}

func TestASerialPortThatCannotBeOpenedIsExplained(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"is not a serial port":                 serialClient(t, &pool{open: openPort}, file, 1).Connect(t.Context()),
		"SupplementaryGroups=" + groupOf(file): explainSerial(file, unix.EACCES),
		"DeviceAllow=" + file + " rw":          explainSerial(file, unix.EPERM),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestASerialPortTakesARateThatHasNoConstant(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tty")
	master := plugIn(t, 1, path)
	speed := func() (baud uint32, err error) {
		raw, _ := master.SyscallConn()
		_ = raw.Control(func(fd uintptr) {
			var settings *unix.Termios
			if settings, err = unix.IoctlGetTermios(int(fd), unix.TCGETS2); err == nil {
				baud = settings.Ospeed
			}
		})
		return baud, err
	}
	if _, err := speed(); errors.Is(err, unix.ENOSYS) {
		t.Skip("this emulator lacks the calls for such rates")
	}
	port, err := openSerial(Endpoint{RTU, path, 14400, "even", 2})
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	if baud, err := speed(); baud != 14400 {
		t.Errorf("got %d baud, %v", baud, err)
	}
}

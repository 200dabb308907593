package loopback

import (
	"testing"

	"golang.org/x/sys/unix"
)

// NeedTCPInfo skips a test under user-mode QEMU, which passes on only the first four bytes of TCP_INFO.
func NeedTCPInfo(t *testing.T) {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		t.Fatal(err)
	}
	if info.Rto == 0 && info.Snd_mss == 0 {
		t.Skip("this emulator cuts TCP_INFO short, so no connection seems to stall")
	}
}

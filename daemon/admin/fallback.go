package admin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/hw/ram"
)

// A disk that is read-only or full has no room for a socket, just when an operator needs the daemon's status.
// The daemon then listens on an abstract address, which needs no disk. That has no file mode and anyone
// can bind it, so each end checks which user the other runs as.

// fallbackAddress is the same by every path to a data folder, even to one that is yet to be made.
// It also returns the owner of the nearest folder that exists.
func fallbackAddress(dataDir string) (address string, owner int, err error) {
	var st unix.Stat_t
	nearest := ram.NearestFolder(dataDir)
	if err := unix.Stat(nearest, &st); err != nil {
		return "", 0, err
	}
	rest, err := filepath.Rel(nearest, dataDir)
	return fmt.Sprintf("@sluice/%x", sha256.Sum256(fmt.Append(nil, st.Dev, st.Ino, rest))), int(st.Uid), err
}

// peerOf gives the user that the other end runs as.
func peerOf(conn net.Conn) (user int, ok bool) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			user, ok = int(peer.Uid), true
		}
	})
	return user, ok
}

// A fallbackListener accepts only root and the daemon's own user.
type fallbackListener struct{ net.Listener }

func listenOnFallback(dataDir string) (net.Listener, error) {
	address, _, err := fallbackAddress(dataDir)
	if err != nil {
		return nil, err
	}
	l, err := net.Listen("unix", address)
	return fallbackListener{l}, err
}

func (l fallbackListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if user, ok := peerOf(conn); ok && (user == 0 || user == os.Geteuid()) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// dialFallback gives os.ErrPermission if the daemon would hang up, or if the address is not the daemon's.
func dialFallback(ctx context.Context, dataDir string) (net.Conn, error) {
	address, owner, err := fallbackAddress(dataDir)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	// Root may reach a daemon of the folder's owner. Anyone else, only their own.
	if user, ok := peerOf(conn); ok && (user == os.Geteuid() || os.Geteuid() == 0 && user == owner) {
		return conn, nil
	}
	return nil, errors.Join(os.ErrPermission, conn.Close())
}

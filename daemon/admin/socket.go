package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const socketName = "sluice.sock"

// ErrNotRunning says that no daemon answers for a data folder.
var ErrNotRunning = errors.New("sluice is not running")

// socketPath reaches the socket through its open folder, since a socket's path
// is limited to 107 bytes and a data folder's is not.
func socketPath(dir *os.File) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)
}

// HasSocket reports whether a daemon runs on a data folder, or was killed there.
func HasSocket(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, socketName))
	return err == nil
}

// Serve answers on the socket of a data folder that the caller has locked.
func Serve(dataDir string, h http.Handler, logger *slog.Logger) (stop func(), err error) {
	dir, err := os.Open(dataDir)
	if err != nil {
		return nil, err
	}
	path := socketPath(dir)
	_ = os.Remove(path) // left by a killed daemon; Listen reports any trouble
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	_ = os.Chmod(path, 0o660) // not every file system has modes
	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) })
	return func() {
		cancel()
		grace, done := context.WithTimeout(context.Background(), 2*time.Second)
		defer done()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
		serving.Wait()
		_ = dir.Close()
	}, nil
}

func dial(ctx context.Context, dataDir string) (conn net.Conn, err error) {
	dir, err := os.Open(dataDir)
	if err == nil {
		defer dir.Close()
		conn, err = new(net.Dialer).DialContext(ctx, "unix", socketPath(dir))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w on %s; start it, or give the --config that it runs with", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to reach the daemon in %s; run as its user or as root", dataDir)
	}
	return conn, err
}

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

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/hw/ram"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	socketName  = "sluice.sock"
	socketRetry = time.Second
)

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

// A folderListener keeps its folder open, since the socket's path leads through it.
type folderListener struct {
	net.Listener
	dir *os.File
}

func (l folderListener) Close() error { return errors.Join(l.Listener.Close(), l.dir.Close()) }

func listenIn(dataDir string) (net.Listener, error) {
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
	return folderListener{l, dir}, nil
}

// Serve answers on the socket of a data folder that the caller has locked.
// While the disk will not take that, it answers on the fallback address.
func Serve(dataDir string, h http.Handler, logger *slog.Logger) (stop func(), err error) {
	l, refused := listenIn(dataDir)
	if refused != nil {
		if l, err = listenOnFallback(dataDir); err != nil {
			return nil, errors.Join(refused, err)
		}
		logger.Warn("cannot make the admin socket, so for now only root and the daemon's user can run commands such as status", "cause", refused)
	}
	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) })
	if refused != nil {
		serving.Go(func() {
			for worker.Sleep(ctx, socketRetry) {
				if inFolder, err := listenIn(dataDir); err == nil {
					_ = l.Close()
					_ = server.Serve(inFolder)
					return
				}
			}
		})
	}
	return func() {
		cancel()
		grace, done := context.WithTimeout(context.Background(), 2*time.Second)
		defer done()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
		serving.Wait()
	}, nil
}

func nobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

func dial(ctx context.Context, dataDir string) (conn net.Conn, err error) {
	dir, err := os.Open(dataDir)
	if err == nil {
		defer dir.Close()
		conn, err = new(net.Dialer).DialContext(ctx, "unix", socketPath(dir))
	}
	if nobodyListens(err) {
		conn, err = dialFallback(ctx, dataDir)
	}
	switch {
	case nobodyListens(err) && errors.Is(unix.Access(ram.NearestFolder(dataDir), unix.W_OK), unix.EROFS):
		return nil, fmt.Errorf("%w on %s, which is on a read-only file system; mount that writable and start it, or give the --config that it runs with", ErrNotRunning, dataDir)
	case nobodyListens(err):
		return nil, fmt.Errorf("%w on %s; start it, or give the --config that it runs with", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to reach the daemon in %s; run as its user or as root", dataDir)
	}
	return conn, err
}

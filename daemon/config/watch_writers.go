//go:build linux && !core

package config

import (
	"encoding/binary"
	"maps"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// writerWait is how long a file that is still open may go unwritten before it is read all the same.
const writerWait = time.Minute

// writers knows which files have been written and not yet closed. A copy over a slow link pauses
// for longer than settle, and the first part of a points file looks whole. fsnotify tells of no close.
type writers struct {
	// inotify is open if dirs is not nil.
	inotify int
	dirs    map[int]string
	written map[string]time.Time
}

func (w *writers) watch(dirs map[string]bool) {
	if w.dirs == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return // and only the quiet ends a change
		}
		*w = writers{fd, map[int]string{}, map[string]time.Time{}}
	}
	for id, dir := range w.dirs {
		if !dirs[dir] {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(id)) // it may have gone
		}
	}
	clear(w.dirs)
	for dir := range dirs {
		if id, err := unix.InotifyAddWatch(w.inotify, dir, unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MOVE|unix.IN_DELETE|unix.IN_EXCL_UNLINK); err == nil {
			w.dirs[id] = dir
		}
	}
}

// update takes in what has happened to some files since its last call.
func (w *writers) update(files map[string]bool) {
	var buffer [1024]byte
	for w.dirs != nil {
		n, err := unix.Read(w.inotify, buffer[:])
		if err != nil {
			return
		}
		for event := buffer[:n]; len(event) > 0; {
			id, mask, size := binary.NativeEndian.Uint32(event), binary.NativeEndian.Uint32(event[4:]), binary.NativeEndian.Uint32(event[12:])
			event = event[unix.SizeofInotifyEvent:]
			file := filepath.Join(w.dirs[int(id)], unix.ByteSliceToString(event[:size]))
			if mask&unix.IN_MODIFY != 0 && files[file] {
				w.written[file] = time.Now()
			} else {
				delete(w.written, file)
			}
			event = event[size:]
		}
	}
}

func (w *writers) busy() bool {
	maps.DeleteFunc(w.written, func(_ string, last time.Time) bool { return time.Since(last) > writerWait })
	return len(w.written) > 0
}

func (w *writers) close() {
	if w.dirs != nil {
		_ = unix.Close(w.inotify) // nothing was written to it
	}
	w.dirs = nil
}

package downlink

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// A restore shows in birth times, which no tool that copies files can keep. Taking the original
// for a copy would skip commands, so whatever is in doubt here counts as the original.

// fileTimes gives the zero time for a birth that the file system does not keep.
func fileTimes(path string) (born, modified time.Time) {
	var stat unix.Statx_t
	const wanted = unix.STATX_BTIME | unix.STATX_MTIME
	if err := unix.Statx(unix.AT_FDCWD, path, 0, wanted, &stat); err != nil || stat.Mask&wanted != wanted {
		return born, modified
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), time.Unix(stat.Mtime.Sec, int64(stat.Mtime.Nsec))
}

// created gives a birth time, or 0.
func created(path string) int64 {
	if born, _ := fileTimes(path); !born.IsZero() {
		return born.UnixNano()
	}
	return 0
}

// folderCreated gives the birth time of the control Shard's folder, or 0.
func folderCreated(st *storage.Storage) int64 {
	for _, l := range st.Store.Logs() {
		if l.Name() == "control" {
			return created(filepath.Join(st.Store.Volume().Dir(), l.Engine(), l.Name()))
		}
	}
	return 0
}

// A marker is a file that is written once, so it is born again only in a restore, which may leave
// the folders in place. One that was lost and made anew has another id, and so shows nothing.
type marker struct {
	ID      string `json:"id"`
	Created int64  `json:"created"`
}

func (m marker) isCopyOf(original marker) bool {
	return m.ID == original.ID && m.Created != original.Created && m.Created != 0 && original.Created != 0
}

func markerPath(st *storage.Storage) string {
	return filepath.Join(st.Store.Volume().Dir(), "downlink-marker")
}

// makingMarker is held as all Downlinks share the file.
var makingMarker sync.Mutex

// loadMarker makes the marker if there is none.
func loadMarker(st *storage.Storage) (marker, error) {
	makingMarker.Lock()
	defer makingMarker.Unlock()
	path := markerPath(st)
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(id) == 0 {
		id = []byte(rand.Text())
		err = st.Store.Volume().WriteFile(path, id)
	}
	return marker{string(id), created(path)}, err
}

// touchMarker makes the marker differ from a backup's, as rsync replaces only files that do.
func touchMarker(st *storage.Storage) {
	_ = os.Chtimes(markerPath(st), time.Time{}, time.Now()) // other ways to restore still show
}

// isUnusedCopy reports whether the files are copies on which no run before this one has stored
// anything, not even its start in the ledger. It serves for a folder from a release that recorded no birth times.
func isUnusedCopy(st *storage.Storage, started time.Time) bool {
	// The reserve is written only as it is made. Other files are born after their last write if the clock steps back.
	born, modified := fileTimes(filepath.Join(st.Store.Volume().Dir(), "reserve"))
	if born.IsZero() || !born.After(modified) {
		return false
	}
	copied, now := st.Clock.Steady(born.UnixMicro()), st.Clock.Now()
	used := func(l *wal.Log) bool { return mayHaveRecord(l, copied, now-time.Since(started).Microseconds()) }
	return copied <= now && !slices.ContainsFunc(st.Store.Logs(), used)
}

// mayHaveRecord reports whether a Log has a record from one steady time up to another, or cannot be read.
// What is not in the data folder says nothing about that folder.
func mayHaveRecord(l *wal.Log, from, to int64) bool {
	// In this order, a record that is appended meanwhile does not count.
	end, endErr := l.FindTime(wal.NoWait, to)
	first, firstErr := l.FindTime(wal.NoWait, from)
	if err := cmp.Or(endErr, firstErr); err != nil {
		return !errors.Is(err, wal.ErrNotYet)
	}
	return first < end
}

package downlink

import (
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/router/storage"
)

// folderCreated gives the birth time of the control Shard's folder, or 0 if the file
// system keeps none. No tool that copies files can keep it, so it shows a restore.
func folderCreated(st *storage.Storage) int64 {
	for _, l := range st.Store.Logs() {
		if l.Name() != "control" {
			continue
		}
		var stat unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, filepath.Join(st.Store.Volume().Dir(), l.Engine(), l.Name()), 0, unix.STATX_BTIME, &stat)
		if err == nil && stat.Mask&unix.STATX_BTIME != 0 {
			return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
		}
	}
	return 0
}

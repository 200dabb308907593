package daemon

import (
	"context"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/worker"
)

// followDisk keeps the Streams' sizes in step with what others take of the disk, and with what is sent.
func (ds *destinations) followDisk(ctx context.Context) {
	for worker.Sleep(ctx, watchEvery) {
		ds.committing.Lock()
		ds.divideDisk()
		ds.committing.Unlock()
		for _, s := range ds.d.streams() {
			s.TrimSurplus(ctx)
		}
	}
}

func (ds *destinations) divideDisk() { ds.space.Update(ds.d.storage, ds.d.streams(), ds.d.measureDisk) }

// diskSize is that of the file system, or 0 if a failing disk will not tell.
func diskSize(dir string) int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil {
		return 0
	}
	return int64(fs.Blocks * uint64(fs.Bsize))
}

func (d *Daemon) measureDisk() stream.Disk {
	v := d.storage.Store.Volume()
	disk := stream.Disk{Size: diskSize(v.Dir()), Free: v.FreeNow()}
	reserve := func(maxBytes, held int64, named bool) {
		if named || maxBytes <= disk.Size/10 {
			disk.Reserved += max(maxBytes-held, 0)
		} else {
			disk.Waivable += max(maxBytes-held, 0)
		}
	}
	for _, n := range d.namespaces() {
		for _, open := range n.Destinations() {
			if s, ok := open.Destination.(*stream.Stream); open.Logs[0].Traits().OnDisk() && (!ok || !s.InSpace()) {
				reserve(open.MaxBytes, heldBy(open), isNamed(open))
			}
		}
		var inSessions int64
		if sessions := session.In(n); sessions != nil {
			inSessions = sessions.Bytes()
		}
		reserve(int64(d.config.MQTT.Sessions.MaxSize), inSessions, false)
		reserve(int64(d.config.Transactions.MaxSize), 0, false)
	}
	return disk
}

// isNamed reports whether the config asks for a Destination, as it does not for retained messages or what clients make.
func isNamed(open namespace.Description) bool { return open.Name != "" && !open.Created }

func heldBy(open namespace.Description) (bytes int64) {
	for _, l := range open.Logs {
		bytes += l.Bounds().Bytes
	}
	return bytes
}

// warnOfCaps leaves out Streams, which keep to the size that fits.
func (d *Daemon) warnOfCaps() {
	var room int64
	for _, n := range d.namespaces() {
		for _, open := range n.Destinations() {
			if _, isStream := open.Destination.(*stream.Stream); !isStream && isNamed(open) && open.Logs[0].Traits().OnDisk() {
				room += max(0, open.MaxBytes-heldBy(open))
			}
		}
	}
	if free := d.storage.Store.Volume().Free(); room > free {
		d.log.Warn("the disk will fill before the Queues and Tables do; lower their max_size",
			"free", humanize.IBytes(uint64(free)), "they_may_take", humanize.IBytes(uint64(room)))
	}
}

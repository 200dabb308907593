package wal

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

const (
	// FloorBytes is the free space below which only essential Logs are written.
	FloorBytes = 2 << 20
	// reserveBytes is held in a file, and given up when another program fills the
	// disk. It is below FloorBytes, so that messages cannot take it.
	reserveBytes = 1 << 20
	reserveName  = "reserve"
	// ampleBytes is the free space above which space is taken before it is needed.
	ampleBytes = 8 << 20
)

// space tracks the room left on a Volume.
type space struct {
	free     atomic.Int64 // as last measured
	promised atomic.Int64 // admitted and not yet written
	refused  atomic.Int64 // the size of the last record, if it did not fit
	short    stall
	// reserving is held to change the reserve, so that nobody goes on before its space is free.
	reserving sync.Mutex
}

// Free is the space left on the disk when it was last measured.
func (v *Volume) Free() int64 { return v.space.free.Load() }

// FreeNow measures it again.
func (v *Volume) FreeNow() int64 { return v.measure() }

func (v *Volume) measure() int64 {
	// A failing disk keeps its last figure, and is caught by the next write.
	if free, err := v.disk.Free(v.dir); err == nil {
		v.space.free.Store(free)
	}
	return v.Free()
}

// Fits reports whether so many bytes can be written, and leave the disk's floor free.
func (v *Volume) Fits(bytes int64) bool {
	return v.measure()-v.space.promised.Load()-bytes >= FloorBytes
}

// fitsAsMeasured is Fits by the last measure.
func (v *Volume) fitsAsMeasured(bytes int64) bool {
	return v.Free()-v.space.promised.Load()-bytes >= FloorBytes
}

// isFull reports whether messages like the last would be refused.
func (v *Volume) isFull() bool { return v.Free()-v.space.refused.Load() < FloorBytes }

// maintainReserve gives up the reserve on a full disk and takes it back on a roomy
// one. It does its best: without a reserve, progress is only saved later.
func (v *Volume) maintainReserve() {
	v.space.reserving.Lock()
	defer v.space.reserving.Unlock()
	path := filepath.Join(v.dir, reserveName)
	switch free := v.measure(); {
	case v.present() != nil || v.probeWritable() != nil:
	case free < reserveBytes/4:
		if os.Remove(path) == nil {
			_ = v.SyncDir(v.dir) // a journal frees blocks only when it commits
		}
	case free >= ampleBytes:
		if st, err := os.Stat(path); err == nil && st.Size() == reserveBytes {
			return
		}
		if f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, fileMode); err == nil {
			_ = allocate(f, reserveBytes)
			_ = f.Close()
		}
	}
}

// UseReserve gives up the reserve now if the disk is full, for a write that cannot wait for the Store to notice.
func (v *Volume) UseReserve() {
	if v.measure() < ampleBytes {
		v.maintainReserve()
	}
}

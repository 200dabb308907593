package shardtest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/wal"
)

// A Disk is a [wal.Disk] that knows what a power cut would leave. The files are
// real, so mappings and libraries work on them; it only notes what each sync
// made durable, and syncs nothing itself.
type Disk struct {
	t    testing.TB
	root string

	mu    sync.Mutex
	nodes map[uint64]*node
	hook  func(path string) error
	size  int64
}

// A node is the durable state of a file or folder.
type node struct {
	file    *os.File // held open so that its inode is not reused
	dir     bool
	data    []byte
	entries map[string]*node
	// failed holds blocks whose sync failed. The kernel then thinks them clean.
	failed map[int][]byte
}

// NewDisk watches a folder, taking what is in it as durable.
func NewDisk(t testing.TB, root string) *Disk {
	t.Helper()
	d := &Disk{t: t, root: root, nodes: map[uint64]*node{}}
	t.Cleanup(d.Close)
	d.adopt(d.node(root), root)
	return d
}

// Close lets go of the files before the test ends.
func (d *Disk) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, n := range d.nodes {
		_ = n.file.Close()
	}
	clear(d.nodes)
}

func (d *Disk) adopt(n *node, path string) {
	if !n.dir {
		n.data = n.current()
		return
	}
	n.entries = d.list(path)
	for name, child := range n.entries {
		d.adopt(child, filepath.Join(path, name))
	}
}

// node returns nil for a path that is gone.
func (d *Disk) node(path string) *node {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	st, err := f.Stat()
	if err != nil {
		panic(err)
	}
	inode := st.Sys().(*syscall.Stat_t).Ino
	if n := d.nodes[inode]; n != nil {
		_ = f.Close()
		return n
	}
	d.nodes[inode] = &node{file: f, dir: st.IsDir(), failed: map[int][]byte{}}
	return d.nodes[inode]
}

func (d *Disk) list(path string) map[string]*node {
	entries, _ := os.ReadDir(path) // a folder that is gone is empty
	nodes := map[string]*node{}
	for _, e := range entries {
		if n := d.node(filepath.Join(path, e.Name())); n != nil {
			nodes[e.Name()] = n
		}
	}
	return nodes
}

func (n *node) current() []byte { return n.read(nil) }

// read returns the file's content, in reuse if it fits.
func (n *node) read(reuse []byte) []byte {
	st, err := n.file.Stat()
	if err != nil {
		panic(err)
	}
	data := slices.Grow(reuse[:0], int(st.Size()))[:st.Size()]
	read, err := n.file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		panic(err)
	}
	return data[:read]
}

// OnSync sets a function that runs before each sync of a file or folder. It may
// block, call Cut, or fail the sync. Nil removes it.
func (d *Disk) OnSync(hook func(path string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// FailSyncs fails those of the paths that contain the text, until OnSync replaces it.
func (d *Disk) FailSyncs(within string) {
	d.OnSync(func(path string) error {
		if strings.Contains(path, within) {
			return &fs.PathError{Op: "sync", Path: path, Err: syscall.EIO}
		}
		return nil
	})
}

func (d *Disk) before(path string) error {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(path)
}

// byDescriptor is a path to an open file or folder, whatever its name has become.
func byDescriptor(f *os.File) string {
	return filepath.Join("/proc/self/fd", strconv.Itoa(int(f.Fd())))
}

// Sync implements [wal.Disk].
func (d *Disk) Sync(f *os.File) error {
	self := byDescriptor(f)
	path, _ := os.Readlink(self) // the hook may get an empty name
	err := d.before(path)
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.node(self)
	if err == nil && len(n.failed) == 0 {
		n.data = n.read(n.data) // a new segment-sized slice for each sync would slow every test
		return nil
	}
	now := n.current()
	for i := 0; i < len(now); i += wal.BlockBytes {
		switch fresh := block(now, i); {
		case err != nil && !bytes.Equal(fresh, block(n.data, i)):
			n.failed[i] = fresh
		case err == nil && bytes.Equal(fresh, n.failed[i]):
			copy(now[i:], block(n.data, i))
		}
	}
	if err == nil {
		n.data = now
	}
	return err
}

// Evict implements [wal.Disk]. Blocks whose sync failed go back to what is on flash.
func (d *Disk) Evict(f *os.File) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.node(byDescriptor(f))
	if len(n.failed) == 0 {
		return nil
	}
	now := n.current()
	for at, failed := range n.failed {
		if at < len(now) && bytes.Equal(block(now, at), failed) {
			copy(now[at:], block(n.data, at))
		}
	}
	clear(n.failed)
	return os.WriteFile(byDescriptor(f), now, 0)
}

// block copies the block at an offset, with zeros past the end.
func block(data []byte, at int) []byte {
	b := make([]byte, wal.BlockBytes)
	copy(b, data[min(at, len(data)):])
	return b
}

// SyncDir implements [wal.Disk].
func (d *Disk) SyncDir(path string) error {
	if err := d.before(path); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := d.node(path); n != nil {
		n.entries = d.list(path)
	}
	return nil
}

// SetSize sets the capacity that Free reckons from. 0 is ample.
func (d *Disk) SetSize(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size = bytes
}

// Free implements [wal.Disk].
func (d *Disk) Free(string) (int64, error) {
	d.mu.Lock()
	size := d.size
	d.mu.Unlock()
	if size == 0 {
		return 1 << 40, nil
	}
	return max(0, size-Usage(d.root)), nil
}

// Usage adds up the sizes of the files under a folder.
func Usage(root string) (bytes int64) {
	_ = filepath.Walk(root, func(_ string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return nil // files come and go meanwhile
	})
	return bytes
}

// Cut fills an empty folder with what a power cut now could leave: all that was
// synced, and a random part of the other blocks, sizes and names. The watched
// folder is untouched. bbolt syncs for itself, so *.db files are copied whole.
func (d *Disk) Cut(rng *rand.Rand, into string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Some cuts keep nothing unsynced and some keep all, which even odds would seldom try.
	odds := []float64{0, 0.5, 0.9, 1}[rng.IntN(4)]
	d.cut(d.node(d.root), into, func() bool { return rng.Float64() < odds })
}

func (d *Disk) cut(dir *node, into string, keep func() bool) {
	current := d.list(byDescriptor(dir.file))
	names := slices.AppendSeq(slices.Collect(maps.Keys(current)), maps.Keys(dir.entries))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		n, target := dir.entries[name], filepath.Join(into, name)
		if n != current[name] && keep() {
			n = current[name]
		}
		var err error
		switch {
		case n == nil || name == "reserve": // which holds nothing, and is slow to copy
		case n.dir:
			err = os.Mkdir(target, 0o750)
			d.cut(n, target, keep)
		case strings.HasSuffix(name, ".db"):
			err = os.WriteFile(target, n.current(), 0o640)
		default:
			err = os.WriteFile(target, n.torn(keep), 0o640)
		}
		if err != nil {
			d.t.Error(err)
		}
	}
}

func (n *node) torn(keep func() bool) []byte {
	now := n.current()
	size := len(n.data)
	if len(now) != size && keep() {
		size = len(now)
	}
	data := make([]byte, size)
	copy(data, n.data)
	for i := 0; i < min(size, len(now)); i += wal.BlockBytes {
		end := min(i+wal.BlockBytes, size, len(now))
		if !bytes.Equal(now[i:end], data[i:end]) && keep() {
			copy(data[i:end], now[i:end])
		}
	}
	return data
}

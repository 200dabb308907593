package wal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// Names that end so are leftovers. No Shard's name can.
	scrapSuffix = "~"
	// maxMappings bounds the reads under way, and with it the mapped memory.
	maxMappings = 4
)

// A Medium says how an engine's segments are made and grown. Their contents,
// reading and recovery are the same on every Medium.
type Medium interface {
	// Name is the engine's.
	Name() string
	// SegmentBytes is the size past which a segment is not filled.
	SegmentBytes() int64
	// File is the data file of the segment at path: path itself, or a file within it.
	File(path string) string
	// Create makes a segment, which stays writable when renamed.
	Create(path string) (Appender, error)
}

// An Appender adds to the end of a segment, without syncing.
type Appender interface {
	// Position is where the next n bytes would begin in the file.
	Position(n int) int64
	// Append writes p, and returns the size that the file then has. It may
	// allocate ahead, up to a multiple of step.
	Append(p []byte, step int64) (size int64, err error)
	Close() error
}

// NewEngine returns the default engine, "wal".
func NewEngine(v *Volume) Engine { return NewSegmentEngine(v, Preallocated(v, "wal")) }

// NewSegmentEngine returns an engine that keeps each Shard as a folder of segments.
func NewSegmentEngine(v *Volume, m Medium) Engine {
	keyed, _ := m.(KeyedMedium)
	return &segmentEngine{
		volume:   v,
		medium:   m,
		keyed:    keyed,
		root:     filepath.Join(v.dir, m.Name()),
		mappings: make(chan struct{}, maxMappings),
	}
}

type segmentEngine struct {
	volume   *Volume
	medium   Medium
	keyed    KeyedMedium // or nil
	root     string
	mappings chan struct{}
}

func (e *segmentEngine) Name() string   { return e.medium.Name() }
func (e *segmentEngine) Traits() Traits { return Traits{Durable: true, Compresses: e.keyed == nil} }

func (e *segmentEngine) List() ([]string, error) {
	var names []string
	err := e.list("", &names)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (e *segmentEngine) list(name string, names *[]string) error {
	entries, err := os.ReadDir(filepath.Join(e.root, name))
	if err != nil {
		return err
	}
	isShard := false
	for _, entry := range entries {
		child := filepath.Join(name, entry.Name())
		_, isSegment := parseSegmentName(entry.Name())
		_, isMarker := parseMarker(entry.Name())
		switch scrap := strings.HasSuffix(child, scrapSuffix); {
		case isSegment || isMarker:
			isShard = true
		case scrap && !e.volume.readOnly:
			_ = os.RemoveAll(filepath.Join(e.root, child)) // tried again at each start
		case !scrap && entry.IsDir():
			if err := e.list(child, names); err != nil {
				return err
			}
		}
	}
	if isShard {
		*names = append(*names, name)
	}
	return nil
}

func (e *segmentEngine) Delete(name string) error {
	path := filepath.Join(e.root, name)
	if err := e.remove(path); err != nil {
		return err
	}
	for dir := filepath.Dir(path); dir != e.root && syscall.Rmdir(dir) == nil; { // only the empty ones go
		dir = filepath.Dir(dir)
	}
	return nil
}

// stat gives nil for a file that is gone.
func (e *segmentEngine) stat(path string) (st fs.FileInfo, err error) {
	err = e.volume.unlessGone(func() (err error) { st, err = os.Stat(path); return err })
	return st, err
}

// remove deletes a file or folder in one durable step. A half-deleted Shard
// would seem to lack its last round, and make its peers drop theirs.
func (e *segmentEngine) remove(path string) error {
	scrap := path + scrapSuffix
	st, err := e.stat(path)
	if err != nil {
		return err
	}
	switch {
	case st == nil:
		_ = os.Remove(path) // a bad inode may have to stay, and must not pin what follows it
		if _, err := os.Lstat(scrap); err != nil {
			return nil
		}
		// An earlier try has renamed it. Once that is durable, what cannot be freed pins nothing either.
		if err = e.volume.SyncDir(filepath.Dir(path)); err == nil {
			_ = os.RemoveAll(scrap)
		}
		return err
	case st.IsDir():
		if err = os.Rename(path, scrap); err == nil {
			err = e.volume.SyncDir(filepath.Dir(path))
		}
	default:
		scrap = path
	}
	if err != nil {
		return err
	}
	if err := os.RemoveAll(scrap); err != nil {
		return err
	}
	return e.volume.SyncDir(filepath.Dir(path))
}

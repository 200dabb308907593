// Package index owns the key index: an ordered map on disk, in a bbolt file of
// its own, that costs little memory however large it grows.
//
// An index only repeats what a Shard says, so it is written without syncs and
// is trusted after a restart only if it was sealed. Its user rebuilds it otherwise.
package index

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

const (
	// recentBytes caps the changes held in memory, each costing recentOverhead more.
	recentBytes    = 384 << 10
	recentOverhead = 80
	// syncBytes is how much Append writes between syncs.
	syncBytes = 4 << 20
	// NameBytes is how much of a long text Name keeps.
	NameBytes = 256
)

// ErrDamaged says that the file cannot be trusted, and the Index must be Reset.
var ErrDamaged = errors.New("the key index is damaged")

// An Index is not safe for concurrent use. Keys do not start with a zero byte.
type Index struct {
	file file

	// recent holds the changes that are not in the file, with "" for a deletion.
	recent map[string]string
	keys   []string // of recent
	sorted bool
	bytes  int
}

// New returns an empty Index for the named Log. It touches no file until it must.
func New(v *wal.Volume, log string) *Index {
	return &Index{file: file{volume: v, path: filepath.Join(v.Dir(), "index", log)}}
}

// Name bounds a text for use in a key. Texts stay distinct, and keep their start.
func Name(text string) string {
	if len(text) <= NameBytes {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return text[:NameBytes] + base64.RawStdEncoding.EncodeToString(sum[:16])
}

// Load takes up a sealed file, checks all of it, and returns the mark that Seal
// was given. Without such a file the mark is nil, and the Index stays empty.
func (x *Index) Load() (mark []byte, err error) { return x.file.load() }

// Get returns a key's value, or "".
func (x *Index) Get(key string) (string, error) {
	if value, ok := x.recent[key]; ok {
		return value, nil
	}
	return x.file.get(key)
}

// Put sets a value in memory, or deletes the key if it is empty.
func (x *Index) Put(key, value string) {
	if _, ok := x.recent[key]; !ok {
		if x.recent == nil {
			x.recent = map[string]string{}
		}
		x.keys, x.sorted = append(x.keys, key), false
		x.bytes += len(key) + len(value) + recentOverhead
	}
	x.recent[key] = value
}

// MakeRoom comes before a few Puts. It moves the recent changes to the file once
// they are at their cap. After a failure they are all still there.
func (x *Index) MakeRoom() error {
	if x.bytes < recentBytes {
		return nil
	}
	return x.flush()
}

// Append fills an empty Index, given its keys in order. It writes each page once, and
// syncs as it goes, so that no other file's sync has to wait for all of this one.
func (x *Index) Append(key, value string) error {
	x.Put(key, value)
	if x.bytes < recentBytes {
		return nil
	}
	if err := x.file.roomFor(recentBytes); err != nil {
		return err
	}
	if err := x.flush(); err != nil || x.file.written < syncBytes {
		return err
	}
	return x.file.sync()
}

func (x *Index) flush() error {
	if err := x.file.write(x.recentKeys(), x.recent); err != nil {
		return err
	}
	x.forget()
	return nil
}

func (x *Index) forget() { x.recent, x.keys, x.bytes = nil, nil, 0 }

func (x *Index) recentKeys() []string {
	if !x.sorted {
		slices.Sort(x.keys)
		x.sorted = true
	}
	return x.keys
}

// Scan visits, in order, the keys that have a prefix and sort after a given one,
// until visit returns false. It must not change the Index.
func (x *Index) Scan(prefix, after string, visit func(key, value string) bool) error {
	from := max(prefix, after+"\x00")
	keys := x.recentKeys()
	i, _ := slices.BinarySearch(keys, from)
	more := true
	// recentThrough visits the recent keys up to and including last, or all if it is empty.
	recentThrough := func(last string) {
		for ; more && i < len(keys) && strings.HasPrefix(keys[i], prefix) && (last == "" || keys[i] <= last); i++ {
			if value := x.recent[keys[i]]; value != "" {
				more = visit(keys[i], value)
			}
		}
	}
	err := x.file.scan(from, prefix, func(key, value string) bool {
		recentThrough(key)
		if _, changed := x.recent[key]; more && !changed {
			more = visit(key, value)
		}
		return more
	})
	if err == nil {
		recentThrough("")
	}
	return err
}

// Unsealed reports whether the file has been written since it was last sealed.
func (x *Index) Unsealed() bool { return x.file.db != nil && !x.file.sealed }

// Seal makes the Index durable as it stands, with a mark that says where that is.
func (x *Index) Seal(mark []byte) error {
	if err := x.flush(); err != nil {
		return err
	}
	return x.file.seal(mark)
}

// Reset empties the Index and removes its file.
func (x *Index) Reset() {
	x.forget()
	x.file.remove()
}

// Close closes the file. What was not sealed is lost.
func (x *Index) Close() { x.file.close() }

package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

// The last good config is a folder in the data folder. It holds a copy of the
// config file and of each file that it names, under the hash of its contents,
// and a manifest, whose replacement switches from one set to the next. A second
// manifest names the config that ran last, which may have yet to prove good.
const (
	lastGoodFolder  = "last-good"
	lastGoodName    = "manifest.json"
	lastRunName     = "running.json"
	manifestVersion = 1
	defaultDataDir  = "/var/lib/sluice"
)

// ErrChanged says that a config's files are no longer as they were loaded.
var ErrChanged = errors.New("the config's files have changed again")

type manifest struct {
	Version int `json:"version"`
	// File is the config file's path, and Copies names the copy of each path.
	File   string            `json:"file"`
	Copies map[string]string `json:"copies"`

	dir string
}

// copyOf returns where to read a file from. A nil manifest leaves it as it is.
func (m *manifest) copyOf(path string) string {
	if m == nil {
		return path
	}
	return filepath.Join(m.dir, cmp.Or(m.Copies[path], "missing"))
}

// signpost is the file beside a config file that names its data folder, for the
// day when the config file no longer does.
func signpost(file string) string {
	return filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".data_dir")
}

// Remember keeps the config's files in a data folder, for LastRun.
func (c *Config) Remember(dataDir string) error {
	m := &manifest{Version: manifestVersion, File: c.File, Copies: map[string]string{}, dir: filepath.Join(dataDir, lastGoodFolder)}
	// The copies hold secrets.
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	for _, path := range c.files {
		text, err := ReadText(path)
		if err != nil {
			continue // a file that is named and not used; the load below tells
		}
		sum := sha256.Sum256(text)
		m.Copies[path] = hex.EncodeToString(sum[:16])
		if err := writeIfChanged(m.copyOf(path), text); err != nil {
			return err
		}
	}
	// The files may have changed since they were loaded.
	if copied, err := m.load(); err != nil || copied.Digest() != c.Digest() {
		return ErrChanged
	}
	if err := m.write(lastRunName); err != nil {
		return err
	}
	if _, err := os.Stat(signpost(c.File)); err == nil || dataDir != defaultDataDir {
		_ = writeIfChanged(signpost(c.File), []byte(dataDir)) // the folder may be read-only
	}
	// A copy from before the data folder was moved must not be found instead.
	for _, name := range []string{lastGoodName, lastRunName} {
		if old := readManifest(defaultDataDir, name, c.File); old != nil && !sameFolder(old.dir, m.dir) {
			_ = os.Remove(filepath.Join(old.dir, name))
		}
	}
	return m.sweep()
}

// Approve makes what was last remembered of a config file its LastGood.
func Approve(dataDir, file string) error {
	m := readManifest(dataDir, lastRunName, file)
	if m == nil {
		return fmt.Errorf("no copy of %s: %w", file, fs.ErrNotExist)
	}
	if err := m.write(lastGoodName); err != nil {
		return err
	}
	return m.sweep()
}

func (m *manifest) write(name string) error {
	text, _ := json.Marshal(m) // it is all strings
	return writeIfChanged(filepath.Join(m.dir, name), text)
}

// writeIfChanged spares the flash, and mends a damaged copy.
func writeIfChanged(path string, text []byte) error {
	if old, err := os.ReadFile(path); err == nil && slices.Equal(old, text) {
		return nil
	}
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (m *manifest) sweep() error {
	var keep []string
	for _, name := range []string{lastGoodName, lastRunName} {
		if kept := readManifest(filepath.Dir(m.dir), name, m.File); kept != nil {
			keep = slices.AppendSeq(append(keep, name), maps.Values(kept.Copies))
		}
	}
	entries, err := os.ReadDir(m.dir)
	for _, e := range entries {
		if !slices.Contains(keep, e.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(m.dir, e.Name())))
		}
	}
	return err
}

func (m *manifest) load() (*Config, error) {
	text, err := ReadText(m.copyOf(m.File))
	if err != nil {
		return nil, err
	}
	root, err := parse(&document{name: "last good " + m.File, path: m.File, copies: m}, text)
	if err != nil {
		return nil, err
	}
	return resolve(root)
}

// LastGood loads what was last approved of the config file at path.
func LastGood(path string) (*Config, error) { return loadCopy(path, dataDirsOf(path), lastGoodName) }

// LastRun loads what was last remembered of the config file at path, good or not.
func LastRun(path string) (*Config, error) {
	return loadCopy(path, dataDirsOf(path), lastRunName, lastGoodName)
}

// LastRunIn is LastRun for one data folder.
func LastRunIn(dataDir, path string) (*Config, error) {
	return loadCopy(path, []string{dataDir}, lastRunName, lastGoodName)
}

// LastDataDir is the data folder that the config file at path last ran with, or empty.
func LastDataDir(path string) string {
	m, err := findManifest(path, dataDirsOf(path), lastRunName, lastGoodName)
	if err != nil {
		return ""
	}
	return filepath.Dir(m.dir)
}

func loadCopy(path string, dataDirs []string, names ...string) (*Config, error) {
	m, err := findManifest(path, dataDirs, names...)
	if err != nil {
		return nil, err
	}
	c, err := m.load()
	if err == nil {
		// Another may have been asked for, and be waiting for a restart.
		c.Gateway.DataDir = Path(filepath.Dir(m.dir))
	}
	return c, err
}

// dataDirsOf lists where the copies of a config file may be, the likeliest first.
func dataDirsOf(path string) []string {
	abs, _ := filepath.Abs(path) // findManifest reports a failure
	posted, _ := os.ReadFile(signpost(abs))
	named, _ := namedDataDir(path)
	return []string{strings.TrimSpace(string(posted)), named, defaultDataDir}
}

func findManifest(path string, dataDirs []string, names ...string) (*manifest, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	for _, dataDir := range dataDirs {
		for _, name := range names {
			if m := readManifest(dataDir, name, abs); m != nil {
				return m, nil
			}
		}
	}
	return nil, fmt.Errorf("no last good copy of %s: %w", path, fs.ErrNotExist)
}

// readManifest returns nil unless the data folder has that manifest, for that config file.
func readManifest(dataDir, name, file string) *manifest {
	m := &manifest{dir: filepath.Join(dataDir, lastGoodFolder)}
	text, err := os.ReadFile(filepath.Join(m.dir, name))
	if dataDir == "" || err != nil || json.Unmarshal(text, m) != nil || m.Version != manifestVersion || m.File != file {
		return nil
	}
	return m
}

func sameFolder(a, b string) bool {
	x, _ := os.Stat(a)
	y, _ := os.Stat(b)
	return os.SameFile(x, y)
}

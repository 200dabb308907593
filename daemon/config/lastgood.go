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

	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/passwd"
)

// A copy of a config is a folder in the data folder. It holds a copy of the
// config file and of each file that it names, under the hash of its contents,
// and a manifest, whose replacement switches from one set to the next.
const (
	// lastRunFolder has the config that was last accepted, and lastGoodFolder the last that proved good.
	lastRunFolder   = "last-run"
	lastGoodFolder  = "last-good"
	manifestName    = "manifest.json"
	manifestVersion = 1
	defaultDataDir  = "/var/lib/sluice"
)

// ErrChanged says that a file which a config names has changed since it was loaded, and will no longer do.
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

// pointerFile is the file beside a config file that names its data folder, for the
// day when the config file no longer does.
func pointerFile(file string) string {
	return filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".data_dir")
}

// Remember keeps the config's files in a data folder, for LastRunIn. The
// config file is kept as it was loaded, since a later edit may yet be refused.
func (c *Config) Remember(dataDir string) error {
	texts, asLoaded := map[string][]byte{}, true
	for _, path := range c.files {
		text, err := readTextUpTo(path, maxPointsFileSize)
		if err == nil { // or else it is not used, or loading the copy tells
			texts[path] = text
		}
		asLoaded = asLoaded && (path == c.File || err == nil && c.stamps.isUnchanged(path))
	}
	texts[c.File] = []byte(c.text.Reveal())
	if err := keepCopies(dataDir, c.File, lastRunFolder, texts, asLoaded); err != nil {
		return err
	}
	if _, err := os.Stat(pointerFile(c.File)); err == nil || dataDir != defaultDataDir {
		_ = writeIfChanged(pointerFile(c.File), []byte(dataDir)) // the folder may be read-only
	}
	// A copy from before the data folder was moved must not be found instead.
	for _, folder := range []string{lastGoodFolder, lastRunFolder} {
		if old := readManifest(defaultDataDir, c.File, folder); old != nil && !sameFolder(defaultDataDir, dataDir) {
			_ = os.Remove(filepath.Join(old.dir, manifestName))
		}
	}
	return nil
}

// RememberAccounts renews the copies of the password and ACL files, which stay in
// force while the config itself is refused. One that is bad keeps its copy.
func (c *Config) RememberAccounts(dataDir string) (err error) {
	for _, folder := range []string{lastRunFolder, lastGoodFolder} {
		if texts, _ := readManifest(dataDir, c.File, folder).texts(); texts[c.File] != nil { // another copy may be damaged, and the set still run
			for _, l := range c.allLogins() {
				addIfSound(texts, l.PasswordFile, passwd.Parse)
				addIfSound(texts, l.ACLFile, acl.Parse)
			}
			err = errors.Join(err, keep(dataDir, c.File, folder, texts))
		}
	}
	return err
}

// Approve makes what was last remembered of a config file the last good one.
func Approve(dataDir, file string) error {
	texts, err := readManifest(dataDir, file, lastRunFolder).texts()
	if err != nil {
		return err
	}
	return keepCopies(dataDir, file, lastGoodFolder, texts, true)
}

func hashOf(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// keep copies the texts of a config file and of the files that it names, by path, into a folder.
// They must load.
func keep(dataDir, file, folder string, texts map[string][]byte) error {
	return keepCopies(dataDir, file, folder, texts, false)
}

// keepCopies does not load texts that are known to load, since thousands of points take much memory.
func keepCopies(dataDir, file, folder string, texts map[string][]byte, knownToLoad bool) error {
	m := &manifest{Version: manifestVersion, File: file, Copies: map[string]string{}, dir: filepath.Join(dataDir, folder)}
	for path, text := range texts {
		m.Copies[path] = hashOf(text)
		if err := writeIfChanged(m.copyOf(path), text); err != nil {
			return err
		}
	}
	if old := readManifest(dataDir, file, folder); old != nil && maps.Equal(old.Copies, m.Copies) {
		return m.removeUnusedCopies() // these very files were loaded before that manifest was written
	}
	if !knownToLoad {
		if _, err := m.load(); err != nil {
			return errors.Join(ErrChanged, err)
		}
	}
	text, _ := json.Marshal(m) // it is all strings
	if err := writeIfChanged(filepath.Join(m.dir, manifestName), text); err != nil {
		return err
	}
	return m.removeUnusedCopies()
}

// writeIfChanged spares the flash, and mends a damaged copy.
func writeIfChanged(path string, text []byte) error {
	if old, err := os.ReadFile(path); err == nil && slices.Equal(old, text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil { // the copies hold secrets
		return err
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

func (m *manifest) removeUnusedCopies() error {
	keep := append(slices.Collect(maps.Values(m.Copies)), manifestName)
	entries, err := os.ReadDir(m.dir)
	for _, e := range entries {
		if !slices.Contains(keep, e.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(m.dir, e.Name())))
		}
	}
	return err
}

// texts reads the copies, by path. One that is damaged may well parse, and then store nothing, so m forgets it.
func (m *manifest) texts() (_ map[string][]byte, damage error) {
	if m == nil {
		return nil, fmt.Errorf("no copy of the config: %w", fs.ErrNotExist)
	}
	texts := map[string][]byte{}
	for path, hash := range m.Copies {
		if text, err := os.ReadFile(m.copyOf(path)); err == nil && hashOf(text) == hash {
			texts[path] = text
		} else {
			damage = errors.Join(damage, fmt.Errorf("the copy of %s in %s is damaged", path, m.dir), err)
			delete(m.Copies, path)
		}
	}
	return texts, damage
}

// load fails only for damage to a copy that is needed. That of a password file seldom is.
func (m *manifest) load() (*Config, error) {
	texts, damage := m.texts()
	if m == nil || texts[m.File] == nil {
		return nil, cmp.Or(damage, fs.ErrNotExist)
	}
	c, err := loadText(&document{name: "last good " + m.File, path: m.File, copies: m}, texts[m.File])
	if err != nil {
		return nil, errors.Join(damage, err)
	}
	return c, nil
}

// LastRunIn loads what was last remembered, in a data folder, of the config file at path.
func LastRunIn(dataDir, path string) (*Config, error) {
	if _, err := os.Stat(filepath.Join(dataDir, lastRunFolder)); errors.Is(err, fs.ErrNotExist) {
		return LastGoodIn(dataDir, path) // which is all that a folder of format 1 has
	}
	return loadCopy(path, dataDir, lastRunFolder)
}

// LastGoodIn loads what was last approved, in a data folder, of the config file at path.
func LastGoodIn(dataDir, path string) (*Config, error) {
	return loadCopy(path, dataDir, lastGoodFolder)
}

// LastDataDir is the data folder that the config file at path last ran with, or empty.
func LastDataDir(path string) string {
	abs, _ := filepath.Abs(path) // on a failure no copy matches
	named, _ := namedDataDir(path)
	return lastDataDir(abs, named)
}

// LastDataDir is the function of that name for a config that is loaded.
func (c *Config) LastDataDir() string { return lastDataDir(c.File, string(c.Gateway.DataDir)) }

func lastDataDir(abs, named string) string {
	pointed, _ := os.ReadFile(pointerFile(abs))
	for _, dataDir := range []string{strings.TrimSpace(string(pointed)), named, defaultDataDir} {
		if cmp.Or(readManifest(dataDir, abs, lastRunFolder), readManifest(dataDir, abs, lastGoodFolder)) != nil {
			return filepath.Clean(dataDir)
		}
	}
	return ""
}

// loadCopy loads the first of those copies that is sound.
func loadCopy(path, dataDir, folder string) (*Config, error) {
	abs, _ := filepath.Abs(path) // on a failure no copy matches
	c, err := readManifest(dataDir, abs, folder).load()
	if err == nil {
		c.Gateway.DataDir = Path(filepath.Clean(dataDir)) // another may have been asked for, and be waiting for a restart
	}
	return c, err
}

// readManifest returns nil unless the folder has a copy of this config file.
func readManifest(dataDir, file, folder string) *manifest {
	m := &manifest{dir: filepath.Join(dataDir, folder)}
	text, err := os.ReadFile(filepath.Join(m.dir, manifestName))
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

// WithConnectionsOf returns a copy whose uplinks, bridges and database are reached as in a config
// under which they worked. All else stays, so no right that was taken away comes back with them.
func (c *Config) WithConnectionsOf(good *Config) *Config {
	mixed := *c
	mixed.Uplinks, mixed.Bridges = slices.Clone(c.Uplinks), slices.Clone(c.Bridges)
	for i, old := range predecessors(c.Uplinks, good.Uplinks, Uplink.names) {
		u := c.Uplinks[i]
		forwards := slices.Clone(u.Forwards)
		for j, f := range forwards {
			if k := slices.IndexFunc(old.Forwards, func(was Forward) bool { return was.Stream == f.Stream }); k >= 0 {
				forwards[j].Topic = old.Forwards[k].Topic
			}
		}
		old.Name, old.RenamedFrom, old.Forwards, old.Downlinks = u.Name, u.RenamedFrom, forwards, u.Downlinks
		old.DataCap = u.DataCap // it cannot break a connection, and an older one could run up a bill
		mixed.Uplinks[i] = old
	}
	for i, old := range predecessors(c.Bridges, good.Bridges, Bridge.names) {
		b := &mixed.Bridges[i]
		b.URL, b.Protocol, b.TLS, b.Username, b.Password = old.URL, old.Protocol, old.TLS, old.Username, old.Password
		b.FallbackURLs, b.ProxyKeys = old.FallbackURLs, old.ProxyKeys
		if old.ClientID != good.BridgeClientID(old.Name) || old.Name == b.Name {
			b.ClientID = old.ClientID
		}
	}
	if c.Storage.MySQL != nil && good.Storage.MySQL != nil {
		mixed.Storage.MySQL = good.Storage.MySQL
	}
	return &mixed
}

// predecessors gives, by each link's index, the earlier link of the same name or of the name that
// it was renamed from. Where one link is left over on each side, it was renamed without saying so.
func predecessors[L any](links, earlier []L, names func(L) (name, renamedFrom string)) map[int]L {
	found, earlier := map[int]L{}, slices.Clone(earlier)
	var leftOver []int
	for i, l := range links {
		name, renamedFrom := names(l)
		j := slices.IndexFunc(earlier, func(e L) bool { was, _ := names(e); return was == name || was == renamedFrom })
		if j < 0 {
			leftOver = append(leftOver, i)
			continue
		}
		found[i] = earlier[j]
		earlier = slices.Delete(earlier, j, j+1)
	}
	if len(leftOver) == 1 && len(earlier) == 1 {
		found[leftOver[0]] = earlier[0]
	}
	return found
}

package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
)

// maxSpareBytes is several times what the fullest account takes.
const maxSpareBytes = 1 << 20

// spareLosses is the [loss.Spare] of one data folder: a file beside the config, which outlasts a reboot, and one in a runtime folder.
type spareLosses struct {
	dataDir, configDir, name string
	// runtimeDirs are tried in order.
	runtimeDirs []string
	// held lists the files that were loaded or stored.
	held []string
}

func newSpareLosses(dataDir, configFile string) *spareLosses {
	dataDir, _ = filepath.Abs(dataDir) // on a failure no file matches
	sum := sha256.Sum256([]byte(dataDir))
	s := &spareLosses{dataDir: dataDir, name: fmt.Sprintf(".sluice-losses-%x", sum[:8]), runtimeDirs: []string{"/run", os.TempDir()}}
	if own, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":"); own != "" {
		s.runtimeDirs = slices.Insert(s.runtimeDirs, 0, own)
	}
	if configFile != "" {
		s.configDir = filepath.Dir(configFile)
	}
	return s
}

func (s *spareLosses) Load() (values [][]byte) {
	for _, dir := range append([]string{s.configDir}, s.runtimeDirs...) {
		if dir == "" {
			continue
		}
		if value := readPrivate(filepath.Join(dir, s.name)); value != nil {
			values = append(values, value)
			s.hold(dir)
		}
	}
	return values
}

func (s *spareLosses) hold(dir string) {
	if path := filepath.Join(dir, s.name); !slices.Contains(s.held, path) {
		s.held = append(s.held, path)
	}
}

// readPrivate returns nil unless only this user can have written the file, since the folder may be open to all.
func readPrivate(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	var st syscall.Stat_t
	if syscall.Fstat(int(f.Fd()), &st) != nil || st.Mode != syscall.S_IFREG|0o600 || st.Nlink != 1 || st.Uid != uint32(os.Geteuid()) {
		return nil
	}
	value, _ := io.ReadAll(io.LimitReader(f, maxSpareBytes)) // a part will not parse
	return value
}

// Store fails only if no folder took the value.
func (s *spareLosses) Store(value []byte) (err error) {
	besideConfig := s.configDir != "" && !sameDevice(s.configDir, s.dataDir) && s.storeIn(s.configDir, value) == nil
	for _, dir := range s.runtimeDirs {
		failure := s.storeIn(dir, value)
		if failure == nil {
			return nil
		}
		err = errors.Join(err, failure)
	}
	if besideConfig {
		return nil
	}
	return err
}

func sameDevice(a, b string) bool {
	var x, y syscall.Stat_t
	return syscall.Stat(a, &x) == nil && syscall.Stat(b, &y) == nil && x.Dev == y.Dev
}

// storeIn renames a new file into place, which replaces a link instead of following it.
func (s *spareLosses) storeIn(dir string, value []byte) error {
	f, err := renameio.NewPendingFile(filepath.Join(dir, s.name), renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }() // it removes only what was not put in place
	if _, err := f.Write(value); err != nil {
		return err
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	s.hold(dir)
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (s *spareLosses) Remove() {
	for _, path := range s.held {
		_ = os.Remove(path) // one that stays adds nothing when it is merged again
	}
	s.held = nil
}

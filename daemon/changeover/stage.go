package changeover

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
)

// The staged file is one, so that a rename replaces all of it:
//
//	| mosquitto.db | manifest, in JSON | its length (4) | CRC of all before (4) |
const (
	stagedName       = "mosquitto.import"
	stagedVersion    = 1
	maxManifestBytes = 1 << 20
)

type manifest struct {
	Version int `json:"version"`
	// ID is random, and ties the import's progress to this copy.
	ID string `json:"id"`
	Source
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// StagedPath is where a copy waits in a data folder.
func StagedPath(dataDir string) string { return filepath.Join(dataDir, stagedName) }

// IsUsed reports whether a data folder has more in it than a copy, as it does once Sluice has run there.
func IsUsed(dataDir string) bool {
	entries, _ := os.ReadDir(dataDir) // Stage says what is wrong with the folder
	// A command may have made the certificate for OPC UA.
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() != stagedName && e.Name() != "lost+found" && e.Name() != "opcua"
	})
}

// Stage leaves a copy for the daemon's next start, in place of any that waits. Only the folder's owner may read it.
func (d *Database) Stage(dataDir string) error {
	path := StagedPath(dataDir)
	err := os.MkdirAll(dataDir, 0o750)
	if err == nil {
		_ = os.Remove(path + "~") // or else the next step says why not
		err = d.writeCopy(path + "~")
	}
	if err == nil {
		err = os.Rename(path+"~", path)
	}
	if err != nil {
		_ = os.Remove(path + "~") // the first error is the one to act on
		return fmt.Errorf("cannot copy %s into the data folder: %w", d.Path, err)
	}
	_ = syncFolder(filepath.Dir(dataDir)) // which matters only if this user has just made the data folder in it
	return syncFolder(dataDir)
}

func syncFolder(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d *Database) writeCopy(path string) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	if owner, ok := folder.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		if err := f.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	sum := crc32.New(castagnoli)
	both := io.MultiWriter(f, sum)
	if d.Exists() {
		if _, err := io.CopyN(both, io.NewSectionReader(d.file, 0, d.Size), d.Size); err != nil {
			return err
		}
	}
	text, err := json.Marshal(manifest{stagedVersion, rand.Text(), d.Source})
	if err != nil {
		return err
	}
	if _, err := both.Write(binary.LittleEndian.AppendUint32(text, uint32(len(text)))); err != nil {
		return err
	}
	if _, err := f.Write(binary.LittleEndian.AppendUint32(nil, sum.Sum32())); err != nil {
		return err
	}
	return f.Sync()
}

// A staged Database is read from its copy.
type staged struct {
	Database
	id string
}

// openStaged returns nil if no copy waits.
func openStaged(dataDir string) (*staged, error) {
	f, err := os.Open(StagedPath(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	m, err := readManifest(f)
	s := &staged{Database{Source: m.Source, file: f}, m.ID}
	if err == nil && m.Size > 0 {
		s.db, err = mosquittodb.Open(f, m.Size, dataDir)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", f.Name(), err)
	}
	return s, nil
}

// readManifest also checks the whole file against its CRC.
func readManifest(f *os.File) (m manifest, err error) {
	info, err := f.Stat()
	if err != nil {
		return m, err
	}
	var trailer [8]byte
	end := info.Size() - int64(len(trailer))
	if end < 0 {
		return m, mosquittodb.ErrDamaged
	}
	sum := crc32.New(castagnoli)
	if _, err := io.CopyN(sum, f, end+4); err != nil {
		return m, err
	}
	if _, err := f.ReadAt(trailer[:], end); err != nil {
		return m, err
	}
	length := int64(binary.LittleEndian.Uint32(trailer[:]))
	if sum.Sum32() != binary.LittleEndian.Uint32(trailer[4:]) || length > min(end, maxManifestBytes) {
		return m, mosquittodb.ErrDamaged
	}
	text := make([]byte, length)
	if _, err := f.ReadAt(text, end-length); err != nil {
		return m, err
	}
	if json.Unmarshal(text, &m) != nil || m.Version != stagedVersion {
		return m, errors.New("another version of Sluice left it")
	}
	return m, nil
}

// remove spares a newer copy that has taken the name meanwhile.
func (s *staged) remove() error {
	own, err := s.file.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(s.file.Name()); err != nil || !os.SameFile(own, named) {
		return err
	}
	return os.Remove(s.file.Name())
}

package state

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"go.etcd.io/bbolt"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
)

const (
	// FileName is the file in the data folder.
	FileName = "state.db"
	// The file has the first name while it is read, and the second once found bad.
	readingSuffix = ".reading"
	badSuffix     = ".bad"
	newSuffix     = ".new"

	formatKey = "format"
	// versionKey has a new random value after each save.
	versionKey = "checkpoint"
)

var (
	bucket     = []byte("state")
	errDamaged = errors.New("its pages are damaged")
	errNewer   = errors.New("run a newer Sluice")
)

// A file is the bbolt file. bbolt checks none of its pages but the first two,
// so values carry checksums, and a file that was found on disk or has failed a
// write is never written again: a new one replaces it.
type file struct {
	volume *wal.Volume
	db     *bbolt.DB
	// version names what the file holds. It is empty if that is not known, as after a failed save.
	version string
}

func (f *file) path() string { return filepath.Join(f.volume.Dir(), FileName) }

func (f *file) load() (values map[string][]byte, lost, err error) {
	path, writable := f.path(), !f.volume.ReadOnly()
	// A loop in damaged pages can kill the process. Under another name, it does so only once.
	reading := path + readingSuffix
	if !writable || os.Rename(path, reading) != nil {
		if writable && os.Rename(reading, path+badSuffix) == nil {
			return map[string][]byte{}, errors.New("the last start ended while reading it"), nil
		}
		reading = path
	}
	values, err = read(reading)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return map[string][]byte{}, nil, nil
	case err == nil || errors.Is(err, errNewer) || errors.Is(err, fs.ErrPermission): // none of which is damage
		if reading != path {
			err = errors.Join(err, os.Rename(reading, path))
			_ = f.volume.SyncDir(f.volume.Dir()) // on a failing disk the daemon still starts
		}
		f.version = string(values[versionKey])
		delete(values, versionKey)
		return values, nil, err
	case writable:
		_ = os.Rename(reading, path+badSuffix) // if it stays, the first save replaces it
	}
	return map[string][]byte{}, err, nil
}

func read(path string) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := bolt.Guard(errDamaged, func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			b := tx.Bucket(bucket)
			if b == nil {
				return errors.New("its bucket is missing")
			}
			return b.ForEach(func(key, stored []byte) error {
				value, ok := bolt.Unwrap(key, stored)
				if !ok {
					return errors.New("a value fails its checksum")
				}
				values[string(key)] = bytes.Clone(value)
				return nil
			})
		})
	})
	switch format := string(values[formatKey]); {
	case err != nil:
		return nil, err
	case format == "":
		return nil, errors.New("its format version is missing")
	case format != "1" && format != "2": // the keys and values are the same in both
		return nil, fmt.Errorf("%s has storage format %q and this program reads format %d; %w", FileName, format, wal.Format, errNewer)
	}
	delete(values, formatKey)
	return values, nil
}

// save makes the file hold saved with the changes applied.
func (f *file) save(saved, changes map[string][]byte) error {
	f.version = rand.Text()
	err := bolt.Guard(errDamaged, func() error {
		if f.db == nil {
			return f.replace(saved, changes)
		}
		return f.write(changes)
	})
	if err != nil {
		f.version = ""
		f.close()
		return fmt.Errorf("saving %s: %w", f.path(), err)
	}
	return nil
}

func (f *file) replace(saved, changes map[string][]byte) (err error) {
	fresh := f.path() + newSuffix
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	if f.db, err = bbolt.Open(fresh, 0o640, nil); err != nil {
		return err
	}
	f.volume.Charge(4*wal.BlockBytes + 2*wal.JournalBytes)
	if err := f.write(map[string][]byte{formatKey: []byte(strconv.Itoa(wal.Format))}, saved, changes); err != nil {
		return err
	}
	if err := os.Rename(fresh, f.path()); err != nil {
		return err
	}
	return f.volume.SyncDir(f.volume.Dir())
}

func (f *file) write(layers ...map[string][]byte) error {
	before := f.db.Stats()
	defer func() {
		after := f.db.Stats()
		f.volume.Charge(after.TxStats.GetPageAlloc() - before.TxStats.GetPageAlloc() + wal.BlockBytes)
	}()
	return f.db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		for _, layer := range append(layers, map[string][]byte{versionKey: []byte(f.version)}) {
			for key, value := range layer {
				switch {
				case err != nil:
					return err
				case len(value) == 0:
					err = b.Delete([]byte(key))
				default:
					err = b.Put([]byte(key), bolt.Wrap([]byte(key), value))
				}
			}
		}
		return err
	})
}

func (f *file) close() {
	if f.db != nil {
		_ = bolt.Guard(errDamaged, f.db.Close) // every commit was synced
		f.db = nil
	}
}

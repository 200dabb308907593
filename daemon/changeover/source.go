// Package changeover brings the retained messages and sessions of a mosquitto.db into a data folder.
//
// A command checks the file and stages a copy, since the daemon's user often cannot read the original. The daemon
// takes that in at its next start, before it accepts any client. Both go through the file in the same way,
// so the command can tell what will not carry over.
package changeover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
)

// A Source is a mosquitto.db as it was when it was read.
type Source struct {
	Path string `json:"path"`
	// Conf is the mosquitto.conf that named it, if one did.
	Conf      string     `json:"conf,omitempty"`
	Listeners []Listener `json:"listeners,omitempty"`
	// Running says that Mosquitto was, and so would save the file again.
	Running bool `json:"running,omitempty"`
	// Size is 0 if Mosquitto had yet to save the file.
	Size  int64     `json:"size"`
	Saved time.Time `json:"saved"`
}

// A Listener is one of Mosquitto's, with the name that it has in the config.
type Listener struct {
	Port    int    `json:"port"`
	Name    string `json:"name,omitempty"`
	LeftOut bool   `json:"left_out,omitempty"`
}

// Changed reports whether Mosquitto is known to have saved the file since.
func (s Source) Changed() bool {
	now, err := os.Stat(s.Path)
	if errors.Is(err, fs.ErrPermission) {
		return s.Running
	}
	return err == nil && (now.Size() != s.Size || !now.ModTime().Equal(s.Saved))
}

// A Database is a Source that has passed its checks.
type Database struct {
	Source
	// Unfinished says that beside the file lies a later save that did not end.
	Unfinished bool

	file *os.File // nil with no db
	db   *mosquittodb.DB
}

// Open checks the file at a Source's Path, which need not exist. scratch is as in [mosquittodb.Open].
func Open(s Source, scratch string) (*Database, error) {
	d := &Database{Source: s}
	d.Size, d.Saved = 0, time.Time{}
	later, laterErr := os.Stat(s.Path + ".new")
	info, err := os.Stat(s.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && laterErr != nil:
		return d, nil
	case errors.Is(err, fs.ErrNotExist):
		err = errors.New("it is missing")
	case err == nil && !info.Mode().IsRegular():
		err = errors.New("it is not a file")
	case err == nil:
		d.Unfinished = laterErr == nil && !os.SameFile(info, later)
		err = d.check(scratch)
	}
	if err == nil {
		return d, nil
	}
	d.Close()
	if errors.Is(err, fs.ErrPermission) {
		err = errors.New("this user may not read it; run the command as root")
	} else if laterErr == nil {
		err = fmt.Errorf("%w; %s.new is a save that Mosquitto did not finish, and may be whole", err, s.Path)
	}
	return nil, fmt.Errorf("%s: %w", s.Path, err)
}

// check needs no lock, since Mosquitto never writes to a file that has the name, but replaces it.
func (d *Database) check(scratch string) (err error) {
	if d.file, err = os.Open(d.Path); err != nil {
		return err
	}
	info, err := d.file.Stat()
	if err != nil {
		return err
	}
	d.Size, d.Saved = info.Size(), info.ModTime()
	d.db, err = mosquittodb.Open(d.file, d.Size, scratch)
	return err
}

// Exists is false if Mosquitto has yet to save the file.
func (d *Database) Exists() bool { return d.db != nil }

// SavedAtStop is false if Mosquitto went on running after it saved the file.
func (d *Database) SavedAtStop() bool { return d.Exists() && d.db.SavedAtStop }

// Close closes the file, which was only read.
func (d *Database) Close() {
	if d.db != nil {
		_ = d.db.Close()
	}
	if d.file != nil {
		_ = d.file.Close()
	}
}

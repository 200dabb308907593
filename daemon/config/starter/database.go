package starter

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// A Database is where Mosquitto keeps its retained messages and sessions.
type Database struct {
	// Path is that of mosquitto.db, which need not exist. It is empty if persistence is off.
	Path string
	// Plugin is the path of a plugin of Mosquitto 2.1 that stores them instead, if there is one.
	Plugin string
	// PIDFile is where a running Mosquitto has its process id, if anywhere.
	PIDFile string
}

func (c *conf) database() (db Database, err error) {
	db.PIDFile = c.global["pid_file"].value
	for _, p := range c.plugins {
		if strings.Contains(filepath.Base(p.path), "persist") {
			db.Plugin = p.path
		}
	}
	on := c.global["persistence"]
	if !on.isTrue() {
		return db, nil
	}
	folder, file := c.global["persistence_location"], c.global["persistence_file"]
	at := cmp.Or(folder, file, on)
	at.value = filepath.Join(folder.value, cmp.Or(file.value, "mosquitto.db"))
	if db.Path, err = c.locate(at); err != nil {
		return db, at.wrap(err)
	}
	return db, nil
}

// isDatabase tells a mosquitto.db, or the file of the SQLite plugin, by how it begins.
func isDatabase(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // to open a pipe would use it up
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [15]byte
	_, _ = f.Read(start[:]) // a file that is short or unreadable matches neither
	return string(start[:]) == "\x00\xb5\x00mosquitto db" || string(start[:]) == "SQLite format 3"
}

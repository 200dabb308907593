package surface

import (
	"bytes"
	wire "encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.etcd.io/bbolt"
)

// This file reads the data folder as docs/storage-format.md describes it, with none of the daemon's code.

// readFolder notes the names in the data folder, and all that the control Shard has ever held.
func (g *gateway) readFolder() {
	folder := os.DirFS(g.daemon.DataDir)
	_ = fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // the daemon may remove a file meanwhile
		}
		isMarker := strings.HasPrefix(entry.Name(), "first-") || strings.HasPrefix(entry.Name(), "last-")
		g.disk.addIf(!isMarker || strings.Contains(path, "/telemetry/"), "file %s", generalKey(path))
		if strings.HasPrefix(path, "wal/control/") && strings.HasSuffix(path, ".seg") {
			segment, _ := fs.ReadFile(folder, path)
			g.readControl(segment)
		} else if entry.Name() == "manifest.json" {
			text, _ := fs.ReadFile(folder, path)
			g.disk.addJSON("file "+path, strings.ReplaceAll(string(text), g.path(""), "DIR"))
		}
		return nil
	})
}

func (g *gateway) readControl(segment []byte) {
	const segmentHeader, frameHeader, roundKind = 40, 25, 3
	for rest := segment[min(len(segment), segmentHeader):]; len(rest) > frameHeader && rest[4] != 0; {
		end := frameHeader + int(wire.LittleEndian.Uint32(rest[5:]))
		if end > len(rest) {
			return
		}
		if rest[4] != roundKind {
			_, n := wire.Uvarint(rest[frameHeader+1:])
			for changes := rest[frameHeader+1+n : end]; len(changes) > 0; {
				var key, value []byte
				key, changes = cutField(changes)
				value, changes = cutField(changes)
				g.addStored("control", key, value)
			}
		}
		rest = rest[end:]
	}
}

func cutField(b []byte) (field, rest []byte) {
	size, n := wire.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil
	}
	return b[n : n+int(size)], b[n+int(size):]
}

// readState needs the daemon to be stopped.
func (g *gateway) readState() {
	db, err := bbolt.Open(filepath.Join(g.daemon.DataDir, "state.db"), 0, &bbolt.Options{ReadOnly: true})
	must(g.T, err)
	defer db.Close()
	must(g.T, db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(bucket []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(key, value []byte) error {
				g.addStored(string(bucket), key, value[4:])
				return nil
			})
		})
	}))
}

func (g *gateway) addStored(where string, key, value []byte) {
	if len(value) == 0 {
		return
	}
	g.disk.add("%s %s", where, generalKey(strings.ReplaceAll(string(key), g.path(""), "DIR")))
	kind, _, _ := strings.Cut(string(key), "/")
	var subscription struct{ Detail []byte }
	if bytes.HasPrefix(value, []byte("{")) && g.disk.addJSON(where+" "+kind, string(value)) && kind == "session" {
		must(g.T, json.Unmarshal(value, &subscription))
		g.disk.addJSON("control session, in detail", string(subscription.Detail))
	}
}

var madeUp = regexp.MustCompile(`(amq\.gen-|^producer/[^/]+/[^/]+/\d+/)[^/]+`)

func generalKey(key string) string { return general(madeUp.ReplaceAllString(key, "${1}ID")) }

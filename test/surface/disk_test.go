package surface

import (
	"bytes"
	wire "encoding/binary"
	"encoding/json"
	"hash/crc32"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/sluice-mq/sluice/wal/block"
)

// This file reads the data folder as docs/storage-format.md describes it, with none of the daemon's code but that which unpacks a block.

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
			eachRecord(segment, g.readControl)
		} else if strings.HasPrefix(path, "journal/") && strings.HasSuffix(path, ".seg") {
			segment, _ := fs.ReadFile(folder, path)
			eachRecord(segment, g.readJournaled)
		} else if entry.Name() == "manifest.json" {
			text, _ := fs.ReadFile(folder, path)
			g.disk.addJSON("file "+path, strings.ReplaceAll(string(text), g.path(""), "DIR"))
		}
		return nil
	})
}

// eachRecord visits those of a segment, up to the first frame that is not whole.
func eachRecord(segment []byte, visit func(data []byte)) {
	const segmentHeader, frameHeader, roundKind, blockKind = 40, 25, 3, 4
	var unpacker block.Unpacker
	for rest := segment[min(len(segment), segmentHeader):]; len(rest) > frameHeader && rest[4] != 0; {
		length := wire.LittleEndian.Uint32(rest[5:])
		if uint64(length) > uint64(len(rest)-frameHeader) {
			return
		}
		body := rest[frameHeader:][:length]
		if crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)) != wire.LittleEndian.Uint32(rest[21:]) {
			return
		}
		if rest[4] == blockKind {
			records, _ := unpacker.Unpack(nil, body) // what it cannot read is then missing from the list
			for _, data := range records.All() {
				visit(data)
			}
		} else if rest[4] != roundKind {
			visit(body)
		}
		rest = rest[frameHeader+length:]
	}
}

// readJournaled reads the control Shard's part of one of the journal's records.
func (g *gateway) readJournaled(entries []byte) {
	control := fnv.New64a()
	_, _ = control.Write([]byte("wal/control"))
	for len(entries) > 0 {
		shard := wire.LittleEndian.Uint64(entries)
		_, nextBytes := wire.Uvarint(entries[8:])
		entries = entries[8+nextBytes+8:] // after the epoch
		count, countBytes := wire.Uvarint(entries)
		entries = entries[countBytes:]
		if count == 0 {
			continue
		}
		var records []byte
		records, entries = cutField(entries)
		for _, data := range block.Records(records).All() {
			if shard == control.Sum64() {
				g.readControl(data)
			}
		}
	}
}

func (g *gateway) readControl(record []byte) {
	_, n := wire.Uvarint(record[1:])
	for changes := record[1+n:]; len(changes) > 0; {
		var key, value []byte
		key, changes = cutField(changes)
		value, changes = cutField(changes)
		g.addStored("control", key, value)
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

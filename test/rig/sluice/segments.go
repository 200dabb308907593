package sluice

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// SegmentsKept checks that a copy of a folder, in which a daemon has run, still has the segments of its
// Streams byte for byte. They may only have lost the space that was preallocated, or be gone if they held nothing.
func SegmentsKept(original fs.FS, dir string) error {
	const headerBytes = 64 // with an engine's prefix
	compared := 0
	err := fs.WalkDir(original, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.Contains(path, "/streams/") || !strings.Contains(path, ".seg") {
			return err
		}
		if strings.Contains(path, "/streams/route.") { // a route's inbox gives up what it has read
			return nil
		}
		was, err := fs.ReadFile(original, path)
		was = bytes.TrimRight(was, "\x00")
		if err != nil || len(was) <= headerBytes {
			return err
		}
		now, err := os.ReadFile(filepath.Join(dir, path))
		if err == nil && !bytes.Equal(bytes.TrimRight(now, "\x00"), was) {
			return fmt.Errorf("%s was rewritten", path)
		}
		compared++
		return err
	})
	if err == nil && compared == 0 {
		return errors.New("the folder has no Stream with records")
	}
	return err
}

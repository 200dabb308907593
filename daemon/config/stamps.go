package config

import (
	"io/fs"
	"os"
)

// fileStamps has, by path, how each file that a config names was just before it was read.
type fileStamps map[string]fs.FileInfo

func (s *fileStamps) note(path string) {
	if *s == nil {
		*s = fileStamps{}
	}
	if _, noted := (*s)[path]; !noted {
		(*s)[path], _ = os.Stat(path) // a file that is not there never counts as unchanged
	}
}

func (s fileStamps) isUnchanged(path string) bool {
	before := s[path]
	now, err := os.Stat(path)
	return before != nil && err == nil && os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

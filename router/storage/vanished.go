package storage

import (
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// A VanishedShard had records when the last run ended, and was not there at this start.
type VanishedShard struct {
	End uint64
	// InMemory says that it was not meant to outlast a restart.
	InMemory bool
	// CleanStop says that the state has all the progress that its readers made.
	CleanStop bool
}

func (s *Storage) noteVanished(cleanStop bool) {
	for key, end := range s.Vanished() {
		engine, name, _ := strings.Cut(key, "/")
		s.vanished.Store(name, VanishedShard{End: end, InMemory: engine == "memory", CleanStop: cleanStop})
	}
}

// TakeVanished tells, only once, of the Shard whose place a Log has taken. A remote Log's records are not in the folder.
func (s *Storage) TakeVanished(l *wal.Log) (VanishedShard, bool) {
	found, _ := s.vanished.LoadAndDelete(l.Name())
	v, ok := found.(VanishedShard)
	return v, ok && !l.Traits().Remote && l.Bounds().First >= v.End
}

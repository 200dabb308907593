package storage

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// An Owner is a Destination that chooses its engine.
type Owner struct {
	Namespace string `json:"namespace"`
	// Kind is such as "stream". Name is empty if a namespace has just one of the Kind.
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Path is the name of the Owner's Log, or of the folder of its Logs.
func (o Owner) Path() string {
	if o.Name == "" {
		return o.Namespace + "/" + o.Kind
	}
	return o.Namespace + "/" + o.Kind + "s/" + o.Name
}

// advice is for an Owner that a migration can move.
func (o Owner) advice(engine string) string {
	if o.Kind != "stream" && o.Kind != "queue" {
		return ""
	}
	return fmt.Sprintf(", or move them with: sluice %s migrate %s --to %s --policy copy",
		o.Kind, strings.TrimPrefix(o.Namespace+"/"+o.Name, "default/"), engine)
}

// LogsOf lists an Owner's Logs, on whatever engine.
func (s *Storage) LogsOf(o Owner) []*wal.Log {
	own := o.Path()
	return slices.DeleteFunc(s.Store.Logs(), func(l *wal.Log) bool {
		rest, ok := strings.CutPrefix(l.Name(), own)
		return !ok || rest != "" && rest[0] != '/'
	})
}

// CheckEngine refuses an engine that would not see the Owner's records.
func (s *Storage) CheckEngine(o Owner, engine string) error {
	if _, moved := s.movedTo(o, engine); moved {
		return nil
	}
	for _, l := range s.LogsOf(o) {
		if l.Engine() != engine && s.hasRecords(l) {
			return fmt.Errorf("it has records on the %s engine, which %q would not see; set engine = %q%s",
				l.Engine(), engine, l.Engine(), o.advice(engine))
		}
	}
	return nil
}

// hasRecords also counts those that were published and have yet to be committed.
func (s *Storage) hasRecords(l *wal.Log) bool {
	_ = s.Store.Flush() // what fails is no record
	return l.Bounds().Len() > 0
}

// OpenLog finds one of the Logs of an Owner that has passed CheckEngine, on whichever
// engine has it, or else makes it. It moves nothing: UseEngine does that.
func (s *Storage) OpenLog(o Owner, engine, name string) (found *wal.Log, isNew bool, err error) {
	engine, _ = s.movedTo(o, engine)
	for _, l := range s.LogsOf(o) {
		if l.Name() != name {
			continue
		}
		if l.Bounds().Len() > 0 {
			return l, false, nil
		}
		if found == nil || l.Engine() == engine {
			found = l
		}
	}
	if found != nil {
		return found, false, nil
	}
	found, err = s.Store.Log(engine, name)
	return found, true, err
}

// DeleteUnused undoes the making of a Log, with the folders that were made for it.
func (s *Storage) DeleteUnused(l *wal.Log) {
	// One that starts past 0 is the only trace of a Shard that has vanished.
	if l.Bounds().Next > 0 || l.Delete() != nil {
		return
	}
	for dir := path.Dir(l.Name()); dir != "."; dir = path.Dir(dir) {
		if os.Remove(filepath.Join(s.Store.Volume().Dir(), l.Engine(), dir)) != nil {
			return // it holds something else
		}
	}
}

// UseEngine puts an Owner's Logs on the engine that it names, unless a Migration decides that. They were
// empty when CheckEngine passed. If they have records by now, or cannot be moved at once, a Migration moves them.
func (s *Storage) UseEngine(o Owner, logs []*wal.Log, engine string) {
	if _, moved := s.movedTo(o, engine); moved {
		return
	}
	ctx := context.Background()
	for _, l := range logs {
		from := l.Engine()
		if from == engine || !s.hasRecords(l) && l.Move(ctx, engine, func(uint64, error) {}) == nil {
			continue
		}
		if err := s.Migrate(ctx, o, logs, from, engine); err != nil {
			// It runs though it is not stored, so that it is shown and tried again until the disk works.
			s.migrations.defining.Lock()
			s.begin(Migration{Owner: o, From: from, To: engine})
			s.migrations.defining.Unlock()
		}
		return
	}
}

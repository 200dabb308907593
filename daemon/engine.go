package daemon

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
)

// EnginePath is the API's route that checks an EngineChoice.
const EnginePath = "/api/v1/engine"

// An EngineChoice is the engine that a config gives a Destination.
type EngineChoice struct {
	storage.Owner
	Engine string `json:"engine"`
}

// An EngineVerdict says why an EngineChoice would be refused, if it would.
type EngineVerdict struct {
	Refusal string `json:"refusal"`
}

// EngineChoices lists those of a config.
func EngineChoices(c *config.Config) (all []EngineChoice) {
	for _, k := range kinds() {
		all = append(all, k.engines(c)...)
	}
	return all
}

// Key is where the config makes the choice.
func (e EngineChoice) Key() string {
	switch e.Name {
	case "":
		return e.Kind + ".engine"
	case config.LedgerStream:
		return "ledger.engine"
	}
	return e.Kind + "s." + e.Name + ".engine"
}

// Check applies the rule of a start and of a reload.
func (e EngineChoice) Check(st *storage.Storage) (v EngineVerdict) {
	if err := st.CheckEngine(e.Owner, e.Engine); err != nil {
		v.Refusal = err.Error()
	}
	return v
}

// Doubtful reports whether another engine may have a folder for it. It spares most
// checks from opening a data folder, which is slow and keeps a daemon from starting.
func (e EngineChoice) Doubtful(dataDir string) bool {
	folders, err := os.ReadDir(dataDir)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return slices.ContainsFunc(folders, func(other fs.DirEntry) bool {
		_, err := os.Stat(filepath.Join(dataDir, other.Name(), e.Path()))
		return other.IsDir() && other.Name() != e.Engine && other.Name() != "index" && !errors.Is(err, fs.ErrNotExist)
	})
}

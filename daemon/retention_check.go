package daemon

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
)

// A retentionCheck refuses a config that would delete Messages, or that names another engine than holds them.
type retentionCheck struct{ base }

func newRetentionCheck(d *Daemon) component {
	admin.Handle(d.api, "POST "+RemovalsPath, func(_ context.Context, p Proposal) ([]Removal, error) {
		return Removals(d.storage, p.Tables)
	})
	return &retentionCheck{base{d: d}}
}

func (k *retentionCheck) prepare(r *reload) (_ change, err error) {
	d, isCopy := k.d, r.isStart() && k.d.fileFault != nil
	if r.isStart() {
		RecallRetention(d.storage, r.config.File)
	}
	if isCopy {
		// It must start whatever has been stored since, and nobody is there to confirm a removal.
		useRetentionInForce(d.storage, r.config)
	} else if r.isStart() {
		d.endConfirmation(r.config.Digest())
	}
	if err := d.checkEngines(d.inForce(r.config)); err != nil {
		return change{}, err
	}
	var confirmed []Removal
	if !isCopy {
		confirmed, err = Removals(d.storage, RetentionOf(r.config))
		if err != nil {
			return change{}, fmt.Errorf("cannot tell what the config would delete: %w", err)
		}
		err = RefuseRemovals(string(d.config.Gateway.DataDir), r.config, confirmed)
	}
	return change{commit: func() {
		for _, r := range confirmed {
			d.log.Warn("an operator confirmed a config that deletes messages", "event", "operator", "key", r.Key, "namespace", r.Namespace, "name", r.Name, "messages", r.Messages)
		}
		d.noteRetention(r.config)
		if len(confirmed) > 0 { // otherwise the Destinations' own save is soon enough
			_ = d.storage.State.Save() // so that a power cut does not ask for the confirmation again
		}
	}}, err
}

func (d *Daemon) checkEngines(c *config.Config) (err error) {
	for _, e := range EngineChoices(c) {
		if refusal := e.Check(d.storage).Refusal; refusal != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", e.Key(), refusal))
		}
	}
	return err
}

// confirmationFile, in the data folder, holds the digest of the one config that may delete
// Messages. It is a file so that a gateway which refuses to start can be given one too.
const confirmationFile = "confirmed"

// A RemovalError refuses a config for what it would delete.
type RemovalError struct{ text string }

func (e *RemovalError) Error() string { return e.text }

// configFlag ends a command that a message advises, so that it works as it is pasted.
func configFlag(file string) string {
	if file == "" {
		return ""
	}
	return " --config " + shellPath(file)
}

func shellPath(path string) string {
	if needsQuotes.MatchString(path) {
		return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return path
}

var needsQuotes = regexp.MustCompile(`[^\w./-]`)

// RefuseRemovals gives a RemovalError, unless there are none or an operator has confirmed this very config.
func RefuseRemovals(dataDir string, c *config.Config, removals []Removal) error {
	if len(removals) == 0 || confirmation(dataDir) == c.Digest() {
		return nil
	}
	var text strings.Builder
	for _, r := range removals {
		fmt.Fprintf(&text, "%s: this %s\n", r.Key, r.Effect)
	}
	return &RemovalError{text.String() + "correct the config or, if that is meant, confirm it with: sluice reload --confirm " + c.Digest() + configFlag(c.File)}
}

func confirmation(dataDir string) string {
	digest, _ := os.ReadFile(filepath.Join(dataDir, confirmationFile)) // there is seldom one
	return string(digest)
}

// Confirm lets the config with this digest delete Messages, the next time that it is applied.
func Confirm(dataDir, digest string) error {
	if raw, err := hex.DecodeString(digest); err != nil || len(raw) != config.DigestBytes {
		return fmt.Errorf("%q is not the code of a refused config; sluice status or sluice check shows it", digest)
	}
	// The daemon's user must be able to read it, whoever writes it.
	err := renameio.WriteFile(filepath.Join(dataDir, confirmationFile), []byte(strings.ToLower(digest)), 0o644,
		renameio.WithTempDir(dataDir), renameio.IgnoreUmask())
	if err != nil {
		return fmt.Errorf("cannot store the confirmation: %w; give the gateway's --config, and run this as its user or as root", err)
	}
	return nil
}

// endConfirmation keeps a confirmation from covering a later edit. It spares one for the given digest, which may be empty.
func (d *Daemon) endConfirmation(spared string) {
	dir := string(d.config.Gateway.DataDir)
	if digest := confirmation(dir); digest == "" || digest == spared {
		return
	}
	if err := os.Remove(filepath.Join(dir, confirmationFile)); err != nil {
		d.log.Warn("cannot remove a confirmation that no longer applies", "cause", err)
	}
}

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
func (e EngineChoice) Check(st *storage.Storage) EngineVerdict {
	return EngineVerdict{Refusal: errorText(st.CheckEngine(e.Owner, e.Engine))}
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

package daemon

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/sluice-mq/sluice/daemon/config"
)

// confirmationFile, in the data folder, holds the digest of the one config that may delete
// Messages. It is a file so that a gateway which refuses to start can be given one too.
const confirmationFile = "confirmed"

// A RemovalError refuses a config for what it would delete.
type RemovalError struct {
	removals     []Removal
	digest, file string
}

func (e *RemovalError) Error() string {
	var text strings.Builder
	for _, r := range e.removals {
		fmt.Fprintf(&text, "%s: this %s\n", r.Key, r.Effect)
	}
	return text.String() + "correct the config or, if that is meant, confirm it with: sluice reload --confirm " + e.digest + configFlag(e.file)
}

// configFlag ends a command that a message advises, so that it works as it is pasted.
func configFlag(file string) string {
	switch {
	case file == "":
		return ""
	case needsQuotes.MatchString(file):
		return " --config '" + strings.ReplaceAll(file, "'", `'\''`) + "'"
	}
	return " --config " + file
}

var needsQuotes = regexp.MustCompile(`[^\w./-]`)

// RefuseRemovals gives a RemovalError, unless there are none or an operator has confirmed this very config.
func RefuseRemovals(dataDir string, c *config.Config, removals []Removal) error {
	if len(removals) == 0 || confirmation(dataDir) == c.Digest() {
		return nil
	}
	return &RemovalError{removals, c.Digest(), c.File}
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

// endConfirmation keeps a confirmation from covering a later edit.
func (d *Daemon) endConfirmation() {
	dir := string(d.config.Gateway.DataDir)
	if confirmation(dir) == "" {
		return
	}
	if err := os.Remove(filepath.Join(dir, confirmationFile)); err != nil {
		d.log.Warn("cannot remove a confirmation that no longer applies", "cause", err)
	}
}

// endOtherConfirmation ends one that is not for what the config file now says.
func (d *Daemon) endOtherConfirmation(file *config.Config) {
	if confirmation(string(d.config.Gateway.DataDir)) != file.Digest() {
		d.endConfirmation()
	}
}

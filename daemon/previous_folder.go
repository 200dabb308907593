package daemon

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const previousFolderKey = "previous-folder"

// A previousFolder is the data folder that the config named before, and what still waited there.
type previousFolder struct {
	Dir      string `json:"dir"`
	Messages uint64 `json:"messages"`
}

// notePreviousFolder keeps a mistyped data_dir from hiding a backlog. It comes before the config is remembered.
func (d *Daemon) notePreviousFolder() error {
	if d.config.File == "" {
		return nil
	}
	db := d.storage.State
	if dir := config.LastDataDir(d.config.File); dir != "" && filepath.Clean(dir) != filepath.Clean(string(d.config.Gateway.DataDir)) {
		previous := previousFolder{Dir: dir}
		// If it cannot be opened, it is this folder by another path, or another gateway's by now.
		_ = Inspect(dir, nil, slog.New(slog.DiscardHandler), func(st *storage.Storage) (err error) {
			previous.Messages, err = waitingOnlyIn(st, d.storage)
			return err
		})
		value, _ := json.Marshal(previous) // plain fields
		db.Put(previousFolderKey, value)
		_ = db.Save() // tried again in the background
	}
	var previous previousFolder
	if json.Unmarshal(db.Get(previousFolderKey), &previous) != nil || previous.Messages == 0 {
		db.Put(previousFolderKey, nil)
		return nil
	}
	d.onStatus(func(s *Status) {
		if _, err := os.Stat(filepath.Join(previous.Dir, engineNames[0])); err == nil {
			s.addProblem("gateway.data_dir was %s, where %s stayed unsent or unacknowledged; set it back and restart, or give them up by deleting that folder",
				previous.Dir, some(previous.Messages, "message"))
		}
	})
	return nil
}

// waitingOnlyIn counts what waits for a reader or a consumer in one data folder, and was not copied to another.
func waitingOnlyIn(st, other *storage.Storage) (waiting uint64, err error) {
	seen := map[storage.Owner]bool{}
	for _, l := range st.Store.Logs() {
		parts := strings.Split(l.Name(), "/")
		if len(parts) < 3 || len(l.Spans()) == 0 || isCopied(l, other) {
			continue
		}
		o := storage.Owner{Namespace: parts[0], Kind: strings.TrimSuffix(parts[1], "s"), Name: parts[2]}
		if seen[o] {
			continue
		}
		seen[o] = true
		var count uint64
		switch o.Kind {
		case streamKind:
			count, err = stream.Unread(st, o.Namespace, o.Name)
		case queueKind:
			count = queue.Unfinished(st, o.Namespace, o.Name)
		}
		if err != nil {
			return waiting, err
		}
		waiting += count
	}
	return waiting, nil
}

// isCopied reports whether another data folder has a Log's newest record.
func isCopied(l *wal.Log, other *storage.Storage) bool {
	end := l.Position(l.Bounds().Next)
	return slices.ContainsFunc(other.Store.Logs(), func(copied *wal.Log) bool {
		return copied.Name() == l.Name() && copied.Position(end.Offset) == end
	})
}

package daemon

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// previousFolderPrefix keys, in the state, each data folder that the config
// named before. The value is the number of Messages that waited there, as text.
const previousFolderPrefix = "previous-folder/"

// A previousFolder keeps a mistyped data_dir from hiding a backlog.
type previousFolder struct {
	base
	left map[string][]byte // set before any goroutine reports
}

func (p *previousFolder) prepare(r *reload) (change, error) {
	return r.atStart(func() {
		if r.config.File != "" {
			p.note(r.config)
			p.left = p.d.storage.State.Scan(previousFolderPrefix)
		}
	})
}

// note comes before the config is remembered.
func (p *previousFolder) note(c *config.Config) {
	db, here := p.d.storage.State, filepath.Clean(string(c.Gateway.DataDir))
	dir := c.LastDataDir()
	if dir == "" || dir == here {
		return
	}
	// If it cannot be opened, it is this folder by another path, or another gateway's by now.
	_ = Inspect(dir, nil, slog.New(slog.DiscardHandler), func(st *storage.Storage) error {
		for older := range db.Scan(previousFolderPrefix) {
			db.Put(previousFolderPrefix+older, nil)
		}
		for older, count := range st.State.Scan(previousFolderPrefix) {
			if older != here {
				db.Put(previousFolderPrefix+older, count)
			}
		}
		if waiting := waitingOnlyIn(st, p.d.storage); waiting > 0 {
			db.Put(previousFolderPrefix+dir, strconv.AppendUint(nil, waiting, 10))
		}
		return nil
	})
	_ = db.Save() // tried again in the background
}

func (p *previousFolder) report(s *Status) {
	for _, dir := range slices.Sorted(maps.Keys(p.left)) {
		if _, err := os.Stat(filepath.Join(dir, "wal")); err == nil {
			waiting, _ := strconv.Atoi(string(p.left[dir]))
			s.addProblem("gateway.data_dir was %s, where %s stayed unsent or unacknowledged; run on that folder until they have gone, or save them with `sluice export --data-dir %s` and delete it",
				dir, some(waiting, "message"), shellPath(dir))
		}
	}
}

// waitingOnlyIn counts what waits for a reader or a consumer in one data folder, and was not copied to another.
func waitingOnlyIn(st, other *storage.Storage) (waiting uint64) {
	notCopied := func(l *wal.Log) bool { return len(l.Spans()) > 0 && !isCopied(l, other) }
	for _, k := range kinds() {
		for _, l := range k.leftovers(st) {
			if k.waiting != nil && slices.ContainsFunc(l.Logs, notCopied) {
				count, _ := k.waiting(st, l) // what cannot be read is not counted
				waiting += count
			}
		}
	}
	return waiting
}

// isCopied reports whether another data folder has a Log's newest record.
func isCopied(l *wal.Log, other *storage.Storage) bool {
	end := l.Position(l.Bounds().Next)
	return slices.ContainsFunc(other.Store.Logs(), func(copied *wal.Log) bool {
		return copied.Name() == l.Name() && copied.Position(end.Offset) == end
	})
}

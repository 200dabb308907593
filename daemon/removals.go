package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

// RemovalsPath is the API's route that says what a Proposal would delete.
const RemovalsPath = "/api/v1/removals"

// A Proposal is what of a config bears on stored Messages.
type Proposal struct {
	Tables []Retention `json:"tables"`
}

// A Removal counts the unsent or unacknowledged Messages that one key of a config would delete.
type Removal struct {
	Key string `json:"key"`
	// Name is that of the Stream or Queue that has them, if one does.
	Namespace string `json:"namespace"`
	Name      string `json:"name,omitempty"`
	Messages  uint64 `json:"messages"`
	// AtMost says that fewer may go.
	AtMost bool `json:"at_most,omitempty"`
	// Effect words it.
	Effect string `json:"effect"`
}

func (d *Daemon) serveRemovals() error {
	admin.Handle(d.api, "POST "+RemovalsPath, func(_ context.Context, p Proposal) ([]Removal, error) {
		return Removals(d.storage, d.config.File, p.Tables)
	})
	return nil
}

// MayRemove is false where a config surely deletes nothing. It spares most checks
// from opening a data folder, which is slow and keeps a daemon from starting.
func MayRemove(c *config.Config) bool {
	dir := string(c.Gateway.DataDir)
	if _, err := os.Stat(filepath.Join(dir, engineNames[0])); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	// A part of the config that ran last may wait for a restart, but none of the last good one does.
	for _, load := range []func(dataDir, path string) (*config.Config, error){config.LastRunIn, config.LastGoodIn} {
		if last, err := load(dir, c.File); err != nil || !reflect.DeepEqual(RetentionOf(last), RetentionOf(c)) {
			return true
		}
	}
	return false
}

// Removals compares the tables of a config file with those that were last in force,
// and says what they would delete. It changes no Destination, open or not.
func Removals(st *storage.Storage, file string, tables []Retention) ([]Removal, error) {
	recallRetention(st, file)
	_ = st.Store.Flush() // so that all that was published counts; what fails is no record
	f := &removalFinder{storage: st, tables: tables, found: []Removal{}}
	for _, r := range tables {
		if err := f.look(r); err != nil {
			return nil, err
		}
	}
	return f.found, nil
}

type removalFinder struct {
	storage *storage.Storage
	tables  []Retention
	found   []Removal
}

func (f *removalFinder) look(r Retention) error {
	was := r.before(f.storage)
	switch r.Kind {
	case streamKind, runtimeStreamsKind:
		return f.lookAtStreams(r, was)
	case queueKind, runtimeQueuesKind:
		return f.lookAtQueues(r, was)
	case sessionsKind:
		if r.MaxBytes >= was.MaxBytes {
			return nil
		}
		loss, err := session.WouldDelete(f.storage, r.Namespace, session.Options{MaxBytes: r.MaxBytes})
		f.add(r, "", "undelivered", "persistent sessions", storage.Removal{Setting: "max_size", Messages: uint64(loss.Messages), AtMost: true})
		return err
	case transactionsKind:
		overdue, err := transaction.Overdue(f.storage, r.Namespace, r.MaxAge, was.MaxAge)
		if overdue > 0 {
			effect := "would roll back " + some(overdue, "undecided transaction")
			f.found = append(f.found, Removal{Key: "transactions.timeout", Namespace: r.Namespace, Messages: overdue, Effect: effect})
		}
		return err
	}
	return fmt.Errorf("there is no kind %q", r.Kind)
}

// configured reports whether a table of its own takes over a Destination that a client made.
func (f *removalFinder) configured(o storage.Owner) bool {
	return slices.ContainsFunc(f.tables, func(r Retention) bool { return r.owner() == o })
}

// keepsAll reports whether a Queue of the config gives up no Message that is moved to it.
func (f *removalFinder) keepsAll(namespace, name string) bool {
	return slices.ContainsFunc(f.tables, func(r Retention) bool {
		return r.Kind == queueKind && r.Namespace == namespace && r.Name == name && !r.DropOldest && !r.LastValue && r.MaxAge == 0
	})
}

// lookAtStreams takes one Stream's table, or that of all which clients made.
func (f *removalFinder) lookAtStreams(r, was Retention) error {
	template := was
	if r.Kind == streamKind {
		template, _ = Retention{Namespace: r.Namespace, Kind: runtimeStreamsKind}.inForce(f.storage)
	}
	from, err := template.streamLimits().Created(f.storage, r.Namespace)
	to := map[string]stream.Options{r.Name: r.stream()}
	if r.Kind == runtimeStreamsKind && err == nil {
		to, err = r.streamLimits().Created(f.storage, r.Namespace)
		maps.DeleteFunc(to, func(_ string, o stream.Options) bool { return f.configured(o.Owner()) })
	} else if !from[r.Name].Created {
		from[r.Name] = was.stream()
	}
	if err != nil {
		return err
	}
	groups := replay.NewGroups(f.storage, r.Namespace)
	for _, name := range slices.Sorted(maps.Keys(to)) {
		acked := func(l *wal.Log, shard int) (uint64, error) { return groups.Acked(name, l, shard) }
		removals, err := stream.Change{From: from[name], To: to[name], Inbox: r.Inbox, Acked: acked}.Removals(f.storage)
		if err != nil {
			return err
		}
		f.add(r, name, "unsent or unread", "the Stream "+qualified(r.Namespace, name), removals...)
	}
	return nil
}

// lookAtQueues takes one Queue's table, or that of all which clients made.
func (f *removalFinder) lookAtQueues(r, was Retention) error {
	template := was
	if r.Kind == queueKind {
		template, _ = Retention{Namespace: r.Namespace, Kind: runtimeQueuesKind}.inForce(f.storage)
	}
	from, err := queue.Created(f.storage, r.Namespace, template.queue())
	to := map[string]queue.Options{r.Name: r.queue()}
	if r.Kind == runtimeQueuesKind && err == nil {
		to, err = queue.Created(f.storage, r.Namespace, r.queue())
		maps.DeleteFunc(to, func(name string, _ queue.Options) bool {
			return f.configured(storage.Owner{Namespace: r.Namespace, Kind: queueKind, Name: name})
		})
	} else if !from[r.Name].Created {
		from[r.Name] = was.queue()
	}
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(to)) {
		removals, err := queue.Removals(f.storage, r.Namespace, from[name], to[name], f.keepsAll(r.Namespace, to[name].DeadLetter))
		if err != nil {
			return err
		}
		f.add(r, name, "unacknowledged", "the Queue "+qualified(r.Namespace, name), removals...)
	}
	return nil
}

func (f *removalFinder) add(table Retention, name, condition, owner string, removals ...storage.Removal) {
	for _, r := range removals {
		if r.Messages == 0 {
			continue
		}
		what := fmt.Sprintf("%s %s %s of %s", humanize.Comma(int64(r.Messages)), condition, english.PluralWord(int(r.Messages), "message", ""), owner)
		if r.AtMost {
			what = "up to " + what
		}
		key, effect := table.configKey()+"."+r.Setting, "would delete "+what
		if reader, ok := strings.CutPrefix(r.Reader, "bridge:"); ok {
			key, effect = "bridges."+reader+".forward.filters", "would pass over "+what
		} else if reader, ok := strings.CutPrefix(r.Reader, route.Reader("")); ok {
			key, effect = "routes."+reader+".from", "would pass over "+what
		}
		f.found = append(f.found, Removal{Key: key, Namespace: table.Namespace, Name: name, Messages: r.Messages, AtMost: r.AtMost, Effect: effect})
	}
}

// configKey is where the config has the table.
func (r Retention) configKey() string {
	switch {
	case r.Kind == streamKind && r.Name == config.LedgerStream:
		return "ledger"
	case r.Inbox:
		return "routes." + strings.TrimPrefix(r.Name, "route.")
	case r.Name != "":
		return r.Kind + "s." + r.Name
	}
	return r.Kind
}

// qualified is a name, with its namespace unless that is the default one.
func qualified(namespace, name string) string {
	return strings.TrimPrefix(namespace+"/"+name, access.DefaultNamespace+"/")
}

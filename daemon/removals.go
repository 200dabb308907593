package daemon

import (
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

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/topic"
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

// MayRemove is false where a config surely deletes nothing. It spares most checks
// from opening a data folder, which is slow and keeps a daemon from starting.
func MayRemove(c *config.Config) bool {
	dir := string(c.Gateway.DataDir)
	if _, err := os.Stat(filepath.Join(dir, "wal")); errors.Is(err, fs.ErrNotExist) {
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
	rules := retentionRules()
	for _, r := range tables {
		i := slices.IndexFunc(rules, func(rule retentionRule) bool { return slices.Contains(rule.kinds, r.Kind) })
		if i < 0 {
			return nil, fmt.Errorf("there is no kind %q", r.Kind)
		}
		if err := rules[i].removals(f, r, r.before(st)); err != nil {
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

// eachChanged visits the Destinations whose limits a Retention sets: the one that it names, which may be
// taken over from a client, or else all that clients made and that no table of their own takes over.
func eachChanged[O namespace.Options, D namespace.Destination[O, D]](
	f *removalFinder, k *namespace.Kind[O, D], r, was Retention, options func(Retention) O, visit func(from, to O) error,
) error {
	set, template := k.In(namespace.New(f.storage, r.Namespace, topic.Limits{})), was
	if r.Name != "" {
		template, _ = Retention{Namespace: r.Namespace, Kind: "runtime_" + k.Name + "s"}.inForce(f.storage)
	}
	from, err := set.Created(options(template))
	if err != nil {
		return err
	}
	if r.Name != "" {
		if created, ok := from[r.Name]; ok {
			return visit(created, options(r))
		}
		return visit(options(was), options(r))
	}
	to, err := set.Created(options(r))
	for _, name := range slices.Sorted(maps.Keys(to)) {
		if err == nil && !slices.ContainsFunc(f.tables, func(table Retention) bool { return table.owner() == set.Owner(name) }) {
			err = visit(from[name], to[name])
		}
	}
	return err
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
		switch kind, reader := linkOfReader(r.Reader); {
		case r.Reader == "":
		case kind == "route":
			key, effect = "routes."+reader+".from", "would pass over "+what
		default:
			key, effect = kind+"s."+reader+".forward.filters", "would pass over "+what
		}
		f.found = append(f.found, Removal{Key: key, Namespace: table.Namespace, Name: name, Messages: r.Messages, AtMost: r.AtMost, Effect: effect})
	}
}

// configKey is where the config has the table.
func (r Retention) configKey() string {
	switch {
	case r.Kind == "stream" && r.Name == config.LedgerStream:
		return "ledger"
	case r.Inbox:
		return "routes." + strings.TrimPrefix(r.Name, inboxPrefix)
	case r.Name != "":
		return r.Kind + "s." + r.Name
	}
	return r.Kind
}

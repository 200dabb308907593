package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

// retentionPrefix keys, in the state, the Retention that was last in force for each table.
const retentionPrefix = "retention/"

// A Retention is the settings by which one table of the config gives up Messages in one namespace.
type Retention struct {
	Namespace string `json:"namespace"`
	// Kind is "stream", "queue", "runtime_streams", "runtime_queues", "mqtt.sessions" or "transactions".
	Kind string `json:"kind"`
	Name string `json:"name,omitempty"`

	MaxBytes int64 `json:"max_bytes,omitempty"`
	// MaxAge is in nanoseconds. For transactions it is their timeout.
	MaxAge     time.Duration `json:"max_age,omitempty"`
	DropOldest bool          `json:"drop_oldest,omitempty"`

	// SharesDisk says that a Stream has no max_size, so that its unsent records may pass MaxBytes.
	SharesDisk bool            `json:"shares_disk,omitempty"`
	Shards     int             `json:"shards,omitempty"`
	IndexKeys  bool            `json:"index_keys,omitempty"`
	IndexTags  bool            `json:"index_tags,omitempty"`
	Inbox      bool            `json:"inbox,omitempty"`
	Readers    []stream.Reader `json:"readers,omitempty"`

	MaxDeliveries int    `json:"max_deliveries,omitempty"`
	DeadLetter    string `json:"dead_letter,omitempty"`
	LastValue     bool   `json:"last_value,omitempty"`
}

// A retentionRule says how some tables of the config give up Messages.
type retentionRule struct {
	// kinds are those of its Retentions.
	kinds []string
	list  func(*config.Config) []Retention
	// removals adds what would be deleted if r took the place of was.
	removals func(f *removalFinder, r, was Retention) error
	// restore writes a Retention into a config. One with no Name is that of the default namespace.
	restore func(*config.Config, Retention)
}

func retentionRules() (rules []retentionRule) {
	for _, k := range kinds() {
		if k.retention != nil {
			rules = append(rules, *k.retention)
		}
	}
	return append(rules, sessionRetention, transactionRetention)
}

var sessionRetention = retentionRule{
	kinds: []string{"mqtt.sessions"},
	list: func(c *config.Config) []Retention {
		return inEachNamespace(c, Retention{Kind: "mqtt.sessions", MaxBytes: int64(c.MQTT.Sessions.MaxSize)})
	},
	removals: func(f *removalFinder, r, was Retention) error {
		if r.MaxBytes >= was.MaxBytes {
			return nil
		}
		lost, err := session.WouldDelete(f.storage, r.Namespace, session.Options{MaxBytes: r.MaxBytes})
		f.add(r, "", "undelivered", "persistent sessions", storage.Removal{Setting: "max_size", Messages: lost, AtMost: true})
		return err
	},
	restore: func(c *config.Config, r Retention) { c.MQTT.Sessions.MaxSize = config.Size(r.MaxBytes) },
}

// RetentionOf lists a config's.
func RetentionOf(c *config.Config) (all []Retention) {
	for _, rule := range retentionRules() {
		all = append(all, rule.list(c)...)
	}
	return all
}

func inEachNamespace(c *config.Config, r Retention) (all []Retention) {
	for _, r.Namespace = range c.NamespaceNames() {
		all = append(all, r)
	}
	return all
}

func (r Retention) whenFull() string {
	if r.DropOldest {
		return "drop_oldest"
	}
	return "reject"
}

func (r Retention) owner() storage.Owner {
	return storage.Owner{Namespace: r.Namespace, Kind: r.Kind, Name: r.Name}
}

func (r Retention) stateKey() string {
	return strings.TrimSuffix(retentionPrefix+r.Namespace+"/"+r.Kind+"/"+r.Name, "/")
}

// inForce gives the Retention that last applied in r's place, if that is known.
func (r Retention) inForce(st *storage.Storage) (Retention, bool) {
	var was Retention
	err := json.Unmarshal(st.State.Get(r.stateKey()), &was)
	return was, err == nil
}

// before is inForce with a guess for what is unknown. Only a size can be checked without
// knowing: what is larger than its cap was stored under a larger one.
func (r Retention) before(st *storage.Storage) Retention {
	if was, known := r.inForce(st); known {
		return was
	}
	if r.Name != "" && st.Bytes(r.owner()) > r.MaxBytes {
		r.MaxBytes = math.MaxInt64
	}
	return r
}

func (r Retention) note(st *storage.Storage) {
	value, _ := json.Marshal(r) // plain fields
	st.State.Put(r.stateKey(), value)
}

// noteRetention records what is now in force. That of a Destination which has
// left the config stays for as long as its records do, to compare with its return.
func (d *Daemon) noteRetention(c *config.Config) {
	others := d.storage.State.Scan(retentionPrefix)
	for _, r := range RetentionOf(d.inForce(c)) {
		r.note(d.storage)
		delete(others, strings.TrimPrefix(r.stateKey(), retentionPrefix))
	}
	for rest, value := range others {
		var r Retention
		if json.Unmarshal(value, &r) != nil || r.Name != "" && !d.storage.Holds(r.owner()) {
			d.storage.State.Put(retentionPrefix+rest, nil)
		}
	}
}

// RecallRetention follows the opening of a data folder. Where the state's Retention is
// missing, it takes what was in force from the copy of the config that last ran.
func RecallRetention(st *storage.Storage, file string) {
	if len(st.State.Scan(retentionPrefix)) > 0 {
		return
	}
	if copies, _ := copiesIn(st.Store.Volume().Dir(), file); len(copies) > 0 {
		for _, r := range RetentionOf(copies[0]) {
			r.note(st)
		}
	}
}

// useRetentionInForce gives a copy of an earlier config the limits that last applied, so that it deletes nothing.
func useRetentionInForce(st *storage.Storage, c *config.Config) {
	for _, rule := range retentionRules() {
		for _, r := range rule.list(c) {
			if was, known := r.inForce(st); known && (r.Name != "" || r.Namespace == namespace.Default) {
				rule.restore(c, was)
			}
		}
	}
}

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
func Removals(st *storage.Storage, tables []Retention) ([]Removal, error) {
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

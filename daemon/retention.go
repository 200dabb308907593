package daemon

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
)

// retentionPrefix keys, in the state, the Retention that was last in force for each table.
const retentionPrefix = "retention/"

// maxShards is the config's limit, which a Proposal over the API has not been held to.
const maxShards = 64

// The kinds of Retention. Only the first two have a Name.
const (
	streamKind         = "stream"
	queueKind          = "queue"
	runtimeStreamsKind = "runtime_streams"
	runtimeQueuesKind  = "runtime_queues"
	sessionsKind       = "mqtt.sessions"
	transactionsKind   = "transactions"
)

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

	Shards    int               `json:"shards,omitempty"`
	IndexKeys bool              `json:"index_keys,omitempty"`
	IndexTags bool              `json:"index_tags,omitempty"`
	Inbox     bool              `json:"inbox,omitempty"`
	Readers   []RetentionReader `json:"readers,omitempty"`

	MaxDeliveries int    `json:"max_deliveries,omitempty"`
	DeadLetter    string `json:"dead_letter,omitempty"`
	LastValue     bool   `json:"last_value,omitempty"`
}

// A RetentionReader is a [stream.Reader].
type RetentionReader struct {
	Name        string   `json:"name"`
	RenamedFrom string   `json:"renamed_from,omitempty"`
	Local       bool     `json:"local,omitempty"`
	Filters     []string `json:"filters,omitempty"`
}

// RetentionOf lists a config's.
func RetentionOf(c *config.Config) (all []Retention) {
	for _, o := range streamOptions(c, c.Ledger) {
		r := Retention{
			Namespace: o.Namespace, Kind: streamKind, Name: o.Name, MaxBytes: o.MaxBytes, MaxAge: o.MaxAge, DropOldest: o.DropOldest,
			Shards: o.Shards, IndexKeys: o.Index.Keys, IndexTags: o.Index.Tags,
			Inbox: slices.ContainsFunc(c.RouteOptions(), func(r route.Options) bool { return r.Inbox == o.Name }),
		}
		for _, reader := range o.Readers {
			r.Readers = append(r.Readers, RetentionReader(reader))
		}
		all = append(all, r)
	}
	for _, q := range c.Queues {
		all = append(all, queueRetention(q.Namespace, queueKind, queueOptions(q)))
	}
	for _, namespace := range c.NamespaceNames() {
		all = append(all,
			Retention{Namespace: namespace, Kind: runtimeStreamsKind, MaxBytes: int64(c.RuntimeStreams.MaxSize), MaxAge: c.RuntimeStreams.MaxAge},
			queueRetention(namespace, runtimeQueuesKind, queueTemplate(c, namespace)),
			Retention{Namespace: namespace, Kind: sessionsKind, MaxBytes: int64(c.MQTT.Sessions.MaxSize)},
			Retention{Namespace: namespace, Kind: transactionsKind, MaxAge: c.Transactions.Timeout})
	}
	return all
}

func queueRetention(namespace, kind string, o queue.Options) Retention {
	return Retention{
		Namespace: namespace, Kind: kind, Name: o.Name, MaxBytes: o.MaxBytes, MaxAge: o.MaxAge, DropOldest: o.DropOldest,
		MaxDeliveries: o.MaxDeliveries, DeadLetter: o.DeadLetter, LastValue: o.LastValue,
	}
}

func (r Retention) stream() stream.Options {
	o := stream.Options{
		Namespace: r.Namespace, Name: r.Name, Shards: min(r.Shards, maxShards), MaxBytes: r.MaxBytes, MaxAge: r.MaxAge, DropOldest: r.DropOldest,
		Index: lookup.Fields{Keys: r.IndexKeys, Tags: r.IndexTags},
	}
	for _, reader := range r.Readers {
		o.Readers = append(o.Readers, stream.Reader(reader))
	}
	return o
}

func (r Retention) streamLimits() access.StreamLimits {
	return access.StreamLimits{MaxBytes: r.MaxBytes, MaxAge: r.MaxAge}
}

func (r Retention) queue() queue.Options {
	return queue.Options{
		Name: r.Name, MaxBytes: r.MaxBytes, MaxAge: r.MaxAge, DropOldest: r.DropOldest,
		MaxDeliveries: r.MaxDeliveries, DeadLetter: r.DeadLetter, LastValue: r.LastValue,
	}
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

// before is inForce with a guess for what is unknown. Only a size can be judged without
// knowing: what is larger than its cap was stored under a larger one.
func (r Retention) before(st *storage.Storage) Retention {
	if was, known := r.inForce(st); known {
		return was
	}
	if (r.Kind == streamKind || r.Kind == queueKind) && st.Bytes(r.owner()) > r.MaxBytes {
		r.MaxBytes = math.MaxInt64
	}
	return r
}

func (r Retention) note(st *storage.Storage) {
	value, _ := json.Marshal(r) // plain fields
	st.State.Put(r.stateKey(), value)
}

// noteRetention records what is now in force. That of a Destination which has
// left the config stays for as long as its records do, to judge its return by.
func (d *Daemon) noteRetention(c *config.Config) {
	inForce := *c
	inForce.Ledger, inForce.MQTT.Sessions, inForce.Transactions = d.config.Ledger, d.config.MQTT.Sessions, d.config.Transactions
	others := d.storage.State.Scan(retentionPrefix)
	for _, r := range RetentionOf(&inForce) {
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

// recallRetention takes what was in force from the copy of the config that last ran,
// where the state has none of it.
func recallRetention(st *storage.Storage, file string) {
	if len(st.State.Scan(retentionPrefix)) > 0 {
		return
	}
	if last, err := config.LastRunIn(st.Store.Volume().Dir(), file); err == nil {
		for _, r := range RetentionOf(last) {
			r.note(st)
		}
	}
}

// useRetentionInForce gives a copy of an earlier config the limits that last applied, so that it deletes nothing.
func useRetentionInForce(st *storage.Storage, c *config.Config) {
	recallRetention(st, c.File)
	use := func(namespace, kind, name string, set func(Retention)) {
		if was, known := (Retention{Namespace: namespace, Kind: kind, Name: name}).inForce(st); known {
			set(was)
		}
	}
	whenFull := map[bool]string{false: "reject", true: "drop_oldest"}
	for i := range c.Streams {
		s := &c.Streams[i]
		use(s.Namespace, streamKind, s.Name, func(r Retention) {
			s.MaxSize, s.MaxAge, s.WhenFull, s.IndexKeys, s.IndexTags = config.Size(r.MaxBytes), r.MaxAge, whenFull[r.DropOldest], r.IndexKeys, r.IndexTags
		})
	}
	for i := range c.Queues {
		q := &c.Queues[i]
		use(q.Namespace, queueKind, q.Name, func(r Retention) {
			q.MaxSize, q.MaxAge, q.WhenFull = config.Size(r.MaxBytes), r.MaxAge, whenFull[r.DropOldest]
			q.MaxDeliveries, q.DeadLetter, q.LastValue = r.MaxDeliveries, r.DeadLetter, r.LastValue
		})
	}
	const home = access.DefaultNamespace
	use(home, streamKind, config.LedgerStream, func(r Retention) { c.Ledger.MaxSize = config.Size(r.MaxBytes) })
	use(home, sessionsKind, "", func(r Retention) { c.MQTT.Sessions.MaxSize = config.Size(r.MaxBytes) })
	use(home, transactionsKind, "", func(r Retention) { c.Transactions.Timeout = r.MaxAge })
	use(home, runtimeStreamsKind, "", func(r Retention) {
		c.RuntimeStreams.MaxSize, c.RuntimeStreams.MaxAge = config.Size(r.MaxBytes), r.MaxAge
	})
	use(home, runtimeQueuesKind, "", func(r Retention) {
		q := &c.RuntimeQueues
		q.MaxSize, q.MaxAge, q.WhenFull = config.Size(r.MaxBytes), r.MaxAge, whenFull[r.DropOldest]
	})
}

package access

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// minShardBytes is the room in which a Shard can always roll. With less, a
// client could make a Stream that refuses other people's large Messages.
const minShardBytes = 4 << 20

// StreamLimits bound the Streams that clients make in one Namespace.
type StreamLimits struct {
	// MaxCount and MaxShards are for all of them together.
	MaxCount, MaxShards int
	// Shards is for one that names no number.
	Shards   int
	Engine   string
	MaxBytes int64
	MaxAge   time.Duration
}

// A StreamDefinition is what a client asks for, and the control Shard keeps. A
// zero field follows the StreamLimits, and a size or an age cannot exceed them.
type StreamDefinition struct {
	// Topic is the Stream's one filter.
	Topic         string `json:"topic"`
	Shards        int    `json:"shards"`
	Engine        string `json:"engine"`
	MaxShardBytes int64  `json:"max_shard_bytes,omitempty"`
	MaxAgeMillis  int64  `json:"max_age_ms,omitempty"`
	// ID is as in [stream.Options]. CreateStream draws it.
	ID string `json:"id"`
}

type createdStreams struct {
	defining sync.Mutex // held while the set of open Streams changes; taken before Namespace.mu
	limits   StreamLimits
}

func streamKey(namespace, name string) string { return "stream/" + namespace + "/" + name }

func (n *Namespace) streamKey(name string) string { return streamKey(n.name, name) }

// Created defines, by name, the Streams that clients have made in a namespace, as these limits would have them.
func (limits StreamLimits) Created(st *storage.Storage, namespace string) (map[string]stream.Options, error) {
	stored, err := st.Control.Scan(streamKey(namespace, ""))
	created := map[string]stream.Options{}
	for name, value := range stored {
		if d := (StreamDefinition{}); json.Unmarshal(value, &d) == nil {
			created[name] = limits.options(namespace, name, d)
		}
	}
	return created, err
}

func (limits StreamLimits) options(namespace, name string, d StreamDefinition) stream.Options {
	shards := int64(max(d.Shards, 1))
	o := stream.Options{
		Namespace: namespace, Name: name, Filters: []string{d.Topic}, Shards: int(shards), Engine: d.Engine,
		MaxBytes: limits.MaxBytes, MaxAge: limits.MaxAge, Created: true, ID: d.ID,
	}
	if d.MaxShardBytes > 0 && d.MaxShardBytes < o.MaxBytes/shards {
		o.MaxBytes = d.MaxShardBytes * shards
	}
	o.MaxBytes = max(o.MaxBytes, shards*minShardBytes)
	if d.MaxAgeMillis > 0 && d.MaxAgeMillis < cmp.Or(o.MaxAge, 1<<62).Milliseconds() {
		o.MaxAge = time.Duration(d.MaxAgeMillis) * time.Millisecond
	}
	return o
}

// SetStreams opens the configured Streams and those that clients made, reopens
// the changed and closes the rest. It deletes no records. A configured Stream
// takes over a client's of the same name. Publishers must be held back.
// The Streams that it opens await AcceptStreams.
func (n *Namespace) SetStreams(configured []stream.Options, limits StreamLimits) error {
	n.created.defining.Lock()
	defer n.created.defining.Unlock()
	n.created.limits = limits
	created, err := limits.Created(n.storage, n.name)
	wanted := maps.Clone(created)
	for _, o := range configured {
		wanted[o.Name] = o
	}
	for _, s := range n.Streams() {
		if o := s.Options(); reflect.DeepEqual(o, wanted[o.Name]) {
			delete(wanted, o.Name)
		} else {
			n.CloseStream(o.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		switch _, openErr := n.openStream(wanted[name]); {
		case openErr != nil && wanted[name].Created:
			n.storage.Logger.Warn("cannot open a Stream that a client made", "namespace", n.name, "cause", openErr)
		case openErr != nil:
			err = errors.Join(err, openErr)
		case !wanted[name].Created && created[name].Created:
			// Or taking it out of the config would put its backlog under the clients' limits.
			// On a failing disk the next start tries again.
			_ = n.storage.Control.Commit(context.Background(), control.Change{Key: n.streamKey(name)})
		}
	}
	return err
}

// AcceptStreams is [stream.Stream.Accept] for each Stream.
func (n *Namespace) AcceptStreams() {
	n.created.defining.Lock()
	defer n.created.defining.Unlock()
	for _, s := range n.Streams() {
		s.Accept()
	}
}

// Stream returns a Stream that the account may use. Whoever reads its records must ask MayRead for each.
func (h *Handle) Stream(name string) (*stream.Stream, error) {
	n := h.namespace
	if err := cmp.Or(topic.CheckName(name), h.MayUse(KindStream, name)); err != nil {
		return nil, err
	}
	s := n.Stream(name)
	if s == nil { // perhaps only while it is reopened
		n.created.defining.Lock()
		s = n.Stream(name)
		n.created.defining.Unlock()
	}
	if s == nil {
		return nil, fmt.Errorf("%w: there is no Stream %s", feed.ErrNotFound, name)
	}
	return s, nil
}

// MayReadAny reports why the account may be given none of a Stream's records. In a group
// it would take Shards from the other members, and pass what nobody was given. A route
// can store any Topic, so a grant on the Stream's own name overrules its filters.
func (h *Handle) MayReadAny(s *stream.Stream) error {
	rights := h.current().rights
	if rights == nil {
		return nil
	}
	o := s.Options()
	filters := o.Filters
	if len(filters) == 0 {
		filters = []string{"#", SystemPrefix + "#"}
	}
	// The second is the Topic of what a Kafka client produces to it.
	if slices.ContainsFunc(filters, rights.ReadsAny) || h.MayRead(strings.ReplaceAll(o.Name, ".", "/")) || h.MayRead("$stream/"+o.Name) {
		return nil
	}
	return fmt.Errorf("%w: the account may read none of the Topics of Stream %s; add a topic read line for them to auth.acl_file", ErrDenied, o.Name)
}

// ErrExists says that there is a Stream of that name already.
var ErrExists = errors.New("the Stream exists")

// CreateStream makes a Stream durably, for an account that may write its Topic.
// A rehearsal only says whether it could. It returns the Stream's options.
func (h *Handle) CreateStream(ctx context.Context, name string, d StreamDefinition, rehearsal bool) (o stream.Options, err error) {
	n := h.namespace
	if err := cmp.Or(topic.CheckName(name), n.Limits().Check(d.Topic), h.MayUse(KindStream, name), h.MayWrite(d.Topic)); err != nil {
		return o, err
	}
	n.created.defining.Lock()
	defer n.created.defining.Unlock()
	d.Topic, d.Shards, d.Engine = strings.Clone(d.Topic), cmp.Or(d.Shards, n.created.limits.Shards), n.created.limits.Engine
	d.ID = fmt.Sprintf("%016x", rand.Uint64())
	o = n.created.limits.options(n.name, strings.Clone(name), d)
	if err := n.mayCreate(o); err != nil || rehearsal {
		return o, err
	}
	// The definition goes first, so that a failing disk leaves no Shard behind.
	value, _ := json.Marshal(d) // strings and numbers always marshal
	if err := n.storage.Control.Commit(ctx, control.Change{Key: n.streamKey(name), Value: value}); err != nil {
		return o, fmt.Errorf("creating Stream %s: %w", name, err)
	}
	if _, err := n.OpenStream(o); err != nil {
		_ = n.storage.Control.Commit(ctx, control.Change{Key: n.streamKey(name)}) // the first error is the one to act on
		return o, err
	}
	n.storage.Logger.Info("a client made a Stream", "event", "stream_created", "namespace", n.name, "stream", name, "shards", o.Shards, "account", h.account)
	return o, nil
}

func (n *Namespace) mayCreate(o stream.Options) error {
	limits, count, shards := n.created.limits, 0, 0
	for _, s := range n.Streams() {
		switch other := s.Options(); {
		case other.Name == o.Name:
			return ErrExists
		case strings.EqualFold(other.Name, o.Name): // some file systems would give them one folder
			return fmt.Errorf("%w: there is a Stream %s; spell it so, or use another name", feed.ErrConflict, other.Name)
		case other.Created:
			count, shards = count+1, shards+other.Shards
		}
	}
	switch {
	case limits.MaxCount == 0:
		return fmt.Errorf("%w: there is no Stream %s, and clients may not create any; define it in the config", feed.ErrLimit, o.Name)
	case count >= limits.MaxCount:
		return fmt.Errorf("%w: clients have created %d Streams already; delete one, or raise runtime_streams.max_count", feed.ErrLimit, count)
	case o.Shards > limits.MaxShards-shards:
		return fmt.Errorf("%w: clients may create %d more Shards; ask for fewer, or raise runtime_streams.max_shards", feed.ErrLimit, max(limits.MaxShards-shards, 0))
	}
	for _, l := range n.logsOf(o.Name) {
		if b := l.Bounds(); b.First < b.Next { // the clients' limits could drop them
			return fmt.Errorf("%w: Stream %s was taken out of the config and still has records; put it back, delete it, or use another name", feed.ErrConflict, o.Name)
		}
	}
	return nil
}

func (n *Namespace) logsOf(streamName string) []*wal.Log {
	return slices.DeleteFunc(n.storage.Store.Logs(), func(l *wal.Log) bool {
		namespace, name, _, ok := stream.ParseLogName(l.Name())
		return !ok || namespace != n.name || name != streamName
	})
}

// DeleteStream removes a Stream that a client made, with its records and its
// groups, for an account that may read and write its Topic. It counts the records.
func (h *Handle) DeleteStream(ctx context.Context, name string) (records uint64, err error) {
	n := h.namespace
	if _, err := h.Stream(name); err != nil {
		return 0, err
	}
	n.created.defining.Lock()
	defer n.created.defining.Unlock()
	s := n.Stream(name)
	if s == nil {
		return 0, fmt.Errorf("%w: there is no Stream %s", feed.ErrNotFound, name)
	}
	o := s.Options()
	if !o.Created {
		return 0, fmt.Errorf("%w: Stream %s is in the gateway's config, so clients cannot delete it", feed.ErrConflict, name)
	}
	if err := cmp.Or(h.MayWrite(o.Filters[0]), h.MayCollect(o.Filters[0])); err != nil {
		return 0, err
	}
	n.CloseStream(name)
	n.router.Drain() // or a publish that has matched it would be refused for everyone
	for _, l := range n.logsOf(name) {
		b := l.Bounds()
		records, err = records+b.Next-b.First, errors.Join(err, l.Delete())
	}
	if err == nil {
		err = n.groups.DeleteAll(ctx, name)
	}
	// The definition goes last, so that a power cut leaves no Shard without one.
	if err == nil {
		err = n.storage.Control.Commit(ctx, control.Change{Key: n.streamKey(name)})
	}
	if err != nil {
		_, reopenErr := n.OpenStream(o)
		return 0, errors.Join(fmt.Errorf("deleting Stream %s: %w", name, err), reopenErr)
	}
	n.storage.Logger.Warn("a Stream that a client made was deleted", "event", "stream_deleted", "namespace", n.name, "stream", name, "records", records, "account", h.account)
	return records, nil
}

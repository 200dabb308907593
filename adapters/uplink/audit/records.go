package audit

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

// A partition is one of a topic that was read.
type partition struct {
	topic  *retention
	number int32
}

// A retention is what a topic may have let go in the ordinary way.
type retention struct {
	cluster.Topic
	// shortened are the partitions whose first records are gone.
	shortened map[int32]cluster.Extent
}

func explain(err error) string {
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return "does not exist"
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return "may not be read by this account (it needs Read)"
	}
	return "cannot be read: " + err.Error()
}

// read visits all of a topic's committed records, and returns what it then held.
func (a *audit) read(t cluster.Topic, visit func(*kgo.Record)) (map[int32]cluster.Extent, error) {
	extents, err := a.client.Extents(t.Name, t.Numbers()...)
	if err != nil {
		return nil, err
	}
	var read, total int64
	for _, e := range extents {
		total += e.End - e.Start
	}
	if err := a.client.Read(t.Name, extents, func(r *kgo.Record) {
		if read++; a.Progress != nil && read%4096 == 0 {
			a.Progress(t.Name, read, total)
		}
		visit(r)
	}); err != nil {
		return nil, err
	}
	// Retention may have been at work meanwhile.
	return a.client.Extents(t.Name, t.Numbers()...)
}

// readRecords reads each topic that a shardAudit's records may be in.
func (a *audit) readRecords() error {
	if a.Topic != "" {
		a.keepOnlyWanted()
	}
	readers, named, err := a.findTopics()
	if err != nil {
		return fmt.Errorf("listing topics: %w", a.client.Explain(err))
	}
	for _, name := range slices.Sorted(maps.Keys(readers)) {
		err := a.readTopic(name, readers[name], named[name])
		// A template also matches topics of others, which need not be readable.
		if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) && !named[name] {
			a.warn("topic %s %s", name, explain(err))
		} else if err != nil {
			return fmt.Errorf("topic %s %s", name, explain(a.client.Explain(err)))
		}
	}
	return nil
}

// isWanted reports whether a Template may give the one Topic that is audited.
func (a *audit) isWanted(t record.Template) bool {
	if _, known := a.wanted[t]; !known { // a fleet shares a few Templates, and each Matcher compiles a regexp
		a.wanted[t] = t.Matcher()(a.Topic)
	}
	return a.wanted[t]
}

func (a *audit) keepOnlyWanted() {
	for name, shards := range a.shards {
		a.shards[name] = slices.DeleteFunc(shards, func(b *shardAudit) bool { return !slices.ContainsFunc(b.templates, a.isWanted) })
	}
	maps.DeleteFunc(a.shards, func(_ shardName, shards []*shardAudit) bool { return len(shards) == 0 })
}

// findTopics returns the Shards that each topic may hold, and the topics that are named in full.
func (a *audit) findTopics() (readers map[string][]*shardAudit, named map[string]bool, err error) {
	users := map[record.Template][]*shardAudit{}
	if a.Topic != "" {
		users[record.Template(a.Topic)] = nil
	}
	for _, b := range a.allShards() {
		for _, t := range b.templates {
			users[t] = append(users[t], b)
		}
	}
	readers, named = map[string][]*shardAudit{}, map[string]bool{}
	var all []string
	for t, shards := range users {
		name := string(t)
		if t.Fixed() {
			readers[name], named[name] = append(readers[name], shards...), true
			continue
		}
		if all == nil {
			if all, err = a.client.Topics(); err != nil {
				return nil, nil, err
			}
		}
		matches := t.Matcher()
		for _, name := range all {
			if matches(name) && name != a.StateTopic {
				readers[name] = append(readers[name], shards...)
			}
		}
	}
	return readers, named, nil
}

// readTopic enters a topic's records in their Shards' audits. With unknownGateways, it opens audits for those that have none.
func (a *audit) readTopic(name string, readers []*shardAudit, unknownGateways bool) error {
	t, err := a.client.Describe(name)
	if err != nil {
		return err
	}
	l := &retention{Topic: t}
	holders := map[state.Epoch][]*shardAudit{}
	for _, b := range a.allShards() {
		for id := range b.epochs {
			holders[id] = append(holders[id], b)
		}
	}
	l.shortened, err = a.read(t, func(r *kgo.Record) {
		id, ok := forward.ParseID(string(header(r, record.IDHeader)))
		// An epoch belongs to one data folder, so this is the same record, sent before or after a change of id.
		for _, b := range holders[state.Epoch(id.Epoch)] {
			if e := b.epochs[state.Epoch(id.Epoch)]; ok && b.gateway != id.Gateway && e.first <= id.Offset && id.Offset < e.next &&
				b.shardName == (shardName{b.gateway, id.Namespace, id.Stream, id.Shard}) {
				e.copies.add(id.Offset)
				a.dateRecord(e.dating, id.Offset, r)
			}
		}
		if !ok || a.Gateway != "" && id.Gateway != a.Gateway {
			return
		}
		known := false
		for _, b := range a.shards[shardName{id.Gateway, id.Namespace, id.Stream, id.Shard}] {
			if slices.ContainsFunc(b.templates, func(t record.Template) bool { return a.gives(t, r) }) {
				known = true
				a.enter(b, id, r, l)
			}
		}
		if !known && unknownGateways && a.before == nil {
			b := a.shardAudit(id.Gateway, "", state.Range{Namespace: id.Namespace, Stream: id.Stream, Shard: id.Shard})
			b.sendsTo(name)
			a.enter(b, id, r, l)
			readers = append(readers, b)
		}
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(l.shortened, func(_ int32, e cluster.Extent) bool { return e.Start <= 0 })
	for _, b := range readers {
		b.retentions = append(b.retentions, l)
	}
	return nil
}

// gives reports whether a Template puts the record where it is. A copy that something else made does not count.
func (a *audit) gives(t record.Template, r *kgo.Record) bool {
	if t.Fixed() {
		return string(t) == r.Topic
	}
	name := t.Name(string(header(r, record.TopicHeader)), a.StateTopic)
	return name == r.Topic || record.Distinct(name) == r.Topic
}

func header(r *kgo.Record, name string) []byte {
	for _, h := range r.Headers {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

func (a *audit) enter(b *shardAudit, id forward.ID, r *kgo.Record, topic *retention) {
	e := b.cover(state.Epoch(id.Epoch), id.Offset, id.Offset+1)
	inPeriod := a.dateRecord(e.dating, id.Offset, r)
	if header(r, record.ResendHeader) != nil {
		e.copies.add(id.Offset)
		if inPeriod {
			e.resent++
		}
		return
	}
	if !e.originals.add(id.Offset) && inPeriod {
		e.duplicates++
	}
	p := partition{topic, r.Partition}
	seen, known := e.seen[p]
	if !known {
		seen.first = id.Offset
	}
	e.seen[p] = span{seen.first, max(seen.next, id.Offset+1)}
}

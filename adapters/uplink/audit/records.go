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
	shortened []int32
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

// readRecords reads each topic that a shardAudit's records may be in.
func (a *audit) readRecords() error {
	if a.Topic != "" {
		a.keepOnlyWanted()
	}
	readers, named, err := a.findTopics()
	if err != nil {
		return fmt.Errorf("listing topics: %w", a.client.Explain(err))
	}
	for names := range slices.Chunk(slices.Sorted(maps.Keys(readers)), cluster.MaxTopicsAsked) {
		failed := a.readTopics(names, readers, named)
		for _, name := range names {
			err := failed[name]
			// A template also matches topics of others, which need not be readable.
			if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.TopicAuthorizationFailed) && !named[name] {
				a.warn("topic %s %s", name, explain(err))
			} else if err != nil {
				return fmt.Errorf("topic %s %s", name, explain(a.client.Explain(err)))
			}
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

// readTopics enters topics' records in their Shards' audits, and says why any could not be read. For
// the topics that are named in full, it opens audits for gateways that have none.
func (a *audit) readTopics(names []string, readers map[string][]*shardAudit, named map[string]bool) map[string]error {
	found, err := a.client.DescribeAll(names)
	if err != nil {
		return map[string]error{names[0]: err}
	}
	var topics []cluster.Topic
	retentions, failed := map[string]*retention{}, map[string]error{}
	for i, t := range found {
		if t.Err != nil {
			failed[names[i]] = t.Err
			continue
		}
		topics, retentions[t.Name] = append(topics, t.Topic), &retention{Topic: t.Topic}
	}
	holders := map[state.Epoch][]*shardAudit{}
	for _, b := range a.allShards() {
		for id := range b.epochs {
			holders[id] = append(holders[id], b)
		}
	}
	after := a.readAll(topics, failed, func(r *kgo.Record) {
		l := retentions[r.Topic]
		id, ok := forward.ParseID(string(header(r, record.IDHeader)))
		// An epoch belongs to one data folder, so this is the same record, sent before or after a change of id.
		for _, b := range holders[state.Epoch(id.Epoch)] {
			if e := b.epochs[state.Epoch(id.Epoch)]; ok && b.gateway != id.Gateway && e.first <= id.Offset && id.Offset < e.next &&
				b.shardName == (shardName{b.gateway, id.Namespace, id.Stream, id.Shard}) {
				e.copies.add(id.Offset)
				b.enterLeftOut(state.Epoch(id.Epoch), id.Offset, r)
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
		if !known && named[r.Topic] && a.before == nil {
			b := a.shardAudit(id.Gateway, "", state.Range{Namespace: id.Namespace, Stream: id.Stream, Shard: id.Shard})
			b.sendsTo(r.Topic)
			a.enter(b, id, r, l)
			readers[r.Topic] = append(readers[r.Topic], b)
		}
	})
	for _, t := range topics {
		if failed[t.Name] != nil {
			continue
		}
		l := retentions[t.Name]
		for number, e := range after[t.Name] {
			if e.Start > 0 {
				l.shortened = append(l.shortened, number)
			}
		}
		for _, b := range readers[t.Name] {
			b.retentions = append(b.retentions, l)
		}
	}
	return failed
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
	b.enterLeftOut(state.Epoch(id.Epoch), id.Offset, r)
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

package daemon

import (
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/ledger"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// maxShards is the config's limit, which a Proposal over the API has not been held to.
const maxShards = 64

func streamEntry() kind {
	k := newKind(stream.Kind, streamsIn, streamAllowance)
	k.report, k.metrics, k.warn, k.serve, k.migrates = reportStreams, streamMetrics, warnOfStreams, (*operate.Routes).ServeStreams, true
	k.retention = &retentionRule{[]string{"stream", "runtime_streams"}, streamRetention, streamRemovals, restoreStreamRetention}
	k.waiting = func(st *storage.Storage, l namespace.Leftover) (uint64, error) {
		return stream.Unread(st, l.Namespace, l.Name)
	}
	return k
}

// streamOptions defines a config's Streams and the ledger's.
func streamOptions(c *config.Config) []stream.Options {
	all := []stream.Options{{
		Namespace: namespace.Default, Name: config.LedgerStream, Filters: []string{ledger.Prefix + "#"}, Shards: 1,
		Engine: c.Ledger.Engine, MaxBytes: int64(c.Ledger.MaxSize), DropOldest: true, Essential: true, Internal: true,
	}}
	for _, s := range c.Streams {
		all = append(all, stream.Options{
			Namespace: s.Namespace, Name: s.Name, Filters: s.Filters, Shards: s.Shards, Engine: s.Engine,
			MaxBytes: int64(s.MaxSize), MaxAge: s.MaxAge, DropOldest: s.WhenFull == "drop_oldest",
			Index: lookup.Fields{Keys: s.IndexKeys, Tags: s.IndexTags}, Internal: s.Internal,
		})
	}
	links := linkReaders(c)
	for i := range all {
		all[i].Readers = slices.Concat(links[all[i].Name], routeReaders(c, all[i].Name))
	}
	return all
}

func streamsIn(c *config.Config, name string) []stream.Options {
	return slices.DeleteFunc(streamOptions(c), func(o stream.Options) bool { return o.Namespace != name })
}

func streamAllowance(c *config.Config, name string) namespace.Allowance[stream.Options] {
	r := c.RuntimeStreams
	template := stream.Options{Namespace: name, Shards: r.Shards, Engine: r.Engine, MaxBytes: int64(r.MaxSize), MaxAge: r.MaxAge}
	return namespace.Allowance[stream.Options]{Template: template, MaxCount: r.MaxCount, MaxShards: r.MaxShards}
}

// streams lists the open Streams of all namespaces.
func (d *Daemon) streams() (all []*stream.Stream) {
	for _, n := range d.namespaces() {
		all = append(all, stream.Kind.In(n).List()...)
	}
	return all
}

// stream returns the config's open Stream of this name, which is unique across namespaces, or nil.
func (d *Daemon) stream(name string) *stream.Stream {
	for _, n := range d.namespaces() {
		if s := stream.Kind.In(n).Get(name); s != nil && !s.Options().Created {
			return s
		}
	}
	return nil
}

// closesStream reports whether committing a config would close or reopen the open Stream of this name.
func (d *Daemon) closesStream(c *config.Config, name string) bool {
	s := d.stream(name)
	return s != nil && !slices.ContainsFunc(streamOptions(c), func(o stream.Options) bool {
		return o.Owner() == s.Options().Owner() && !stream.Kind.Reopens(s, o)
	})
}

func warnOfStreams(d *Daemon) {
	for _, s := range d.streams() {
		for _, h := range s.Holds() {
			d.log.Warn("a reader has left the config, and its Stream keeps records for it until it returns or is released",
				"event", "abandoned", "stream", s.Options().Name, "reader", h.Reader, "records", h.Records)
		}
	}
	for _, l := range stream.Kind.Leftovers(d.storage, d.namespaces()...) {
		d.log.Warn("a Stream that is not in the config still has records, which are kept and not sent",
			"event", "abandoned", "stream", l.Name, "records", l.Messages)
	}
}

func streamRetention(c *config.Config) (all []Retention) {
	routes := c.RouteOptions()
	for _, o := range streamOptions(c) {
		all = append(all, Retention{
			Namespace: o.Namespace, Kind: "stream", Name: o.Name, MaxBytes: o.MaxBytes, MaxAge: o.MaxAge, DropOldest: o.DropOldest,
			Shards: o.Shards, IndexKeys: o.Index.Keys, IndexTags: o.Index.Tags, Readers: o.Readers,
			Inbox: slices.ContainsFunc(routes, func(r route.Options) bool { return r.Inbox == o.Name }),
		})
	}
	return append(all, inEachNamespace(c, Retention{Kind: "runtime_streams", MaxBytes: int64(c.RuntimeStreams.MaxSize), MaxAge: c.RuntimeStreams.MaxAge})...)
}

func (r Retention) stream() stream.Options {
	return stream.Options{
		Namespace: r.Namespace, Name: r.Name, Shards: min(r.Shards, maxShards), MaxBytes: r.MaxBytes, MaxAge: r.MaxAge, DropOldest: r.DropOldest,
		Index: lookup.Fields{Keys: r.IndexKeys, Tags: r.IndexTags}, Readers: r.Readers,
	}
}

func streamRemovals(f *removalFinder, r, was Retention) error {
	groups := replay.NewGroups(f.storage, r.Namespace)
	return eachChanged(f, stream.Kind, r, was, Retention.stream, func(from, to stream.Options) error {
		acked := func(l *wal.Log, shard int) (uint64, error) { return groups.Acked(to.Name, l, shard) }
		removals, err := stream.Change{From: from, To: to, Inbox: r.Inbox, Acked: acked}.Removals(f.storage)
		f.add(r, to.Name, "unsent or unread", "the Stream "+namespace.Qualified(r.Namespace, to.Name), removals...)
		return err
	})
}

func restoreStreamRetention(c *config.Config, r Retention) {
	size := config.Size(r.MaxBytes)
	switch i := slices.IndexFunc(c.Streams, func(s config.Stream) bool { return s.Name == r.Name }); {
	case r.Name == "":
		c.RuntimeStreams.MaxSize, c.RuntimeStreams.MaxAge = size, r.MaxAge
	case r.Name == config.LedgerStream:
		c.Ledger.MaxSize = size
	case i >= 0:
		s := &c.Streams[i]
		s.MaxSize, s.MaxAge, s.WhenFull, s.IndexKeys, s.IndexTags = size, r.MaxAge, r.whenFull(), r.IndexKeys, r.IndexTags
	}
}

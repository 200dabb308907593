package daemon

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/ledger"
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
	k.report, k.metrics, k.warn, k.migrates = reportStreams, streamMetrics, warnOfStreams, true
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
			MaxBytes: int64(s.MaxSize), SharesDisk: s.SharesDisk, MaxAge: s.MaxAge, DropOldest: s.WhenFull == "drop_oldest",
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
			SharesDisk: o.SharesDisk, Shards: o.Shards, IndexKeys: o.Index.Keys, IndexTags: o.Index.Tags, Readers: o.Readers,
			Inbox: slices.ContainsFunc(routes, func(r route.Options) bool { return r.Inbox == o.Name }),
		})
	}
	return append(all, inEachNamespace(c, Retention{Kind: "runtime_streams", MaxBytes: int64(c.RuntimeStreams.MaxSize), MaxAge: c.RuntimeStreams.MaxAge})...)
}

func (r Retention) stream() stream.Options {
	return stream.Options{
		Namespace: r.Namespace, Name: r.Name, Shards: min(r.Shards, maxShards), MaxBytes: r.MaxBytes, MaxAge: r.MaxAge, DropOldest: r.DropOldest,
		SharesDisk: r.SharesDisk, Index: lookup.Fields{Keys: r.IndexKeys, Tags: r.IndexTags}, Readers: r.Readers,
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
		s.SharesDisk = r.SharesDisk
	}
}

// A StreamStatus says what a Stream holds.
type StreamStatus struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Filters   []string `json:"filters,omitempty"`
	Engine    string   `json:"engine"`
	Records   uint64   `json:"records"`
	Bytes     int64    `json:"bytes"`
	MaxBytes  int64    `json:"max_bytes"`
	// SharesDisk says that it has no max_size. MaxBytes is then where sent records roll, unless a backlog has outgrown that.
	SharesDisk bool `json:"shares_disk"`
	// RollsAtBytes is where sent records give way. It is below the cap if the disk cannot give that.
	RollsAtBytes int64 `json:"rolls_at_bytes"`
	// UnsentBytes may grow to CapacityBytes, as things stand. The Stream then refuses or drops.
	UnsentBytes   int64 `json:"unsent_bytes"`
	CapacityBytes int64 `json:"capacity_bytes"`
	// FullInSeconds is nil unless the backlog is growing.
	FullInSeconds *int64        `json:"full_in_seconds"`
	Shards        []ShardStatus `json:"shards"`
	Index         *IndexStatus  `json:"index,omitempty"`
	// Held counts the records that are kept for each reader that was taken out of the config, and not released.
	Held map[string]uint64 `json:"held,omitempty"`
	// Abandoned counts those among them that the reader left as a backlog, and that no link has sent.
	Abandoned map[string]uint64 `json:"abandoned,omitempty"`
	// Unconfigured says that the Stream itself was taken out of the config.
	Unconfigured bool `json:"unconfigured,omitempty"`
}

// A ShardStatus gives a Shard's first offset, and the one after its last.
type ShardStatus struct {
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
}

// An IndexStatus is the condition of a Stream's index.
type IndexStatus struct {
	Keys bool `json:"keys"`
	Tags bool `json:"tags"`
	// Bytes are a part of the Stream's.
	Bytes int64 `json:"bytes"`
	// Behind counts the records that are yet to be indexed.
	Behind uint64 `json:"behind"`
	Error  string `json:"error"`
}

// A GroupStatus says how far a group has read its Stream.
type GroupStatus struct {
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	replay.GroupStats
}

func (s *StreamStatus) add(b wal.Bounds) {
	s.Records += b.Next - b.First
	s.Bytes += b.Bytes
	s.Shards = append(s.Shards, ShardStatus{b.First, b.Next})
}

func reportStreams(d *Daemon, s *Status) {
	s.Groups = []GroupStatus{}
	for _, n := range d.namespaces() {
		for _, open := range stream.Kind.In(n).List() {
			s.reportStream(open)
			groups, _ := replay.In(n).List(open) // a disk that cannot be read shows in the storage's status
			for _, g := range groups {
				s.Groups = append(s.Groups, GroupStatus{n.Name(), open.Options().Name, g})
			}
		}
	}
	for _, l := range stream.Kind.Leftovers(d.storage, d.namespaces()...) {
		status := StreamStatus{Namespace: l.Namespace, Name: l.Name, Engine: l.Engine, Unconfigured: true}
		for _, shard := range l.Logs {
			status.add(shard.Bounds())
		}
		status.Records = l.Messages // with those that are set aside
		s.Streams = append(s.Streams, status)
		if unsent := unsentInInbox(d.storage, l); unsent > 0 {
			s.addProblem("the route %s has %s that it took and has not sent; put back the route, with a stage other than where and map, and they go on. To give them up, run: %s",
				strings.TrimPrefix(l.Name, inboxPrefix), some(unsent, "message"), deleteCommand(s, l))
		} else {
			d.leftoverProblem(s, "Stream", some(l.Messages, "record")+", which nothing sends", l)
		}
	}
}

// unsentInInbox is 0 for a Stream that was not a route's inbox.
func unsentInInbox(st *storage.Storage, l namespace.Leftover) uint64 {
	if was, _ := (Retention{Namespace: l.Namespace, Kind: l.Kind, Name: l.Name}).inForce(st); !was.Inbox {
		return 0
	}
	unsent, err := stream.Unread(st, l.Namespace, l.Name)
	if err != nil { // which shows in the storage's status
		return l.Messages
	}
	return unsent
}

func (s *Status) reportStream(open *stream.Stream) {
	o := open.Options()
	status := StreamStatus{Namespace: o.Namespace, Name: o.Name, Filters: o.Filters, Engine: open.Shards()[0].Engine(), MaxBytes: o.MaxBytes}
	for _, l := range open.Shards() {
		status.add(l.Bounds())
	}
	if x := open.Index(); x != nil {
		now := x.Status()
		status.Index = &IndexStatus{Keys: o.Index.Keys, Tags: o.Index.Tags, Bytes: now.Bytes, Behind: now.Behind, Error: errorText(now.Err)}
		status.Bytes += now.Bytes
		s.addProblemIf(now.Err != nil, "the index of the Stream %s is held up: %s", o.Name, now.Err)
	}
	status.Held, status.Abandoned = map[string]uint64{}, map[string]uint64{}
	for _, h := range open.Holds() {
		status.Held[h.Reader] = h.Records
		if h.Backlog > 0 {
			status.Abandoned[h.Reader] = h.Backlog
		}
		s.addHoldProblem(o, h)
	}
	s.Streams = append(s.Streams, status)
}

func streamMetrics(s *Status, p *metrics.Page) {
	for _, st := range s.Streams {
		var ever, abandoned uint64
		for _, shard := range st.Shards {
			ever += shard.Next
		}
		for _, records := range st.Abandoned {
			abandoned += records
		}
		m := p.About("namespace", st.Namespace, "stream", st.Name)
		m.Add("stream_records", float64(st.Records), "Records held, sent or not.")
		m.Add("stream_stored_records_total", float64(ever), "Records ever stored, across restarts.")
		m.Add("stream_bytes", float64(st.Bytes), "Space taken.")
		m.Add("stream_max_bytes", float64(st.MaxBytes), "The size cap, or 0 if the Stream is no longer in the config.")
		m.Add("stream_rolls_at_bytes", float64(st.RollsAtBytes), "Where sent records give way: the cap, or the size that fits the disk.")
		m.Add("stream_unsent_bytes", float64(st.UnsentBytes), "The space of the records that do not give way to new ones.")
		m.Add("stream_capacity_bytes", float64(st.CapacityBytes), "The space that those may take, by the cap and by the disk.")
		if st.FullInSeconds != nil {
			m.Add("stream_full_in_seconds", float64(*st.FullInSeconds), "How long a growing backlog will take to fill that.")
		}
		m.Add("stream_abandoned_records", float64(abandoned), "The backlog that readers left when they were taken out of the config, and that no link has sent.")
		m.Add("stream_holds", float64(len(st.Held)), "Readers that were taken out of the config, and for which records are still kept.")
		if x := st.Index; x != nil {
			m.Add("stream_index_bytes", float64(x.Bytes), "The index's part of the space taken.")
			m.Add("stream_unindexed_records", float64(x.Behind), "Records that the index has yet to read.")
		}
	}
	for _, g := range s.Groups {
		m := p.About("namespace", g.Namespace, "stream", g.Stream, "group", g.Name)
		m.Add("group_backlog_records", float64(g.Backlog), "Records that a consumer group has yet to read.")
		m.Add("group_members", float64(g.Members), "The group's consumers.")
	}
}

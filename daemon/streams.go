package daemon

import (
	"errors"
	"reflect"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/ledger"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/stream"
)

// streamOptions takes the ledger's settings from the start, as only a restart changes them.
func (d *Daemon) streamOptions(c *config.Config) []stream.Options {
	return streamOptions(c, d.config.Ledger)
}

// streamOptions defines a config's Streams and the ledger's.
func streamOptions(c *config.Config, events config.Ledger) []stream.Options {
	all := []stream.Options{{
		Namespace: access.DefaultNamespace, Name: config.LedgerStream, Filters: []string{ledger.Prefix + "#"}, Shards: 1,
		Engine: events.Engine, MaxBytes: int64(events.MaxSize), DropOldest: true, Essential: true, Internal: true,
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

// streams lists the open Streams of all namespaces.
func (d *Daemon) streams() (all []*stream.Stream) {
	for _, n := range d.gate.Namespaces() {
		all = append(all, n.Streams()...)
	}
	return all
}

// stream returns the config's open Stream of this name, which is unique across
// namespaces, or nil.
func (d *Daemon) stream(name string) *stream.Stream {
	for _, s := range d.streams() {
		if o := s.Options(); o.Name == name && !o.Created {
			return s
		}
	}
	return nil
}

// staleStreams names the config's open Streams that are not among the wanted.
func (d *Daemon) staleStreams(wanted []stream.Options) (names []string) {
	for _, s := range d.streams() {
		if !s.Options().Created && !slices.ContainsFunc(wanted, func(o stream.Options) bool { return reflect.DeepEqual(o, s.Options()) }) {
			names = append(names, s.Options().Name)
		}
	}
	return names
}

// stopReadersOf stops the links that hold a Cursor of the named Streams.
func (d *Daemon) stopReadersOf(_ *config.Config, streams []string) {
	for l := range each[*links](d) {
		l.stop(func(def linkDef) bool {
			return slices.ContainsFunc(def.forwards, func(f forwardDef) bool { return slices.Contains(streams, f.stream) })
		})
	}
}

// closesStream is false, as stopReadersOf has stopped the links by then.
func (*Daemon) closesStream(*config.Config, string) bool { return false }

// setStreams opens the new, closes the removed and reopens the changed. It deletes nothing.
func (d *Daemon) setStreams(c *config.Config) (err error) {
	r := c.RuntimeStreams
	limits := access.StreamLimits{
		MaxCount: r.MaxCount, MaxShards: r.MaxShards, Shards: r.Shards, Engine: r.Engine, MaxBytes: int64(r.MaxSize), MaxAge: r.MaxAge,
	}
	for _, n := range d.gate.Namespaces() {
		wanted := slices.DeleteFunc(d.streamOptions(c), func(o stream.Options) bool { return o.Namespace != n.Name() })
		err = errors.Join(err, n.SetStreams(wanted, limits))
	}
	return err
}

func (d *Daemon) warnOfStreams() {
	var room int64
	add := func(engine string, bytes, maxBytes int64) {
		if engine != "memory" && engine != "mysql" {
			room += max(0, maxBytes-bytes)
		}
	}
	for _, s := range d.streams() {
		add(s.Options().Engine, s.Bytes(), s.Options().MaxBytes)
	}
	others := d.destinationStatus()
	for _, q := range others.Queues {
		add(q.Engine, q.Bytes, q.MaxBytes)
	}
	for _, t := range others.Tables {
		add(t.Engine, t.Bytes, t.MaxBytes)
	}
	if free := d.storage.Store.Volume().Free(); room > free {
		d.log.Warn("the disk will fill before the Streams, Queues and Tables do; lower their max_size",
			"free", humanize.IBytes(uint64(free)), "they_may_take", humanize.IBytes(uint64(room)))
	}
	for _, s := range d.streams() {
		for _, h := range s.Holds() {
			d.log.Warn("a reader has left the config, and its Stream keeps records for it until it returns or is released",
				"event", "abandoned", "stream", s.Options().Name, "reader", h.Reader, "records", h.Records)
		}
	}
	for _, s := range d.unconfiguredStreams() {
		d.log.Warn("a Stream that is not in the config still has records, which are kept and not sent",
			"event", "abandoned", "stream", s.Name, "records", s.Records)
	}
}

// unconfiguredStreams lists the Streams that have records on disk and are not open.
func (d *Daemon) unconfiguredStreams() (found []StreamStatus) {
	for _, l := range d.storage.Store.Logs() {
		namespace, name, _, ok := stream.ParseLogName(l.Name())
		if n := d.gate.Namespace(namespace); !ok || n != nil && n.Stream(name) != nil {
			continue
		}
		b, aside := l.Bounds(), stream.CountAside(d.storage, namespace, name)
		if b.First == b.Next && aside == 0 {
			continue
		}
		if last := len(found) - 1; last < 0 || found[last].Name != name || found[last].Namespace != namespace {
			found = append(found, StreamStatus{Namespace: namespace, Name: name, Engine: l.Engine(), Unconfigured: true, Records: aside})
		}
		found[len(found)-1].add(b)
	}
	return found
}

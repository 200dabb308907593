package daemon

import (
	"context"
	"log/slog"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
)

// StoppedHoldings reads what a gateway that is not running has for one of its uplinks.
func StoppedHoldings(c *config.Config, u config.Uplink) (h audit.Holdings, err error) {
	err = Inspect(string(c.Gateway.DataDir), c, slog.New(slog.DiscardHandler), func(st *storage.Storage) error {
		o := uplink.Options{Gateway: c.Gateway.ID, Name: u.Name, RenamedFrom: u.RenamedFrom}
		for _, f := range u.Forwards {
			options := configuredStream(c, f.Stream)
			for _, l := range st.LogsOf(options.Owner()) {
				if _, _, shard, ok := stream.ParseLogName(l.Name()); ok {
					options.Shards = max(options.Shards, shard+1)
				}
			}
			if options.Shards == 0 {
				continue
			}
			options.Readers = []stream.Reader{{Name: u.Name, RenamedFrom: u.RenamedFrom}}
			n := namespace.New(st, options.Namespace, c.Limits.Topic())
			defer n.Close()
			set := stream.Kind.In(n)
			change, err := set.Prepare([]stream.Options{options}, streamAllowance(c, n.Name()))
			if err != nil {
				return err
			}
			change.Commit() // on a folder that is read-only
			o.Forwards = append(o.Forwards, uplink.Forward{Stream: set.Get(f.Stream), Topic: f.Topic})
		}
		h = uplink.Holdings(st, o)
		return nil
	})
	return h, err
}

// configuredStream says where a config keeps a Stream.
func configuredStream(c *config.Config, name string) stream.Options {
	o := stream.Options{Namespace: namespace.Default, Name: name, Engine: c.Ledger.Engine}
	for _, s := range c.Streams {
		if s.Name == name {
			o.Namespace, o.Engine = s.Namespace, s.Engine
		}
	}
	return o
}

// DiagnoseUplink tests one of a config's uplinks step by step. It needs no running daemon, and disturbs none.
func DiagnoseUplink(ctx context.Context, c *config.Config, u config.Uplink) []uplink.Step {
	var routes []uplink.Route
	for _, f := range u.Forwards {
		routes = append(routes, uplink.Route{Namespace: configuredStream(c, f.Stream).Namespace, Stream: f.Stream, Topic: f.Topic})
	}
	for _, d := range u.Downlinks {
		routes = append(routes, uplink.Route{Topic: d.Topic})
	}
	return uplink.Diagnose(ctx, uplink.Options{
		Gateway: c.Gateway.ID, Name: u.Name, Cluster: Cluster(u), ExactlyOnce: u.Delivery == "exactly_once", StateTopic: u.StateTopic,
	}, routes)
}

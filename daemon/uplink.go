package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
)

// An UplinkStatus is an uplink's condition.
type UplinkStatus = uplink.Status

func newUplinks(d *Daemon) component {
	d.serveLinks()
	return &links{base: base{d: d}, kind: "uplink", define: defineUplinks, addMetrics: uplinkMetrics}
}

func defineUplinks(d *Daemon, c *config.Config) (defs []linkDef) {
	d.accounts.keepOnly(c.Uplinks)
	for _, u := range c.Uplinks {
		def := linkDef{
			name: u.Name, config: withoutDataCap(u),
			check:    func() error { return checkUplink(d.storage, c, u) },
			start:    func() (runningLink, error) { return d.startUplink(u) },
			diagnose: func(ctx context.Context, r DoctorRequest) []uplink.Step { return DiagnoseUplink(ctx, c, u, r) },
		}
		for _, f := range u.Forwards {
			def.forwards = append(def.forwards, forwardDef{f.Stream, uplinkReader(u, f), func(topic string) string {
				if !stream.Takes(f.Filters, topic) {
					return ""
				}
				return uplink.TopicFor(f.Topic, d.config.Gateway.ID, configuredStream(c, f.Stream).Namespace, f.Stream, topic, u.StateTopic)
			}})
		}
		defs = append(defs, def)
	}
	return defs
}

func uplinkReader(u config.Uplink, f config.Forward) stream.Reader {
	return stream.Reader{Name: u.Name, RenamedFrom: u.RenamedFrom, Filters: f.Filters}
}

func checkUplink(st *storage.Storage, c *config.Config, u config.Uplink) error {
	for _, f := range u.Forwards {
		for _, name := range []string{u.Name, u.RenamedFrom} {
			if err := uplink.CheckStored(st, name, configuredStream(c, f.Stream).Namespace, f.Stream); err != nil {
				return err
			}
		}
	}
	return nil
}

// Cluster says how to reach an uplink's cluster, with no cap on bandwidth.
func Cluster(c config.Uplink) cluster.Options {
	o := cluster.Options{Brokers: c.Brokers, Proxy: proxyOf(c.ProxyKeys)}
	if c.TLS != nil {
		o.TLS = lastLoaded(c.TLS.Config)
	}
	o.SASL = saslAccount(c)
	return o
}

func (d *Daemon) startUplink(c config.Uplink) (runningLink, error) {
	o := uplink.Options{
		Gateway: d.config.Gateway.ID, Name: c.Name, RenamedFrom: c.RenamedFrom, Cluster: Cluster(c),
		ExactlyOnce: c.Delivery == "exactly_once", StateTopic: c.StateTopic, Compression: c.Compression, Meter: d.meter(c.Name),
	}
	o.Cluster.SASL = d.accounts.of(c)
	o.Cluster.Limit = cluster.NewLimit(int64(c.MaxBandwidth))
	for _, f := range c.Forwards {
		o.Forwards = append(o.Forwards, uplink.Forward{Stream: d.stream(f.Stream), Topic: f.Topic, Priority: f.Priority})
	}
	started, err := uplink.Start(d.storage, o)
	return runningUplink{started}, err
}

type runningUplink struct{ *uplink.Uplink }

func (r runningUplink) report(s *Status) {
	u := r.Status()
	s.Uplinks = append(s.Uplinks, u)
	l := LinkStatus{Kind: "uplink", Name: u.Name, State: u.State, Error: u.Error}
	for _, f := range u.Forwards {
		l.Forwards = append(l.Forwards, LinkForwardStatus{
			f.Stream, f.Backlog, f.Sent, f.LeftOut, f.SetAside, f.SetAside, f.Paused, f.Stalled, f.SetAsideDropped, time.Duration(f.NextTrySeconds) * time.Second,
		})
	}
	s.addLink(l)
	s.addDataCapProblem(u)
	s.addProblemIf(u.Error == "" && u.StateError != "", "uplink %s cannot write its state topic: %s", u.Name, u.StateError)
	for _, f := range u.Forwards {
		s.addMissingProblem(u.Name, f)
	}
}

func (r runningUplink) noteWorking(working map[string]bool) {
	u := r.Status()
	working["uplink "+u.Name] = u.Error == ""
	for _, f := range u.Forwards {
		working["forward "+u.Name+"/"+f.Stream] = u.Error == "" && (f.Paused == uplink.CapReached || f.Paused == "" && f.Stalled == "" && (f.Backlog == 0 || f.Sent+f.LeftOut > 0))
	}
}

func (s *Status) addMissingProblem(name string, f uplink.ForwardStatus) {
	if m := f.Missing; m.Kept+m.Gone > 0 {
		resend := fmt.Sprintf("resend --uplink %s --stream %s", name, f.Stream)
		var remedies []string
		if m.Gone > 0 {
			remedies = append(remedies, fmt.Sprintf("The gateway no longer has %s of them.", humanize.Comma(int64(m.Gone))))
		}
		if m.Kept > 0 {
			remedies = append(remedies, fmt.Sprintf("To send %s again, run %s.", humanize.Comma(int64(m.Kept)), s.command(resend+" --missing")))
		}
		s.addProblem("Kafka may lack %s of %s that uplink %s sent: %s. %s To go on without them, run %s",
			some(m.Kept+m.Gone, "record"), f.Stream, name, m.Cause, strings.Join(remedies, " "), s.command(resend+" --dismiss"))
	}
}

func uplinkMetrics(s *Status, p *metrics.Page) {
	for _, u := range s.Uplinks {
		link := p.About("uplink", u.Name)
		link.Flag("uplink_up", u.Error == "", "1 while Kafka can be reached.")
		link.Add("uplink_state_seconds", float64(u.StateSeconds), "How long it has been up, or down.")
		link.Add("uplink_sent_bytes_total", float64(u.SentBytes), "Bytes to Kafka.")
		link.Add("uplink_received_bytes_total", float64(u.ReceivedBytes), "Bytes from Kafka.")
		link.Add("uplink_throttled_seconds_total", u.ThrottledSeconds, "Time spent waiting for the cluster's quota.")
		link.Flag("uplink_state_topic_failing", u.StateError != "", "1 while the state topic cannot be written.")
		for _, f := range u.Forwards {
			m := p.About("uplink", u.Name, "stream", f.Stream)
			m.Add("uplink_backlog_records", float64(f.Backlog), "Records yet to be sent.")
			m.Add("uplink_backlog_bytes", float64(f.BacklogBytes), "An estimate of their size.")
			m.Add("uplink_backlog_age_seconds", float64(f.OldestSeconds), "The age of the oldest of them.")
			m.Add("uplink_sent_records_total", float64(f.Sent), "Records that Kafka has acknowledged.")
			m.Add("uplink_left_out_records_total", float64(f.LeftOut), "Records that the forward's filters left out.")
			m.Add("uplink_set_aside_records", float64(f.SetAside), "Records that Kafka refused, and that are kept.")
			m.Add("uplink_set_aside_dropped_records_total", float64(f.SetAsideDropped), "Those that a full Stream then dropped, across restarts.")
			m.Add("uplink_missing_kept_records", float64(f.Missing.Kept), "Records that a new topic or cluster may lack, and that can be sent again.")
			m.Add("uplink_missing_gone_records", float64(f.Missing.Gone), "Records that it may lack, and that the Stream no longer has.")
			m.Flag("uplink_stalled", f.Stalled != "", "1 while a backlog that is not paused has not moved for 45 s.")
			m.Flag("uplink_paused", f.Paused != "", "1 while the forward is stopped by a refusal, or by the data cap.")
			m.Add("uplink_next_try_seconds", float64(f.NextTrySeconds), "How long a paused forward waits before it tries again.")
		}
	}
}

// StoppedHoldings reads what a gateway that is not running has for one of its uplinks.
func StoppedHoldings(ctx context.Context, c *config.Config, u config.Uplink, withArrivals bool) (h audit.Holdings, err error) {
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
			options.Readers = []stream.Reader{uplinkReader(u, f)}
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
		h = uplink.Holdings(ctx, st, o, withArrivals)
		return nil
	})
	return h, err
}

// configuredStream says where a config keeps a Stream.
func configuredStream(c *config.Config, name string) stream.Options {
	s, _ := c.Stream(name) // a forward's has been checked
	return stream.Options{Namespace: s.Namespace, Name: name, Engine: s.Engine}
}

// DiagnoseUplink tests one of a config's uplinks step by step. It needs no running daemon, and disturbs none.
func DiagnoseUplink(ctx context.Context, c *config.Config, u config.Uplink, r DoctorRequest) []uplink.Step {
	var routes []uplink.Route
	for _, f := range u.Forwards {
		routes = append(routes, uplink.Route{Namespace: configuredStream(c, f.Stream).Namespace, Stream: f.Stream, Topic: f.Topic})
	}
	for _, d := range u.Downlinks {
		routes = append(routes, uplink.Route{Topic: d.Topic})
	}
	largest, key := c.LargestMessage()
	o := uplink.Options{
		Gateway: c.Gateway.ID, Name: u.Name, Cluster: Cluster(u), ExactlyOnce: u.Delivery == "exactly_once", StateTopic: u.StateTopic,
		Compression: u.Compression, Probe: uplink.Probe{MessageBytes: int(largest), Key: key, Full: r.Full},
	}
	o.Cluster.Limit = cluster.NewLimit(int64(u.MaxBandwidth))
	if u.DataCap != nil {
		o.Probe.MaxBytes = int64(u.DataCap.Size) / 100
	}
	return uplink.Diagnose(ctx, o, routes)
}

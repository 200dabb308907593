//go:build !core

package daemon

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-mq/sluice/adapters/bridge"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/stream"
)

// A BridgeStatus is a bridge's condition.
type BridgeStatus = bridge.Status

func init() {
	builtIn["bridges"] = func(d *Daemon) component {
		return &links{base: base{d: d}, kind: "bridge", define: defineBridges, addMetrics: bridgeMetrics}
	}
}

func defineBridges(d *Daemon, c *config.Config) (defs []linkDef) {
	for _, b := range c.Bridges {
		def := linkDef{name: b.Name, config: b, start: func() (runningLink, error) { return d.startBridge(c, b) }}
		for _, f := range b.Forwards {
			reader := stream.Reader{Name: bridge.Reader(b.Name), Filters: f.Filters}
			if b.RenamedFrom != "" {
				reader.RenamedFrom = bridge.Reader(b.RenamedFrom)
			}
			def.forwards = append(def.forwards, forwardDef{f.Stream, reader, bridgeForward(f).RemoteTopic})
		}
		defs = append(defs, def)
	}
	return defs
}

func bridgeForward(f config.BridgeForward) bridge.Forward {
	return bridge.Forward{
		Filters: f.Filters, Remap: bridge.Remap{Strip: f.StripPrefix, Add: f.AddPrefix}, Rules: bridgeRules(f.Remaps),
		Retain: f.Retain, SetAsideDenied: f.WhenDenied == "set_aside",
	}
}

func bridgeRules(remaps []config.BridgeRemap) (rules []bridge.Rule) {
	for _, r := range remaps {
		rules = append(rules, bridge.Rule{Filter: r.Filter, Remap: bridge.Remap{Strip: r.StripPrefix, Add: r.AddPrefix}})
	}
	return rules
}

func (d *Daemon) startBridge(whole *config.Config, c config.Bridge) (runningLink, error) {
	clientID, err := d.bridgeClientID(whole, c)
	if err != nil {
		return nil, err
	}
	o := bridge.Options{
		Gateway: d.config.Gateway.ID, Name: c.Name, Handle: access.Trusted(d.gate.Namespace(c.Namespace)),
		URL: c.URL.URL(), Proxy: proxyOf(c.ProxyKeys), TLS: lastLoaded(c.TLSConfig), V311: c.Protocol != "5", V31: c.Protocol == "3.1",
		ClientID: clientID, Username: c.Username, Password: c.Password.Reveal(),
		KeepAlive: c.KeepAlive, SessionExpiry: c.SessionExpiry, MaxPacketBytes: int(c.MaxPacketSize), MaxInFlight: c.MaxInFlight,
		Notices: bridge.Notices{Topic: c.NotificationTopic, LocalOnly: c.NotifyRemote == "never", Unretained: c.NotifyRemote == "unretained"},
	}
	for _, fallback := range c.FallbackURLs {
		o.Fallbacks = append(o.Fallbacks, fallback.URL())
	}
	for _, f := range c.Forwards {
		forward := bridgeForward(f)
		forward.Stream = d.stream(f.Stream)
		o.Forwards = append(o.Forwards, forward)
	}
	for _, s := range c.Sources {
		o.Sources = append(o.Sources, bridge.Source{
			Filter: s.Filter, Remap: bridge.Remap{Strip: s.StripPrefix, Add: s.AddPrefix}, Rules: bridgeRules(s.Remaps), AtMostOnce: s.QoS == 0,
		})
	}
	started, err := bridge.Start(o)
	return runningBridge{started}, err
}

type runningBridge struct{ *bridge.Bridge }

func (r runningBridge) report(s *Status) {
	b := r.Status()
	s.Bridges = append(s.Bridges, b)
	l := LinkStatus{Kind: "bridge", Name: b.Name, State: b.State, Error: b.Error}
	for _, f := range b.Forwards {
		l.Forwards = append(l.Forwards, LinkForwardStatus{f.Stream, f.Backlog, f.Sent, 0, f.SetAside, f.KeptAside, f.Paused, f.Stalled, f.SetAsideDropped, 0})
	}
	s.addLink(l)
	s.addProblemIf(b.InwardPaused != "", "bridge %s takes nothing in: %s", b.Name, b.InwardPaused)
	for _, sub := range b.Subscriptions {
		s.addProblemIf(b.Error == "" && sub.Error != "", "bridge %s is not subscribed to %s: %s", b.Name, sub.Filter, sub.Error)
	}
}

// noteWorking leaves out what the gateway cannot store, or has set aside, as the config is not the cause.
func (r runningBridge) noteWorking(working map[string]bool) {
	b := r.Status()
	working["bridge "+b.Name] = b.Error == "" &&
		!slices.ContainsFunc(b.Forwards, func(f bridge.ForwardStatus) bool { return f.Paused != "" || f.Stalled != "" }) &&
		!slices.ContainsFunc(b.Subscriptions, func(sub bridge.SubscriptionStatus) bool { return sub.Error != "" })
}

func bridgeMetrics(s *Status, p *metrics.Page) {
	for _, b := range s.Bridges {
		var received, failing uint64
		for _, sub := range b.Subscriptions {
			received += sub.Received
			if sub.Error != "" {
				failing++
			}
		}
		link := p.About("bridge", b.Name)
		link.Flag("bridge_up", b.Error == "", "1 while the remote broker is connected.")
		link.Flag("bridge_inward_paused", b.InwardPaused != "", "1 while the remote's messages cannot be stored.")
		link.Add("bridge_failing_subscriptions", float64(failing), "Subscriptions that the remote does not have.")
		link.Add("bridge_received_messages_total", float64(received), "Messages from the remote.")
		link.Add("bridge_refused_messages_total", float64(b.Refused), "The remote's messages that were given up on.")
		for _, f := range b.Forwards {
			m := p.About("bridge", b.Name, "stream", f.Stream)
			m.Add("bridge_backlog_records", float64(f.Backlog), "Records yet to be sent.")
			m.Add("bridge_sent_records_total", float64(f.Sent), "Records that the remote has acknowledged.")
			m.Add("bridge_set_aside_records_total", float64(f.SetAside), "Records that the remote refused.")
			m.Add("bridge_kept_aside_records", float64(f.KeptAside), "Records that the remote refused, and that are kept.")
			m.Add("bridge_set_aside_dropped_records_total", float64(f.SetAsideDropped), "Those that a full Stream then dropped, across restarts.")
			m.Add("bridge_expired_records_total", float64(f.Expired), "Records that expired before they could be sent.")
			m.Flag("bridge_stalled", f.Stalled != "", "1 while a backlog that is not paused has not moved for 45 s.")
			m.Flag("bridge_paused", f.Paused != "", "1 while the forward is stopped by a refusal.")
		}
	}
}

// bridgeNamePrefix keys, in the control Shard, the name in each bridge's default client id.
const bridgeNamePrefix = "bridge-name/"

// bridgeClientID keeps a renamed bridge's default id, as the remote holds messages for that one.
func (d *Daemon) bridgeClientID(c *config.Config, b config.Bridge) (string, error) {
	if b.ClientID != c.BridgeClientID(b.Name) {
		return b.ClientID, nil
	}
	names, err := d.storage.Control.Scan(bridgeNamePrefix)
	if err != nil {
		return "", err
	}
	adopted := string(names[b.RenamedFrom])
	name := cmp.Or(adopted, string(names[b.Name]), b.Name)
	// A new bridge may be given the name that another has given up.
	for slices.ContainsFunc(c.Bridges, func(other config.Bridge) bool { return other.Name != b.Name && string(names[other.Name]) == name }) {
		name += "-2"
	}
	var changes []control.Change
	if adopted != "" {
		changes = append(changes, control.Change{Key: bridgeNamePrefix + b.RenamedFrom})
	}
	if adopted != "" || name != string(names[b.Name]) {
		changes = append(changes, control.Change{Key: bridgeNamePrefix + b.Name, Value: []byte(name)})
	}
	_ = d.storage.Control.Commit(context.Background(), changes...) // on a failing disk, the next start comes to the same
	return c.BridgeClientID(name), nil
}

package daemon

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/adapters/bridge"
	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

// A BridgeStatus is a bridge's condition.
type BridgeStatus = bridge.Status

// bridgeReaders names the bridges that forward a Stream.
func bridgeReaders(c *config.Config, name string) (readers []stream.Reader) {
	for _, b := range c.Bridges {
		r := stream.Reader{Name: bridge.Reader(b.Name)}
		if b.RenamedFrom != "" {
			r.RenamedFrom = bridge.Reader(b.RenamedFrom)
		}
		for _, f := range b.Forwards {
			if f.Stream == name {
				r.Filters = f.Filters
				readers = append(readers, r)
			}
		}
	}
	return readers
}

// mark is how other gateways' bridges know the namespace that a Handle reaches.
func (d *Daemon) mark(h *access.Handle) string {
	return mark.Of(d.config.Gateway.ID, h.Namespace())
}

func (d *Daemon) bridgeOptions(c config.Bridge) bridge.Options {
	o := bridge.Options{
		Gateway: d.config.Gateway.ID, Name: c.Name, Handle: d.gate.Namespace(c.Namespace).Trusted(),
		URL: c.URL.URL(), TLS: lastGood(c.TLSConfig), V311: c.Protocol == "3.1.1",
		ClientID: c.ClientID, Username: c.Username, Password: c.Password.Reveal(),
		KeepAlive: c.KeepAlive, SessionExpiry: c.SessionExpiry, MaxPacketBytes: int(c.MaxPacketSize), MaxInFlight: c.MaxInFlight,
	}
	for _, f := range c.Forwards {
		o.Forwards = append(o.Forwards, bridge.Forward{
			Stream: d.stream(f.Stream), Filters: f.Filters, Remap: bridge.Remap{Strip: f.StripPrefix, Add: f.AddPrefix},
			Retain: f.Retain, SetAsideDenied: f.WhenDenied == "set_aside",
		})
	}
	for _, s := range c.Sources {
		o.Sources = append(o.Sources, bridge.Source{Filter: s.Filter, Remap: bridge.Remap{Strip: s.StripPrefix, Add: s.AddPrefix}})
	}
	return o
}

func (d *Daemon) startBridge(c *config.Config, b config.Bridge) (_ *bridge.Bridge, err error) {
	o := d.bridgeOptions(b)
	if o.ClientID, err = d.bridgeClientID(c, b); err != nil {
		return nil, err
	}
	return bridge.Start(o)
}

func (d *Daemon) startBridges() error {
	d.onStop(func() error { d.bridges.keep(nil); return nil })
	d.onStatus(func(s *Status) {
		for _, b := range d.bridges.list() {
			s.Bridges = append(s.Bridges, b.Status())
		}
	})
	return d.followLast(func(c *config.Config) error {
		d.bridges.keep(c.Bridges)
		for _, b := range c.Bridges {
			if err := d.bridges.start(b.Name, b, func() (*bridge.Bridge, error) { return d.startBridge(c, b) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// bridgesOnward lists the bridges that would send on a Topic from a Stream.
func bridgesOnward(c *config.Config, streamName, name string) (found []Onward) {
	for _, b := range c.Bridges {
		for _, f := range b.Forwards {
			if f.Stream == streamName && (len(f.Filters) == 0 || slices.ContainsFunc(f.Filters, func(filter string) bool { return topic.Match(filter, name) })) {
				found = append(found, Onward{"bridge", b.Name, f.AddPrefix + strings.TrimPrefix(name, f.StripPrefix)})
			}
		}
	}
	return found
}

package daemon

import (
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/stream"
)

// An UplinkStatus is an uplink's condition.
type UplinkStatus = uplink.Status

// uplinkReaders names the uplinks that forward a Stream.
func uplinkReaders(c *config.Config, name string) (readers []stream.Reader) {
	for _, u := range c.Uplinks {
		for _, f := range u.Forwards {
			if f.Stream == name {
				readers = append(readers, stream.Reader{Name: u.Name, RenamedFrom: u.RenamedFrom})
			}
		}
	}
	return readers
}

// Cluster says how to reach an uplink's cluster, with no cap on bandwidth.
func Cluster(c config.Uplink) cluster.Options {
	o := cluster.Options{Brokers: c.Brokers}
	if c.TLS != nil {
		o.TLS = lastGood(c.TLSConfig)
	}
	if s := c.SASL; s != nil {
		o.SASL = &cluster.Account{Mechanism: s.Mechanism, Username: s.Username, Password: s.Password.Reveal()}
	}
	return o
}

func (d *Daemon) uplinkOptions(c config.Uplink) uplink.Options {
	o := uplink.Options{
		Gateway: d.config.Gateway.ID, Name: c.Name, RenamedFrom: c.RenamedFrom, Cluster: Cluster(c),
		ExactlyOnce: c.Delivery == "exactly_once", StateTopic: c.StateTopic, Compression: c.Compression,
	}
	o.Cluster.Limit = cluster.NewLimit(int64(c.MaxBandwidth))
	for _, f := range c.Forwards {
		o.Forwards = append(o.Forwards, uplink.Forward{Stream: d.stream(f.Stream), Topic: f.Topic, Priority: f.Priority})
	}
	return o
}

func (d *Daemon) startUplinks() error {
	d.onStop(func() error { d.uplinks.keep(nil); return nil })
	d.serveUplinks()
	d.serveAsides()
	d.onStatus(func(s *Status) {
		for _, u := range d.uplinks.list() {
			status := u.Status()
			s.Uplinks = append(s.Uplinks, status)
			for _, f := range status.Forwards {
				s.addForwardProblems(status.Name, f)
			}
		}
	})
	return d.followLast(func(c *config.Config) error {
		d.uplinks.keep(c.Uplinks)
		for _, u := range c.Uplinks {
			if err := d.uplinks.start(u.Name, u, func() (*uplink.Uplink, error) { return uplink.Start(d.storage, d.uplinkOptions(u)) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Status) addForwardProblems(name string, f uplink.ForwardStatus) {
	if m := f.Missing; m.Kept+m.Gone > 0 {
		resend := fmt.Sprintf("sluice resend --uplink %s --stream %s", name, f.Stream)
		var remedies []string
		if m.Gone > 0 {
			remedies = append(remedies, fmt.Sprintf("The gateway no longer has %d of them.", m.Gone))
		}
		if m.Kept > 0 {
			remedies = append(remedies, fmt.Sprintf("To send %d again, run `%s --missing`.", m.Kept, resend))
		}
		s.addProblem("Kafka may lack %s of %s that uplink %s sent: %s. %s To go on without them, run `%s --dismiss`",
			some(m.Kept+m.Gone, "record"), f.Stream, name, m.Cause, strings.Join(remedies, " "), resend)
	}
	if f.SetAside > 0 {
		s.addDroppedAsides("uplink "+name, f.Stream, f.SetAsideDropped)
	}
}

// uplinksOnward lists the uplinks that would send on a Topic from a Stream.
func (d *Daemon) uplinksOnward(c *config.Config, namespace, streamName, topic string) (found []Onward) {
	for _, u := range c.Uplinks {
		for _, f := range u.Forwards {
			if f.Stream == streamName {
				found = append(found, Onward{"uplink", u.Name, uplink.TopicFor(f.Topic, d.config.Gateway.ID, namespace, streamName, topic, u.StateTopic)})
			}
		}
	}
	return found
}

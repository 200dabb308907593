package daemon

import (
	"slices"

	"github.com/sluice-mq/sluice/adapters/bridge"
	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/downlink"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
)

type legacyLinks struct {
	uplinks   links[config.Uplink, *uplink.Uplink]
	downlinks links[downlinkConfig, *downlink.Downlink]
	bridges   links[config.Bridge, *bridge.Bridge]
}

type legacyLink struct{ *legacy }

func newUplinks(d *Daemon) component { return newLegacy(d, (*Daemon).startUplinks) }

func init() {
	builtIn["bridges"] = func(d *Daemon) component { return newLegacy(d, (*Daemon).startBridges) }
	builtIn["downlinks"] = func(d *Daemon) component { return legacyLink{newLegacy(d, (*Daemon).startDownlinks)} }
}

func (l legacyLink) report(s *Status) {
	l.legacy.report(s)
	for _, u := range s.Uplinks {
		s.addProblemIf(u.Error != "", "uplink %s is down: %s", u.Name, u.Error)
		s.addProblemIf(u.Error == "" && u.StateError != "", "uplink %s cannot write its state topic: %s", u.Name, u.StateError)
		for _, f := range u.Forwards {
			s.addProblemIf(f.Paused != "", "uplink %s has paused %s: %s", u.Name, f.Stream, f.Paused)
			s.addProblemIf(f.SetAside > 0, "uplink %s has set aside %s of %s; see sluice aside", u.Name, some(f.SetAside, "record"), f.Stream)
		}
	}
	for _, l := range s.Downlinks {
		told := slices.ContainsFunc(s.Uplinks, func(u UplinkStatus) bool { return u.Name == l.Uplink && u.Error == l.Paused })
		s.addProblemIf(l.Paused != "" && !told, "uplink %s takes nothing in from %s: %s", l.Uplink, l.Topic, l.Paused)
	}
	for _, b := range s.Bridges {
		s.addProblemIf(b.Error != "", "bridge %s is down: %s", b.Name, b.Error)
		s.addProblemIf(b.InwardPaused != "", "bridge %s takes nothing in: %s", b.Name, b.InwardPaused)
		for _, f := range b.Forwards {
			s.addProblemIf(f.Paused != "", "bridge %s has paused %s: %s", b.Name, f.Stream, f.Paused)
		}
		for _, sub := range b.Subscriptions {
			s.addProblemIf(sub.Error != "", "bridge %s is not subscribed to %s: %s", b.Name, sub.Filter, sub.Error)
		}
	}
}

func (legacyLink) metrics(s *Status, p *metrics.Page) {
	s.uplinkMetrics(p)
	s.downlinkMetrics(p)
	s.bridgeMetrics(p)
}

func (k legacyLink) linksWorking() map[string]bool {
	d := k.d
	working := map[string]bool{}
	for _, u := range d.uplinks.list() {
		s := u.Status()
		working["uplink "+s.Name] = s.Error == ""
		for _, f := range s.Forwards {
			working["forward "+s.Name+"/"+f.Stream] = s.Error == "" && f.Paused == "" && (f.Backlog == 0 || f.Sent > 0)
		}
	}
	for _, l := range d.downlinks.list() {
		s := l.Status()
		working["downlink "+s.Uplink+"/"+qualified(s.Namespace, s.Topic)] = s.Paused == "" && s.ReceivedBytes > 0
	}
	for _, b := range d.bridges.list() {
		s := b.Status()
		works := s.Error == ""
		for _, f := range s.Forwards {
			works = works && f.Paused == ""
		}
		for _, sub := range s.Subscriptions {
			works = works && sub.Error == ""
		}
		working["bridge "+s.Name] = works
	}
	return working
}

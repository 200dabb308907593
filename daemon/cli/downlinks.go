//go:build !core

package cli

import "github.com/sluice-mq/sluice/daemon"

func init() { linkSections = append(linkSections, printDownlinks) }

func printDownlinks(p Process, s *daemon.Status) {
	tableSection(p, "DOWNLINK\tUPLINK\tLAG\tRECEIVED\tEXPIRED\tREFUSED\tMISSED", s.Downlinks, func(l daemon.DownlinkStatus) []any {
		return []any{l.Topic, l.Uplink, l.Lag, l.Received, l.Expired, l.Refused, l.Missed}
	})
}

//go:build !core

package cli

import "github.com/sluice-mq/sluice/daemon"

func init() {
	linkSections = append(linkSections, func(p Process, s *daemon.Status) { section(p, s.Downlinks, printDownlinks) })
}

func printDownlinks(p Process, downlinks []daemon.DownlinkStatus) {
	printTable(p, "DOWNLINK\tUPLINK\tLAG\tRECEIVED\tEXPIRED\tREFUSED\tMISSED", downlinks, func(l daemon.DownlinkStatus) []any {
		return []any{l.Topic, l.Uplink, l.Lag, l.Received, l.Expired, l.Refused, l.Missed}
	})
}

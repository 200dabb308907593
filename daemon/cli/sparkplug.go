//go:build !core

package cli

import "github.com/sluice-mq/sluice/daemon"

func init() { linkSections = append(linkSections, printSparkplug) }

func printSparkplug(p Process, s *daemon.Status) {
	b := s.Sparkplug
	if b == nil {
		return
	}
	const header = "SPARKPLUG\tNODES\tDEVICES\tOFFLINE\tMESSAGES\tREADINGS\tNOT STORED\tMISSING\tDEAD LETTERS\tREBIRTHS\tBACKLOG\tSTATE"
	tableSection(p, header, []*daemon.SparkplugStatus{b}, func(*daemon.SparkplugStatus) []any {
		return []any{b.Namespace, b.Nodes, b.Devices, b.Offline, b.Received, b.Readings, b.NotStored, b.Missing, b.DeadLetters, b.Rebirths, b.Backlog, size(b.StateBytes)}
	})
	if b.LastFailure != "" {
		p.printf("the last dead letter, in %s: %s\n", b.DeadLettersIn, plain(b.LastFailure))
	}
}

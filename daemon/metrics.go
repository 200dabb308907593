package daemon

import (
	"net/http"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
)

// A metricsSource is a component that turns its part of the Status into metrics. It labels only with
// names that the config gives or caps in number: never with a Topic, a client id or an error's text.
type metricsSource interface{ metrics(*Status, *metrics.Page) }

func (d *Daemon) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", metrics.ContentType)
	_ = d.metrics(d.Status()).Write(w) // the scraper has gone
}

func (d *Daemon) metrics(s *Status) *metrics.Page {
	p := new(metrics.Page)
	p.About("gateway", s.Gateway, "version", s.Version).Add("info", 1, "Always 1.")
	m := p.About()
	m.Flag("healthy", s.Healthy, "1 while the daemon and its disk work, even if a Stream is full or a link is down; sluice_problems counts those.")
	m.Add("problems", float64(len(s.Problems)), "Things that need a person; the console and sluice status word them.")
	m.Add("uptime_seconds", float64(s.UptimeSeconds), "Time since the daemon started.")
	m.Flag("config_refused", s.Config.Error != "", "1 while the config on disk is bad, and the last good one runs.")
	m.Flag("config_restart_needed", len(s.Config.RestartNeeded) > 0, "1 while a change waits for a restart.")
	m.Add("config_reloads_total", float64(s.Config.Reloads), "Reloads that were applied.")
	m.Add("messages_published_total", float64(s.Messages.Published), "Messages accepted.")
	m.Add("messages_refused_total", float64(s.Messages.Refused), "Messages that could not be stored, and were not acknowledged.")
	m.Add("messages_not_stored_total", float64(s.Messages.NotStored), "Messages that asked for no ack, and could not be stored.")
	m.Add("process_resident_memory_bytes", float64(s.Process.ResidentBytes), "The daemon's RSS.")
	m.Add("process_cpu_seconds_total", s.Process.CPUSeconds, "CPU time, user and system.")
	m.Add("process_goroutines", float64(s.Process.Goroutines), "Goroutines.")
	for source := range each[metricsSource](d) {
		source.metrics(s, p)
	}
	return p
}

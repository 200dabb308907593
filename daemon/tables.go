package daemon

import (
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/table"
)

func tableEntry() kind {
	k := newKind(table.Kind, tablesIn, nil)
	k.report, k.metrics, k.warn = reportTables, tableMetrics, warnOfTables
	return k
}

func retainedEntry() kind {
	k := newKind(table.RetainedKind, retainedIn, nil)
	k.report, k.metrics = reportRetained, retainedMetrics
	return k
}

func tablesIn(c *config.Config, name string) (all []table.Options) {
	for _, t := range c.Tables {
		if t.Namespace == name {
			all = append(all, table.Options{Name: t.Name, Filters: t.Filters, Engine: t.Engine, MaxBytes: int64(t.MaxSize)})
		}
	}
	return all
}

// retainedIn also covers a namespace that has left the config, whose Router still stores there.
func retainedIn(c *config.Config, _ string) []table.Options {
	return []table.Options{{Engine: c.Retained.Engine, MaxBytes: int64(c.Retained.MaxSize)}}
}

func warnOfTables(d *Daemon) {
	for _, l := range table.Kind.Leftovers(d.storage, d.namespaces()...) {
		d.log.Warn("a Table that is not in the config still has records, which are kept",
			"event", "abandoned", "namespace", l.Namespace, "table", l.Name, "bytes", l.Bytes)
	}
}

// A TableStatus says what a Table holds.
type TableStatus struct {
	Namespace    string   `json:"namespace"`
	Name         string   `json:"name,omitempty"`
	Filters      []string `json:"filters,omitempty"`
	Engine       string   `json:"engine"`
	Unconfigured bool     `json:"unconfigured,omitempty"`
	table.Stats
}

func reportTables(d *Daemon, s *Status) {
	s.Tables = tableStatuses(d, table.Kind)
	for _, l := range table.Kind.Leftovers(d.storage, d.namespaces()...) {
		s.Tables = append(s.Tables, TableStatus{Namespace: l.Namespace, Name: l.Name, Engine: l.Engine, Unconfigured: true, Stats: table.Stats{Bytes: l.Bytes}})
	}
}

func reportRetained(d *Daemon, s *Status) { s.Retained = tableStatuses(d, table.RetainedKind) }

func tableStatuses(d *Daemon, k *namespace.Kind[table.Options, *table.Table]) []TableStatus {
	all := []TableStatus{}
	for _, home := range d.namespaces() {
		for _, t := range k.In(home).List() {
			o := t.Options()
			all = append(all, TableStatus{Namespace: home.Name(), Name: o.Name, Filters: o.Filters, Engine: o.Engine, Stats: t.Stats()})
		}
	}
	return all
}

func tableMetrics(s *Status, p *metrics.Page) {
	for _, t := range s.Tables {
		m := p.About("namespace", t.Namespace, "table", t.Name)
		m.Add("table_rows", float64(t.Rows), "Keys that have a value.")
		m.Add("table_row_bytes", float64(t.RowBytes), "The size of the present values.")
		m.Add("table_bytes", float64(t.Bytes), "Space taken, with values that were replaced.")
		m.Add("table_max_bytes", float64(t.MaxBytes), "The size cap, or 0 if the Table is no longer in the config.")
		m.Add("table_damaged_total", float64(t.Damaged), "Rows lost to damage.")
	}
}

func retainedMetrics(s *Status, p *metrics.Page) {
	for _, t := range s.Retained {
		m := p.About("namespace", t.Namespace)
		m.Add("retained_messages", float64(t.Rows), "Topics that have a retained message.")
		m.Add("retained_bytes", float64(t.RowBytes), "The size of the retained messages.")
		m.Add("retained_max_bytes", float64(t.MaxBytes), "Their size cap.")
	}
}

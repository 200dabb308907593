package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/router/loss"
)

// An untilFlag is the end of a period. A date alone includes that day.
type untilFlag struct{ timeFlag }

func (u *untilFlag) UnmarshalText(text []byte) error {
	if day, err := time.ParseInLocation(time.DateOnly, string(text), time.Local); err == nil {
		u.at = day.AddDate(0, 0, 1)
		return nil
	}
	return u.timeFlag.UnmarshalText(text)
}

// localZone is the machine's time zone under its own name, which Go hides as "Local" unless TZ gives it.
func localZone() *time.Location {
	if time.Local.String() != "Local" {
		return time.Local
	}
	path, _ := os.Readlink("/etc/localtime")
	if _, name, found := strings.Cut(path, "zoneinfo/"); found {
		if zone, err := time.LoadLocation(name); err == nil {
			return zone
		}
	}
	return time.Local
}

func printPeriodHead(p Process, a auditResult) {
	var gateways []string
	for _, g := range a.Gateways {
		gateways = append(gateways, plain(g.ID))
	}
	since, until := "the beginning", "now"
	if t := a.Period.Since; !t.IsZero() {
		since = t.Format(time.DateTime)
	}
	if t := a.Period.Until; !t.IsZero() {
		until = t.Format(time.DateTime)
		if t.Format(time.TimeOnly) == "00:00:00" {
			until = t.AddDate(0, 0, -1).Format(time.DateOnly) + " 24:00:00"
		}
		if t.After(a.Made) {
			until += ", which has yet to come"
		}
	}
	source := "Kafka, compared with the gateway"
	if a.FromKafkaAlone {
		source = "Kafka, compared with what each gateway has reported"
	}
	p.printf("Audit report\nGateway    %s\nPeriod     from %s to %s\nTime zone  %s\nSource     %s\nMade       %s, by sluice %s (commit %s)\n\n",
		strings.Join(gateways, ", "), since, until, plain(a.Period.Zone), source, a.Made.Format(time.DateTime+" -07:00"), a.Version, a.Commit)
}

// periodLegend is for readers who do not have the manual.
const periodLegend = `Pending      still on the gateway, waiting to be sent
Aged out     sent to Kafka, which may since have deleted it for its age; not counted as missing
Unexplained  stored by the gateway, but not in Kafka, and no cause is known
Unvouched    nothing is known to be missing, but for part of the time a loss could have gone uncounted
`

func printDays(p Process, r *audit.Report) {
	days := r.Period.Days
	if len(days) == 0 {
		p.printf("nothing is known to have come in this period\n")
		return
	}
	if len(days) > 1 {
		days = append(slices.Clip(days), &audit.Day{Counts: r.Total, Missing: r.Missing, Verdict: r.Verdict})
	}
	printTable(p, "STREAM\tDAY\t"+countsHead(r)+"\tAGED OUT\tUNEXPLAINED\tLOST\tSET ASIDE\tREFUSED\tVERDICT", days, func(d *audit.Day) []any {
		stream, day := "total", ""
		if d.Gateway != "" {
			stream, day = dayStream(r, d), dayRange(d)
		}
		m := d.Missing
		return append(countsRow(r, stream, day, d.Counts), d.AgedOut, d.Unexplained, m.Count(loss.Lost), m.Count(loss.SetAside), m.Count(loss.Refused), d.Verdict)
	})
	type cause struct {
		*audit.Day
		audit.Missing
	}
	var causes []cause
	for _, d := range r.Period.Days {
		for _, m := range d.Missing {
			causes = append(causes, cause{d, m})
		}
	}
	tableSection(p, "STREAM\tDAY\tMESSAGES\tOUTCOME\tCAUSE", causes, func(c cause) []any {
		return []any{dayStream(r, c.Day), dayRange(c.Day), c.Count, fmt.Sprintf("%s %s", c.Outcome, stage(c.Missing)), causeText(c.Cause)}
	})
	p.printf("\n")
	if r.Total.LeftOut > 0 {
		p.printf("Left out     not sent, as the forward's filters ask; not counted as missing\n")
	}
	p.printf("%s\n", periodLegend)
	if slices.ContainsFunc(r.Period.Days, func(d *audit.Day) bool { return d.MayBeOutside }) {
		p.printf("* some or all of these may have come outside the period\n")
	}
}

// dayStream names the uplink only where two send the Stream to this cluster.
func dayStream(r *audit.Report, d *audit.Day) string {
	if d.Stream == "" {
		return d.Gateway + ", any Stream"
	}
	name := strings.Join([]string{d.Gateway, d.Namespace, d.Stream}, "/")
	if slices.ContainsFunc(r.Accounts, func(a audit.Account) bool {
		return a.Gateway == d.Gateway && a.Namespace == d.Namespace && a.Stream == d.Stream && a.Uplink != d.Uplink
	}) {
		name += " by " + d.Uplink
	}
	return name
}

func dayRange(d *audit.Day) string {
	days := cmp.Or(d.Day, "unknown")
	if d.LastDay != d.Day {
		days += " to " + cmp.Or(d.LastDay, "unknown")
	}
	if d.MayBeOutside {
		days += " *"
	}
	return days
}

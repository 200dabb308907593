package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/loss"
)

// maxPrinted caps the gaps, and the holes, that are printed for a Shard. JSON has more.
const maxPrinted = 20

func (c auditCommand) printAudit(p Process, result auditResult) {
	r := result.Report
	if r.Period != nil {
		printPeriodHead(p, result)
		printDays(p, r)
	} else {
		printShards(p, r)
	}
	for _, a := range r.Accounts {
		if a.Downlinked > 0 {
			p.printf("gap: %s: %s came by a downlink, and are not sent back\n", shardPath(a), count(a.Downlinked))
		}
		printFindings(p, a, "gap", a.Gaps)
		printFindings(p, a, "UNEXPLAINED", a.Holes)
	}
	if !c.Mend {
		c.printAdvice(p, result)
	}
	for _, n := range r.NotStored {
		printNotStored(p, n)
	}
	printUnvouched(p, r)
	if r.Period != nil {
		for _, pause := range r.Period.Pauses {
			p.printf("note: %s, %s: no record of running; it was stopped, or could not write to Kafka\n", plain(pause.Gateway), timeRange(pause.From, pause.To))
		}
	}
	for _, warning := range r.Warnings {
		p.printf("warning: %s\n", plain(warning))
	}
	printVerdict(p, result)
}

func printShards(p Process, r *audit.Report) {
	rows := r.Accounts
	if len(rows) > 1 {
		rows = append(slices.Clip(rows), audit.Account{Counts: r.Total})
	}
	printTable(p, "SHARD\tUPLINK\t"+countsHead(r)+"\tIN GAPS\tAGED OUT\tUNEXPLAINED\tDUPLICATES\tRESENT", rows, func(a audit.Account) []any {
		shard := "total"
		if a.Gateway != "" {
			shard = shardPath(a)
		}
		return append(countsRow(r, shard, a.Uplink, a.Counts), a.InGaps, a.AgedOut, a.Unexplained, a.Duplicates, a.Resent)
	})
}

// countsHead and countsRow have a column for what filters left out only if they left out any.
func countsHead(r *audit.Report) string {
	if r.Total.LeftOut > 0 {
		return "STORED\tARRIVED\tLEFT OUT\tPENDING"
	}
	return "STORED\tARRIVED\tPENDING"
}

func countsRow(r *audit.Report, first, second string, c audit.Counts) []any {
	if r.Total.LeftOut > 0 {
		return []any{first, second, c.Stored, c.Arrived, c.LeftOut, c.Pending}
	}
	return []any{first, second, c.Stored, c.Arrived, c.Pending}
}

// shardPath is how its records' ids begin.
func shardPath(a audit.Account) string {
	return plain(strings.Join([]string{a.Gateway, a.Namespace, a.Stream, strconv.Itoa(a.Shard)}, "/"))
}

func printFindings(p Process, a audit.Account, kind string, findings []audit.Finding) {
	for _, f := range findings[:min(len(findings), maxPrinted)] {
		cause := f.Cause
		if outcome, why := audit.Words(f.Cause); kind == "gap" && outcome == loss.Lost {
			cause = fmt.Sprintf("%s: %s", outcome, why)
		}
		if f.Detail != "" {
			cause += ": " + f.Detail
		}
		p.printf("%s: %s/%s, %s: %s\n", kind, shardPath(a), cmp.Or(f.Epoch, "?"), offsets(f.First, f.Next), plain(cause))
	}
	if len(findings) > maxPrinted {
		p.printf("%s: %s has more; see --json\n", kind, shardPath(a))
	}
}

func printNotStored(p Process, n audit.NotStored) {
	var note string
	switch {
	case !n.IsMissing():
		note = "; the config asks for that, so they do not count as missing"
	case n.Stream == "":
		note = "; they may have been bound for any Stream"
	}
	p.printf("not stored: %s, %s, %s: %s %s: %s%s\n",
		plain(n.Gateway), plain(n.Where), timeRange(n.First, n.Last), count(n.Count), plain(string(n.Outcome)), plain(causeText(n.Cause)), note)
}

// printUnvouched shows each gateway's latest few, unless the report is for a period.
func printUnvouched(p Process, r *audit.Report) {
	left := map[string]int{}
	for _, s := range r.Unvouched {
		left[s.Gateway]++
	}
	hidden := 0
	for _, s := range r.Unvouched {
		if left[s.Gateway] > maxPrinted && r.Period == nil {
			hidden++
		} else {
			p.printf("unvouched: %s, %s: %s\n", plain(s.Gateway), timeRange(s.From, s.To), plain(s.Detail))
		}
		left[s.Gateway]--
	}
	if hidden > 0 {
		p.printf("unvouched: %d earlier; see --json\n", hidden)
	}
	for _, g := range r.Gateways {
		named := slices.ContainsFunc(r.Unvouched, func(s audit.Stretch) bool { return s.Gateway == g.ID && s.To.IsZero() })
		covered := r.Period != nil && !r.Period.Until.IsZero() && !g.LastReport.Before(r.Period.Until)
		if !g.LastReport.IsZero() && !named && !covered {
			p.printf("last report: %s, %s: what it stored or lost after that is not known here\n", plain(g.ID), g.LastReport.Format(time.RFC3339))
		}
	}
}

func timeRange(from, to time.Time) string {
	first, last := from.Format(time.RFC3339), to.Format(time.RFC3339)
	switch {
	case from.IsZero() && to.IsZero():
		return "at any time"
	case from.IsZero():
		return "until " + last
	case to.IsZero():
		return "since " + first
	case first == last:
		return first
	}
	return first + " to " + last
}

func causeText(c loss.Cause) string {
	if text, known := daemon.CauseTexts[c]; known {
		return fmt.Sprintf("%s (%s)", c, text.Why)
	}
	return string(c)
}

func stage(m audit.Missing) string {
	if m.Stored {
		return "after storing"
	}
	return "before storing"
}

// printVerdict ends the report. It says ok only if nothing is missing and the audit can vouch for that.
func printVerdict(p Process, a auditResult) {
	var rest []string
	if n := a.Total.LeftOut; n > 0 {
		rest = append(rest, count(n)+" left out by filters")
	}
	if n := a.Total.Pending; n > 0 {
		rest = append(rest, count(n)+" pending on the gateway")
	}
	if n := a.Total.AgedOut; n > 0 {
		rest = append(rest, count(n)+" sent and since aged out of Kafka")
	}
	if n := len(a.Unvouched); n > 0 {
		rest = append(rest, "the audit cannot vouch for "+english.Plural(n, "stretch", "stretches")+" of time")
	}
	verdict := "ok: nothing is missing"
	switch {
	case a.Total.Unexplained == 0 && len(a.Missing) == 0 && a.Total.Forbidden > 0:
		verdict = "DUPLICATED: " + count(a.Total.Forbidden) + " despite exactly_once"
	case !a.Verdict.OK():
		verdict = "MISSING: " + whatIsMissing(a.Report)
	case a.Verdict == audit.Unvouched:
		verdict = "nothing is known to be missing"
	case a.FromKafkaAlone:
		verdict += " from what has been reported"
	}
	p.printf("%s\n", plain(strings.Join(append([]string{verdict}, rest...), "; ")))
}

// whatIsMissing keeps what is gone apart from refusals.
func whatIsMissing(r *audit.Report) string {
	var parts []string
	if n := r.Total.Unexplained; n > 0 {
		parts = append(parts, count(n)+" unexplained")
	}
	for _, m := range r.Missing {
		text := fmt.Sprintf("%s %s %s (%s)", count(m.Count), m.Outcome, stage(m), m.Cause)
		if m.Outcome == loss.Refused {
			text = fmt.Sprintf("%s refused (%s), which senders may have sent again", count(m.Count), m.Cause)
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

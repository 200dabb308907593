package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

type auditCommand struct {
	configFlag
	Uplink     string   `placeholder:"NAME" help:"Only this uplink's cluster."`
	All        bool     `help:"Every gateway, from Kafka alone. This is the default where there is no data folder."`
	Gateway    string   `placeholder:"ID" help:"Only this gateway, from Kafka alone."`
	Topic      string   `help:"Only what is sent to this Kafka topic."`
	Since      timeFlag `placeholder:"TIME" help:"Leave out epochs with no report since this time, such as 2026-03-01 or 30d."`
	Brokers    []string `placeholder:"HOST:PORT" help:"Audit every gateway in a cluster that needs no TLS or SASL, with no config file."`
	StateTopic string   `placeholder:"TOPIC" help:"The state topic, instead of the config's or sluice.state."`
	JSON       bool     `help:"Print JSON."`
}

// An auditResult is the outcome for one uplink's cluster.
type auditResult struct {
	Uplink string `json:"uplink"`
	OK     bool   `json:"ok"`
	// Error says why the audit could not tell.
	Error string `json:"error"`
	*audit.Report
}

func (c auditCommand) Run(ctx context.Context, p Process) error {
	uplinks, gateway, err := c.targets(p)
	if err != nil {
		return err
	}
	var all []auditResult
	var failures []error
	for _, u := range uplinks {
		o := audit.Options{
			Cluster: daemon.Cluster(u), StateTopic: cmp.Or(c.StateTopic, u.StateTopic),
			Gateway: c.Gateway, Topic: c.Topic, Since: c.Since.at, Progress: auditProgress(p),
		}
		if gateway != nil {
			o.Holdings = func() (audit.Holdings, error) { return holdings(ctx, gateway, u) }
		}
		report, err := audit.Run(ctx, o)
		a := auditResult{Uplink: u.Name, Report: report}
		if err != nil {
			a.Error = err.Error()
		} else {
			err = auditFailure(report.Total)
			if !c.JSON {
				printAudit(p, report)
			}
		}
		if a.OK = err == nil; !a.OK && u.Name != "" {
			err = fmt.Errorf("uplink %s: %w", u.Name, err)
		}
		all, failures = append(all, a), append(failures, err)
	}
	if c.JSON {
		failures = append(failures, p.printJSON(all))
	}
	return errors.Join(failures...)
}

// targets returns the clusters to audit, and the gateway to compare them with, if any.
func (c auditCommand) targets(p Process) (uplinks []config.Uplink, gateway *config.Config, err error) {
	if len(c.Brokers) > 0 {
		return []config.Uplink{{Brokers: c.Brokers, StateTopic: "sluice.state"}}, nil, nil
	}
	if gateway, err = c.load(); err != nil {
		return nil, nil, err
	}
	var names []string
	for _, u := range gateway.Uplinks {
		names = append(names, u.Name)
		if c.Uplink == "" || c.Uplink == u.Name {
			uplinks = append(uplinks, u)
		}
	}
	switch {
	case len(names) == 0:
		return nil, nil, errors.New("there is no uplink to audit; give a --config that has one, or --brokers")
	case len(uplinks) == 0:
		return nil, nil, errors.New("give --uplink one of: " + strings.Join(names, ", "))
	case c.All || c.Gateway != "":
		return uplinks, nil, nil
	}
	dir := string(gateway.Gateway.DataDir)
	if entries, err := os.ReadDir(dir); errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		p.errorf("%s holds no data, so every gateway is audited from Kafka alone\n", plain(dir))
		return uplinks, nil, nil
	}
	return uplinks, gateway, nil
}

func holdings(ctx context.Context, c *config.Config, u config.Uplink) (h audit.Holdings, err error) {
	err = admin.Call(ctx, string(c.Gateway.DataDir), http.MethodGet, daemon.HoldingsPath, daemon.UplinkName{Uplink: u.Name}, &h)
	if errors.Is(err, admin.ErrNotRunning) {
		h, err = daemon.StoppedHoldings(c, u)
	}
	if err != nil {
		return h, fmt.Errorf("%w (or give --gateway %s to audit from Kafka alone)", err, c.Gateway.ID)
	}
	return h, nil
}

func auditProgress(p Process) func(string, int64, int64) {
	shown := time.Now()
	return func(topic string, read, total int64) {
		if time.Since(shown) >= 5*time.Second {
			p.errorf("%s: read %s of about %s records\n", plain(topic), count(uint64(read)), count(uint64(total)))
			shown = time.Now()
		}
	}
}

func auditFailure(c audit.Counts) error {
	switch {
	case c.OK():
		return nil
	case c.Forbidden == 0:
		return fmt.Errorf("the audit failed: %s unexplained", count(c.Unexplained))
	}
	return fmt.Errorf("the audit failed: %s unexplained, and %s duplicated despite exactly_once", count(c.Unexplained), count(c.Forbidden))
}

// maxPrinted caps the gaps, and the holes, that are printed for a Shard. JSON has more.
const maxPrinted = 20

func printAudit(p Process, r *audit.Report) {
	rows := r.Accounts
	if len(rows) > 1 {
		rows = append(slices.Clip(rows), audit.Account{Counts: r.Total})
	}
	printTable(p, "SHARD\tUPLINK\tSTORED\tARRIVED\tPENDING\tIN GAPS\tAGED OUT\tUNEXPLAINED\tDUPLICATES\tRESENT", rows, func(a audit.Account) []any {
		shard := "total"
		if a.Gateway != "" {
			shard = shardPath(a)
		}
		return []any{shard, a.Uplink, a.Stored, a.Arrived, a.Pending, a.InGaps, a.AgedOut, a.Unexplained, a.Duplicates, a.Resent}
	})
	for _, a := range r.Accounts {
		if a.Downlinked > 0 {
			p.printf("gap: %s: %s came by a downlink, and are not sent back\n", shardPath(a), count(a.Downlinked))
		}
		printFindings(p, a, "gap", a.Gaps)
		printFindings(p, a, "UNEXPLAINED", a.Holes)
	}
	for _, warning := range r.Warnings {
		p.printf("warning: %s\n", plain(warning))
	}
	if r.Total.OK() {
		p.printf("ok: every record is accounted for\n")
	}
}

// shardPath is how its records' ids begin.
func shardPath(a audit.Account) string {
	return plain(strings.Join([]string{a.Gateway, a.Namespace, a.Stream, strconv.Itoa(a.Shard)}, "/"))
}

func printFindings(p Process, a audit.Account, kind string, findings []audit.Finding) {
	for _, f := range findings[:min(len(findings), maxPrinted)] {
		cause := f.Cause
		if f.Detail != "" {
			cause += ": " + f.Detail
		}
		p.printf("%s: %s/%s, %s: %s\n", kind, shardPath(a), cmp.Or(f.Epoch, "?"), offsets(f.First, f.Next), plain(cause))
		if kind != "gap" && f.Held {
			p.printf("  the gateway can mend this: sluice resend --uplink %s --stream %s --shard %d --from %d --to %d\n",
				a.Uplink, a.Stream, a.Shard, f.First, f.Next-1)
		}
	}
	if len(findings) > maxPrinted {
		p.printf("%s: %s has more; see --json\n", kind, shardPath(a))
	}
}

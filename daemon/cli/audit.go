package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

type auditCommand struct {
	configFlag
	Uplink     string    `placeholder:"NAME" help:"Only this uplink's cluster."`
	All        bool      `help:"Every gateway, from Kafka alone. This is the default where there is no data folder."`
	Gateway    string    `placeholder:"ID" help:"Only this gateway, from Kafka alone."`
	Topic      string    `help:"Only what is sent to this Kafka topic."`
	Since      timeFlag  `placeholder:"TIME" help:"Report by Stream and day on what came since this time, such as 2026-03-01 or 30d."`
	Until      untilFlag `placeholder:"TIME" help:"End the report's period at this time. A date alone includes that day."`
	Strict     bool      `help:"Also exit 1 if anything was lost, set aside or refused for a known cause, or if a gateway is silent or has no state topic."`
	Brokers    []string  `placeholder:"HOST:PORT" help:"Audit every gateway in a cluster that needs no TLS or SASL, with no config file."`
	StateTopic string    `placeholder:"TOPIC" help:"The state topic, instead of the config's or sluice.state."`
	Mend       bool      `help:"On the gateway, have the running daemon send again all that is unexplained."`
	ListHoles  bool      `help:"Print only what is unexplained, a range a line, for sluice resend --holes on the gateway."`
	JSON       bool      `help:"Print JSON."`
}

// Help is what kong adds to the command's own --help.
func (auditCommand) Help() string {
	return "It downloads each topic whole, past any max_bandwidth or data cap, and so does --mend. For a gateway on a metered link, run it at a desk, with --gateway."
}

// An auditResult is the outcome for one uplink's cluster.
type auditResult struct {
	Uplink string `json:"uplink"`
	// OK is the Report's. Explained says that all that is missing has a known cause.
	OK        bool `json:"ok"`
	Explained bool `json:"explained"`
	// Error says why the audit could not tell.
	Error string `json:"error"`
	// Made, Version and Commit say when, and by which program, the report was made.
	Made           time.Time `json:"made"`
	Version        string    `json:"version"`
	Commit         string    `json:"commit"`
	FromKafkaAlone bool      `json:"from_kafka_alone"`
	// Mended is what --mend did after the Report was made.
	Mended []*mendedShard `json:"mended,omitempty"`
	*audit.Report
}

// Validate is called by the parser.
func (c auditCommand) Validate() error {
	switch {
	case c.Since.at.After(time.Now()):
		return errors.New("--since has yet to come")
	case !c.Until.at.IsZero() && !c.Until.at.After(c.Since.at):
		return errors.New("--until is not after --since")
	case c.ListHoles && (c.Mend || c.JSON || c.Strict):
		return errors.New("--list-holes takes no --mend, --json or --strict")
	case c.Mend && c.Strict:
		return errors.New("--mend takes no --strict; run the audit again afterwards")
	}
	return nil
}

func (c auditCommand) Run(ctx context.Context, p Process) error {
	uplinks, gateway, err := c.targets(p)
	if err != nil {
		return err
	}
	var mend *mender
	if c.Mend && gateway == nil {
		return errors.New("--mend needs the gateway's data folder, and no --all, --gateway or --brokers; elsewhere, the audit without it gives the command")
	} else if c.Mend { // before Kafka is read, which may cost much
		if mend, err = newMender(ctx, forwardFlags{liveFlags: liveFlags{folderFlags: folderFlags{configFlag: c.configFlag}}}); err != nil {
			return err
		}
	}
	var all []auditResult
	var failures []error
	zone, build := localZone(), daemon.Build()
	for _, u := range uplinks {
		o := audit.Options{
			Cluster: daemon.Cluster(u), StateTopic: cmp.Or(c.StateTopic, u.StateTopic),
			Gateway: c.Gateway, Topic: c.Topic, Since: c.Since.at, Until: c.Until.at, Zone: zone, Progress: auditProgress(p),
		}
		if gateway != nil {
			withArrivals := !c.Since.at.IsZero() || !c.Until.at.IsZero()
			o.Holdings = func() (audit.Holdings, error) { return holdings(ctx, gateway, u, withArrivals) }
		}
		var unlisted error
		if c.Mend {
			o.EachHole = func(h audit.Hole) { mend.add(ctx, h) }
		} else if c.ListHoles {
			o.EachHole = listHoles(p, &unlisted)
		}
		report, err := audit.Run(ctx, o)
		a := auditResult{
			Uplink: u.Name, Made: time.Now().In(zone).Truncate(time.Second), Version: build.Version, Commit: build.Commit,
			FromKafkaAlone: gateway == nil, Report: report,
		}
		switch {
		case err != nil:
			a.Error = err.Error()
		case c.ListHoles:
			err = unlisted
		default:
			err = c.conclude(ctx, p, &a, mend)
		}
		if err != nil && u.Name != "" {
			err = fmt.Errorf("uplink %s: %w", u.Name, err)
		}
		all, failures = append(all, a), append(failures, err)
	}
	if c.JSON {
		failures = append(failures, p.printJSON(all))
	}
	return errors.Join(failures...)
}

// conclude prints an audit that could tell, ends its mending, and gives the exit code.
func (c auditCommand) conclude(ctx context.Context, p Process, a *auditResult, mend *mender) error {
	a.OK, a.Explained = a.Report.OK(), a.Total.Explained()
	if !c.JSON {
		c.printAudit(p, *a)
	}
	if mend == nil {
		return c.failure(a.Report)
	}
	var err error
	a.Mended, err = mend.finish(ctx)
	if !c.JSON {
		printMended(p, a.Mended)
	}
	if n := a.Total.Forbidden; n > 0 {
		return errors.Join(err, fmt.Errorf("the audit failed: %s duplicated despite exactly_once", count(n)))
	}
	return err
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
	entries, err := os.ReadDir(dir)
	onlyCertificate := len(entries) == 1 && entries[0].Name() == "opcua" // which a command at a desk may have made
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 || onlyCertificate {
		p.errorf("%s holds no data, so every gateway is audited from Kafka alone\n", plain(dir))
		return uplinks, nil, nil
	}
	return uplinks, gateway, nil
}

func holdings(ctx context.Context, c *config.Config, u config.Uplink, withArrivals bool) (h audit.Holdings, err error) {
	request := daemon.HoldingsRequest{UplinkName: daemon.UplinkName{Uplink: u.Name}, Arrivals: withArrivals}
	err = admin.Call(ctx, string(c.Gateway.DataDir), http.MethodGet, daemon.HoldingsPath, request, &h)
	if errors.Is(err, admin.ErrNotRunning) {
		h, err = daemon.StoppedHoldings(ctx, c, u, withArrivals)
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

// failure gives the exit code. A stretch that has ended is no failure even
// under --strict, or one power cut would fail every later audit.
func (c auditCommand) failure(r *audit.Report) error {
	switch total := r.Total; {
	case total.Forbidden > 0:
		return fmt.Errorf("the audit failed: %s unexplained, and %s duplicated despite exactly_once", count(total.Unexplained), count(total.Forbidden))
	case total.Unexplained > 0:
		return fmt.Errorf("the audit failed: %s unexplained", count(total.Unexplained))
	case c.Strict && !r.Verdict.OK():
		return fmt.Errorf("the audit failed: %s", plain(whatIsMissing(r)))
	case c.Strict && !r.OK():
		unheard := r.Unheard()[0]
		return fmt.Errorf("the audit failed: gateway %s: %s", plain(unheard.Gateway), unheard.Detail)
	}
	return nil
}

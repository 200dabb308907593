package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
)

// shownStretches is how many of the latest the text has. The JSON has all.
const shownStretches = 5

type lossesCommand struct {
	List listLosses `cmd:"" default:"withargs" help:"List what was refused, lost or set aside, by place and cause. This is the default."`
	Ack  ackLosses  `cmd:"" help:"Mark the losses as seen, which ends the problem and keeps the counts."`
}

type listLosses struct{ liveFlags }

func (c listLosses) Run(ctx context.Context, p Process) error {
	var l daemon.Losses
	err := c.call(ctx, http.MethodGet, daemon.LossesPath, nil, &l)
	if errors.Is(err, admin.ErrNotRunning) {
		if stopped := c.inspect(p, func(st *storage.Storage) error {
			l = daemon.Losses{Losses: st.Losses.List(), Incomplete: st.Losses.Incomplete()}
			return nil
		}); stopped != nil {
			return fmt.Errorf("%w; nor can its folder be read: %w", err, stopped)
		}
	} else if err != nil {
		return err
	}
	return output(p, c.JSON, l, printLosses)
}

var stretchReasons = map[loss.Reason]string{
	loss.UncleanStop:    "a crash, a power cut or a failed disk",
	loss.DiskFailed:     "the disk could not be written; the counts come from a copy",
	loss.StateLost:      "the state file was damaged or missing",
	loss.EarlierRelease: "an earlier release ran, which kept no account",
}

func printLosses(p Process, l daemon.Losses) {
	if len(l.Losses) == 0 {
		p.printf("no message is counted as refused, lost or set aside\n")
	} else {
		printTotals(p, l.Losses)
	}
	var causes []loss.Cause
	for _, t := range l.Losses {
		if !slices.Contains(causes, t.Cause) {
			causes = append(causes, t.Cause)
		}
	}
	tableSection(p, "CAUSE\tMEANS\tREMEDY", causes, func(c loss.Cause) []any {
		return []any{c, daemon.CauseTexts[c].Why, daemon.CauseTexts[c].Remedy}
	})
	hidden := max(0, len(l.Incomplete)-shownStretches)
	tableSection(p, "MORE MAY BE UNCOUNTED FROM\tTO\tBECAUSE", l.Incomplete[hidden:], func(s loss.Stretch) []any {
		return []any{timeOrUnknown(s.From), timeOrUnknown(s.To), stretchReasons[s.Reason]}
	})
	if hidden > 0 {
		p.printf("and %d earlier, which --json lists\n", hidden)
	}
}

func printTotals(p Process, totals []loss.Total) {
	printTable(p, "WHERE\tOUTCOME\tCAUSE\tMESSAGES\tUNACKNOWLEDGED\tFIRST\tLAST", totals, func(t loss.Total) []any {
		var unacknowledged any = "-"
		if t.NeedsAck() {
			unacknowledged = t.Unacknowledged
		}
		return []any{t.Where, t.Outcome, t.Cause, t.Count, unacknowledged, timeOrUnknown(t.First), timeOrUnknown(t.Last)}
	})
}

func timeOrUnknown(t time.Time) string {
	if t.IsZero() {
		return "unknown"
	}
	return t.Format(time.RFC3339)
}

type ackLosses struct {
	liveFlags
	confirmFlag
}

func (c ackLosses) Run(ctx context.Context, p Process) error {
	var all daemon.Losses
	if err := c.call(ctx, http.MethodGet, daemon.LossesPath, nil, &all); err != nil {
		return err
	}
	open := slices.DeleteFunc(all.Losses, func(t loss.Total) bool { return t.Unacknowledged == 0 })
	if len(open) == 0 {
		return c.report(p, daemon.Acknowledged{}, "there is nothing to acknowledge")
	}
	var shown daemon.LossesAck
	for _, t := range open {
		shown.Losses = append(shown.Losses, daemon.ShownLoss{Kind: t.Kind, Count: t.Count})
	}
	if !c.JSON {
		printTotals(p, open)
	}
	if err := c.confirm(p, "Mark the losses as seen?"); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.LossesAckPath, shown, func(a daemon.Acknowledged) string {
		if a.Unacknowledged > 0 {
			return "acknowledged; " + count(a.Unacknowledged) + " more came meanwhile, and are still a problem"
		}
		return "acknowledged; the counts are kept"
	})
}

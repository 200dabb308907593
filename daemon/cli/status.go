package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/flash"
)

type statusCommand struct {
	liveFlags
	Check bool `help:"Exit with 1 if there is a problem."`
}

func (c statusCommand) Run(ctx context.Context, p Process) error {
	s, err := c.status(ctx)
	if err != nil {
		return err
	}
	if err := output(p, c.JSON, s, printStatus); err != nil {
		return err
	}
	if c.Check && len(s.Problems) > 0 {
		return fmt.Errorf("the gateway has %s", english.Plural(len(s.Problems), "problem", ""))
	}
	return nil
}

func printStatus(p Process, s *daemon.Status) {
	p.printf("%s: sluice %s, up %s\n", s.Gateway, s.Version, span(s.UptimeSeconds))
	printProblems(p, s.Problems)
	if len(s.Problems) == 0 {
		p.printf("  no problems\n")
	}
	p.printf("\nclients   %d connected, %s; %s\n", s.MQTT.Clients, english.Plural(s.MQTT.OfflineSessions, "offline session", ""), strings.Join(s.MQTT.Listeners, " "))
	for _, l := range s.Listeners {
		if l.Name != "mqtt" && len(l.Listeners) > 0 {
			p.printf("%-9s %s; %s\n", l.Name, strings.TrimSuffix(fmt.Sprintf("%d connected, %s", l.Clients, l.Note), ", "), strings.Join(l.Listeners, " "))
		}
	}
	p.printf("messages  %s published, %s refused, %s lost at QoS 0 or as wills, and %s lost for subscribers since the start\n",
		count(s.Messages.Published), count(s.Messages.Refused), count(s.Messages.NotStored), count(s.MQTT.Dropped))
	if s.Messages.LastCause != "" {
		p.printf("          the last that was not stored met this error at the time: %s\n", plain(s.Messages.LastCause))
	}
	if a := s.Access; a.FailedLogins+a.DeniedPublishes > 0 {
		p.printf("access    %s, %s\n", english.Plural(int(a.FailedLogins), "failed login", ""), english.Plural(int(a.DeniedPublishes), "forbidden publish", "forbidden publishes"))
	}
	p.printf("disk      %s free in %s; writing %s a day\n", size(s.Storage.FreeBytes), plain(s.Storage.Dir), usage(s.Storage.BytesPerDay, s.Storage.BudgetPerDay))
	if s.Storage.InRAM != "" {
		p.printf("          it is in RAM, so an ack does not mean flash (%s)\n", plain(s.Storage.InRAM))
	}
	printStorageWork(p, s)
	printFlashLife(p, s, "flash     ")
	if m := s.Memory; m.LimitBytes > 0 { // an earlier release's daemon does not say
		p.printf("memory    clients take %s of %s; the limit is %s (%s)\n", size(m.UsedBytes), size(m.BudgetBytes), size(m.LimitBytes), m.Source)
	}
	if b := s.Outlook.BufferSeconds; b != nil {
		p.printf("buffer    %s offline, at %.1f messages a second\n", span(*b), s.Outlook.MessagesPerSecond)
	}
	printDataCaps(p, s)
	for _, u := range s.Uplinks {
		if u.Throttled != "" {
			p.printf("quota     uplink %s: %s\n", plain(u.Name), plain(u.Throttled))
		}
		for _, text := range u.Adapted {
			p.printf("adapted   uplink %s: %s\n", plain(u.Name), plain(text))
		}
	}
	for _, t := range s.Hardware.Temperatures {
		p.printf("board     %s is at %.0f °C\n", plain(t.Sensor), t.Celsius)
	}
	section(p, s.Losses, printTotals)
	tableSection(p, "LINK\tSTATE\tSTREAM\tBACKLOG\tSENT\tSET ASIDE", forwardsOf(s), func(f forward) []any {
		return []any{f.link, f.state, f.Stream, f.Backlog, f.Sent, f.SetAside}
	})
	for _, f := range forwardsOf(s) {
		if f.LeftOut > 0 {
			p.printf("%s: its filters have left out %s of %s\n", plain(f.link), count(f.LeftOut), plain(f.Stream))
		}
	}
	for _, printSection := range linkSections {
		printSection(p, s)
	}
	section(p, s.Streams, printStreams)
	section(p, s.Queues, printQueues)
	section(p, slices.DeleteFunc(slices.Concat(s.Tables, s.Retained), func(t daemon.TableStatus) bool { return t.Name == "" && t.Rows == 0 }), printTables)
	section(p, s.Routes, printRoutes)
	section(p, s.Groups, printGroups)
	used := slices.DeleteFunc(s.Transactions, func(t daemon.TransactionStatus) bool {
		return t == daemon.TransactionStatus{Namespace: t.Namespace, MaxOpen: t.MaxOpen}
	})
	tableSection(p, "TRANSACTIONS IN\tOPEN\tOLDEST\tCOMMITTED\tROLLED BACK\tTIMED OUT\tDAMAGED", used, func(t daemon.TransactionStatus) []any {
		return []any{t.Namespace, t.Open, span(t.OldestSeconds), t.Committed, t.RolledBack, t.TimedOut, t.Damaged}
	})
}

// printFlashLife leaves a reason that is a problem to the list of those.
func printFlashLife(p Process, s *daemon.Status, heading string) {
	days := s.Outlook.FlashLifeDays
	if days == nil || s.Storage.InRAM != "" {
		return
	}
	p.printf("%sthe card will last %s, at %s a day\n", heading, flash.LifeText(float64(*days)), size(s.Storage.BytesPerDay))
	if s.Flash.Why != "" && !s.Flash.Problem {
		indent := strings.Repeat(" ", len(heading))
		p.printf("%s%s\n", indent, strings.ReplaceAll(plainLines(s.Flash.Why), "\n", "\n"+indent))
	}
}

func printProblems(p Process, problems []string) {
	for _, problem := range problems {
		p.printf("  ! %s\n", strings.ReplaceAll(plainLines(problem), "\n", "\n    "))
	}
}

func section[T any](p Process, items []T, show func(Process, []T)) {
	if len(items) > 0 {
		p.printf("\n")
		show(p, items)
	}
}

func tableSection[T any](p Process, headings string, items []T, row func(T) []any) {
	section(p, items, func(p Process, items []T) { printTable(p, headings, items, row) })
}

func span(seconds int64) string {
	if days := seconds / 86400; days > 0 {
		return fmt.Sprintf("%dd%dh", days, seconds%86400/3600)
	}
	return (time.Duration(seconds) * time.Second).String()
}

// linkSections print the tables that only one kind of link has. The core build has none.
var linkSections []func(Process, *daemon.Status)

// A forward is a line of the table of links.
type forward struct {
	link, state string
	daemon.LinkForwardStatus
}

func forwardsOf(s *daemon.Status) (all []forward) {
	for _, l := range s.Links {
		if len(l.Forwards) == 0 {
			l.Forwards = []daemon.LinkForwardStatus{{Stream: "-"}}
		}
		for _, f := range l.Forwards {
			all = append(all, forward{l.Kind + " " + l.Name, l.State, f})
		}
	}
	return all
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/session"
)

type clientsCommand struct {
	liveFlags
	ID string `arg:"" optional:"" help:"Show only this client, in full. One that gave no id goes by its host or its certificate's name."`
}

func (c clientsCommand) Run(ctx context.Context, p Process) error {
	var clients []listen.Client
	if err := c.call(ctx, http.MethodGet, daemon.ClientsPath, nil, &clients); err != nil {
		return err
	}
	if c.ID != "" {
		clients = slices.DeleteFunc(clients, func(one listen.Client) bool {
			return one.ID != c.ID && (one.ID != "" || one.Host() != c.ID && one.Certificate != c.ID)
		})
		if len(clients) == 0 {
			return fmt.Errorf("no client %q is connected, or has been lately", c.ID)
		}
	}
	if c.JSON {
		return p.printJSON(clients)
	}
	printTable(p, "CLIENT\tPROTOCOL\tACCOUNT\tADDRESS\tIN\tOUT\tREFUSED\tDROPPED\tCERTIFICATE\tSTATE", clients, func(c listen.Client) []any {
		state := "connected since " + c.Connected.Local().Format(time.DateTime)
		if c.ConnectionRefused {
			state = "refused at " + c.Disconnected.Local().Format(time.DateTime) + ": " + c.Reason
		} else if !c.Disconnected.IsZero() {
			state = "left at " + c.Disconnected.Local().Format(time.DateTime) + ": " + c.Reason
		}
		name := c.ID
		if name == "" {
			name = "(" + cmp.Or(c.Certificate, "no id") + ")"
		}
		return []any{name, cmp.Or(c.Protocol, "-"), cmp.Or(c.Account, "-"), c.Address, c.Received, c.Sent, c.Refused, c.Dropped, certificateEnd(c, time.DateOnly), state}
	})
	if c.ID != "" {
		one := clients[0]
		p.printf("\n%s on %s, namespace %s; %s in, %s out\n", one.Protocol, one.Listener, cmp.Or(one.Namespace, "none"),
			size(int64(one.BytesReceived)), size(int64(one.BytesSent)))
		if !one.CertificateExpires.IsZero() {
			p.printf("certificate %q: %s\n", one.Certificate, certificateEnd(one, time.DateTime))
		}
	}
	return nil
}

func certificateEnd(c listen.Client, layout string) string {
	end := c.CertificateExpires.Local().Format(layout)
	switch {
	case c.CertificateExpires.IsZero():
		return "-"
	case !c.CertificateDue:
		return "until " + end
	case c.CertificateExpires.Before(time.Now()):
		return "EXPIRED " + end
	}
	return "EXPIRES SOON " + end
}

type sessionsCommand struct {
	List     listSessions     `cmd:"" default:"withargs" help:"List the sessions, with their accounts. This is the default."`
	HandOver handOverSessions `cmd:"" help:"Give sessions, with their client ids and waiting messages, to another account."`
	Discard  discardWithheld  `cmd:"" help:"Drop the messages of a session that its account may no longer read."`
}

type listSessions struct{ liveFlags }

func (c listSessions) Run(ctx context.Context, p Process) error {
	return get(ctx, p, c.liveFlags, daemon.SessionsPath, nil, printSessions)
}

func printSessions(p Process, sessions []session.Info) {
	printTable(p, "CLIENT\tNAMESPACE\tACCOUNT\tWAITING\tWITHHELD\tSTATE", sessions, func(s session.Info) []any {
		state := "offline"
		if s.Online {
			state = "connected"
		}
		if r := s.Refused; r != nil {
			state += fmt.Sprintf("; refused to %s at %s", accountName(r.Account), r.Time.Local().Format(time.DateTime))
		}
		return []any{s.ID, s.Namespace, cmp.Or(s.Account, "-"), s.Waiting, s.Withheld, state}
	})
}

func accountName(account string) string {
	if account == "" {
		return "anonymous clients"
	}
	return "the account " + account
}

type handOverSessions struct {
	liveFlags
	confirmFlag
	daemon.HandOver
}

func (c handOverSessions) Run(ctx context.Context, p Process) error {
	if (c.From == nil) == (len(c.IDs) == 0) {
		return errors.New("give either client ids or --from")
	}
	which := fmt.Sprintf("the sessions %q", c.IDs)
	if c.From != nil {
		which = "all sessions of " + accountName(*c.From)
	}
	if err := c.confirm(p, "Give %s to %s, and disconnect their present clients?", which, accountName(*c.To)); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.SessionHandOverPath, c.HandOver, func(out daemon.HandedOver) string {
		return fmt.Sprintf("gave %s to %s", english.Plural(len(out.IDs), "session", ""), plain(accountName(*c.To)))
	})
}

type discardWithheld struct {
	liveFlags
	confirmFlag
	daemon.SessionTarget
}

func (c discardWithheld) Run(ctx context.Context, p Process) error {
	if err := c.confirm(p, "Drop every message that waits for %q and that its account may not read?", c.ID); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.SessionDiscardPath, c.SessionTarget, func(out daemon.Discarded) string {
		return fmt.Sprintf("dropped %s; any more go as the client comes to them", english.Plural(out.Messages, "message", ""))
	})
}

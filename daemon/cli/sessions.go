package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/session"
)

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
	IDs  []string `arg:"" optional:"" name:"id" sep:"none" help:"The client ids."`
	From *string  `placeholder:"ACCOUNT" help:"Take all of this account's sessions instead. '' is the anonymous account."`
	To   *string  `placeholder:"ACCOUNT" required:"" help:"The account that gets them."`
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
	return post(ctx, p, c.liveFlags, daemon.SessionHandOverPath, daemon.HandOver{IDs: c.IDs, From: c.From, To: c.To}, func(out daemon.HandedOver) string {
		return fmt.Sprintf("gave %s to %s", english.Plural(len(out.IDs), "session", ""), plain(accountName(*c.To)))
	})
}

type discardWithheld struct {
	liveFlags
	confirmFlag
	ID        string `arg:"" help:"The client id."`
	Namespace string `placeholder:"NAME" help:"The session's namespace, if it is not the default one."`
}

func (c discardWithheld) Run(ctx context.Context, p Process) error {
	if err := c.confirm(p, "Drop every message that waits for %q and that its account may not read?", c.ID); err != nil {
		return err
	}
	return post(ctx, p, c.liveFlags, daemon.SessionDiscardPath, daemon.SessionTarget{Namespace: c.Namespace, ID: c.ID}, func(out daemon.Discarded) string {
		return fmt.Sprintf("dropped %s; any more go as the client comes to them", english.Plural(out.Messages, "message", ""))
	})
}

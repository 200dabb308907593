package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
)

// Routes of the API.
const (
	SessionsPath        = "/api/v1/sessions"
	SessionHandOverPath = "/api/v1/sessions/hand-over"
	SessionDiscardPath  = "/api/v1/sessions/discard"
)

// refusalShownFor is how long a refused client is a problem. A device that is locked out keeps trying.
const refusalShownFor = 10 * time.Minute

// A HandOver gives MQTT sessions to an account, in that account's namespace. An empty name is the anonymous one.
// It is also the arguments of sluice sessions hand-over.
type HandOver struct {
	IDs  []string `json:"ids,omitempty" arg:"" optional:"" name:"id" sep:"none" help:"The client ids."`
	From *string  `json:"from,omitempty" placeholder:"ACCOUNT" help:"Take all of this account's sessions instead. '' is the anonymous account."`
	To   *string  `json:"to" placeholder:"ACCOUNT" required:"" help:"The account that gets them."`
}

// HandedOver lists the client ids whose sessions the account now has.
type HandedOver struct {
	IDs []string `json:"ids"`
}

// A SessionTarget names a session, in the API and on the command line.
type SessionTarget struct {
	Namespace string `json:"namespace,omitempty" placeholder:"NAME" help:"The session's namespace, if it is not the default one."`
	ID        string `json:"id" arg:"" help:"The client id."`
}

// Discarded counts the withheld Messages that were dropped at once.
type Discarded struct {
	Messages int `json:"messages"`
}

func (d *Daemon) serveSessions() {
	admin.Handle(d.api, "GET "+SessionsPath, func(context.Context, struct{}) ([]session.Info, error) {
		return d.listSessions(func(session.Info) bool { return true }), nil
	})
	admin.Handle(d.api, "POST "+SessionHandOverPath, d.handOverSessions)
	admin.Handle(d.api, "POST "+SessionDiscardPath, d.discardWithheld)
}

func (d *Daemon) listSessions(keep func(session.Info) bool) []session.Info {
	list := []session.Info{}
	for _, n := range d.gate.Namespaces() {
		if sessions := session.In(n); sessions != nil {
			list = append(list, sessions.List(keep)...)
		}
	}
	return list
}

// findSessions returns a namespace's sessions, if it has all of these.
func (d *Daemon) findSessions(namespace string, ids ...string) (*session.Store, error) {
	n := d.gate.Namespace(namespace)
	if n == nil || session.In(n) == nil {
		return nil, fmt.Errorf("%w: there is no namespace %q", feed.ErrNotFound, namespace)
	}
	for _, id := range ids {
		if _, found := session.In(n).Owner(id); !found {
			return nil, fmt.Errorf("%w: namespace %s has no session with the client id %q; see sluice sessions", feed.ErrNotFound, namespace, id)
		}
	}
	return session.In(n), nil
}

func (d *Daemon) handOverSessions(ctx context.Context, in HandOver) (*HandedOver, error) {
	c := d.reloader.live.Load()
	switch {
	case in.To == nil:
		return nil, errors.New("name the account that is to have the sessions")
	case (in.From == nil) == (len(in.IDs) == 0):
		return nil, errors.New("give either client ids, or the account to take all sessions from")
	case *in.To != "" && !c.MayHaveAccount(*in.To):
		return nil, fmt.Errorf("%w: there is no account %q; add it with sluice passwd first", feed.ErrNotFound, *in.To)
	}
	namespace := d.namespaceOfHandOver(c.NamespacesOf(*in.To), in)
	sessions, err := d.findSessions(namespace, in.IDs...)
	if err != nil {
		return nil, err
	}
	if in.From != nil {
		for _, s := range sessions.List(func(s session.Info) bool { return s.Account == *in.From }) {
			in.IDs = append(in.IDs, s.ID)
		}
	}
	if len(in.IDs) == 0 {
		return nil, fmt.Errorf("%w: namespace %s has no session of the account %q; see sluice sessions", feed.ErrNotFound, namespace, *in.From)
	}
	out, listeners := &HandedOver{IDs: []string{}}, listenersAdmitting(c, *in.To, namespace)
	for _, id := range in.IDs {
		from, _ := sessions.Owner(id)
		to := session.Owner{Account: *in.To, Listener: from.Listener}
		if len(listeners) > 0 && !slices.Contains(listeners, to.Listener) { // whose ACL would keep nothing for the account
			to.Listener = listeners[0]
		}
		err := sessions.HandOver(ctx, id, to, d.config.MQTT.Sessions.Expiry)
		if errors.Is(err, session.ErrNotFound) {
			continue // it has just ended
		}
		if err != nil {
			return nil, fmt.Errorf("the session %q, after %d others: %w", id, len(out.IDs), err)
		}
		out.IDs = append(out.IDs, id)
		d.log.Warn("an operator handed a session over", "event", "operator", "namespace", namespace, "client", id, "from", from.Account, "to", *in.To)
	}
	return out, nil
}

// listenersAdmitting names the MQTT listeners through which an account reaches a namespace.
func listenersAdmitting(c *config.Config, account, namespace string) (names []string) {
	policy := c.Policy()
	for _, t := range c.TablesAdmitting(account) {
		rules, _ := policy.RulesOf(t.Name)
		if home, _ := policy.NamespaceOf(account, rules); t.Protocol == "MQTT" && home == namespace {
			names = append(names, t.Name)
		}
	}
	return names
}

// namespaceOfHandOver picks, of those that the account reaches, the first that has a session which is meant.
func (d *Daemon) namespaceOfHandOver(reached []string, in HandOver) string {
	isMeant := func(s session.Info) bool {
		return slices.Contains(in.IDs, s.ID) || in.From != nil && s.Account == *in.From
	}
	for _, name := range reached {
		if sessions, err := d.findSessions(name); err == nil && len(sessions.List(isMeant)) > 0 {
			return name
		}
	}
	return reached[0]
}

func (d *Daemon) discardWithheld(_ context.Context, in SessionTarget) (*Discarded, error) {
	namespace := cmp.Or(in.Namespace, namespace.Default)
	sessions, err := d.findSessions(namespace, in.ID)
	if err != nil {
		return nil, err
	}
	count, err := sessions.DiscardWithheld(in.ID)
	if err != nil {
		return nil, err
	}
	d.log.Warn("an operator discarded a session's withheld messages", "event", "operator", "namespace", namespace, "client", in.ID, "messages", count)
	return &Discarded{count}, nil
}

// reportSessions words one problem for each kind, with the first session as its example.
func (d *Daemon) reportSessions(s *Status) {
	refused := d.listSessions(func(i session.Info) bool { return i.Refused != nil && time.Since(i.Refused.Time) < refusalShownFor })
	if len(refused) > 0 {
		first := refused[0]
		handOver := "hand-over" + configFlag(s.Config.File) // ahead of the id, which may follow a "--"
		s.addProblem("a client was refused because its id %.256q belongs to another account%s; if it is the same device, %s",
			first.ID, s.andOthers(refused), strings.Replace(session.RemedyForOwnedID(first.ID, first.Refused.Account), "hand-over", handOver, 1))
	}
	withheld := d.listSessions(func(i session.Info) bool { return i.Withheld > 0 })
	if len(withheld) > 0 {
		first, behind := withheld[0], ""
		if first.Blocked {
			behind = ", and the rest wait behind them"
		}
		s.addProblem("the session %.256q holds %s that its account may not read%s%s; grant the right again in its acl_file, or run: sluice sessions discard%s --namespace=%s %s",
			first.ID, some(first.Withheld, "message"), behind, s.andOthers(withheld), configFlag(s.Config.File), first.Namespace, session.IDArgument(first.ID))
	}
}

func (s *Status) andOthers(list []session.Info) string {
	if len(list) == 1 {
		return ""
	}
	return fmt.Sprintf(" (%s shows %d more)", s.command("sessions"), len(list)-1)
}

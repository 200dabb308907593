package daemon

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Routes of the API.
const (
	LossesPath    = "/api/v1/losses"
	LossesAckPath = "/api/v1/losses/ack"
)

// maxLossProblems caps the lines that losses add to the problems. One more sums up the rest.
const maxLossProblems = 6

// Losses is the account of the Messages that did not get where they were bound.
type Losses struct {
	Losses []loss.Total `json:"losses"`
	// Incomplete lists the stretches in which the counts are only a lower bound.
	Incomplete []loss.Stretch `json:"incomplete"`
}

// A LossesAck repeats the Losses that an operator was shown. What was counted since stays a problem.
type LossesAck struct {
	Losses []ShownLoss `json:"losses"`
}

// A ShownLoss is a count as an operator saw it.
type ShownLoss struct {
	loss.Kind
	Count uint64 `json:"count"`
}

// Acknowledged counts the Messages that an ack marked, and those that came after they were shown.
type Acknowledged struct {
	Messages       uint64 `json:"messages"`
	Unacknowledged uint64 `json:"unacknowledged"`
}

// A CauseText words a [loss.Cause] for an operator.
type CauseText struct{ Why, Remedy string }

// CauseTexts has one for each Cause.
var CauseTexts = map[loss.Cause]CauseText{
	loss.NoRoom:         {"there was no room", "bring back the link or the consumer that empties it; or raise its max_size, or make room on the disk"},
	loss.NoMemory:       {"there was no memory", "give Sluice more memory, or fewer clients"},
	loss.DiskFault:      {"the disk could not be written", "run sluice doctor, and replace the card if it recurs"},
	loss.Denied:         {"an account lacked the right", "see the ledger's denied events, and the acl_file of the client's listener, or else auth.acl_file"},
	loss.SlowSubscriber: {"a subscriber did not keep up", "find it with sluice clients; QoS 1 and a persistent session would wait for it"},
	loss.Expired:        {"time ran out before delivery", "bring the receiver back sooner, or raise max_age or the expiry"},
	loss.SessionEnded:   {"a client gave up its session or temporary Queue", "have it resume its session instead of starting clean"},
	loss.Invalid:        {"the content was not valid", "mend the sender; the log gives the reason"},
	loss.TooLarge:       {"the size was over a limit", "send less at once, or raise the receiver's limit"},
	loss.Rejected:       {"a consumer, a route's stage or a remote rejected the content", "see sluice queues, sluice routes or sluice aside; for sparkplug, sluice tail --stream routes.dead"},
	loss.NoDestination:  {"there was no receiver", "check the Topic, and give the device a persistent session or a Queue"},
	loss.Damaged:        {"the stored record was damaged", "run sluice verify, and replace the card if it recurs"},
	loss.Missing:        {"the record was gone before it was read", "for opcua, raise queue_size; for sparkplug, check the network; or else see whether files were removed, or a restart emptied the memory engine; the ledger has gap and downlink events"},
	loss.NotImported:    {"the import from Mosquitto was incomplete", "the log names each client and the reason; mosquitto.db still has the messages"},
	loss.Discarded:      {"an operator or a client asked for that", "none is needed"},
}

// lossAccount shows the Storage's account of losses, and takes an operator's acks.
type lossAccount struct{ base }

func newLossAccount(d *Daemon) component {
	a := &lossAccount{base{d: d}}
	admin.Handle(d.api, "GET "+LossesPath, func(context.Context, struct{}) (*Losses, error) {
		account := &d.storage.Losses
		return &Losses{account.List(), account.Incomplete()}, nil
	})
	admin.Handle(d.api, "POST "+LossesAckPath, a.acknowledge)
	return a
}

func (a *lossAccount) prepare(r *reload) (change, error) {
	return r.atStart(func() { a.run(a.countDamage) })
}

// countDamage counts what the start and the checks of parity find gone from the Streams that have no reader to miss it.
func (a *lossAccount) countDamage(ctx context.Context) {
	count := func(found storage.Damage) {
		for _, s := range a.d.streams() {
			s.CountDamage(found.Log, found.Span)
		}
	}
	a.d.storage.OnDamage(count)
	if !worker.Wait(ctx, a.d.storage.Searched()) {
		return
	}
	for _, found := range a.d.storage.Damage() {
		count(found)
	}
}

// recheck has the sessions find what new rights withhold from clients that are away.
func (a *lossAccount) recheck() {
	for _, n := range a.d.gate.Namespaces() {
		if sessions := session.In(n); sessions != nil {
			sessions.RightsChanged()
		}
	}
}

func (a *lossAccount) acknowledge(_ context.Context, in LossesAck) (*Acknowledged, error) {
	account, out := &a.d.storage.Losses, new(Acknowledged)
	for _, l := range in.Losses {
		if marked := account.Acknowledge(l.Kind, l.Count); marked > 0 {
			out.Messages += marked
			a.d.log.Info("an operator acknowledged losses",
				"event", "operator", "where", l.Where, "outcome", string(l.Outcome), "cause", string(l.Cause), "messages", marked)
		}
	}
	for _, l := range account.List() {
		out.Unacknowledged += l.Unacknowledged
	}
	if err := account.Save(); err != nil {
		return nil, fmt.Errorf("the losses are acknowledged, but a restart may undo that until the disk can be written: %w", err)
	}
	return out, nil
}

func (a *lossAccount) report(s *Status) {
	account, ack := &a.d.storage.Losses, "sluice losses ack"+configFlag(s.Config.File)
	s.Losses = account.List()

	problems := slices.DeleteFunc(slices.Clone(s.Losses), func(l loss.Total) bool { return !l.Problem })
	sorted.InPlace(problems, worstLossFirst)
	for i, l := range problems {
		outcome, why := strings.ReplaceAll(string(l.Outcome), "_", " "), cmp.Or(CauseTexts[l.Cause].Why, string(l.Cause))
		switch {
		case i == maxLossProblems:
			s.addProblem("%s shows %s", s.command("losses"), english.Plural(len(problems)-i, "more kind of loss", "more kinds of loss"))
			return
		case l.Unacknowledged == 0:
			s.addProblemAt(minor, "%s: messages are being %s because %s; %s", l.Where, outcome, why, s.withCommand(CauseTexts[l.Cause].Remedy, "clients"))
		default:
			s.addProblem("%s: %s %s %s because %s%s%s; see %s and then run: %s",
				l.Where, humanize.Comma(int64(l.Unacknowledged)), english.PluralWord(int(min(l.Unacknowledged, 2)), "message", ""), outcome, why, lastAt(l), a.groupRemedy(l.Where, s.Config.File), s.command("losses"), ack)
		}
	}
}

// worstLossFirst puts what is gone before the rest, since refusals count again at each try and would crowd it out.
func worstLossFirst(a, b loss.Total) int {
	gone := func(l loss.Total) uint64 {
		if l.Outcome != loss.Lost {
			return 0
		}
		return l.Unacknowledged
	}
	return cmp.Or(cmp.Compare(gone(b), gone(a)), cmp.Compare(b.Unacknowledged, a.Unacknowledged))
}

// groupRemedy names a group that the losses at a place are of, if there is one.
func (a *lossAccount) groupRemedy(where, configFile string) string {
	place, ofGroups := strings.CutSuffix(where, ", for groups")
	if !ofGroups {
		return ""
	}
	for _, s := range a.d.streams() {
		if s.Place() != place {
			continue
		}
		if names := s.OvertakenGroups(); len(names) > 0 {
			o := s.Options()
			return fmt.Sprintf("; the group %q is behind (%d in all), and if nobody uses it, run `sluice groups delete%s %s %s`",
				names[0], len(names), configFlag(configFile), namespace.Qualified(o.Namespace, o.Name), session.IDArgument(names[0]))
		}
	}
	return ""
}

func lastAt(l loss.Total) string {
	if l.Last.IsZero() {
		return ""
	}
	return ", last at " + l.Last.Format(time.RFC3339)
}

var outcomeHelp = map[loss.Outcome]string{
	loss.Lost:     "Messages that are gone, by place and cause. Restarts keep the count.",
	loss.Refused:  "Messages that were not acknowledged, by place and cause. Restarts keep the count.",
	loss.SetAside: "Messages that were kept for an operator, by place and cause. Restarts keep the count.",
}

func (*lossAccount) metrics(s *Status, p *metrics.Page) {
	for _, l := range s.Losses {
		p.About("where", l.Where, "cause", string(l.Cause)).Add(string(l.Outcome)+"_messages_total", float64(l.Count), outcomeHelp[l.Outcome])
		p.About("where", l.Where, "outcome", string(l.Outcome), "cause", string(l.Cause)).
			Add("unacknowledged_messages", float64(l.Unacknowledged), "Messages that are a problem until sluice losses ack.")
	}
}

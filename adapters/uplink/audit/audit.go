// Package audit owns the proof that nothing was lost. It reads Kafka back, and
// accounts for every offset that a gateway has said it stored, adds what the gateway
// did not store, and names the times for which it cannot know.
//
// Gateways may be sending all the while, so the order of reading matters: the
// gateway, then the state topic, then the records. Whatever one of them calls
// sent is then in what is read after it.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/sorted"
)

// fetchBytes is small enough for an audit to run beside the daemon.
const fetchBytes = 2 << 20

// Options say what to audit.
type Options struct {
	Cluster    cluster.Options
	StateTopic string
	// Holdings, if set, asks one gateway's uplink what it has, and limits the audit to it.
	Holdings func() (Holdings, error)
	// Gateway and Topic, if set, limit the audit to that gateway, and to what is sent to that topic.
	Gateway, Topic string
	// Since and Until, if set, limit the audit to what came to the gateway from Since and before Until.
	Since, Until time.Time
	// Zone is the time zone of days and times (default local).
	Zone *time.Location
	// Progress, if set, is told how many of a topic's offsets have been read.
	Progress func(topic string, read, total int64)
	// EachHole, if set, is given all that is unexplained, one Shard after another, once Kafka has been read.
	EachHole func(Hole)
}

// Holdings are what a gateway has for one uplink at one moment.
type Holdings struct {
	Gateway     string      `json:"gateway"`
	Uplink      string      `json:"uplink"`
	RenamedFrom string      `json:"renamed_from"`
	Folder      string      `json:"folder"`
	Shards      []Held      `json:"shards"`
	Gaps        []state.Gap `json:"gaps"`
	// KeepsAccount is false from a daemon of a release that had no Losses and Stretches.
	KeepsAccount bool            `json:"keeps_account"`
	Losses       []state.Loss    `json:"losses,omitempty"`
	Stretches    []state.Stretch `json:"stretches,omitempty"`
}

// Held is one forwarded Shard. Its Range has no epoch; Epochs divide it.
type Held struct {
	state.Range
	Topic  string        `json:"topic"`
	Sent   uint64        `json:"sent"`
	Epochs []state.Range `json:"epochs"`
	// MissingFrom, if set, is the first offset that was sent, but not to where the forward now sends.
	MissingFrom *uint64 `json:"missing_from,omitempty"`
	// Age is at least that of its oldest record.
	Age      time.Duration    `json:"age_ns"`
	Arrivals []state.Arrivals `json:"arrivals,omitempty"`
	// Filters are the forward's, and LeftOut the Tallies that the state topic may lack.
	Filters []string      `json:"filters,omitempty"`
	LeftOut []state.Tally `json:"left_out,omitempty"`
}

// A Report is an audit's outcome.
type Report struct {
	Verdict Verdict `json:"verdict"`
	// Gateways are those that were audited. Each has the time of its last report, unless it was asked.
	Gateways  []Gateway   `json:"gateways"`
	Accounts  []Account   `json:"accounts"`
	Total     Counts      `json:"total"`
	NotStored []NotStored `json:"not_stored"`
	// Missing adds up that of the Accounts, and NotStored.
	Missing   MissingList `json:"missing"`
	Unvouched []Stretch   `json:"unvouched"`
	Period    *Period     `json:"period,omitempty"`
	Warnings  []string    `json:"warnings"`
}

// Counts put each stored offset under one of six heads, and count further copies.
type Counts struct {
	Stored      uint64 `json:"stored"`
	Arrived     uint64 `json:"arrived"`
	LeftOut     uint64 `json:"left_out"`
	Pending     uint64 `json:"pending"`
	InGaps      uint64 `json:"in_gaps"`
	AgedOut     uint64 `json:"aged_out"`
	Unexplained uint64 `json:"unexplained"`

	// Downlinked are those InGaps that came from Kafka. They are not listed as Gaps.
	Downlinked uint64 `json:"downlinked"`

	// Duplicates leave out the copies that are marked as Resent. Forbidden are
	// those of them that were sent exactly once.
	Duplicates uint64 `json:"duplicates"`
	Forbidden  uint64 `json:"forbidden_duplicates"`
	Resent     uint64 `json:"resent"`
}

// Explained reports whether each offset is, and no copy is forbidden.
func (c Counts) Explained() bool { return c.Unexplained == 0 && c.Forbidden == 0 }

func (c *Counts) add(o Counts) {
	c.Stored += o.Stored
	c.Arrived += o.Arrived
	c.LeftOut += o.LeftOut
	c.Pending += o.Pending
	c.InGaps += o.InGaps
	c.AgedOut += o.AgedOut
	c.Unexplained += o.Unexplained
	c.Downlinked += o.Downlinked
	c.Duplicates += o.Duplicates
	c.Forbidden += o.Forbidden
	c.Resent += o.Resent
}

// An Account is the outcome for one Shard, as one uplink sends it.
type Account struct {
	Gateway   string   `json:"gateway"`
	Uplink    string   `json:"uplink"`
	Namespace string   `json:"namespace"`
	Stream    string   `json:"stream"`
	Shard     int      `json:"shard"`
	Topics    []string `json:"topics"`
	Counts
	// Missing divides those InGaps, but for the Downlinked.
	Missing MissingList `json:"missing"`
	// Gaps and Holes are the offsets that are InGaps and Unexplained, up to maxFindings of each.
	Gaps  []Finding `json:"gaps"`
	Holes []Finding `json:"holes"`
}

const maxFindings = 1000

// A Finding is offsets that are not in Kafka, from First up to, but not including, Next.
type Finding struct {
	// Epoch is empty if it is unknown.
	Epoch  string `json:"epoch"`
	First  uint64 `json:"first"`
	Next   uint64 `json:"next"`
	Cause  string `json:"cause"`
	Detail string `json:"detail,omitempty"`
	// Held says that the gateway still has them all, so they can be sent again.
	Held bool `json:"held,omitempty"`
	// PartlyHeld says that it has any.
	PartlyHeld bool `json:"-"`
}

// An audit is one run of Run.
type audit struct {
	Options
	client *cluster.Client
	// before and after are the gateway's Holdings on either side of the reading, or nil.
	before, after *Holdings
	// now is the later of this machine's time and the newest stamp in the state topic.
	now          time.Time
	gateways     map[string]*gateway
	shards       map[shardName][]*shardAudit
	datings      datings
	days         map[dayName]*Day
	wanted       map[record.Template]bool
	warnings     []string
	noStateTopic bool
}

// Run audits a cluster. An error means that it could not tell.
func Run(ctx context.Context, o Options) (*Report, error) {
	o.Zone = cmp.Or(o.Zone, time.Local)
	a := &audit{
		Options: o, now: time.Now(), gateways: map[string]*gateway{}, shards: map[shardName][]*shardAudit{},
		datings: datings{}, days: map[dayName]*Day{}, wanted: map[record.Template]bool{}, warnings: []string{},
	}
	var err error
	if a.client, err = cluster.Connect(ctx, o.Cluster, cluster.Hooks{}, cluster.Reading(fetchBytes)...); err != nil {
		return nil, err
	}
	defer a.client.Close()
	if a.before, err = a.ask(); err != nil {
		return nil, err
	}
	if err := a.readState(); err != nil {
		return nil, err
	}
	if err := a.readRecords(); err != nil {
		return nil, err
	}
	if a.after, err = a.ask(); err != nil {
		return nil, err
	}
	r := a.report()
	// Having found nothing to check is no proof, unless the gateway says that there is nothing.
	if len(r.Gateways) == 0 {
		return nil, errors.New(a.nothingFound())
	}
	return r, nil
}

func (a *audit) ask() (*Holdings, error) {
	if a.Holdings == nil {
		return nil, nil
	}
	a.client.Idle()
	defer a.client.Progress()
	h, err := a.Holdings()
	a.Gateway = h.Gateway
	return &h, err
}

func (a *audit) nothingFound() string {
	who, what := "no gateway has reported", ""
	if a.Gateway != "" {
		who = fmt.Sprintf("gateway %s has not reported", a.Gateway)
	}
	if a.Topic != "" {
		what = " for topic " + a.Topic
	}
	return fmt.Sprintf("nothing to audit: %s any records%s in the state topic %s; check these names and the brokers", who, what, a.StateTopic)
}

func (a *audit) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *audit) report() *Report {
	r := &Report{Gateways: []Gateway{}, Accounts: []Account{}, NotStored: []NotStored{}, Missing: MissingList{}, Unvouched: []Stretch{}}
	shards := map[string][]*shardAudit{}
	for _, b := range a.allShards() {
		g := a.gateway(b.gateway)
		g.audited, g.busy, shards[b.gateway] = true, g.busy || b.hasUnsent(g.folder), append(shards[b.gateway], b)
		account := a.account(b)
		r.Accounts = append(r.Accounts, account)
		r.Total.add(account.Counts)
		for _, m := range account.Missing {
			r.Missing.add(m)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(a.gateways)) {
		if g := a.gateways[id]; g.audited {
			a.reportGateway(r, id, g, shards[id])
		}
	}
	r.Missing.sort()
	r.Verdict = verdictOf(r.Total, r.Missing, len(r.Unvouched) > 0)
	if a.hasPeriod() {
		r.Period = a.period(r.Unvouched)
		for _, g := range r.Gateways {
			r.Period.Pauses = append(r.Period.Pauses, a.pauses(g.ID, a.gateways[g.ID])...)
		}
	}
	sorted.InPlace(r.Accounts, func(a, b Account) int {
		return cmp.Or(cmp.Compare(a.Gateway, b.Gateway), cmp.Compare(a.Uplink, b.Uplink),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Shard, b.Shard))
	})
	slices.Sort(a.warnings)
	r.Warnings = slices.Compact(a.warnings)
	return r
}

func (a *audit) reportGateway(r *Report, id string, g *gateway, shards []*shardAudit) {
	audited := Gateway{ID: id}
	if a.before == nil {
		audited.LastReport = a.inZone(g.lastReport())
	}
	r.Gateways = append(r.Gateways, audited)
	for _, n := range a.notStored(id, g) {
		r.NotStored = append(r.NotStored, n)
		if n.IsMissing() {
			r.Missing.add(Missing{Outcome: n.Outcome, Cause: n.Cause, Count: n.Count})
		}
	}
	r.Unvouched = append(r.Unvouched, a.unvouched(id, g, shards)...)
}

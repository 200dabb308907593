package flash

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// maxClients are listed, and maxNamed are named in each line of text.
	maxClients = 20
	maxNamed   = 3
	// minorShare of the commits that the first client forces is too few to name another for.
	minorShare = 0.05
	// commitShare is how much of the load the commits' own pages must be, for fewer commits to be the remedy.
	commitShare = 0.25
)

// A Cause is what mainly shortens a card's life.
type Cause string

// The Causes.
const (
	// Clients force commits, as the default budget gives way to them.
	Clients Cause = "clients"
	// Volume is the amount of data, which no pacing lessens.
	Volume Cause = "volume"
	// Settings let commits come too often.
	Settings Cause = "settings"
	// SmallDisk cannot take even commits that are spaced as far as they may be.
	SmallDisk Cause = "small_disk"
	// Earlier is a load that ended before this start.
	Earlier Cause = "earlier"
)

// A Client is a sender that forces commits.
type Client struct {
	// Name is empty for connections that each come under a new one.
	Name      string `json:"name"`
	Protocol  string `json:"protocol"`
	Namespace string `json:"namespace"`
	Account   string `json:"account"`
	Address   string `json:"address"`
	// Commits counts those that it forced in the last day.
	Commits uint64 `json:"commits"`
	Reason  string `json:"reason"`
	Remedy  string `json:"remedy"`

	explanation string
}

// An Explanation says why a card's life is short.
type Explanation struct {
	Cause Cause `json:"cause"`
	// Why words it, with what to change. It may have several lines.
	Why string `json:"why"`
	// Clients has those that force the most commits.
	Clients []Client `json:"clients"`
}

// Facts are what an Explanation is drawn from, apart from the load.
type Facts struct {
	Life Life
	Card hw.Card
	// Off says that there is no budget, and SetBudget is one that the config gives.
	Off         bool
	SetBudget   int64
	MaxAckDelay time.Duration
	// Bolt says that the bolt engine is in use.
	Bolt   bool
	Forced pace.Report
}

// Explain says what makes the Meter's load too much for the card.
func Explain(m *Meter, f Facts) Explanation {
	e := Explanation{Clients: []Client{}}
	bytes, commits, lastRun := m.heaviest(f.Life)
	forced := float64(f.Forced.Commits)*wal.BlockBytes >= commitShare*m.lastDay()
	if f.Bolt {
		commits *= 3 // its syncs
	}
	byCommits := commits*wal.BlockBytes >= commitShare*bytes
	// Even paced rounds may come twice a second.
	spaced := commits <= 2.5*float64(day/time.Second)
	// A short max_ack_delay alone would bring about that many commits, whatever the senders.
	capped := !f.Off && f.MaxAckDelay > 0 && f.MaxAckDelay < time.Second && commits <= 1.5*float64(day/f.MaxAckDelay)
	switch {
	case lastRun:
		e.Cause, e.Why = Earlier, "most of that was written before the last start, and drops out of the estimate within a day"
	case byCommits && !spaced && capped:
		e.Cause, e.Why = Settings, fmt.Sprintf("storage.max_ack_delay is %v, so few messages share a commit; remove that key", f.MaxAckDelay)
	case len(f.Forced.Senders) > 0 && (forced && !f.Life.Short(bytes) || byCommits && (forced || !spaced)):
		all := clientsOf(f.Forced)
		e.Cause, e.Why, e.Clients = Clients, describeClients(all), all[:min(len(all), maxClients)]
	case !byCommits || spaced && commitBytes(commits) < bytes/2:
		e.Cause, e.Why = Volume, "the cause is the volume of data, not the number of commits; store less, or use a larger card"
	case !spaced && f.Off:
		e.Cause, e.Why = Settings, `storage.write_budget is "off", so messages do not wait to share a commit; remove that key`
	case !spaced && f.SetBudget > f.Life.Budget:
		e.Cause, e.Why = Settings, fmt.Sprintf("storage.write_budget allows more than the %s a day that the card can take; lower it, or remove that key", size(f.Life.Budget))
	default:
		e.Cause, e.Why = SmallDisk, fmt.Sprintf("%s of flash is too little even for commits that are paced; use a larger card or partition", size(f.Life.Size))
	}
	lines := append([]string{e.Why}, f.notes()...)
	if m.Served < settledAfter {
		lines = append(lines, fmt.Sprintf("this is estimated from only %v of load", m.Served.Round(time.Second)))
	}
	e.Why = strings.Join(lines, "\n")
	return e
}

// commitBytes is what so many commits a day cost with no data: their pages, and ext4's own commits, of which there is one in 5 s at most.
func commitBytes(commits float64) float64 {
	return commits*wal.BlockBytes + min(commits, float64(day/(5*time.Second)))*wal.JournalBytes
}

// heaviest gives the bytes and commits a day at present if those are too many, and otherwise those of this run.
// lastRun says that this run has had little part in the last day's load, and is not itself too heavy.
func (m *Meter) heaviest(l Life) (bytes, commits float64, lastRun bool) {
	if bytes, commits = m.Present(); l.Short(bytes) {
		return bytes, commits, false
	}
	run := m.samples[len(m.samples)-1]
	over := max(run.Uptime, SampleEvery)
	bytes, commits = perDay(run.Bytes, over), perDay(run.Commits, over)
	return bytes, commits, float64(run.Bytes) < m.lastDay()/2 && !l.Short(bytes)
}

func (f Facts) notes() (lines []string) {
	if f.Bolt {
		lines = append(lines, "the bolt engine writes many pages for each commit; migrate to the wal engine")
	}
	if f.Life.Corrected {
		lines = append(lines, fmt.Sprintf("the eMMC %s says that up to %d%% of its life is used, which is counted in; other programs may be writing to it too",
			f.Card.Device, f.Card.Wear.LifeUsedPercent))
	}
	if f.Card.ID != "" && f.Card.Bytes > 2*f.Life.Size {
		lines = append(lines, fmt.Sprintf("only the data file system's %s count, of the card's %s; grow its partition", size(f.Life.Size), size(f.Card.Bytes)))
	}
	return lines
}

// clientsOf puts those that force the most first.
func clientsOf(r pace.Report) (all []Client) {
	for _, s := range r.Senders {
		all = append(all, Client{s.Name, s.Protocol, s.Namespace, s.Account, s.Address, s.Commits, s.Reason.String(), s.Reason.Remedy(s.Protocol), s.Reason.Explain()})
	}
	sorted.InPlace(all, func(a, b Client) int { return cmp.Or(cmp.Compare(b.Commits, a.Commits), cmp.Compare(a.Name, b.Name)) })
	least := minorShare * float64(all[0].Commits)
	return slices.DeleteFunc(all, func(c Client) bool { return float64(c.Commits) < least })
}

// describeClients has a line for each remedy.
func describeClients(all []Client) string {
	lines := []string{"these force commits, each of which wears the flash as much as 4 KiB of data:"}
	for rest := slices.Clone(all); len(rest) > 0; {
		first, count := rest[0], len(rest)
		var names []string
		rest = slices.DeleteFunc(rest, func(c Client) bool {
			alike := c.Reason == first.Reason && c.Remedy == first.Remedy
			if alike && len(names) < maxNamed {
				names = append(names, c.describe())
			}
			return alike
		})
		count -= len(rest)
		if count > len(names) {
			names = append(names, fmt.Sprintf("%d more", count-len(names)))
		}
		subject := english.WordSeries(names, "and")
		if count > 1 {
			subject = "each of " + subject
		}
		lines = append(lines, fmt.Sprintf("%s %s; %s", subject, first.explanation, first.Remedy))
	}
	return strings.Join(lines, "\n")
}

func (c Client) describe() string {
	switch {
	case c.Protocol == "":
		return cmp.Or(c.Name, "other writing")
	case c.Name == "" && c.Account != "":
		return fmt.Sprintf("the %s client of account %q at %s", c.Protocol, c.Account, c.Address)
	case c.Name == "":
		return fmt.Sprintf("the %s client at %s", c.Protocol, c.Address)
	}
	return fmt.Sprintf("%s client %q at %s", c.Protocol, c.Name, c.Address)
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// LifeText words a number of days. It rounds down, so that a life just short of a limit does not read as that limit.
func LifeText(days float64) string {
	switch years := days / DaysPerYear; {
	case years >= 100:
		return "over 100 years"
	case years >= 1:
		return fmt.Sprintf("about %.1f years", float64(int(years*10))/10)
	case days >= 1:
		return "about " + english.Plural(int(days), "day", "")
	}
	return "less than a day"
}

package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// A gateway reports within seconds while it has records to send, and once an hour when it is idle.
	busySilence = time.Minute
	idleSilence = 70 * time.Minute
)

// A Stretch is a time in which more may have gone missing than the audit can see.
type Stretch struct {
	Gateway string `json:"gateway"`
	// From and To are absent where they are unknown, or where it has not ended.
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	Reason string    `json:"reason"`
	Detail string    `json:"detail"`
}

// The reasons that the audit finds for itself. A gateway's account gives the others.
const (
	noAccount    = "no_account"
	noStateTopic = "no_state_topic"
	silent       = "silent"
	replaced     = "folder_replaced"
	restored     = "folder_restored"
)

var stretchDetails = map[string]string{
	string(loss.UncleanStop):    "it did not stop cleanly, as in a power cut; that costs no acknowledged message, but others may have gone uncounted",
	string(loss.DiskFailed):     "its disk could not be written; the counts come from a copy, which may lack the last of them",
	string(loss.StateLost):      "its account of losses was lost with the state file",
	string(loss.EarlierRelease): "it ran a release that kept no account of what it did not store",
	noAccount:                   "it has given no account of what it did not store, as an earlier release does not",
	noStateTopic:                "the state topic cannot be read or has nothing of it, so records that neither the gateway nor Kafka has are unknown",
	silent:                      "it has not reported since, so what it stored or lost after that is unknown",
	replaced:                    "its data folder was replaced, and never reported what it stored or lost at its end",
}

// A Gateway is one that was audited.
type Gateway struct {
	ID string `json:"id"`
	// LastReport is the time up to which an audit from Kafka alone knows of it.
	LastReport time.Time `json:"last_report,omitzero"`
}

// A folder is what the state topic says of one data folder.
type folder struct {
	// reported spans its runs' starts and reports.
	reported interval
	// stretches holds the latest report of each, by its start.
	stretches map[state.Stretch]state.Stretch
}

func (g *gateway) folderOf(id string) *folder {
	if g.folders[id] == nil {
		g.folders[id] = &folder{stretches: map[state.Stretch]state.Stretch{}}
	}
	return g.folders[id]
}

func (f *folder) note(t time.Time) {
	if !t.IsZero() {
		f.reported = f.reported.with(t)
	}
}

func (f *folder) addStretch(s state.Stretch) {
	f.stretches[state.Stretch{From: s.From, Reason: s.Reason}] = s
}

// noteReport takes in who wrote a record of the state topic, and when.
func (g *gateway) noteReport(c stateRecord) {
	if c.Run == "" {
		return // a downlink's position
	}
	f, at := g.folderOf(c.Folder), c.stamp
	if c.Account != nil {
		at = cmp.Or(at, gatewayTime(c.Account.Time))
		// A gateway's clock may be wrong, so only the run's length is taken from it.
		started := at
		if ran := c.Account.Time - c.Account.Started; ran > 0 && !at.IsZero() && !gatewayTime(c.Account.Started).IsZero() {
			started = at.Add(-time.Duration(ran) * time.Millisecond)
		}
		g.starts[c.Run], g.lastAccount = started, at
		f.note(started)
		if !at.IsZero() {
			g.runs[c.Run] = g.runs[c.Run].with(started).with(at)
		}
	}
	f.note(at)
	if c.Bounds != nil || c.Account != nil {
		g.lastRun = c.Run
	}
}

// unvouched gives a gateway's Stretches that touch the period, oldest first.
func (a *audit) unvouched(id string, g *gateway, shards []*shardAudit) (list []Stretch) {
	add := func(i interval, reason, detail string) {
		if a.touches(i) {
			detail = cmp.Or(detail, stretchDetails[reason], "its counts are a lower bound")
			list = append(list, Stretch{id, a.inZone(i.from), a.inZone(i.to), reason, detail})
		}
	}
	for name, f := range g.folders {
		for _, s := range f.stretches {
			add(interval{gatewayTime(s.From), gatewayTime(s.To)}, s.Reason, "")
		}
		if name != g.folder && name != "" && !g.twins {
			add(g.untilNextFolder(f), replaced, "")
		}
	}
	for _, b := range shards {
		for epochID, e := range b.abandoned() {
			add(g.untilNextRun(e.reported), restored, fmt.Sprintf(
				"its data folder went back to an earlier copy, and epoch %s of Shard %d of Stream %s never reported its end, at offset %d or later",
				wal.Epoch(epochID), b.shard, b.stream, e.next))
		}
	}
	last := g.lastReport()
	_, keepsAccount := g.starts[g.lastRun]
	switch {
	case a.before != nil && !a.before.KeepsAccount, a.before == nil && !keepsAccount:
		add(interval{from: g.lastAccount}, noAccount, "")
	case a.before == nil && a.isOverdue(last, g.busy):
		add(interval{from: last}, silent, "")
	}
	// From the cloud, a gateway that is known only by its records has never written the state topic.
	if a.noStateTopic || a.before == nil && g.lastRun == "" && last.IsZero() {
		add(interval{}, noStateTopic, "")
	}
	sorted.InPlace(list, func(x, y Stretch) int {
		return cmp.Or(x.From.Compare(y.From), cmp.Compare(x.Reason, y.Reason), cmp.Compare(x.Detail, y.Detail), x.To.Compare(y.To))
	})
	return slices.Compact(list)
}

func (g *gateway) lastReport() time.Time { return g.folderOf(g.folder).reported.to }

// hasUnsent reports whether a folder's last report left records to be sent, or Kafka has some that came after it.
func (b *shardAudit) hasUnsent(folder string) bool {
	for _, e := range b.epochs {
		if (e.folder == folder || e.folder == "") && e.due < e.next {
			return true
		}
	}
	return false
}

// isOverdue reports whether a gateway's last report leaves more unknown than that of one which is well.
// A period that is over has to be covered to its end.
func (a *audit) isOverdue(last time.Time, busy bool) bool {
	silence := a.now.Sub(last)
	return silence > idleSilence || busy && silence > busySilence || !a.Until.IsZero() && a.Until.Before(a.now)
}

// untilNextFolder is the time from a folder's last report to the first run of the one that followed it.
func (g *gateway) untilNextFolder(old *folder) interval {
	i := interval{from: old.reported.to}
	for _, f := range g.folders {
		if began := f.reported.from; f != old && began.After(old.reported.from) && (i.to.IsZero() || began.Before(i.to)) {
			i.to = began
		}
	}
	return between(i.from, i.to)
}

// abandoned gives the last epoch before each time that a data folder went back, which shows as offsets that were used again.
func (b *shardAudit) abandoned() map[state.Epoch]*epoch {
	found := map[state.Epoch]*epoch{}
	// kept holds the epochs that each folder had when it last reported.
	kept := map[string][]state.Epoch{}
	for _, id := range sorted.Collect(maps.Keys(b.epochs), func(x, y state.Epoch) int { return cmp.Compare(b.epochs[x].order, b.epochs[y].order) }) {
		e := b.epochs[id]
		if !e.bounded {
			continue
		}
		earlier := kept[e.folder]
		if slices.ContainsFunc(earlier, func(o state.Epoch) bool { return b.epochs[o].first < e.next && e.first < b.epochs[o].next }) {
			last := slices.MaxFunc(earlier, func(x, y state.Epoch) int { return cmp.Compare(b.epochs[x].next, b.epochs[y].next) })
			found[last] = b.epochs[last]
			earlier = slices.DeleteFunc(earlier, func(o state.Epoch) bool { return b.epochs[o].next > e.first })
		}
		kept[e.folder] = append(earlier, id)
	}
	return found
}

// untilNextRun is the time from a report to the next start.
func (g *gateway) untilNextRun(reported time.Time) interval {
	i := interval{from: reported}
	for _, started := range g.starts {
		if started.After(reported) && (i.to.IsZero() || started.Before(i.to)) {
			i.to = started
		}
	}
	return i
}

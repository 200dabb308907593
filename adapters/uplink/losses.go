package uplink

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
)

const (
	// accountEvery is how often a gateway with nothing to report says so, which
	// tells the cloud an idle gateway from one that has gone silent.
	accountEvery = time.Hour
	// maxLossesPerReport keeps a long history from going all at once.
	maxLossesPerReport = 128

	reportedLossesPrefix = "reported-losses/"
)

// A lossReporter knows what the state topic lacks of the gateway's loss account.
type lossReporter struct {
	started int64
	// reportedAt is the time up to which this run has reported, or zero. That should reach stoppedAt.
	reportedAt, stoppedAt time.Time
	// counts and stretch are the newest that this run has reported.
	counts  map[loss.Kind]uint64
	stretch state.Stretch
	done    reportedLosses
	// losses and stretches wait to be reported.
	losses    []state.Loss
	stretches []state.Stretch
}

// reportedLosses is where the next run begins to report. It repeats the newest Loss of each Kind
// and the newest Stretch, as those may still change.
type reportedLosses struct {
	// Before is by Kind.
	Before map[string]uint64 `json:"before,omitempty"`
	From   int64             `json:"from,omitempty"`
}

func kindName(k loss.Kind) string { return k.Where + "/" + string(k.Outcome) + "/" + string(k.Cause) }

func (r *lossReporter) open(st *storage.Storage, uplink string) {
	r.reset()
	r.started = wallMilli(st)
	_ = json.Unmarshal(st.State.Get(reportedLossesPrefix+uplink), &r.done) // without it, all is reported again
}

// reset has everything reported again.
func (r *lossReporter) reset() {
	*r = lossReporter{started: r.started, counts: map[loss.Kind]uint64{}, done: reportedLosses{Before: map[string]uint64{}}}
}

func wallMilli(st *storage.Storage) int64 {
	_, wall := st.Clock.Stamp()
	return time.UnixMicro(wall).UnixMilli()
}

func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// readAccount gives, oldest first, what was refused or lost on its way into an uplink's Streams.
func readAccount(st *storage.Storage, o Options) (losses []state.Loss, stretches []state.Stretch) {
	account := st.Losses.Report()
	for _, total := range account.Totals {
		l, concerned := concerns(o, total.Kind)
		if !concerned {
			continue
		}
		for _, p := range account.History[total.Kind] {
			l.First, l.Last, l.Before, l.Count = unixMilli(p.First), unixMilli(p.Last), l.Before+l.Count, p.Count
			losses = append(losses, l)
		}
	}
	for _, s := range account.Incomplete {
		stretches = append(stretches, state.Stretch{From: unixMilli(s.From), To: unixMilli(s.To), Reason: string(s.Reason)})
	}
	return losses, stretches
}

// noteLosses looks for what is new in the account.
func (u *Uplink) noteLosses() {
	r := &u.losses
	losses, stretches := readAccount(u.storage, u.options)
	r.losses = nil
	for _, l := range losses {
		if next := l.Before + l.Count; next > r.done.Before[kindName(l.Kind)] && next > r.counts[l.Kind] && len(r.losses) < maxLossesPerReport {
			r.losses = append(r.losses, l)
		}
	}
	r.stretches = nil
	if n := len(stretches); n > 0 && stretches[n-1] != r.stretch {
		r.stretches = stretches[max(0, slices.IndexFunc(stretches, func(s state.Stretch) bool { return s.From == r.done.From })):]
	}
}

func (u *Uplink) accountIsDue() bool {
	r := &u.losses
	stale := r.reportedAt.Before(r.stoppedAt) || time.Since(r.reportedAt) >= cmp.Or(u.options.accountEvery, accountEvery)
	return len(u.Forwards) > 0 && (stale || len(r.losses)+len(r.stretches) > 0)
}

// accountEntries end with the Account, which vouches for those before it.
func (u *Uplink) accountEntries(rep *report) (entries []state.Entry) {
	if !u.accountIsDue() {
		return nil
	}
	r, now, wall := &u.losses, time.Now(), wallMilli(u.storage)
	u.noteLosses()
	losses, stretches := r.losses, r.stretches
	for i := range losses {
		e := u.entry
		e.Loss = &losses[i]
		entries = append(entries, e)
	}
	for i := range stretches {
		e := u.entry
		e.Stretch = &stretches[i]
		entries = append(entries, e)
	}
	rep.after = append(rep.after, func(context.Context) { u.lossesReported(losses, stretches) })
	if len(losses) == maxLossesPerReport {
		return entries
	}
	e := u.entry
	e.Account = &state.Account{Started: r.started, Time: wall}
	rep.after = append(rep.after, func(context.Context) { r.reportedAt = now })
	return append(entries, e)
}

func (u *Uplink) lossesReported(losses []state.Loss, stretches []state.Stretch) {
	r := &u.losses
	for _, l := range losses {
		r.counts[l.Kind] = l.Before + l.Count
		if l.Before > 0 {
			r.done.Before[kindName(l.Kind)] = l.Before
		}
	}
	if n := len(stretches); n > 0 {
		r.stretch, r.done.From = stretches[n-1], stretches[n-1].From
	}
	if len(r.done.Before) > 0 || r.done.From != 0 {
		value, _ := json.Marshal(r.done) // plain fields
		u.storage.State.Put(reportedLossesPrefix+u.options.Name, value)
	}
	r.losses, r.stretches = nil, nil
	if len(losses) == maxLossesPerReport {
		u.noteLosses()
	}
}

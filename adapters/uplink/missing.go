package uplink

import (
	"context"
	"fmt"
)

// A Missing counts records that were sent, but to another topic or cluster than the present one.
type Missing struct {
	// Kept ones can be sent again. The Stream no longer has those that are Gone.
	Kept  uint64 `json:"kept"`
	Gone  uint64 `json:"gone"`
	Cause string `json:"cause"`
}

// missingRanges leaves out what the Cursor has yet to pass, as that will be sent anyway.
func (f *forwarder) missingRanges() (ranges []offsetRange, cause string) {
	all, cause, _ := f.history.missing()
	for _, r := range all {
		if r.Shard >= len(f.shards) {
			continue
		}
		r.Next = min(r.Next, f.Cursor.Position(r.Shard).Offset)
		if r.First < r.Next {
			ranges = append(ranges, r)
		}
	}
	return ranges, cause
}

func (f *forwarder) missing() (m Missing) {
	ranges, cause := f.missingRanges()
	for _, r := range ranges {
		kept := min(max(r.First, f.shards[r.Shard].Log().Bounds().First), r.Next)
		m.Kept, m.Gone, m.Cause = m.Kept+r.Next-kept, m.Gone+kept-r.First, cause
	}
	return m
}

// resendMissing sends again what a forward's present topic may lack, and waits until it is in Kafka.
// What the Stream no longer has stays missing until it is dismissed.
func (u *Uplink) resendMissing(ctx context.Context, f *forwarder) (all []Resent, err error) {
	ranges, _ := f.missingRanges()
	for _, r := range ranges {
		resent, err := u.resend(ctx, f.shards[r.Shard], Selection{From: r.First, To: new(r.Next - 1), Missing: true})
		if err != nil {
			return nil, err
		}
		all = append(all, resent)
	}
	return all, nil
}

// DismissMissing ends the report of what a forward's present topic may lack, and returns it.
func (u *Uplink) DismissMissing(ctx context.Context, stream string) (Missing, error) {
	f, err := u.forwardOf(stream)
	if err != nil {
		return Missing{}, err
	}
	m := f.missing()
	if err := f.history.dismiss(ctx); err != nil {
		return Missing{}, fmt.Errorf("storing the dismissal: %w", err)
	}
	if m.Kept+m.Gone > 0 {
		u.link.Log.Warn("dismissed records that may be missing from Kafka", "event", "dismiss", "stream", f.Name, "records", m.Kept+m.Gone, "cause", m.Cause)
	}
	return m, nil
}

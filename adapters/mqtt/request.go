package mqtt

import (
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/feed"
)

// The user properties of a SUBSCRIBE, besides shardProperty and offsetProperty.
const (
	startProperty    = "stream-offset"
	groupProperty    = "sluice-group"
	ackProperty      = "sluice-ack"
	commitProperty   = "sluice-commit"
	positionProperty = "sluice-position"
	prefetchProperty = "sluice-prefetch"
)

// A request is what a SUBSCRIBE asked of a Destination.
type request struct {
	Earliest bool   `json:"earliest,omitempty"`
	Time     int64  `json:"time,omitempty"`
	Group    string `json:"group,omitempty"`
	// Shard and Offset are one more than the number, and 0 if not given.
	Shard    int    `json:"shard,omitempty"`
	Offset   uint64 `json:"offset,omitempty"`
	Manual   bool   `json:"manual,omitempty"`
	Prefetch int    `json:"prefetch,omitempty"`
	NoRows   bool   `json:"no_rows,omitempty"`
	// ManualCommit leaves the group's place to publishes on $commit/.
	ManualCommit bool `json:"manual_commit,omitempty"`
	// Position is as [parsePosition] takes it.
	Position string `json:"position,omitempty"`
}

func parseRequest(properties []packets.UserProperty) (r request, err error) {
	for _, p := range properties {
		n, bad := strconv.ParseUint(p.Val, 10, 63)
		valid, want := true, ""
		switch p.Key {
		case startProperty:
			r.Earliest, r.Time = p.Val == "earliest" || bad == nil && n == 0, int64(n)
			valid, want = bad == nil || r.Earliest || p.Val == "latest", "earliest, latest or Unix microseconds"
		case offsetProperty:
			r.Offset = n + 1
			valid, want = bad == nil, "an offset"
		case shardProperty:
			r.Shard = int(min(n, 1<<30)) + 1
			valid, want = bad == nil, "a Shard's number"
		case groupProperty:
			r.Group = strings.Clone(p.Val)
		case ackProperty:
			r.Manual = p.Val == "manual"
			valid, want = r.Manual || p.Val == "puback", "manual or puback"
		case positionProperty:
			r.Position = strings.Clone(p.Val)
			valid, want = parsePosition(r.Position) != nil, "EPOCH/OFFSET or an offset for each Shard, with commas between"
		case commitProperty:
			r.ManualCommit = p.Val == "manual"
			valid, want = r.ManualCommit || p.Val == "auto", "manual or auto"
		case prefetchProperty:
			r.Prefetch = int(n)
			valid, want = bad == nil && 1 <= n && n <= maxPrefetch, "a number from 1 to "+strconv.Itoa(maxPrefetch)
		}
		if !valid {
			return r, refusal(codeNotAccepted, "the user property %s must be %s", p.Key, want)
		}
	}
	if r.ManualCommit && r.Group == "" {
		return r, refusal(codeNotAccepted, "the user property %s needs %s", commitProperty, groupProperty)
	}
	if r.Position != "" && r.Group != "" {
		return r, refusal(codeNotAccepted, "a group keeps its own place; leave out %s or %s", positionProperty, groupProperty)
	}
	return r, nil
}

func (r *request) start() feed.Start {
	s := feed.Start{Group: r.Group, ManualCommit: r.ManualCommit, OneShard: r.Shard > 0, Shard: max(r.Shard-1, 0)}
	switch {
	case r.Position != "": // which overrides the rest
		s.Origin = feed.Earliest
	case r.Offset > 0:
		s.Origin, s.Offset = feed.AtOffset, r.Offset-1
	case r.Earliest:
		s.Origin = feed.Earliest
	case r.Time > 0:
		s.Origin, s.Time = feed.AtTime, r.Time
	}
	return s
}

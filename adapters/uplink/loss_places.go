package uplink

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
)

// These name the places that are not on the way into a forwarded Stream. A place that is
// not listed counts as being on the way, so that a new one cannot make an audit say ok.
var (
	// What an uplink misses is in its Gaps, and what a downlink brings is not sent back.
	unrelatedKinds = []string{"stream", "queue", "table", "uplink", "downlink", "output"}
	// These end a place's name, after any protocol and namespace.
	unrelatedGroups = []string{"subscribers", "consumers", "sessions", "made by clients", "table messages"}
)

// concerns reports whether a count may be of Messages that were bound for one of an
// uplink's Streams. The Loss names that Stream, if the place tells.
func concerns(o Options, k loss.Kind) (l state.Loss, concerned bool) {
	l.Kind = k
	for _, f := range o.Forwards {
		if s := f.Stream.Options(); k.Where == "stream "+namespace.Qualified(s.Namespace, s.Name) {
			l.Namespace, l.Stream, l.Topic = s.Namespace, s.Name, string(record.NewTemplate(f.Topic, o.Gateway, s.Namespace, s.Name))
			return l, k.Cause != loss.Discarded && k.Cause != loss.Damaged // which were stored, and become Gaps
		}
	}
	switch kind, _, _ := strings.Cut(k.Where, " "); {
	case len(o.Forwards) == 0:
		return l, false
	case kind == "route" || kind == "input": // whose names could be any
		return l, true
	case strings.Contains(k.Where, ", for route:"): // records that a route never read
		return l, true
	case slices.Contains(unrelatedKinds, kind):
		return l, false
	case kind == "bridge": // these are of what it sends out
		return l, k.Cause != loss.Expired && k.Cause != loss.Rejected && k.Cause != loss.Discarded
	}
	return l, !slices.ContainsFunc(unrelatedGroups, func(group string) bool { return strings.HasSuffix(k.Where, group) })
}

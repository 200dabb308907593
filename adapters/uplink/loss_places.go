package uplink

import (
	"strings"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
)

// onTheWay says, of each kind of place, whether it is on the way into a forwarded Stream. One
// that is not listed counts as being so, since a new place must not make an audit say ok.
var onTheWay = map[string]bool{
	"storage": true, "publishers": true, "producers": true, "input": true, "route": true, "transactions": true, "bridge": true, loss.Notices: true,
	"modbus": true, "opcua": true, "sparkplug": true,
	"stream": false, "queue": false, "table": false, "retained": false, "streams": false, "queues": false, "tables": false,
	"sessions": false, "subscribers": false, "consumers": false, "output": false,
	// What an uplink misses is in its Gaps, and what a downlink brings is not sent back.
	"uplink": false, "downlink": false,
}

// kindOfPlace is the first word that onTheWay lists, less its namespace. Only a protocol
// can stand before it, and names stand after it, so no name can pass for a kind.
func kindOfPlace(where string) (kind string, listed bool) {
	for word := range strings.FieldsSeq(where) {
		kind = word[strings.LastIndexByte(word, '/')+1:]
		if _, listed = onTheWay[kind]; listed {
			break
		}
	}
	return kind, listed
}

// concerns reports whether a count may be of Messages that were bound for one of an
// uplink's Streams. The Loss names that Stream, if the place tells.
func concerns(o Options, k loss.Kind) (l state.Loss, concerned bool) {
	l.Kind = k
	for _, f := range o.Forwards {
		if s := f.Stream.Options(); k.Where == "stream "+namespace.Qualified(s.Namespace, s.Name) {
			l.Namespace, l.Stream, l.Topic = s.Namespace, s.Name, string(record.NewTemplate(f.Topic, o.Gateway, s.Namespace, s.Name))
			return l, k.Cause != loss.Discarded && k.Cause != loss.Damaged && k.Cause != loss.Missing // which were stored, and become Gaps
		}
	}
	switch kind, listed := kindOfPlace(k.Where); {
	case len(o.Forwards) == 0:
		return l, false
	case !listed, strings.Contains(k.Where, ", for route:"): // the latter are records that a route never read
		return l, true
	case kind == "bridge": // these are of what it sends out
		return l, k.Cause != loss.Expired && k.Cause != loss.Rejected && k.Cause != loss.Discarded
	default:
		return l, onTheWay[kind]
	}
}

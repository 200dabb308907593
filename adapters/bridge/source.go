package bridge

import (
	"hash/crc32"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	maxIdentifier = 268_435_455
	// retainedIfNew is the Retain Handling that asks for retained Messages only for a new subscription.
	retainedIfNew = 1
	// filtersVersion starts the stored list of a Bridge's filters.
	filtersVersion = "\x01"

	notSubscribed = "not subscribed yet"
	unroutable    = "the remote does not support Subscription Identifiers, and without one the messages of this filter " +
		"could not be routed, as they keep their own Topics; use an ordinary or a $share/ filter"
)

type source struct {
	Source
	identifier int
	// topics is what its Messages' Topics match, or empty if the filter does not tell.
	topics string
	// shared says that the remote gives each Message to only one of several clients.
	shared           bool
	received, looped atomic.Uint64

	// Only the Bridge's goroutine changes these.
	identified atomic.Bool
	due        bool
	dueAt      time.Time
	err        string
}

// A request is a SUBSCRIBE or an UNSUBSCRIBE that awaits its answer.
type request struct {
	source *source
	filter string
}

// needsIdentifier reports whether a filter names a Queue, a Stream or a Table.
// Their Messages keep their own Topics, so only MQTT 5 can route them.
func needsIdentifier(filter string) bool {
	kind, _, _ := strings.Cut(filter, "/")
	return kind == "$queue" || kind == "$stream" || kind == "$table"
}

func newSources(options []Source) (sources []*source) {
	for _, o := range options {
		src := &source{Source: o, topics: o.Filter, err: notSubscribed}
		if rest, ok := strings.CutPrefix(o.Filter, "$share/"); ok {
			_, src.topics, _ = strings.Cut(rest, "/")
			src.shared = true
		} else if needsIdentifier(o.Filter) {
			src.topics, src.shared = "", strings.HasPrefix(o.Filter, "$queue/")
		}
		// The remote's session outlives the config, and holds Messages under the
		// old identifiers. So one follows from its filter, not its place in the list.
		src.identifier = int(crc32.ChecksumIEEE([]byte(o.Filter))%maxIdentifier) + 1
		for slices.ContainsFunc(sources, func(other *source) bool { return other.identifier == src.identifier }) {
			src.identifier = src.identifier%maxIdentifier + 1
		}
		sources = append(sources, src)
	}
	return sources
}

func (src *source) matches(name string) bool {
	return src.topics != "" && topic.Match(src.topics, name)
}

// dispatch finds a Message's Sources by identifier or, where there is none, by Topic.
func (b *Bridge) dispatch(name string, identifiers []int) (found []*source) {
	named := func(src *source) bool { return slices.Contains(identifiers, src.identifier) }
	byTopic := !slices.ContainsFunc(b.sources, named)
	for _, src := range b.sources {
		if named(src) || byTopic && src.matches(name) {
			found = append(found, src)
		}
	}
	return found
}

// beginSubscribing makes every Source due, and ends the subscriptions that an
// earlier config left in the remote's session.
func (s *session) beginSubscribing() {
	identified := !s.options.V311 && !s.noIdentifiers && s.offer.SubIDAvailable != 0
	s.noIdentifiers = false
	var filters []string
	for _, src := range s.sources {
		filters = append(filters, src.Filter)
		src.due, src.dueAt = true, time.Time{}
		src.identified.Store(identified)
	}
	if s.resumed {
		for _, old := range s.knownFilters() {
			if !slices.Contains(filters, old) {
				id := s.nextID()
				s.requests[id], filters = request{filter: old}, append(filters, old)
				s.conn.Write(packets.Unsubscribe, &packets.Packet{PacketID: id, Filters: packets.Subscriptions{{Filter: old}}})
			}
		}
	} else {
		s.inwardFault.Set("") // nothing waits at the remote
	}
	s.keepFilters(filters)
}

// subscribe asks for the Sources that are due, one to a packet, since a packet has one identifier.
func (s *session) subscribe() {
	for _, src := range s.sources {
		if !src.due || time.Now().Before(src.dueAt) {
			continue
		}
		src.due = false
		if why := s.unsupported(src); why != "" {
			s.setSubscribed(src, why)
			continue
		}
		p := &packets.Packet{PacketID: s.nextID(), Filters: packets.Subscriptions{{
			Filter: src.Filter, Qos: 1, RetainAsPublished: true, RetainHandling: retainedIfNew,
			NoLocal: !src.shared, // on a shared one it is a protocol error
		}}}
		if src.identified.Load() {
			p.Properties.SubscriptionIdentifier = []int{src.identifier}
		}
		s.requests[p.PacketID] = request{source: src}
		s.conn.Write(packets.Subscribe, p)
	}
}

// unsupported says why a Source cannot be asked for. A remote may hang up on one that is.
func (s *session) unsupported(src *source) string {
	switch {
	case !src.identified.Load() && needsIdentifier(src.Filter):
		return unroutable
	case s.offer.WildcardSubAvailable == 0 && strings.ContainsAny(src.Filter, "+#"):
		return "the remote does not support wildcards; name each Topic"
	case s.offer.SharedSubAvailable == 0 && strings.HasPrefix(src.Filter, "$share/"):
		return "the remote does not support shared subscriptions; use an ordinary filter"
	}
	return ""
}

func (s *session) subscribed(a wire.Answer) {
	src := s.requests[a.ID].source
	if src == nil {
		return
	}
	delete(s.requests, a.ID)
	switch {
	case a.Code < failure:
		s.setSubscribed(src, "")
	case a.Code == packets.ErrSubscriptionIdentifiersNotSupported.Code && src.identified.Load():
		src.identified.Store(false)
		src.due = true
	default:
		s.setSubscribed(src, "the remote refused it: "+a.Reason)
		src.due, src.dueAt = true, s.link.WakeAfter(s.link.Scaled(maxDelay))
	}
}

func (s *session) unsubscribed(a wire.Answer) {
	if old := s.requests[a.ID].filter; old != "" {
		delete(s.requests, a.ID)
		s.keepFilters(slices.DeleteFunc(s.knownFilters(), func(filter string) bool { return filter == old }))
	}
}

func (b *Bridge) filtersKey() string {
	// It follows the remote's session, which a renamed bridge may keep.
	return "bridge/filters/" + b.options.Handle.Namespace().Name() + "/" + mark.Digest(b.options.URL.Host, b.options.ClientID)
}

// knownFilters lists what the remote's session may be subscribed to.
func (b *Bridge) knownFilters() []string {
	list, ok := strings.CutPrefix(string(b.storage.State.Get(b.filtersKey())), filtersVersion)
	if !ok {
		return nil
	}
	return strings.Split(list, "\x00")
}

func (b *Bridge) keepFilters(filters []string) {
	if slices.Equal(filters, b.knownFilters()) {
		return
	}
	var value []byte
	if len(filters) > 0 {
		value = []byte(filtersVersion + strings.Join(filters, "\x00"))
	}
	b.storage.State.Put(b.filtersKey(), value)
}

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
	// These Retain Handlings ask for retained Messages with each SUBSCRIBE, or only for a new subscription.
	retainedAlways, retainedIfNew = 0, 1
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
	shared bool
	// ordinary says that it is a plain filter, whose SUBSCRIBE brings the retained Messages.
	ordinary         bool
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
	// filter is one that is being ended, and probe a Topic that is asked about.
	filter string
	probe  *probe
	// standIn says that it is for the source's stand-in, and renews that it follows one.
	standIn, renews bool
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
		src.ordinary = src.topics == o.Filter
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

// subscribesTo counts the ordinary Sources that match a Topic of the remote's.
func (b *Bridge) subscribesTo(name string) (n int) {
	for _, src := range b.sources {
		if src.ordinary && src.matches(name) {
			n++
		}
	}
	return n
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

// beginSubscribing makes the Sources due that need not wait for a refresh, and ends the subscriptions that an
// earlier config left in the remote's session.
func (s *session) beginSubscribing() {
	identified := !s.options.V311 && !s.noIdentifiers && s.offer.SubIDAvailable != 0
	s.noIdentifiers = false
	var filters []string
	for _, src := range s.sources {
		filters = append(filters, src.Filter)
		src.due, src.dueAt = !src.ordinary || s.refresh.phase != draining, time.Time{}
		src.identified.Store(identified)
	}
	if s.mayBeResumed() {
		for _, old := range s.knownFilters() {
			if !slices.Contains(filters, old) {
				filters = append(filters, old)
				s.unsubscribe(old, request{filter: old})
			}
		}
	} else {
		s.inwardFault.Set("") // nothing waits at the remote
	}
	s.keepFilters(filters)
}

// mayBeResumed allows for MQTT 3.1, whose CONNACK does not tell.
func (s *session) mayBeResumed() bool {
	return s.resumed || s.options.V31 && s.options.SessionExpiry > 0
}

func (s *session) unsubscribe(filter string, r request) {
	id := s.nextID()
	s.requests[id] = r
	s.conn.Write(packets.Unsubscribe, &packets.Packet{PacketID: id, Filters: packets.Subscriptions{{Filter: filter}}})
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
		if src.ordinary && !s.memo.Crowded {
			s.expectReplay()
		}
		if src.ordinary && s.refresh.replace {
			s.beginRenewal(src)
		} else {
			s.ask(request{source: src})
		}
	}
}

// ask sends a Source's own SUBSCRIBE.
func (s *session) ask(r request) {
	src := r.source
	p := &packets.Packet{PacketID: s.nextID(), Filters: packets.Subscriptions{{
		Filter: src.Filter, Qos: src.qos(), RetainAsPublished: true, RetainHandling: retainedIfNew,
		NoLocal: !src.shared, // on a shared one it is a protocol error
	}}}
	if src.ordinary && !s.memo.Crowded {
		p.Filters[0].RetainHandling = retainedAlways
	}
	if src.identified.Load() {
		p.Properties.SubscriptionIdentifier = []int{src.identifier}
	}
	s.requests[p.PacketID] = r
	s.conn.Write(packets.Subscribe, p)
}

func (src *source) qos() byte {
	if src.AtMostOnce {
		return 0
	}
	return 1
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
	r := s.requests[a.ID]
	src, p := r.source, r.probe
	if src == nil && p == nil {
		return
	}
	delete(s.requests, a.ID)
	s.quiet.restart()
	switch {
	case p != nil:
		p.refused = a.Code >= failure
		return
	case r.standIn:
		s.standInAnswered(src, a.Code < failure)
		return
	case r.renews:
		s.endRenewal(src)
	}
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
	if r := s.requests[a.ID]; r.source == nil && r.probe == nil {
		delete(s.requests, a.ID)
		s.keepFilters(slices.DeleteFunc(s.knownFilters(), func(filter string) bool { return filter == r.filter }))
	}
}

// sessionKey names a value that follows a remote's session, which a renamed bridge may keep.
func (b *Bridge) sessionKey(kind, host string) string {
	return "bridge/" + kind + "/" + b.options.Handle.Namespace().Name() + "/" + mark.Digest(host, b.options.ClientID)
}

func (s *session) filtersKey() string { return s.sessionKey("filters", s.address.Host) }

// knownFilters lists what the remote's session may be subscribed to.
func (s *session) knownFilters() []string {
	list, ok := strings.CutPrefix(string(s.storage.State.Get(s.filtersKey())), filtersVersion)
	if !ok {
		return nil
	}
	return strings.Split(list, "\x00")
}

func (s *session) keepFilters(filters []string) {
	if slices.Equal(filters, s.knownFilters()) {
		return
	}
	var value []byte
	if len(filters) > 0 {
		value = []byte(filtersVersion + strings.Join(filters, "\x00"))
	}
	s.storage.State.Put(s.filtersKey(), value)
}

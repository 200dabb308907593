//go:build system

package system

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router/topic"
)

// A diffRule is a difference that stays, and has a row in docs/mosquitto-differences.md. A rule works in one of three ways:
// it keeps a script from a case, it sends Mosquitto what makes it act as Sluice should, or it amends what a client got.
type diffRule string

var diffRules []diffRule

func newRule(name diffRule) diffRule {
	diffRules = append(diffRules, name)
	return name
}

var (
	ruleLimits            = newRule("connack-limits")
	ruleSessionExpiry     = newRule("session-expiry")
	ruleAssignedID        = newRule("assigned-id")
	ruleReasonStrings     = newRule("reason-strings")
	ruleNoSubscribers     = newRule("no-subscribers")
	ruleTakeoverNotice    = newRule("takeover-notice")
	ruleOwnWill           = newRule("own-will")
	ruleErrorDisconnect   = newRule("will-after-error")
	ruleDelayedWill       = newRule("delayed-will")
	ruleDeniedWrite       = newRule("denied-write")
	ruleDeniedFilter      = newRule("denied-filter")
	ruleUnsubscribeDollar = newRule("unsubscribe-dollar")
	ruleRetainedParent    = newRule("retained-dollar")
	ruleWindow            = newRule("receive-maximum")
	ruleQoS2Timing        = newRule("qos2-timing")
	ruleOverlap           = newRule("overlapping-filters")
	ruleResubscribe       = newRule("changed-options")
	ruleSharedMember      = newRule("shared-member")
	ruleSharedRetained    = newRule("shared-retained")
	ruleSharedDollar      = newRule("shared-dollar")
	ruleOwnRetained       = newRule("own-retained")
	ruleOrder             = newRule("order")
	ruleUnackedRetained   = newRule("unacked-retained")
	ruleLateQoS0          = newRule("qos0-behind-window")
	rulePacketSize        = newRule("packet-size")
	ruleAliases           = newRule("outgoing-aliases")
	ruleNeedlessProperty  = newRule("empty-properties")
	ruleNotUTF8           = newRule("false-utf8")
	ruleExpiryRounding    = newRule("expiry-rounding")
)

// ruleState is what the rules keep for one run.
type ruleState struct {
	used map[diffRule]int
	// emptied has the Topics that have had an empty message above QoS 0.
	emptied map[string]bool
	// senders has the device that sent each payload.
	senders map[string]int
	// unknownFilters marks those of the last UNSUBSCRIBE that had no subscription.
	unknownFilters []bool
	// lastWill is the one that the step's device had before the step.
	lastWill *wireMessage
	// earlyWills has, for each device, the wills that Mosquitto 2.1 will repeat, having sent them to its closing connection.
	earlyWills map[int][]diffPacket
	// owed has, for each device, the messages at QoS 0 that Sluice may still send.
	owed [][]diffPacket
}

func newRuleState() ruleState {
	return ruleState{
		used: map[diffRule]int{}, emptied: map[string]bool{}, senders: map[string]int{},
		earlyWills: map[int][]diffPacket{}, owed: make([][]diffPacket, len(diffRoles)),
	}
}

// applies returns its condition, and counts the rule if that holds.
func (s *ruleState) applies(rule diffRule, condition bool) bool {
	if condition {
		s.used[rule]++
	}
	return condition
}

// These keep a script from a case.

func (r *diffRun) restrictLogin(d *diffDevice, login *wireLogin) {
	if r.applies(ruleDelayedWill, d.willWaits && login.clean) {
		login.clean = false
	}
	if login.will != nil {
		login.will = new(*login.will)
		r.restrictMessage(login.will)
	}
}

func (r *diffRun) mayEndSession(d *diffDevice) bool {
	return !r.applies(ruleDelayedWill, d.willWaits && r.step.reason != 0)
}

func (r *diffRun) restrictMessage(m *wireMessage) {
	r.senders[m.payload] = r.step.device
	if r.applies(ruleRetainedParent, m.retain && m.topic == "$x") {
		m.retain = false
	}
	// Messages that may wait together must differ, so that Mosquitto's copies of one can be found.
	if m.payload != "" || m.qos == 0 {
		return
	}
	if r.applies(ruleOverlap, r.emptied[m.topic]) {
		m.qos, m.dup = 0, false
	}
	r.emptied[m.topic] = true
}

func (r *diffRun) mayUsePolicy(d *diffDevice, policy ackPolicy) bool {
	limited := d.login.properties.number(propReceiveMaximum) > 0
	return !r.applies(ruleWindow, limited && policy == ackRefusing) && (policy != ackNoComp || r.mayAckSome(d))
}

// mayAckSome reports whether a device may acknowledge one delivery while it holds back the ack for another.
func (r *diffRun) mayAckSome(d *diffDevice) bool {
	return !r.applies(ruleWindow, d.login.properties.number(propReceiveMaximum) > 1)
}

func diffShared(filter string) (inner string, shared bool) {
	if !strings.HasPrefix(filter, "$share/") {
		return filter, false
	}
	return strings.SplitN(filter, "/", 3)[2], true
}

func (r *diffRun) maySubscribe(d *diffDevice, filter string, sub diffSubscription) bool {
	const kept = optionNoLocal | optionRetainAsPublished
	inner, shared := diffShared(filter)
	if earlier, found := d.subscriptions[filter]; r.applies(ruleResubscribe, found && earlier.options&kept != sub.options&kept) {
		return false
	}
	if r.applies(ruleSharedDollar, shared && strings.HasPrefix(inner, "$")) {
		return false
	}
	// Its retained messages could not be told from those of the other filters.
	if chosen := r.step.filters; len(chosen) > 0 && (r.applies(ruleSharedRetained, shared || strings.HasPrefix(chosen[0].filter, "$share/")) ||
		r.applies(ruleOwnRetained, (sub.options^chosen[0].options)&optionNoLocal != 0)) {
		return false
	}
	overlaps := false
	for name, other := range d.subscriptions {
		if _, otherShared := diffShared(name); shared || otherShared || name == filter || !topic.Overlap(name, filter) {
			continue
		}
		// Mosquitto keeps no copy at QoS 0 for later, so what only that copy says would be missing.
		speaksAtQoS0 := func(a, b diffSubscription) bool {
			return a.options&optionQoS == 0 && b.options&optionQoS > 0 && (a.id != 0 || a.options&optionRetainAsPublished != 0)
		}
		if r.applies(ruleOverlap, d.role != roleOverlapping || d.persistent && (speaksAtQoS0(sub, other) || speaksAtQoS0(other, sub))) {
			return false
		}
		overlaps = true
	}
	d.overlapped = d.overlapped || overlaps
	return true
}

// acksBeforeSubscribing is so that no retained message is unacknowledged when a later step replaces it.
func (r *diffRun) acksBeforeSubscribing(d *diffDevice) bool {
	return r.applies(ruleUnackedRetained, d.policy == ackNone || d.policy == ackNoComp)
}

// mayLeaveRetainedUnacked allows that only across a reconnect that follows at once.
func (r *diffRun) mayLeaveRetainedUnacked(d *diffDevice) bool {
	_, shared := diffShared(r.step.filters[0].filter)
	return d.persistent && !r.applies(ruleUnackedRetained, d.login.will != nil || len(r.step.filters) > 1) &&
		!r.applies(ruleOrder, d.role == roleWindowed) && !r.applies(ruleSharedRetained, shared)
}

// mayInterrupt reports whether a publish at QoS 2 may have other steps before its PUBREL. Its own publisher
// must not get it meanwhile, nor may the publisher's will come in between.
func (r *diffRun) mayInterrupt(d *diffDevice) bool {
	if r.step.interruption == resendAtOnce {
		return true
	}
	own := false
	for name := range d.subscriptions {
		inner, _ := diffShared(name)
		own = own || topic.Match(inner, r.step.message.topic)
	}
	return d.persistent && !r.applies(ruleQoS2Timing, own || d.login.will != nil)
}

// These send Mosquitto what makes it act as Sluice should.

func (r *diffRun) loginForMosquitto(login wireLogin) wireLogin {
	if limit := login.properties.number(propPacketSize); r.applies(rulePacketSize, limit > 0) {
		login.properties = login.properties.with(propPacketSize, limit-1)
	}
	if login.will != nil {
		will := r.messageForMosquitto(*login.will)
		if r.applies(ruleDelayedWill, will.properties.number(propWillDelay) > 0 && login.properties.number(propSessionExpiry) == 0) {
			will.properties = will.properties.without(propWillDelay)
		}
		login.will = &will
	}
	return login
}

func (r *diffRun) messageForMosquitto(m wireMessage) wireMessage {
	m.properties = slices.DeleteFunc(slices.Clone(m.properties), func(p wireProperty) bool {
		empty := p == wireProperty{id: propFormat} || p == wireProperty{id: propContentType} || p == wireProperty{id: propCorrelation}
		return r.applies(ruleNeedlessProperty, empty) || r.applies(ruleNotUTF8, p.id == propFormat && !utf8.ValidString(m.payload))
	})
	return m
}

func (r *diffRun) reasonForMosquitto(d *diffDevice, reason byte) byte {
	const withWill, firstError = 0x04, 0x80
	if r.applies(ruleErrorDisconnect, reason >= firstError && d.login.will != nil) {
		return withWill
	}
	return reason
}

// closesOnDeniedWrite has Mosquitto's client hang up where Sluice should.
func (r *diffRun) closesOnDeniedWrite(d *diffDevice) bool {
	m := r.step.message
	return r.applies(ruleDeniedWrite, d.login.version < mqtt5 && m.qos > 0 && !diffMayWrite(d.login.user, m.topic))
}

// These amend what a client got.

// transcript is what each device has got from a broker. The first worker has the deliveries of both.
func (r *diffRun) transcript(b *diffBroker) [][]diffPacket {
	all := make([][]diffPacket, len(b.clients))
	firstWorker := slices.Index(diffRoles, roleWorker)
	for i, c := range b.clients {
		closed := slices.IndexFunc(c.got, func(p diffPacket) bool { return p.kind == wireClosed })
		repeated := false
		for n, p := range c.got {
			if r.applies(ruleOwnWill, b.isMosquitto && n < closed && p.kind == wirePublish && r.isWill(i, p)) {
				if p.qos > 0 && r.step.action != doConnect && r.devices[i].persistent {
					r.earlyWills[i] = append(r.earlyWills[i], p)
				}
				continue
			}
			if b.isMosquitto && p.dup && slices.ContainsFunc(r.earlyWills[i], p.sameMessage) { // which is Sluice's first try
				p.dup, p.sameID, repeated = false, false, true
			}
			to := i
			if r.applies(ruleSharedMember, diffRoles[i] == roleWorker && (p.kind == wirePublish || p.kind == wirePubrel)) {
				to = firstWorker
			}
			p.codes = slices.Clone(p.codes)
			if !b.isMosquitto {
				r.amendOurs(i, &p)
			}
			if (!b.isMosquitto || r.amendTheirs(i, &p)) && r.amendEither(&p) {
				all[to] = append(all[to], p)
			}
		}
		if repeated {
			r.earlyWills[i] = nil
		}
	}
	for i, packets := range all {
		all[i] = r.arrange(i, packets, b.isMosquitto)
	}
	return all
}

func (r *diffRun) isWill(device int, p diffPacket) bool {
	will := r.lastWill
	return device == r.step.device && will != nil && p.topic == will.topic && p.payload == will.payload
}

// amendTheirs reports whether a packet from Mosquitto counts.
func (r *diffRun) amendTheirs(device int, p *diffPacket) bool {
	const noSubscribers, noSubscription, failed, denied = 0x10, 0x11, 0x80, 0x87
	d, s := r.devices[device], &r.step
	switch p.kind {
	case wirePuback:
		if r.applies(ruleNoSubscribers, p.codes[0] == noSubscribers) {
			p.codes[0] = 0
		}
	case wireSuback, wireUnsuback:
		for i := range min(len(p.codes), len(s.filters)) {
			if r.applies(ruleUnsubscribeDollar, p.kind == wireUnsuback && p.codes[i] == 0 && r.unknownFilters[i] && strings.HasPrefix(s.filters[i].filter, "$x")) {
				p.codes[i] = noSubscription
			}
			if inner, _ := diffShared(s.filters[i].filter); !r.applies(ruleDeniedFilter, diffDenied(d.login.user, inner)) {
				continue
			}
			switch {
			case p.kind == wireUnsuback:
				p.codes[i] = noSubscription
			case d.login.version == mqtt5:
				p.codes[i] = denied
			default:
				p.codes[i] = failed
			}
		}
	case wirePublish, wirePubrel:
		if s.action == doSubscribe && device == s.device {
			return !r.applies(ruleSharedRetained, strings.HasPrefix(s.filters[0].filter, "$share/")) &&
				!r.applies(ruleOwnRetained, s.filters[0].options&optionNoLocal != 0 && r.senders[p.payload] == device)
		}
	}
	return true
}

func (r *diffRun) amendOurs(device int, p *diffPacket) {
	const month, failed = 30 * 24 * 3600, 0x80
	if p.kind == wireConnack && r.applies(ruleSessionExpiry, p.properties.number(propSessionExpiry) == month && r.step.login.properties.number(propSessionExpiry) > month) {
		p.properties = p.properties.without(propSessionExpiry)
	}
	failure := slices.ContainsFunc(p.codes, func(code byte) bool { return code >= failed })
	wanted := p.kind == wireConnack || p.kind == wireDisconnect || !slices.Contains(r.devices[device].login.properties, wireProperty{id: propProblemInfo})
	if rest := p.properties.without(propReason); r.applies(ruleReasonStrings, failure && wanted && len(rest) < len(p.properties)) {
		p.properties = rest
	}
}

// amendEither reports whether a packet counts.
func (r *diffRun) amendEither(p *diffPacket) bool {
	const takenOver = 0x8E
	if r.applies(ruleAliases, p.aliased) {
		p.aliased = false
	}
	if rest := p.properties.without(propReceiveMaximum, propAliasMaximum, propPacketSize); r.applies(ruleLimits, p.kind == wireConnack && len(rest) < len(p.properties)) {
		p.properties = rest
	}
	p.properties = slices.Clone(p.properties)
	for i := range p.properties {
		switch property := &p.properties[i]; {
		case r.applies(ruleAssignedID, property.id == propAssignedID && strings.HasPrefix(property.text, "auto")):
			property.text = "auto"
		case r.applies(ruleExpiryRounding, property.id == propExpiry):
			property.number = (property.number + 999) / 1000 * 1000 // no script takes that many seconds
		}
	}
	return !r.applies(ruleTakeoverNotice, p.kind == wireDisconnect && p.codes[0] == takenOver && r.step.action == doConnect)
}

// arrange puts a client's replies first, then its deliveries, and then its PUBRELs, each in their own order.
func (r *diffRun) arrange(device int, packets []diffPacket, fromMosquitto bool) []diffPacket {
	var replies, deliveries, releases []diffPacket
	for _, p := range packets {
		switch p.kind {
		case wirePublish:
			deliveries = append(deliveries, p)
		case wirePubrel:
			releases = append(releases, p)
		default:
			if p.kind == wireSuback && len(deliveries) > 0 {
				p.fault += " after a delivery"
			}
			replies = append(replies, p)
		}
	}
	d, retained := r.devices[device], r.step.action == doSubscribe
	if fromMosquitto && d.overlapped && !retained {
		deliveries, releases = r.mergeCopies(deliveries), r.mergeCopies(releases)
	}
	byText := func(a, b diffPacket) int { return cmp.Compare(a.String(), b.String()) }
	for _, list := range [][]diffPacket{deliveries, releases} {
		for len(list) > 0 {
			n := 1
			for n < len(list) && (retained || d.role == roleWorker || list[n].sameMessage(list[0])) {
				n++
			}
			if r.applies(ruleOrder, !slices.IsSortedFunc(list[:n], byText)) {
				slices.SortFunc(list[:n], byText)
			}
			list = list[n:]
		}
	}
	return slices.Concat(replies, deliveries, releases)
}

// mergeCopies makes one delivery of those that Mosquitto sends for each filter, as Sluice should.
func (r *diffRun) mergeCopies(packets []diffPacket) (merged []diffPacket) {
	for _, p := range packets {
		if !r.applies(ruleOverlap, len(merged) > 0 && p.sameMessage(merged[len(merged)-1])) {
			merged = append(merged, p)
			continue
		}
		first := &merged[len(merged)-1]
		first.qos, first.retain = max(first.qos, p.qos), first.retain || p.retain
		if id := p.properties.number(propSubscriptionID); id != 0 {
			first.properties = append(first.properties, wireProperty{id: propSubscriptionID, number: id}).sorted()
		}
	}
	return merged
}

// allowLateQoS0 takes out of both lists the messages at QoS 0 of a client with a Receive Maximum, as far as Sluice has sent
// them in order or may still. It returns what is left, and what Sluice now owes.
func (r *diffRun) allowLateQoS0(device int, want, got []diffPacket) (theirs, ours, owed []diffPacket) {
	c := r.sluice.clients[device]
	if diffRoles[device] != roleWindowed || len(r.owed[device]) == 0 && !c.windowFull() {
		return want, got, nil
	}
	atQoS0 := func(p diffPacket) bool { return p.kind == wirePublish && p.qos == 0 }
	owed = slices.Clone(r.owed[device])
	for _, p := range want {
		if atQoS0(p) {
			owed = append(owed, p)
		} else {
			theirs = append(theirs, p)
		}
	}
	fresh := len(owed) - len(r.owed[device])
	for _, p := range got {
		if len(owed) > 0 && p.String() == owed[0].String() {
			owed = owed[1:]
		} else {
			ours = append(ours, p)
		}
	}
	if slices.ContainsFunc(got, func(p diffPacket) bool { return p.kind == wireClosed }) {
		owed = owed[max(0, len(owed)-fresh):] // QoS 0 is not kept for the next connection
	}
	if len(owed) > 0 && !r.applies(ruleLateQoS0, c.windowFull()) {
		return append(theirs, owed...), ours, nil
	}
	return theirs, ours, owed
}

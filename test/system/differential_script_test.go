//go:build system

package system

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
)

// The account "line" may not read a/b or below, and may write only under a/ and b/.
const diffACL = `user plant
topic readwrite #
topic readwrite $x/#

user line
topic read #
topic read $x/a
topic deny a/b/#
topic write a/#
topic write b/#
`

const (
	diffPassword = "secret"
	// diffCommonTopics counts those at the start of diffTopics that are the most used.
	diffCommonTopics = 8
)

func diffDenied(user, filter string) bool {
	return user == "line" && strings.HasPrefix(filter+"/", "a/b/")
}

func diffMayWrite(user, topic string) bool {
	first, _, _ := strings.Cut(topic, "/")
	return first != "$SYS" && (user == "plant" || (first == "a" || first == "b") && !diffDenied(user, topic))
}

var (
	diffTopics = []string{"a", "a", "b", "a/a", "a/a", "a/b", "b/a", "b/b", "a/b/c", "a/a/c", "a/", "/a", "/", "a//c", "A", "é/ü x", "$x", "$x/a", "$x/b", "a/$x", "$SYS/a"}
	diffLevels = []string{"a", "a", "a", "b", "b", "c", "", "+", "+", "+"}
	// diffGroups are the shared subscriptions of the workers, who all take them on the same terms.
	diffGroups = []wireFilter{{"$share/g/a/#", 1}, {"$share/g/+/a", 2}, {"$share/h/a/#", 0}, {"$share/h/#", 2}}
)

// A diffRole is what a device does that others do not. The rules would otherwise hide one another's cases.
type diffRole string

const (
	roleOverlapping diffRole = "overlapping" // has filters that overlap
	roleWindowed    diffRole = "windowed"    // has a Receive Maximum
	roleSmall       diffRole = "small"       // has a Maximum Packet Size
	roleSharing     diffRole = "sharing"     // is the one member of its groups
	roleWorker      diffRole = "worker"      // shares diffGroups with the other worker
)

var diffRoles = []diffRole{roleOverlapping, roleOverlapping, roleWindowed, roleSmall, roleSharing, roleWorker, roleWorker}

type diffAction int

const (
	doConnect diffAction = iota
	doHangUp
	doDisconnect
	doSubscribe
	doUnsubscribe
	doPublish
	doSetPolicy
	doAckOne
)

// An interruption is what befalls a publish at QoS 2, or the retained messages of a subscription.
type interruption string

const (
	resendAtOnce       interruption = "sends it twice"
	reconnectAndResend interruption = "reconnects and sends it again"
	reconnectBefore    interruption = "reconnects before it answers"
	reconnectAfter     interruption = "reconnects and sends PUBREL again"
)

// A diffStep is one thing that a device does. It is skipped or trimmed where it would not be
// valid, so that any part of a script is a script.
type diffStep struct {
	device int
	action diffAction

	login      wireLogin
	message    wireMessage
	alias      uint32
	filters    []wireFilter
	properties wireProperties
	reason     byte
	policy     ackPolicy
	interruption
}

// A diffGenerator makes one script.
type diffGenerator struct {
	*rand.Rand
	versions []byte
	// These hold for the whole script.
	users         []string
	window        uint32
	workerVersion byte
	// asked has the filters that each device has named, so that it often names one again.
	asked    [][]wireFilter
	messages int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (g *diffGenerator) chance(percent int) bool { return g.IntN(100) < percent }

func diffScript(random *rand.Rand, versions []byte, length int) (script []diffStep) {
	g := diffGenerator{Rand: random, versions: versions, window: 1 + random.Uint32N(3), workerVersion: oneOf(random, versions...)}
	for _, role := range diffRoles {
		user := "plant"
		if role != roleWorker && g.chance(35) {
			user = "line"
		}
		g.users, g.asked = append(g.users, user), append(g.asked, nil)
	}
	connected := make([]bool, len(diffRoles))
	for len(script) < length {
		device := g.IntN(len(diffRoles))
		if !connected[device] && g.chance(60) {
			continue // so that messages wait for it
		}
		steps := []diffStep{g.step(device, connected[device])}
		if sender := g.IntN(len(diffRoles)); connected[device] && connected[sender] && sender != device && diffRoles[device] != roleWorker && g.chance(25) {
			steps = oneOf(g.Rand, g.backlog, g.retained)(device, sender)
		}
		for _, step := range steps {
			connected[step.device] = step.action != doHangUp && step.action != doDisconnect
		}
		script = append(script, steps...)
	}
	return script
}

// Single steps seldom line up to fill a window, or to ask twice for one retained message. backlog and retained do that.

func (g *diffGenerator) backlog(device, sender int) []diffStep {
	name := oneOf(g.Rand, diffTopics[:diffCommonTopics]...)
	subscribe := g.subscribeTo(device, name)
	subscribe.filters[0].options = subscribe.filters[0].options&^optionQoS | oneOf[byte](g.Rand, 1, 2)
	steps := []diffStep{g.unsubscribeAll(device), subscribe, {device: device, action: doSetPolicy, policy: oneOf(g.Rand, ackNone, ackNone, ackNoComp)}}
	g.asked[device] = subscribe.filters
	for range 4 + g.IntN(5) {
		publish := diffStep{device: sender, action: doPublish, message: g.message()}
		publish.message.topic = name
		steps = append(steps, publish)
		switch g.IntN(8) {
		case 0:
			steps = append(steps, diffStep{device: device, action: doAckOne})
		case 1:
			steps = append(steps, diffStep{device: device, action: doHangUp})
		case 2:
			steps = append(steps, diffStep{device: device, action: doConnect, login: g.login(device)})
		}
	}
	return append(steps, diffStep{device: device, action: doConnect, login: g.login(device)}, diffStep{device: device, action: doSetPolicy, policy: ackAll})
}

func (g *diffGenerator) retained(device, sender int) []diffStep {
	publish := diffStep{device: sender, action: doPublish, message: g.message()}
	publish.message.retain = true
	subscribe := g.subscribeTo(device, publish.message.topic)
	steps := []diffStep{publish, g.unsubscribeAll(device), subscribe}
	g.asked[device] = subscribe.filters
	for _, handling := range g.Perm(3)[:2] {
		f := subscribe.filters[0]
		subscribe.filters = []wireFilter{{f.filter, f.options&0x0F | byte(handling)<<4}}
		steps = append(steps, subscribe)
	}
	return steps
}

// subscribeTo has one filter, which matches the Topic unless it has a wildcard in the place of a $.
func (g *diffGenerator) subscribeTo(device int, name string) diffStep {
	levels := strings.Split(name, "/")
	if g.chance(30) {
		levels[g.IntN(len(levels))] = "+"
	}
	if g.chance(50) {
		levels = append(levels[:g.IntN(len(levels)+1)], "#")
	}
	s := g.subscribe(device)
	s.filters = []wireFilter{{strings.Join(levels, "/"), s.filters[0].options}}
	return s
}

// unsubscribeAll makes way for a filter that would overlap others, unless the device is to have such filters.
func (g *diffGenerator) unsubscribeAll(device int) diffStep {
	s := diffStep{device: device, action: doUnsubscribe, filters: g.asked[device]}
	if diffRoles[device] == roleOverlapping {
		s.filters = s.filters[:1]
	}
	return s
}

func (g *diffGenerator) subscribe(device int) diffStep {
	s := diffStep{device: device, action: doSubscribe, filters: g.filters(device)}
	if diffRoles[device] != roleWorker {
		s.properties = g.some(50, wireProperty{id: propSubscriptionID, number: oneOf[uint32](g.Rand, 1, 2, 3, 200, 1<<28-1)}, g.userProperty())
	}
	if g.chance(25) {
		s.interruption = reconnectBefore
	}
	return s
}

func (g *diffGenerator) step(device int, connected bool) diffStep {
	s := diffStep{device: device}
	switch n := g.IntN(100); {
	case !connected || n < 4:
		s.action, s.login = doConnect, g.login(device)
	case n < 9:
		s.action = doHangUp
	case n < 14:
		s.action = doDisconnect
		if g.chance(60) {
			s.reason = oneOf[byte](g.Rand, 0x04, 0x04, 0x04, 0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99)
		}
		s.properties = g.some(20, wireProperty{id: propSessionExpiry, number: oneOf[uint32](g.Rand, 0, 50_000)}, wireProperty{id: propReason, text: "bye"}, g.userProperty())
	case n < 34:
		s = g.subscribe(device)
	case n < 39:
		s.action, s.filters, s.properties = doUnsubscribe, g.filters(device), g.some(20, g.userProperty())
	case n < 48:
		s.action, s.policy = doSetPolicy, oneOf(g.Rand, ackAll, ackAll, ackAll, ackNone, ackNone, ackNone, ackNoComp, ackRefusing)
	case n < 52:
		s.action = doAckOne
	default:
		s.action, s.message = doPublish, g.message()
		s.message.dup = s.message.qos > 0 && g.chance(10)
		if g.chance(35) {
			s.alias = oneOf[uint32](g.Rand, 1, 1, 2, 10)
		}
		if s.message.qos == 2 && g.chance(50) {
			s.interruption = oneOf(g.Rand, resendAtOnce, reconnectAndResend, reconnectBefore, reconnectAfter)
		}
	}
	return s
}

// some picks each property with that chance, and puts them in any order.
func (g *diffGenerator) some(percent int, all ...wireProperty) (picked wireProperties) {
	for _, i := range g.Perm(len(all)) {
		if g.chance(percent) {
			picked = append(picked, all[i])
		}
	}
	return picked
}

func (g *diffGenerator) userProperty() wireProperty {
	return wireProperty{id: propUser, name: oneOf(g.Rand, "k", "k", "unit", ""), text: oneOf(g.Rand, "1", "°C", "")}
}

func (g *diffGenerator) login(device int) wireLogin {
	role := diffRoles[device]
	l := wireLogin{version: oneOf(g.Rand, g.versions...), id: fmt.Sprint(role, device), user: g.users[device], password: diffPassword, clean: g.chance(20)}
	if g.chance(3) {
		l.password = "wrong"
	}
	l.properties = g.some(30, wireProperty{id: propProblemInfo, number: g.Uint32N(2)}, wireProperty{id: propResponseInfo, number: g.Uint32N(2)}, g.userProperty())
	if role != roleSmall && g.chance(50) {
		l.properties = l.properties.with(propAliasMaximum, oneOf[uint32](g.Rand, 0, 2, 100))
	}
	if role != roleWorker && g.chance(85) {
		l.properties = l.properties.with(propSessionExpiry, oneOf[uint32](g.Rand, 0, 50_000, 50_000, 50_000, 50_000, math.MaxUint32))
	}
	switch role {
	case roleWindowed:
		l.version, l.properties = g.versions[len(g.versions)-1], l.properties.with(propReceiveMaximum, g.window)
	case roleSmall:
		l.properties = l.properties.with(propPacketSize, 17+g.Uint32N(35))
	case roleWorker:
		l.version, l.clean = g.workerVersion, true
		if g.chance(30) {
			l.id = ""
		}
		return l
	}
	if g.chance(45) {
		l.will = new(g.message())
		if g.chance(25) {
			l.will.properties = l.will.properties.with(propWillDelay, oneOf[uint32](g.Rand, 0, 40_000))
		}
	}
	return l
}

func (g *diffGenerator) message() wireMessage {
	g.messages++
	m := wireMessage{topic: oneOf(g.Rand, diffTopics...), qos: byte(g.IntN(3)), retain: g.chance(30)}
	if g.chance(88) {
		m.payload = fmt.Sprint("m", g.messages, oneOf(g.Rand, "", "", "", "", "\x00\xff", strings.Repeat(".", g.IntN(30)), strings.Repeat("-", 130)))
	}
	m.properties = g.some(oneOf(g.Rand, 0, 20, 60),
		wireProperty{id: propFormat, number: g.Uint32N(2)}, wireProperty{id: propExpiry, number: oneOf[uint32](g.Rand, 10_000, 2_000_000_000)},
		wireProperty{id: propContentType, text: oneOf(g.Rand, "text/plain", "x", "")}, wireProperty{id: propResponseTopic, text: oneOf(g.Rand, diffTopics...)},
		wireProperty{id: propCorrelation, text: oneOf(g.Rand, "\x00\x01\xff", "7", "")}, g.userProperty(), g.userProperty(), g.userProperty())
	return m
}

func (g *diffGenerator) filters(device int) (filters []wireFilter) {
	if diffRoles[device] == roleWorker {
		return []wireFilter{oneOf(g.Rand, diffGroups...)}
	}
	for range oneOf(g.Rand, 1, 1, 1, 2, 3) {
		f := wireFilter{g.filter(), byte(g.IntN(3)) | wireFlag(g.chance(20), optionNoLocal) | wireFlag(g.chance(30), optionRetainAsPublished)}
		if diffRoles[device] == roleSharing && g.chance(50) {
			f.filter, f.options = "$share/"+oneOf(g.Rand, "own", "other")+"/"+f.filter, f.options&^optionNoLocal
		}
		if asked := g.asked[device]; len(asked) > 0 && g.chance(35) {
			f = oneOf(g.Rand, asked[max(0, len(asked)-4):]...)
			f.options = f.options&(optionNoLocal|optionRetainAsPublished) | byte(g.IntN(3))
		}
		f.options |= oneOf[byte](g.Rand, 0, 0, 1, 2) << 4
		filters, g.asked[device] = append(filters, f), append(g.asked[device], f)
	}
	return filters
}

func (g *diffGenerator) filter() string {
	if g.chance(20) {
		return oneOf(g.Rand, diffTopics...)
	}
	var levels []string
	for range oneOf(g.Rand, 0, 1, 1, 1, 2, 2, 3) {
		levels = append(levels, oneOf(g.Rand, diffLevels...))
	}
	if len(levels) > 0 && g.chance(10) {
		levels[0] = "$x"
	}
	if strings.Join(levels, "/") == "" || g.chance(50) {
		levels = append(levels, "#")
	}
	return strings.Join(levels, "/")
}

//go:build system

package system

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A diffDevice is what a device knows of itself, whichever broker it talks to.
type diffDevice struct {
	role      diffRole
	connected bool
	// login is its last that was accepted.
	login      wireLogin
	persistent bool
	// willWaits says that its will has a delay, and has not been called off.
	willWaits     bool
	policy        ackPolicy
	subscriptions map[string]diffSubscription
	aliases       map[uint32]string
	// overlapped says that its session has had filters that overlap.
	overlapped bool
}

type diffSubscription struct {
	options byte
	id      uint32
}

// A diffRun plays one script on both brokers.
type diffRun struct {
	mosquitto, sluice *diffBroker
	devices           []*diffDevice
	patience          time.Duration
	lastID            uint16
	// step is the one being played, as the rules have left it.
	step diffStep
	// story tells the steps that were played.
	story []string
	ruleState
}

func newDiffRun(t *testing.T, accounts string, patience time.Duration) *diffRun {
	t.Helper()
	theirs, ours := diffStartBrokers(t, accounts)
	r := &diffRun{mosquitto: &diffBroker{isMosquitto: true}, sluice: &diffBroker{}, patience: patience, ruleState: newRuleState()}
	for _, role := range diffRoles {
		r.devices = append(r.devices, &diffDevice{role: role, policy: ackAll})
		r.mosquitto.clients = append(r.mosquitto.clients, &diffClient{t: t, addr: theirs, policy: ackAll})
		r.sluice.clients = append(r.sluice.clients, &diffClient{t: t, addr: ours, policy: ackAll})
	}
	return r
}

// play returns how many steps it took to find a difference, if there is one.
func (r *diffRun) play(script []diffStep) (done int, err error) {
	for _, step := range script {
		done++
		if err := r.playStep(step); err != nil {
			return done, err
		}
	}
	return done, r.finish()
}

// finish has each device come back and take all that waits. A marker then follows all else through each
// session, so that nothing that Sluice has yet to send goes unseen.
func (r *diffRun) finish() error {
	var steps []diffStep
	for i, d := range r.devices {
		if d.login.version == 0 {
			continue
		}
		if !d.connected {
			login := d.login
			login.clean, login.will = d.role == roleWorker, nil
			steps = append(steps, diffStep{device: i, action: doConnect, login: login})
		}
		steps = append(steps, diffStep{device: i, action: doSetPolicy, policy: ackAll})
		if d.role != roleWorker {
			steps = append(steps, diffStep{device: i, action: doSubscribe, filters: []wireFilter{{"$x/a", 2}}})
		}
	}
	marker := len(r.devices) - 1
	steps = append(steps,
		diffStep{device: marker, action: doConnect, login: wireLogin{version: mqtt311, id: "marker", user: "plant", password: diffPassword, clean: true}},
		diffStep{device: marker, action: doPublish, message: wireMessage{topic: "$x/a", payload: "!", qos: 2}})
	for _, step := range steps {
		if err := r.playStep(step); err != nil {
			return err
		}
	}
	return nil
}

func (r *diffRun) playStep(s diffStep) error {
	d := r.devices[s.device]
	if !d.connected && s.action != doConnect {
		return nil
	}
	if d.login.version < mqtt5 {
		s.properties, s.message.properties, s.alias, s.reason = nil, nil, 0, 0
	}
	r.step, r.lastWill = s, d.login.will
	switch s.action {
	case doConnect:
		return r.connect(d, s.login)
	case doHangUp:
		r.hangUp(d)
	case doDisconnect:
		r.disconnect(d)
	case doSubscribe:
		return r.subscribe(d)
	case doUnsubscribe:
		r.unsubscribe(d)
	case doPublish:
		r.publish(d)
	case doSetPolicy:
		r.setPolicy(d, s.policy)
	case doAckOne:
		if d.role == roleWindowed && r.mayAckSome(d) || d.role == roleSmall { // the others may have several copies, in any order
			r.tell("sends the first ack that it has held back")
			r.both(func(c *diffClient, _ bool) { c.release(1) })
		}
	}
	return r.compare()
}

func (r *diffRun) name(device int) string { return fmt.Sprint(r.devices[device].role, device) }

func (r *diffRun) tell(format string, args ...any) {
	r.story = append(r.story, "  "+r.name(r.step.device)+" "+fmt.Sprintf(format, args...))
}

// both has the step's device do the same at each broker.
func (r *diffRun) both(do func(c *diffClient, atMosquitto bool)) {
	do(r.mosquitto.clients[r.step.device], true)
	do(r.sluice.clients[r.step.device], false)
}

func (r *diffRun) send(packet []byte) { r.both(func(c *diffClient, _ bool) { c.conn.send(packet) }) }

func (r *diffRun) nextID() uint16 {
	r.lastID++
	return r.lastID
}

func (r *diffRun) connect(d *diffDevice, login wireLogin) error {
	if login.version < mqtt5 {
		login.properties = nil
		if login.will != nil {
			login.will = new(*login.will)
			login.will.properties = nil
		}
	}
	if d.connected && (login.id != d.login.id || login.id == "") {
		r.hangUp(d)
		if err := r.compare(); err != nil {
			return err
		}
	}
	r.restrictLogin(d, &login)
	r.step.login = login
	r.logIn(d, login)
	return r.compare()
}

func (r *diffRun) logIn(d *diffDevice, login wireLogin) {
	r.tell("connects: %v", login)
	r.mosquitto.clients[r.step.device].connect(login, r.loginForMosquitto(login))
	r.sluice.clients[r.step.device].connect(login, login)
	if login.password != diffPassword || login.id == "" && login.version == mqtt31 {
		return
	}
	if login.clean || !d.persistent {
		d.subscriptions, d.overlapped = map[string]diffSubscription{}, false
	}
	d.connected, d.login, d.aliases = true, login, map[uint32]string{}
	d.persistent = login.properties.number(propSessionExpiry) > 0 || login.version < mqtt5 && !login.clean
	d.willWaits = d.persistent && login.will != nil && login.will.properties.number(propWillDelay) > 0
}

// reconnect resumes the session on a new connection.
func (r *diffRun) reconnect(d *diffDevice) {
	r.hangUp(d)
	login := d.login
	login.clean = false
	r.step.login = login
	r.logIn(d, login)
}

func (r *diffRun) hangUp(d *diffDevice) {
	r.tell("hangs up")
	r.both(func(c *diffClient, _ bool) { c.hangUp() })
	d.connected = false
}

func (r *diffRun) disconnect(d *diffDevice) {
	s := &r.step
	ends := slices.Contains(s.properties, wireProperty{id: propSessionExpiry})
	if !d.persistent && !ends || ends && !r.mayEndSession(d) {
		s.properties, ends = s.properties.without(propSessionExpiry), false
	}
	r.tell("disconnects: %#02x %v", s.reason, s.properties)
	theirs := r.reasonForMosquitto(d, s.reason)
	r.both(func(c *diffClient, atMosquitto bool) {
		body := []byte{s.reason}
		if atMosquitto {
			body[0] = theirs
		}
		if len(s.properties) > 0 {
			body = append(body, s.properties.encode(mqtt5)...)
		} else if s.reason == 0 {
			body = nil
		}
		c.conn.send(wireFrame(wireDisconnect<<4, body))
		c.awaitClose()
	})
	d.connected, d.persistent, d.willWaits = false, d.persistent && !ends, d.willWaits && s.reason != 0
}

func (r *diffRun) setPolicy(d *diffDevice, policy ackPolicy) {
	if d.role == roleWorker || policy == d.policy || !r.mayUsePolicy(d, policy) {
		return
	}
	r.tell("%s", policy)
	d.policy = policy
	r.both(func(c *diffClient, _ bool) {
		if c.policy = policy; policy != ackNone && c.conn != nil {
			held := c.held
			c.held = nil
			for _, a := range held {
				c.answer(a, policy == ackNoComp && a.kind == wirePubcomp)
			}
		}
	})
}

func (r *diffRun) subscribe(d *diffDevice) error {
	s, policy := r.step, d.policy
	if r.acksBeforeSubscribing(d) {
		r.step.action = doSetPolicy
		r.setPolicy(d, ackAll)
		if err := r.compare(); err != nil {
			return err
		}
		r.step = s
	}
	r.step.filters = nil
	for _, f := range s.filters {
		if d.login.version < mqtt5 {
			f.options &= optionQoS
		}
		sub := diffSubscription{f.options, s.properties.number(propSubscriptionID)}
		if r.maySubscribe(d, f.filter, sub) {
			r.step.filters, d.subscriptions[f.filter] = append(r.step.filters, f), sub
		}
	}
	if len(r.step.filters) == 0 {
		r.setPolicy(d, policy)
		return nil
	}
	interrupted := s.interruption != "" && r.mayLeaveRetainedUnacked(d)
	if interrupted {
		r.setPolicy(d, ackNone)
	}
	r.tell("subscribes: %v %v", r.step.filters, s.properties)
	r.send(wireFilters(wireSubscribe, d.login.version, r.nextID(), s.properties, r.step.filters...))
	if err := r.compare(); err != nil {
		return err
	}
	if interrupted {
		r.reconnect(d)
		if err := r.compare(); err != nil {
			return err
		}
		r.setPolicy(d, ackAll)
		if err := r.compare(); err != nil {
			return err
		}
	}
	r.setPolicy(d, policy)
	return nil
}

func (r *diffRun) unsubscribe(d *diffDevice) {
	r.tell("unsubscribes: %v", r.step.filters)
	r.unknownFilters = nil
	for _, f := range r.step.filters {
		_, known := d.subscriptions[f.filter]
		r.unknownFilters = append(r.unknownFilters, !known)
		delete(d.subscriptions, f.filter)
	}
	r.send(wireFilters(wireUnsubscribe, d.login.version, r.nextID(), r.step.properties, r.step.filters...))
}

func (r *diffRun) publish(d *diffDevice) {
	s, id := &r.step, r.nextID()
	r.restrictMessage(&s.message)
	if s.message.qos < 2 || !diffMayWrite(d.login.user, s.message.topic) || s.interruption != "" && !r.mayInterrupt(d) {
		s.interruption = ""
	}
	if r.closesOnDeniedWrite(d) {
		r.tell("publishes what it may not: %v", s.message)
		r.mosquitto.clients[s.device].hangUp()
		ours := r.sluice.clients[s.device]
		ours.conn.send(s.message.encode(d.login.version, id))
		d.connected = false
		return
	}
	r.sendMessage(d, s.message, id)
	if s.message.qos < 2 || !diffMayWrite(d.login.user, s.message.topic) {
		return
	}
	r.both(func(c *diffClient, _ bool) { c.await(wirePubrec) })
	if s.interruption == reconnectAndResend || s.interruption == reconnectBefore {
		r.settleBoth()
		r.reconnect(d)
	}
	if s.interruption == reconnectAndResend || s.interruption == resendAtOnce {
		again := s.message
		again.dup = true
		r.sendMessage(d, again, id)
		r.both(func(c *diffClient, _ bool) { c.await(wirePubrec) })
	}
	r.send(wireAck(wirePubrel, id))
	if s.interruption == reconnectAfter {
		r.settleBoth()
		r.reconnect(d)
		r.tell("sends PUBREL again")
		r.send(wireAck(wirePubrel, id))
	}
}

func (r *diffRun) sendMessage(d *diffDevice, m wireMessage, id uint16) {
	if alias := r.step.alias; alias != 0 {
		m.properties = m.properties.with(propAlias, alias)
		if d.aliases[alias] == m.topic {
			m.topic = ""
		} else {
			d.aliases[alias] = m.topic
		}
	}
	r.tell("publishes: %v", m)
	r.mosquitto.clients[r.step.device].conn.send(r.messageForMosquitto(m).encode(d.login.version, id))
	r.sluice.clients[r.step.device].conn.send(m.encode(d.login.version, id))
}

func (r *diffRun) settleBoth() {
	r.mosquitto.settle()
	r.sluice.settle()
}

// compare waits until each client has got the same from Sluice as from Mosquitto. Mosquitto has one thread, so
// pings show that it is done. Sluice may send a delivery after its answer to a ping, so it is asked until it
// agrees. Whatever more it sends then shows in a later step.
func (r *diffRun) compare() error {
	r.mosquitto.settle()
	want, deadline := r.transcript(r.mosquitto), time.Now().Add(r.patience)
	err := wait.Until("Sluice to send the same as Mosquitto", func() error {
		r.sluice.settle()
		err := r.difference(want, r.transcript(r.sluice))
		if err != nil && time.Now().After(deadline) {
			return wait.GiveUp(err)
		}
		return err
	})
	for _, c := range slices.Concat(r.mosquitto.clients, r.sluice.clients) {
		c.got = nil
	}
	return err
}

func (r *diffRun) difference(want, got [][]diffPacket) error {
	owed := make([][]diffPacket, len(want))
	for i := range want {
		var theirs, ours []diffPacket
		theirs, ours, owed[i] = r.allowLateQoS0(i, want[i], got[i])
		if a, b := diffLines(theirs), diffLines(ours); a != b {
			return fmt.Errorf("%s got from Mosquitto:%s\nand from Sluice:%s", r.name(i), a, b)
		}
	}
	r.owed = owed
	return nil
}

func diffLines(packets []diffPacket) string {
	var lines strings.Builder
	for _, p := range packets {
		lines.WriteString("\n    " + p.String())
	}
	return lines.String()
}

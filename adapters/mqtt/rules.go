package mqtt

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
)

// Rules are what one listener asks of its clients. The zero value asks nothing.
type Rules struct {
	// MountPoint is put before its clients' Topics and filters. It must not start with $.
	MountPoint         string
	UsernameAsClientID bool
	ClientIDPrefix     string
	NeedsClientID      bool
	// Versions are those that it takes, as in "3.1.1", or nil for all.
	Versions []string
	// MaxQoS is nil for no cap.
	MaxQoS   *router.QoS
	NoRetain bool
	// MaxPayloadBytes is 0 for no cap.
	MaxPayloadBytes int
	// Origins are those of the web pages that may connect, or nil for all.
	Origins []string
}

var noRules Rules

// SetRules gives the Rules by the Name of each listener's Addresses, and ends the connections that cannot go on under them.
// A listener that is left out keeps its last, for the clients that it may yet admit. Calls must not overlap.
func (s *Server) SetRules(byListener map[string]*Rules) {
	all := map[string]*Rules{}
	if old := s.rules.Load(); old != nil {
		maps.Copy(all, *old)
	}
	maps.Copy(all, byListener)
	s.rules.Store(&all)
	s.Recheck()
}

func (r *Rules) maxQoS() byte {
	if r.MaxQoS == nil {
		return byte(router.ExactlyOnce)
	}
	return byte(*r.MaxQoS)
}

func (r *Rules) checkOrigin(origin string) error {
	// Only browsers send one, and any other client could send what it liked.
	if origin == "" || len(r.Origins) == 0 || slices.ContainsFunc(r.Origins, func(o string) bool { return strings.EqualFold(o, origin) }) {
		return nil
	}
	return refusal(codeDenied, "the web page is from %q; add that to the listener's websocket_origins", listen.Clip(origin))
}

// checkClient is for the client id as CONNECT gave it.
func (r *Rules) checkClient(version byte, id string) error {
	name := strings.TrimPrefix(protocolNames[version], "MQTT ")
	switch {
	case len(r.Versions) > 0 && !slices.Contains(r.Versions, name):
		return refusal(codeBadVersion, "the client speaks MQTT %s; use %s, or add it to the listener's protocol_versions", name, strings.Join(r.Versions, " or "))
	case id == "" && r.NeedsClientID:
		code := byte(codeBadClientID)
		if version == v5 {
			code = codeFailed // as Mosquitto answers
		}
		return refusal(code, "the client id is empty; give one, or set the listener's allow_empty_client_id")
	case !strings.HasPrefix(id, r.ClientIDPrefix):
		return refusal(codeDenied, "the client id does not start with the listener's client_id_prefix; change either")
	}
	return nil
}

func (r *Rules) checkFlags(what string, qos byte, retain bool) error {
	switch {
	case qos > r.maxQoS():
		return refusal(codeBadQoS, "%s has QoS %d; use at most %d, or raise the listener's max_qos", what, qos, r.maxQoS())
	case retain && r.NoRetain:
		return refusal(codeNoRetain, "%s is to be retained; clear that flag, or set the listener's retain_available", what)
	}
	return nil
}

func (r *Rules) checkPayload(what string, size int, code byte) error {
	if r.MaxPayloadBytes > 0 && size > r.MaxPayloadBytes {
		return payloadError{refusal(code, "%s has a payload of %d bytes; send at most %d, or raise the listener's max_payload_size", what, size, r.MaxPayloadBytes)}
	}
	return nil
}

// announce tells an MQTT 5 client what it may not send.
func (r *Rules) announce(granted *packets.Properties) {
	granted.MaximumQos, granted.MaximumQosFlag = r.maxQoS(), r.maxQoS() < byte(router.ExactlyOnce)
	granted.RetainAvailable, granted.RetainAvailableFlag = 0, r.NoRetain
}

// presentRules are those of the connection's listener.
func (c *conn) presentRules() *Rules {
	var present *Rules
	if all := c.server.rules.Load(); all != nil {
		present = (*all)[c.socket.Port.Name]
	}
	return cmp.Or(present, &noRules)
}

// followRules takes up the present Rules, or says why a client that was admitted cannot go on under them.
func (c *conn) followRules() error {
	for {
		old, now := c.rules.Load(), c.presentRules()
		if old == now {
			return nil
		}
		// A client learns of these only as it connects.
		if old.MountPoint != now.MountPoint || old.UsernameAsClientID != now.UsernameAsClientID || now.maxQoS() < old.maxQoS() || now.NoRetain && !old.NoRetain {
			return refusal(codeUnavailable, "the listener's mount_point, username_as_client_id, max_qos or retain_available has changed; connect again")
		}
		if err := cmp.Or(now.checkOrigin(c.origin), now.checkClient(c.version, c.givenID)); err != nil {
			return refusal(codeDenied, "%v", err) // DISCONNECT lacks the codes of CONNACK
		}
		c.rules.CompareAndSwap(old, now)
	}
}

// login gives the client its Handle, and its user name for a client id if the listener says so.
func (c *conn) login(who access.Credentials, granted *packets.Properties) (err error) {
	gate := c.server.options.Gate
	if !c.rules.Load().UsernameAsClientID {
		c.handle, err = gate.Login(who)
		return err
	}
	if len(who.Name) > maxClientIDBytes {
		return refusal(codeBadClientID, "the user name, which is to be the client id, has %d bytes; use at most %d", len(who.Name), maxClientIDBytes)
	}
	who.ClientID = who.Name
	if c.handle, err = gate.Login(who); err != nil {
		return err
	}
	if account := c.handle.Account(); account != "" && account != who.Name { // a certificate has named it
		who.ClientID = account
		if c.handle, err = gate.Login(who); err != nil {
			return err
		}
	}
	if who.ClientID == "" {
		return refusal(codeDenied, "the client has no user name, which the listener's username_as_client_id needs; give one")
	}
	if c.assignedID {
		granted.AssignedClientID = who.ClientID
	}
	c.id, c.assignedID = who.ClientID, false
	return nil
}

// applyRules puts a publish under the mount point, or counts it and says why the listener does not take it.
func (c *conn) applyRules(a *arrival) error {
	r, m := c.rules.Load(), &a.message
	cause, err := loss.Invalid, r.checkFlags("a PUBLISH", byte(m.QoS), m.Retain)
	if err == nil {
		cause, err = loss.TooLarge, r.checkPayload("a PUBLISH", len(m.Payload), codeNotAccepted) // PUBACK has no code for a size
	}
	if err == nil {
		cause, err = loss.Denied, c.mountPublish(a)
	}
	if err == nil {
		return nil
	}
	return c.countRefused(m.Topic, cause, err)
}

func (c *conn) countRefused(name string, cause loss.Cause, err error) error {
	return onOwnStack(func() error {
		c.server.LossCounter(c.tenant.namespace, "publishers", loss.Refused, cause).Add(1)
		c.socket.Complain("refused a publish", err, "topic", strings.Clone(listen.Clip(name)))
		return err
	})
}

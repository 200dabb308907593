package mqtt

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
)

const (
	maxClientIDBytes = 1024
	// maxAliases caps the Topic Aliases of a connection, in each direction.
	maxAliases = 64

	// CONNACK has each of these user properties if CONNECT does.
	markProperty      = "sluice-mark"
	namespaceProperty = "sluice-namespace"
	accountProperty   = "sluice-account"
)

func hasProperty(pk *packets.Packet, name string) bool {
	return slices.ContainsFunc(pk.Properties.User, func(p packets.UserProperty) bool { return p.Key == name })
}

// connect takes a connection as far as CONNACK.
func (c *conn) connect() error {
	_ = c.socket.SetDeadline(c.readDeadline())
	if err := c.ctx.Err(); err != nil {
		return err
	}
	rules := c.presentRules()
	c.rules.Store(rules)
	c.mount = rules.MountPoint
	who, err := c.handshake()
	if errors.Is(err, io.EOF) {
		return lostError{errHungUp}
	} else if err != nil {
		return err
	}
	header, body, err := c.readPacket()
	if err != nil {
		return err
	}
	c.version, err = connectVersion(body)
	if c.version == v5 {
		c.maxPacket = askedPacketSize(body)
	}
	if err != nil {
		return err
	}
	pk := packets.Packet{FixedHeader: header}
	if err := decodeConnect(c.version, body, &pk); err != nil {
		return err
	}
	c.bridge = pk.ProtocolVersion&bridgeBit != 0
	granted, err := c.negotiate(&pk)
	if err != nil {
		return err
	}
	who.Name, who.ClientID = string(pk.Connect.Username), c.id
	who.Password, who.HasPassword = pk.Connect.Password, pk.Connect.PasswordFlag
	c.account = who.Name
	if err := c.login(who, granted); err != nil {
		return err
	}
	c.account = c.handle.Account()
	if err := c.checkClientID(); err != nil {
		return err
	}
	if err := c.takeWill(&pk); err != nil {
		return err
	}
	if mark := c.server.options.Mark; mark != nil && hasProperty(&pk, markProperty) {
		granted.User = []packets.UserProperty{{Key: markProperty, Val: mark(c.handle)}}
	}
	if hasProperty(&pk, namespaceProperty) {
		granted.User = append(granted.User, packets.UserProperty{Key: namespaceProperty, Val: c.handle.Namespace().Name()})
	}
	if hasProperty(&pk, accountProperty) {
		granted.User = append(granted.User, packets.UserProperty{Key: accountProperty, Val: c.text(c.account)})
	}
	if err := c.fitConnack(granted); err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	if err := c.followRules(); err != nil { // of a reload that came too soon to see this client
		return err
	}
	claim := session.Claim{ID: c.id, Fresh: pk.Connect.Clean, Expiry: c.expiry, Client: c}
	if w := c.will; w != nil && len(w.stored) <= maxKeptWillBytes {
		claim.Will, claim.WillDelay, claim.Login = w.stored, w.delay, c.handle.StoredLogin()
	}
	attached, resumed, err := c.tenant.sessions.Attach(c.ctx, c.handle, claim)
	if err != nil {
		return err
	}
	c.tenant.wills.cancel(c.willKey())
	c.warnOfWill()
	c.begin(attached, resumed, granted)
	return nil
}

// identify lists the client, if it got as far as naming a version of MQTT.
func (c *conn) identify() {
	if c.version != 0 {
		c.socket.Identify(listen.Identity{ID: c.id, Account: c.account, Protocol: protocolNames[c.version]})
	}
}

// admit counts a client in. One that has a session comes before those that have none.
func (c *conn) admit() error {
	c.tenant = namespace.Part[*tenant](c.handle.Namespace())
	if c.tenant == nil {
		return refusal(codeUnavailable, "the account's namespace is not open")
	}
	c.identify()
	a := listen.Admission{ReplacesOwn: c.tenant.sessions.Online(c.id), Bytes: int64(len(c.id))}
	_, a.HasSession = c.tenant.sessions.Owner(c.id)
	if c.will != nil {
		a.Bytes += int64(len(c.will.stored))
		if err := c.checkDelayedWill(); err != nil {
			return err
		}
	}
	return c.socket.Admit(c.handle, a)
}

// checkClientID gives the id's last connection a moment, since its DISCONNECT may yet be unread.
func (c *conn) checkClientID() error {
	if session.CheckClientID(c.handle) == nil {
		return nil
	}
	time.Sleep(takeoverGrace)
	return session.CheckClientID(c.handle)
}

// negotiate settles the limits, and returns the properties that tell the client of them.
func (c *conn) negotiate(pk *packets.Packet) (*packets.Properties, error) {
	o, asked := &c.server.options, &pk.Properties
	granted := &packets.Properties{
		ReceiveMaximum: receiveMaximum, TopicAliasMaximum: maxAliases, MaximumPacketSize: uint32(o.MaxPacketBytes),
	}
	c.window = min(o.MaxInFlight, int(cmp.Or(asked.ReceiveMaximum, math.MaxUint16)))
	c.maxAlias = min(int(asked.TopicAliasMaximum), maxAliases)
	c.verbatim = hasProperty(pk, markProperty) || hasProperty(pk, namespaceProperty) && hasProperty(pk, accountProperty)
	c.noReasons = asked.RequestProblemInfoFlag && asked.RequestProblemInfo == 0

	c.givenID = strings.Clone(pk.Connect.ClientIdentifier)
	c.id = c.givenID
	rules := c.rules.Load()
	rules.announce(granted)
	if err := rules.checkClient(c.version, c.id); err != nil {
		return nil, err
	}
	switch {
	case len(c.id) > maxClientIDBytes:
		return nil, refusal(codeBadClientID, "the client id has %d bytes; use at most %d", len(c.id), maxClientIDBytes)
	case c.id == "" && (c.version == v31 || c.version == v311 && !pk.Connect.Clean):
		return nil, refusal(codeBadClientID, "the client id is empty; give one, or use MQTT 3.1.1 with a clean session")
	case c.id == "":
		c.id = "auto" + rand.Text()[:19] // within what every broker must accept
		granted.AssignedClientID, c.assignedID = c.id, true
	}
	if asked.AuthenticationMethod != "" {
		return nil, refusal(codeBadAuthMethod, "there is no enhanced authentication; use a password or a certificate")
	}

	keepAlive := time.Duration(pk.Connect.Keepalive) * time.Second
	// MQTT 3 cannot be told of the cap, and would be cut off again and again.
	if limit := o.MaxKeepAlive.Truncate(time.Second); limit > 0 && (keepAlive == 0 || keepAlive > limit) {
		if c.version < v5 {
			return nil, refusal(codeBadClientID, "the keepalive is %v; set one of at most %v, or raise mqtt.max_keepalive", keepAlive, limit)
		}
		keepAlive, granted.ServerKeepAlive, granted.ServerKeepAliveFlag = limit, uint16(limit/time.Second), true
	}
	c.silence = keepAlive * 3 / 2

	c.expiry = time.Duration(asked.SessionExpiryInterval) * time.Second
	if c.expiry > o.SessionExpiry || c.version < v5 && !pk.Connect.Clean {
		c.expiry, granted.SessionExpiryInterval, granted.SessionExpiryIntervalFlag = o.SessionExpiry, uint32(o.SessionExpiry/time.Second), true
	}
	return granted, nil
}

// begin sends CONNACK, and takes up a resumed session where it was left.
func (c *conn) begin(s *session.Session, resumed bool, granted *packets.Properties) {
	connack := c.encodeConnack(resumed, granted)
	released := s.Released()

	c.mu.Lock()
	c.session = s
	c.buffer().b = append(c.buffer().b, connack...)
	for _, id := range released {
		c.addInflight(id, awaitingPubcomp)
		c.out.b = c.appendReply(c.out.b, &reply{kind: packets.Pubrel, id: id})
	}
	c.socket.Counts.PacketsSent.Add(uint64(1 + len(released)))
	c.storedDue = resumed
	if resumed {
		c.randomizeIDs()
	}
	c.mu.Unlock()
	if resumed {
		c.confineSession()
		c.resumeSources()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holds--
	c.wakeWriter()
}

func (c *conn) onDisconnect(h packets.FixedHeader, body []byte) error {
	var p packets.Properties
	code, err := decodeReason(&mqttwire.Cursor{Rest: body}, c.version, h.Type, &p)
	if err != nil {
		return err
	}
	if p.SessionExpiryIntervalFlag {
		if c.expiry == 0 && p.SessionExpiryInterval != 0 {
			return refusal(codeProtocol, "DISCONNECT gives an expiry to a session that CONNECT gave none")
		}
		c.expiry = min(time.Duration(p.SessionExpiryInterval)*time.Second, c.server.options.SessionExpiry)
	}
	if code == codeOK {
		c.will = nil
	}
	return lostError{errDisconnected}
}

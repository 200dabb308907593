package listen

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/wal/pace"
)

// A Conn is an accepted connection, before any TLS.
type Conn struct {
	net.Conn
	Port   *Port
	Since  time.Time
	Counts Counts

	server  *Server
	handler Handler
	// bytes is what the Budget counts for it under Clients.
	bytes    atomic.Int64
	transfer transfer
	admitted atomic.Bool
	sender   atomic.Pointer[pace.Sender]

	// Guarded by Server.mu. The handle is set once, by Admit.
	identity Identity
	handle   *access.Handle
	left     bool
	// refused says that it was turned away. Of its certificate only the name and the end are kept.
	refused        bool
	certificate    string
	certificateEnd time.Time
	// Until it is admitted it holds loginBytes of the Server's logins. refusedAt is when it was told no.
	loginBytes int64
	refusedAt  time.Time
}

// Counts are what a protocol counts for one connection. Each is as in [Client].
type Counts struct {
	Received, Sent, PacketsReceived, PacketsSent, BytesReceived, BytesSent, Refused, Dropped atomic.Uint64
}

func (c *Counts) traffic() Traffic {
	return Traffic{
		Received: c.Received.Load(), Sent: c.Sent.Load(), PacketsReceived: c.PacketsReceived.Load(), PacketsSent: c.PacketsSent.Load(),
		BytesReceived: c.BytesReceived.Load(), BytesSent: c.BytesSent.Load(),
	}
}

// CloseWrite ends the writing of a TCP socket.
func (c *Conn) CloseWrite() error {
	if socket, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Secure does the TLS handshake if the Address has one, under the Conn's
// deadline. It returns the stream, and what the connection tells of the client.
// Its error is io.EOF only if the connection closed with no byte.
func (c *Conn) Secure() (net.Conn, access.Credentials, error) {
	who := access.Credentials{Remote: c.RemoteAddr(), Loopback: c.Port.Loopback, Listener: c.Port.Name}
	if err := c.checkInterface(); err != nil {
		return nil, who, err
	}
	if !c.Port.TLS() {
		return c, who, nil
	}
	secure, chains, err := c.handshake(c.server.options.TLS(c.Port.Name))
	if err != nil {
		return nil, who, err
	}
	who.TLS, who.Chains = access.TrustName(c.server.protocol.Name, c.Port.Name), chains
	if len(who.Chains) > 0 {
		who.Certificate = who.Chains[0][0]
	}
	return secure, who, nil
}

// noteCertificate keeps the end to what JSON can spell, or one stranger's certificate would make the whole list of clients fail.
func (c *Conn) noteCertificate(own *x509.Certificate) {
	const endOfYear9999 = 253402300799
	end := time.Unix(min(max(own.NotAfter.Unix(), 0), endOfYear9999), 0).UTC()
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.certificate, c.certificateEnd = nameOf(own.Subject), end
}

// An Identity is what is known of a client, whether or not it is then admitted.
// Once it is, the Account and the Namespace are those of its Handle.
type Identity struct {
	ID, Account, Namespace string
	// Protocol is as in "MQTT 3.1.1". It may be left out for the Protocol's Name.
	Protocol string
}

// Identify says who the client is. One that is neither identified, admitted nor refused is never listed.
func (c *Conn) Identify(who Identity) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.identity = who
}

// A RevokedError says why a login does not hold under the present Policy.
type RevokedError struct{ error }

func (e RevokedError) Unwrap() error { return e.error }

// A LimitError says that there is no room for another client.
type LimitError struct {
	error
	// OfNamespace says that the cap is the Namespace's, and not the listener's.
	OfNamespace bool
}

// An Admission is what a protocol knows of a client that asks to be admitted.
type Admission struct {
	// ReplacesOwn says that a connection of its own will end, so that no cap on clients applies.
	ReplacesOwn bool
	// HasSession lets it in while new clients are refused for lack of memory.
	HasSession bool
	// Bytes is the memory that it brings, such as a will.
	Bytes int64
}

// Admit counts a client in, or returns a RevokedError, a LimitError or budget.ErrNoMemory.
func (c *Conn) Admit(h *access.Handle, a Admission) error {
	s, n, share := c.server, h.Namespace(), 0
	if s.options.MaxClients != nil {
		share = s.options.MaxClients(n.Name())
	}
	listenersShare := c.listener().MaxClients
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces[n] == nil {
		s.namespaces[n] = new(NamespaceStats)
	}
	stats := s.namespaces[n]
	ports, _ := s.Bound()
	switch why := cmp.Or(h.Revocation(), c.checkPort(ports)); {
	case why != nil: // by a reload whose Recheck came too soon to see this client
		return RevokedError{why}
	case listenersShare > 0 && s.onListener[c.Port.Name] >= listenersShare && (!a.ReplacesOwn || !c.replacesOnListener(n)):
		return LimitError{fmt.Errorf("the listener %s has %d clients already; raise its max_connections", c.Port.Name, s.onListener[c.Port.Name]), false}
	case a.ReplacesOwn:
	case len(s.clients) >= s.options.MaxConnections:
		return LimitError{fmt.Errorf("there are %d clients already; raise %s", len(s.clients), s.limitKey), false}
	case share > 0 && stats.Clients >= share:
		return LimitError{fmt.Errorf("the namespace has %d clients already; raise its max_connections", stats.Clients), true}
	}
	if err := c.admitMemory(a); err != nil {
		return err
	}
	s.clients[c] = struct{}{}
	s.onListener[c.Port.Name]++
	stats.Clients++
	stats.Peak = max(stats.Peak, stats.Clients)
	c.handle = h
	return nil
}

// CountRefusal counts and lists the connection among those that were turned away. It comes before Leave.
func (c *Conn) CountRefusal() {
	c.server.refused.Add(1)
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.refused = true
}

// Leave counts a client out, and remembers why it went. The Server calls it once
// Serve has returned; a Handler may do so sooner, before it sends its last bytes.
func (c *Conn) Leave(cause error) {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.left || c.handle == nil && c.identity == (Identity{}) && !c.refused {
		return
	}
	c.left = true
	gone := c.describe()
	s.remember(gone, reasonOf(cmp.Or(cause, io.EOF)))
	if c.handle != nil {
		stats := s.namespaces[c.handle.Namespace()]
		delete(s.clients, c)
		s.onListener[c.Port.Name]--
		stats.Clients--
		stats.Add(gone.Traffic)
	}
}

// Linger is called after the last write. From then on, a refused client that does not hang up gives way to other logins.
func (c *Conn) Linger() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if c.loginBytes > 0 {
		c.refusedAt = time.Now()
	}
}

// Complain is the Server's, and adds who the client is.
func (c *Conn) Complain(message string, cause error, attributes ...any) {
	c.server.mu.Lock()
	who := c.describe()
	c.server.mu.Unlock()
	if who.Certificate != "" {
		attributes = append(attributes, "certificate", who.Certificate)
	}
	c.server.Complain(message, append(attributes, "client", who.ID, "account", who.Account, "address", who.Address, "cause", reasonOf(cause))...)
}

// describe needs Server.mu.
func (c *Conn) describe() Client {
	who := c.identity
	if c.handle != nil {
		who.Account, who.Namespace = c.handle.Account(), c.handle.Namespace().Name()
	}
	return Client{
		ID: Clip(who.ID), Namespace: who.Namespace, Account: Clip(who.Account), Protocol: cmp.Or(who.Protocol, c.server.protocol.Name),
		Address: c.RemoteAddr().String(), Listener: c.Port.String(), Connected: c.Since,
		ConnectionRefused: c.refused, Certificate: c.certificate, CertificateExpires: c.certificateEnd,
		Traffic: c.Counts.traffic(), Refused: c.Counts.Refused.Load(), Dropped: c.Counts.Dropped.Load(),
	}
}

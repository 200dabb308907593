package uaserver

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/test/rig/loopback"
)

const (
	// Namespace holds a Server's nodes, which have strings for ids. Its index is 2, or 3 with Options.Decoy.
	Namespace = "urn:sluice:test:plant"
	// User and Password are the login that every Server takes.
	User, Password = "line-1", "correct horse ü"
)

// Endpoints are what a Server offers by default.
var Endpoints = []string{
	"None/None",
	"Basic256Sha256/Sign", "Basic256Sha256/SignAndEncrypt",
	"Aes128_Sha256_RsaOaep/Sign", "Aes128_Sha256_RsaOaep/SignAndEncrypt",
	"Aes256_Sha256_RsaPss/Sign", "Aes256_Sha256_RsaPss/SignAndEncrypt",
}

// Options describe a Server. Only Identity is needed.
type Options struct {
	Identity    *Identity
	Addr        string   // on loopback; by default a free port
	Host        string   // the name that it advertises; by default 127.0.0.1
	Endpoints   []string // in the form of Endpoints
	NoAnonymous bool
	UserCert    string // the PEM file of the one certificate that may log in
	// ClientCert is the PEM file of the one application that may connect, which is read at each
	// connection. Without it, any well-formed certificate is taken.
	ClientCert string
	// Decoy puts another namespace at index 2, where each variable's id has the value "decoy".
	Decoy           bool
	ChannelLifetime time.Duration // the longest that it grants; by default an hour
}

// A Server has an address space, and answers once Listen has been called.
type Server struct {
	Options
	URL  string
	peer *Peer
}

// New makes a Server that has no variables and does not listen yet.
func (p *Peer) New(o Options) (*Server, error) {
	var err error
	if o.Addr == "" {
		if o.Addr, err = loopback.Addr(); err != nil {
			return nil, err
		}
	}
	_, port, err := net.SplitHostPort(o.Addr)
	if err != nil {
		return nil, err
	}
	if o.Endpoints == nil {
		o.Endpoints = Endpoints
	}
	s := &Server{Options: o, URL: "opc.tcp://" + o.Addr, peer: p}
	return s, s.do("new", "port="+port, "host="+cmp.Or(o.Host, "127.0.0.1"), "endpoints="+strings.Join(o.Endpoints, ","),
		"uri="+o.Identity.URI, "cert="+o.Identity.CertFile, "key="+o.Identity.KeyFile, "client_cert="+o.ClientCert,
		"user="+User, "password="+Password, "user_cert="+o.UserCert, fmt.Sprint("anonymous=", !o.NoAnonymous),
		fmt.Sprint("decoy=", o.Decoy), fmt.Sprint("lifetime=", cmp.Or(o.ChannelLifetime, time.Hour).Milliseconds()))
}

func (s *Server) do(command string, arguments ...string) error {
	_, err := s.peer.call(append([]string{command, s.Addr}, arguments...)...)
	return err
}

// Listen opens the Server's port.
func (s *Server) Listen() error {
	if err := s.do("listen"); err != nil {
		return err
	}
	return loopback.Answers(s.Addr) // Milo only logs a port that it could not bind
}

// Stop closes the Server's port and connections, and forgets the Server.
func (s *Server) Stop() error { return s.do("stop") }

// Logins lists the logins that the Server has been sent, in order: "anonymous", "password" or
// "certificate", after "refused-" if it was wrong.
func (s *Server) Logins() ([]string, error) {
	answer, err := s.peer.call("logins", s.Addr)
	return strings.Fields(answer), err
}

// Sessions lists the endpoint of each open session, in the form of Endpoints. Only Milo has it.
func (s *Server) Sessions() ([]string, error) {
	answer, err := s.peer.call("sessions", s.Addr)
	return strings.Fields(answer), err
}

// A Value is given as text, so that each Stack encodes it by itself.
type Value struct {
	// Type is "Null" or the name of a built-in type. "Int32[]" is an array, and "Int32[][]" a matrix of two rows.
	Type string
	// Text has the elements. A DateTime is in Unix milliseconds, a ByteString in hex, a StatusCode in decimal,
	// a QualifiedName like "2:name" and an ExpandedNodeId like "i=85". An ExtensionObject is a Range up to this number.
	Text   []string
	Status uint32
	Time   time.Time // the source timestamp; by default now
}

// Of returns a good Value.
func Of(typ string, text ...string) Value { return Value{Type: typ, Text: text} }

// Set gives a variable a value, and adds it to Objects if it is new.
func (s *Server) Set(node string, v Value) error {
	if v.Time.IsZero() {
		v.Time = time.Now()
	}
	return s.do("set", append([]string{node, fmt.Sprint(v.Status), fmt.Sprint(v.Time.UnixMilli()), v.Type}, v.Text...)...)
}

// Burst gives an Int32 variable count values from first up, with no pause. The value n is stamped n ms after base.
func (s *Server) Burst(node string, base time.Time, first, count int) error {
	return s.do("burst", node, fmt.Sprint(base.UnixMilli()), strconv.Itoa(first), strconv.Itoa(count))
}

// Churn adds the Float variables p0, p1 and so on, and changes each of them every second until the Peer ends.
func (s *Server) Churn(count int) error { return s.do("churn", strconv.Itoa(count)) }

// Folder adds a folder with a browse name under parent, which is "" for Objects.
func (s *Server) Folder(parent, node, name string) error { return s.do("folder", parent, node, name) }

// Variable adds a variable with a browse name under parent. It takes only the type and text of v.
func (s *Server) Variable(parent, node, name string, v Value) error {
	return s.do("variable", append([]string{parent, node, name, v.Type}, v.Text...)...)
}

// Link gives a node one more parent.
func (s *Server) Link(parent, node string) error { return s.do("link", parent, node) }

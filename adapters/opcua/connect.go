// Package opcua owns the source that subscribes to an OPC UA server, and the sessions that it and the commands use.
// It only reads.
package opcua

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	defaultTimeout = 5 * time.Second
	// slowFactor lengthens the timeout of a step in which a small PLC works hard, as with RSA.
	slowFactor = 6
	// sessionTimeout is how long a session outlasts a broken link. A small PLC has only a few.
	sessionTimeout = 30 * time.Second

	nonceBytes = 32
	// The shortest nonce is that of Basic128Rsa15. The longest bounds the work of encrypting one.
	minNonceBytes, maxNonceBytes = 16, 1024
	// maxChainBytes caps a server's certificate with its issuers.
	maxChainBytes = 32 << 10
	maxURLBytes   = 4096
)

// A Connection says how to reach a server, and whom to trust.
type Connection struct {
	URL string
	// Security is SignAndEncrypt unless it is set. Policy names the only one to use, in place of the strongest.
	Security, Policy string
	Trust            Trust
	// Application is asked for the gateway's certificate, unless the Security is None.
	Application func() (*KeyPair, error)
	// The login is anonymous without a Username or a User.
	Username, Password string
	User               *KeyPair
	// Timeout is how long the server may take to answer.
	Timeout time.Duration
}

// Address gives the host and port of a URL. Its errors do not repeat the text, which may hold a password.
func Address(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "opc.tcp" || u.Hostname() == "" || len(text) >= maxURLBytes:
		return "", errors.New(`this is not an OPC UA address; write one such as "opc.tcp://192.168.0.1:4840"`)
	case u.User != nil:
		return "", errors.New("the address has a login in it; move that to username and password")
	}
	port := cmp.Or(u.Port(), "4840")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("the port is not from 1 to 65535; the usual one is 4840")
	}
	return net.JoinHostPort(u.Hostname(), port), nil
}

// A handshake is the way to a Session.
type handshake struct {
	Connection
	address string
	// passed hears of each step that went well.
	passed func(step, detail string)

	application *KeyPair
	endpoint    *endpoint
	// server has been verified. It is nil if there is neither a secret nor a Trust.
	server *x509.Certificate
}

// Connect opens a Session. It sends nothing of the login until the server is trusted.
func Connect(ctx context.Context, c Connection) (*Session, error) {
	return connect(ctx, c, func(string, string) {})
}

func connect(ctx context.Context, c Connection, passed func(step, detail string)) (s *Session, err error) {
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.URL = strings.TrimSuffix(c.URL, discoveryPath)
	h := &handshake{Connection: c, passed: passed}
	if h.address, err = Address(c.URL); err != nil {
		return nil, err
	}
	// The certificate comes first, so that the user can set up both ends' trust at once.
	if err := h.loadApplication(); err != nil {
		return nil, refused(err)
	}
	if err := h.discover(ctx); err != nil {
		return nil, explain(err)
	}
	if err := h.verifyServer(); err != nil {
		return nil, refused(err)
	}
	s = &Session{timeout: c.Timeout}
	if s.channel, err = h.dial(ctx, h.URL, h.endpoint.policy); err != nil {
		return nil, h.explainChannel(err)
	}
	if err := h.openSession(ctx, s); err != nil {
		s.closeAfter(err)
		return nil, explain(err)
	}
	return s, nil
}

func (h *handshake) loadApplication() (err error) {
	switch {
	case h.Security == None && h.User != nil:
		return errors.New(`with security "none" the server does not prove who it is, so it gets no user's signature; use "sign" or "sign_and_encrypt"`)
	case h.Security == None:
		return nil
	}
	if h.application, err = h.Application(); err == nil {
		h.passed("certificate", "the gateway's is "+h.application.describe())
	}
	return err
}

func (h *handshake) dial(ctx context.Context, url string, p policy) (*channel.Channel, error) {
	o := channel.Options{Address: h.address, URL: url, Policy: p.uri(), Mode: ua.MessageSecurityModeNone, Timeout: h.Timeout, OpenTimeout: h.Timeout}
	if p != noPolicy {
		o.Mode, o.OpenTimeout = h.mode(), slowFactor*h.Timeout
		o.Server, o.Certificate, o.Key = h.server, slices.Concat(h.application.Certificate...), h.application.Key
	}
	return channel.Dial(ctx, o)
}

func (h *handshake) verifyServer() error {
	if h.Security == None && h.loginType() == ua.UserTokenTypeAnonymous && !h.Trust.isSet() {
		return nil
	}
	if len(h.endpoint.certificate) == 0 || len(h.endpoint.certificate) > maxChainBytes {
		return errors.New("the server shows no certificate, or one over 32 KiB, so it cannot be trusted; give it one")
	}
	chain, err := parseChain(h.endpoint.certificate)
	if err != nil {
		return fmt.Errorf("the server's certificate cannot be read (%.200q); give it a new one", err.Error())
	}
	host, _, _ := net.SplitHostPort(h.address)
	if err := h.Trust.verify(chain, host, time.Now()); err != nil {
		return err
	}
	h.server = chain[0]
	h.passed("trust", fmt.Sprintf("the server's certificate is %.64q, %s", h.server.Subject.CommonName, Fingerprint(h.server.Raw)))
	return nil
}

func (h *handshake) openSession(ctx context.Context, s *Session) error {
	nonce, err := h.createSession(ctx, s)
	if err != nil {
		return h.explainSession(err)
	}
	request := &ua.ActivateSessionRequest{ClientSignature: &ua.SignatureData{}}
	if h.application != nil {
		if request.ClientSignature, err = proveKey(h.application, h.endpoint.policy, h.server, nonce); err != nil {
			return refused(err)
		}
	}
	if err := h.login(request, h.endpoint, h.server, nonce); err != nil {
		return refused(err)
	}
	if _, err := s.call(ctx, request, id.ActivateSessionResponse_Encoding_DefaultBinary); err != nil {
		return h.explainLogin(err)
	}
	h.passed("login", [...]string{"anonymous", "by password", "by certificate"}[h.loginType()])
	return s.readFacts(ctx)
}

// createSession returns the server's nonce.
func (h *handshake) createSession(ctx context.Context, s *Session) ([]byte, error) {
	request := &ua.CreateSessionRequest{
		ClientDescription: &ua.ApplicationDescription{
			ApplicationURI: "urn:sluice", ProductURI: "urn:sluice", ApplicationName: ua.NewLocalizedText("Sluice"), ApplicationType: ua.ApplicationTypeClient,
		},
		EndpointURL: h.URL, SessionName: "Sluice", ClientNonce: make([]byte, nonceBytes),
		RequestedSessionTimeout: milliseconds(sessionTimeout), MaxResponseMessageSize: channel.MaxMessageBytes,
	}
	_, _ = rand.Read(request.ClientNonce) // it never fails
	if h.application != nil {
		request.ClientCertificate = slices.Concat(h.application.Certificate...)
		if own, err := x509.ParseCertificate(h.application.Certificate[0]); err == nil && len(own.URIs) > 0 {
			request.ClientDescription.ApplicationURI = own.URIs[0].String()
		}
	}
	r, err := s.call(ctx, request, id.CreateSessionResponse_Encoding_DefaultBinary)
	if err != nil {
		return nil, err
	}
	r = wire.NewReader(slices.Clone(r.Rest())) // the token and the nonce outlast the message
	r.NodeID()                                 // the session's public id
	s.channel.Session, s.lifetime = r.NodeID(), r.Milliseconds()
	nonce, certificates, confirmed := r.Bytes(), r.Bytes(), h.readOffer(r).best
	r.Each(func() { r.Bytes(); r.Bytes() }) // software certificates, which have no use
	r.Bytes()                               // the signature's algorithm, which the policy fixes
	signature := r.Bytes()
	if r.Err() != nil || len(nonce) > maxNonceBytes {
		return nil, wire.ErrMalformed
	}
	if h.application == nil {
		return nonce, nil
	}
	if len(nonce) < minNonceBytes || !bytes.HasPrefix(certificates, h.server.Raw) || !h.isSigned(request, signature) {
		return nil, refused(errors.New("the server did not sign the session with the certificate that is trusted; check what lies between the two"))
	}
	if confirmed != nil && confirmed.policy > h.endpoint.policy {
		return nil, refused(fmt.Errorf("the server has the policy %s, which its unsigned list of endpoints left out; check what lies between the two", confirmed.policy))
	}
	if confirmed != nil && confirmed.policy == h.endpoint.policy {
		h.endpoint = confirmed
	}
	return nonce, nil
}

// isSigned takes a signature of our certificate alone, or with its issuers as older servers make it.
func (h *handshake) isSigned(request *ua.CreateSessionRequest, signature []byte) bool {
	keys, err := channel.Asymmetric(h.endpoint.policy.uri(), nil, h.server)
	return err == nil && slices.ContainsFunc([][]byte{h.application.Certificate[0], request.ClientCertificate}, func(certificate []byte) bool {
		return keys.VerifySignature(slices.Concat(certificate, request.ClientNonce), signature) == nil
	})
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

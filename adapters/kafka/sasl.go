package kafka

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/passwd"
)

const plain, scram256, scram512 = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"

var errToken = errors.New("the SASL message is malformed, or asks to act as another account")

// sasl is a login that is under way.
type sasl struct {
	mechanism string
	// bare says that tokens come without Kafka's header, as they do after handshake version 0.
	bare bool

	challenge *access.Challenge
	// binding and nonce are what the client's last message must repeat, and exchange is all that it signs before that.
	binding, nonce, exchange string
}

// A bareToken is sent with only its length before it.
type bareToken struct {
	kmsg.Response
	token []byte
}

func (t bareToken) AppendTo(b []byte) []byte { return append(b, t.token...) }

// loginWithoutSASL goes by the client's certificate, or else takes it as anonymous.
func (c *conn) loginWithoutSASL() error {
	if c.sasl.mechanism != "" {
		return errors.New("the client did not finish its SASL login")
	}
	return c.admit(c.server.options.Gate.Login(c.who))
}

// admit takes the outcome of a login.
func (c *conn) admit(h *access.Handle, refused error) error {
	if refused != nil {
		return refused
	}
	t, err := c.server.tenantOf(h.Namespace())
	if err == nil {
		err = c.socket.Admit(h, listen.Admission{})
	}
	if err == nil {
		c.handle, c.tenant = h, t
	}
	return err
}

func (c *call) saslHandshake(in *kmsg.SASLHandshakeRequest, out *kmsg.SASLHandshakeResponse) (err error) {
	out.SupportedMechanisms = []string{plain, scram256, scram512}
	switch {
	case c.handle != nil || c.sasl.mechanism != "":
		err = refusal(kerr.IllegalSaslState, "the client has logged in already")
	case !slices.Contains(out.SupportedMechanisms, in.Mechanism):
		err = refusal(kerr.UnsupportedSaslMechanism, "the SASL mechanism is none of %s", strings.Join(out.SupportedMechanisms, ", "))
	default:
		c.sasl = sasl{mechanism: in.Mechanism, bare: in.Version == 0}
	}
	out.ErrorCode = codeOf(err)
	return err
}

func (c *call) saslAuthenticate(in *kmsg.SASLAuthenticateRequest, out *kmsg.SASLAuthenticateResponse) (err error) {
	if c.sasl.mechanism == "" {
		err = refusal(kerr.IllegalSaslState, "no SASL handshake is under way")
		out.ErrorCode, out.ErrorMessage = explain(err)
		return err
	}
	if out.SASLAuthBytes, err = c.takeToken(string(in.SASLAuthBytes)); err != nil {
		out.ErrorCode, out.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
	}
	return err
}

func (c *conn) readBareToken() error {
	if c.frame.left > maxOpenBytes {
		return errToken
	}
	token := make([]byte, c.frame.left)
	c.frame.read(token)
	if c.frame.err != nil {
		return c.frame.err
	}
	token, err := c.takeToken(string(token))
	if err != nil {
		return err
	}
	c.answer(0, bareToken{token: token})
	return nil
}

func (c *conn) takeToken(token string) (answer []byte, err error) {
	switch {
	case c.sasl.mechanism == plain:
		err = c.takePlain(token)
	case c.sasl.challenge == nil:
		return c.beginSCRAM(token)
	default:
		answer, err = c.finishSCRAM(token)
	}
	c.sasl = sasl{}
	return answer, err
}

func (c *conn) takePlain(token string) error {
	parts := strings.SplitN(token, "\x00", 3)
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] {
		return errToken
	}
	who := c.who
	who.Name, who.Password, who.HasPassword = parts[1], []byte(parts[2]), true
	c.noteName(who.Name)
	return c.admit(c.server.options.Gate.Login(who))
}

// noteName lists the account that the client gave, whether or not it then logs in.
func (c *conn) noteName(name string) {
	c.socket.Identify(listen.Identity{ID: c.id, Account: strings.Clone(name)}) // it must not keep the password alive
}

// beginSCRAM takes "n,,n=NAME,r=NONCE" (RFC 5802). There is no channel binding, as in Kafka.
func (c *conn) beginSCRAM(token string) ([]byte, error) {
	s, who, hash, digest := &c.sasl, c.who, scram.SHA256, passwd.SHA256
	if s.mechanism == scram512 {
		hash, digest = scram.SHA512, passwd.SHA512
	}
	server, _ := hash.NewServer(func(name string) (scram.StoredCredentials, error) { // it has no way to fail
		who.Name = name
		s.challenge = c.server.options.Gate.Challenge(who, digest)
		return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: s.challenge.Salt, Iters: s.challenge.Rounds}}, nil
	})
	conversation := server.NewConversation()
	answer, err := conversation.Step(token)
	if other := conversation.AuthzID(); err != nil || other != "" && other != who.Name {
		return nil, errToken
	}
	c.noteName(who.Name)
	if s.challenge.Unprepared {
		c.socket.Complain("a SCRAM login will fail", errors.New("the account has no verifier; set its password again with sluice passwd"))
	}
	bare := strings.SplitN(token, ",", 3)[2]
	s.binding = "c=" + base64.StdEncoding.EncodeToString([]byte(strings.TrimSuffix(token, bare)))
	s.nonce, _, _ = strings.Cut(strings.TrimPrefix(answer, "r="), ",")
	s.exchange = bare + "," + answer + ","
	return []byte(answer), nil
}

// finishSCRAM takes "c=BINDING,r=NONCE,p=PROOF". The library cannot: librdkafka before 2.6.1 puts its
// own nonce in front a second time, which the library refuses, and the proof covers that text.
func (c *conn) finishSCRAM(token string) ([]byte, error) {
	signed, proofText, _ := strings.Cut(token, ",p=")
	proof, err := base64.StdEncoding.DecodeString(proofText)
	parts := strings.SplitN(signed, ",", 3)
	if err != nil || len(parts) < 2 || parts[0] != c.sasl.binding || !strings.HasSuffix(parts[1], c.sasl.nonce) {
		return nil, errToken
	}
	h, signature, err := c.sasl.challenge.Answer(c.sasl.exchange+signed, proof)
	if err := c.admit(h, err); err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendEncode([]byte("v="), signature), nil
}

package opcua

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

// The values of a Connection's Security.
const (
	SignAndEncrypt = "sign_and_encrypt"
	Sign           = "sign"
	None           = "none"
)

// policies has the weakest first.
var policies = [...]string{"None", "Basic128Rsa15", "Basic256", "Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"}

// A policy is an index of policies.
type policy int

const (
	unknownPolicy policy = -1
	noPolicy      policy = 0
	// The specification has withdrawn those before firstSoundPolicy, which use SHA-1.
	firstSoundPolicy policy = 3
)

func policyOf(uri []byte) policy {
	name, ok := strings.CutPrefix(string(uri), ua.SecurityPolicyURIPrefix)
	if !ok {
		return unknownPolicy
	}
	return policy(slices.Index(policies[:], name))
}

// ParsePolicy gives the usual spelling of a policy's name or URI. Empty text stays so.
func ParsePolicy(text string) (string, error) {
	plain := func(s string) string {
		return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.TrimPrefix(s, ua.SecurityPolicyURIPrefix))
	}
	if text == "" {
		return "", nil
	}
	for _, name := range policies[noPolicy+1:] {
		if strings.EqualFold(plain(text), plain(name)) {
			return name, nil
		}
	}
	return "", fmt.Errorf("there is no such policy; remove it to take the strongest, or write one of %s", strings.Join(policies[noPolicy+1:], ", "))
}

func (p policy) String() string { return policies[p] }
func (p policy) uri() string    { return ua.SecurityPolicyURIPrefix + policies[p] }

// An endpoint is a way to reach a server that suits a Connection. The address that it advertises does not count.
type endpoint struct {
	policy      policy
	certificate []byte
	// loginID is the server's name for the kind of login, and loginPolicy protects its secret.
	loginID     string
	loginPolicy policy
}

// An offer sums up a server's endpoints.
type offer struct {
	// best is the strongest that suits, or nil.
	best *endpoint
	// modes are those of the endpoints whose policies Sluice has.
	modes [ua.MessageSecurityModeSignAndEncrypt + 1]bool
	// strongest is the policy of those with the right mode. hasPolicy says that one of them may be used.
	strongest policy
	hasPolicy bool
	// logins are the kinds that those which may be used take.
	logins [ua.UserTokenTypeCertificate + 1]bool
}

func (c *Connection) mode() ua.MessageSecurityMode {
	switch c.Security {
	case None:
		return ua.MessageSecurityModeNone
	case Sign:
		return ua.MessageSecurityModeSign
	}
	return ua.MessageSecurityModeSignAndEncrypt
}

func (c *Connection) allows(p policy) bool {
	switch {
	case c.Security == None || p <= noPolicy:
		return c.Security == None && p == noPolicy
	case c.Policy != "":
		return p.String() == c.Policy
	}
	return p >= firstSoundPolicy
}

// protectsLogin reports whether a policy is good enough for the password or the user's signature.
func (c *Connection) protectsLogin(p policy) bool {
	switch login := c.loginType(); {
	case login == ua.UserTokenTypeAnonymous:
		return true
	case p == unknownPolicy, p == noPolicy && login == ua.UserTokenTypeCertificate:
		return false
	case c.mode() == ua.MessageSecurityModeSignAndEncrypt:
		return true // the channel hides it
	}
	return p >= firstSoundPolicy || p != noPolicy && p.String() == c.Policy
}

// readOffer reads an array of EndpointDescriptions.
func (c *Connection) readOffer(r *wire.Reader) (o offer) {
	r.Each(func() {
		onlyLists := bytes.HasSuffix(r.Bytes(), []byte(discoveryPath)) // of its URL
		skipApplication(r)
		certificate, mode, p := r.Bytes(), ua.MessageSecurityMode(r.Uint32()), policyOf(r.Bytes())
		e, logins := c.readLogins(r, p)
		transport := string(r.Bytes())
		r.Byte() // the server's own ranking
		isTCP := transport == "" || strings.HasSuffix(transport, "/uatcp-uasc-uabinary")
		if onlyLists || !isTCP || p == unknownPolicy || mode >= ua.MessageSecurityMode(len(o.modes)) {
			return
		}
		o.modes[mode] = true
		if mode != c.mode() {
			return
		}
		o.strongest = max(o.strongest, p)
		if !c.allows(p) {
			return
		}
		o.hasPolicy = true
		for i, offered := range logins {
			o.logins[i] = o.logins[i] || offered
		}
		if e != nil && (o.best == nil || p > o.best.policy) {
			e.certificate = certificate
			o.best = e
		}
	})
	if o.best != nil {
		o.best.certificate = slices.Clone(o.best.certificate)
	}
	return o
}

func skipApplication(r *wire.Reader) {
	r.Bytes() // its URI
	r.Bytes() // its product's
	r.LocalizedText()
	r.Uint32() // its type
	r.Bytes()  // its gateway
	r.Bytes()  // its profile of discovery
	r.SkipStrings()
}

// readLogins reads an endpoint's UserTokenPolicies, and takes the strongest that suits.
func (c *Connection) readLogins(r *wire.Reader, channel policy) (best *endpoint, kinds [ua.UserTokenTypeCertificate + 1]bool) {
	r.Each(func() {
		name, kind := r.Bytes(), ua.UserTokenType(r.Uint32())
		r.Bytes() // these two are for issued tokens
		r.Bytes()
		p := channel
		if uri := r.Bytes(); len(uri) > 0 {
			p = policyOf(uri)
		}
		if kind < ua.UserTokenType(len(kinds)) {
			kinds[kind] = true
		}
		if kind == c.loginType() && c.protectsLogin(p) && (best == nil || p > best.loginPolicy) {
			best = &endpoint{policy: channel, loginID: string(name), loginPolicy: p}
		}
	})
	return best, kinds
}

// explain says why no endpoint suits.
func (c *Connection) explain(o offer) error {
	list := func(offered []bool, names ...string) string {
		var all []string
		for i, name := range names {
			if offered[i] && name != "" {
				all = append(all, name)
			}
		}
		return cmp.Or(strings.Join(all, ", or "), "nothing that Sluice has")
	}
	security := cmp.Or(c.Security, SignAndEncrypt)
	switch {
	case !o.modes[c.mode()]:
		return fmt.Errorf("the server does not offer security %q; turn that on at the server, or set security to what it offers: %s",
			security, list(o.modes[:], "", `"none"`, `"sign"`, `"sign_and_encrypt"`))
	case !o.hasPolicy && c.Policy != "":
		return fmt.Errorf("the server does not offer the policy %s, and its strongest is %s; correct or remove security_policy", c.Policy, o.strongest)
	case !o.hasPolicy:
		return fmt.Errorf("the server's strongest policy is %s, which is no longer safe; turn on Basic256Sha256 at the server, or set security_policy = %q", o.strongest, o.strongest)
	case !o.logins[c.loginType()]:
		return fmt.Errorf("the server does not take this kind of login; use what it offers: %s",
			list(o.logins[:], "no login", "username and password", "user_cert_file and user_key_file"))
	}
	return errors.New(`the server would have the login sent in the clear, or by a policy that is no longer safe; use security = "sign_and_encrypt"`)
}

package access

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router/access/passwd"
)

// A Challenge is a login by SCRAM, in which the client proves that it knows the password.
type Challenge struct {
	// Salt and Rounds are for the client.
	Salt   string
	Rounds int
	// Unprepared says that the account has a password but no verifier. It is for the log only.
	Unprepared bool

	gate     *Gate
	who      Credentials
	hash     passwd.Hash
	known    bool
	verifier passwd.Verifier
}

// Challenge begins a login as the Credentials' Name. It does not give away whether there is such an account.
func (g *Gate) Challenge(who Credentials, d passwd.Digest) *Challenge {
	who.Name, who.ClientID = strings.Clone(who.Name), strings.Clone(who.ClientID)
	rules, _ := g.policy.Load().RulesOf(who.Listener)
	hash, known := rules.Passwords[who.Name]
	v, ok := hash.Verifier(d)
	if !ok {
		v = passwd.Decoy(d, g.checker.pepper+who.Name)
	}
	return &Challenge{Salt: v.Salt, Rounds: v.Rounds, Unprepared: known && !ok, gate: g, who: who, hash: hash, known: known, verifier: v}
}

// Answer is [Gate.Login] with a proof of the exchange. It also returns the gateway's proof.
func (c *Challenge) Answer(exchange string, proof []byte) (h *Handle, signature []byte, err error) {
	g := c.gate
	defer func() {
		if err != nil {
			g.failed.Add(1)
		}
	}()
	p := g.policy.Load()
	_, l, err := beginLogin(p, c.who)
	if err != nil {
		return nil, nil, err
	}
	if certified, _ := l.AccountFrom.accountOf(c.who.Certificate); l.AccountFrom.ignoresPasswords() && certified != c.who.Name {
		return nil, nil, fmt.Errorf("%w: the certificate names another account; log in as that one, or change account_from", ErrDenied)
	}
	ctx, cancel := context.WithTimeout(context.Background(), loginWait)
	defer cancel()
	who, err := g.checker.pace(ctx, c.who, c.known)
	if err != nil {
		return nil, nil, err
	}
	signature, ok := c.verifier.Verify(exchange, proof)
	if !ok {
		g.checker.suspect(who)
		if c.Unprepared {
			return nil, nil, errNoVerifier
		}
		return nil, nil, failedLogin(c.known, true)
	}
	l.Password, l.hash = true, c.hash
	if h, err = g.finishLogin(p, c.who.Name, c.who.ClientID, l); err != nil {
		return nil, nil, err
	}
	return h, signature, nil
}
